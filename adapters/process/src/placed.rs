//! The daemon's hold on a process in a cluster's job. Its spool comes by the shared storage, its
//! orders go by a link, and only the cluster can say that a silent one is dead.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use sar_actors::session::process::{Allocator, Exit, Frame, Process};
use sar_protocols::{Fault, OrFault, api::experiments::Resources};
use sar_runtime::files::{self, unless_missing};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::{Notify, mpsc},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    links::Links,
    protocol::{self, Request},
    spool::SpoolReader,
    staging,
};

/// Empty if the cluster has taken the job, and else its refusal.
const VERDICT: &str = "submitted";
/// How often the spool is read without a nudge, for a keeper that cannot reach the daemon.
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// After a request to stop, and between tries, before the job is cancelled.
const TIME_TO_STOP: Duration = Duration::from_secs(10);

/// One process's job.
#[derive(Clone)]
pub struct Allocation {
    pub cluster: Arc<dyn Allocator>,
    pub links: Arc<Links>,
    pub name: String,
    pub dir: PathBuf,
    pub token: String,
}

impl Allocation {
    pub async fn submit(&self, script: &str, resources: &Resources) -> Result<(), Fault> {
        let refusal = self.cluster.submit(&self.name, script, resources).await?.err();
        files::write_durably(&self.dir.join(VERDICT), refusal.unwrap_or_default().as_bytes())
            .or_fault("note a submission")
    }

    /// `None` if it has not been submitted.
    pub fn attach(&self, offset: u64) -> io::Result<Option<Placed>> {
        let refusal = match fs::read_to_string(self.dir.join(VERDICT)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => Some(read?).filter(|refusal| !refusal.is_empty()),
        };
        let (signals, (orders, to_send)) = (Arc::<Signals>::default(), mpsc::unbounded_channel());
        let (job, told) = (self.clone(), signals.clone());
        let task = tokio::spawn(async move {
            tokio::select! {
                has_failed = job.cluster.ended(&job.name) => told.has_failed.store(has_failed, Ordering::Relaxed),
                () = job.talk(offset, to_send, &told) => {}
                () = job.cancel_when_told(&told) => {}
            }
            told.ended.cancel();
        });
        let (dir, _task) = (self.dir.clone(), AbortOnDropHandle::new(task));
        Ok(Some(Placed {
            dir,
            offset,
            spool: None,
            refusal,
            orders,
            signals,
            look_at: Instant::now() + LOOK_EVERY,
            _task,
        }))
    }

    pub async fn end_and_remove(&self) -> Result<(), Fault> {
        while let Err(outage) = self.cluster.cancel(&self.name).await {
            tracing::warn!(job = self.name, "cannot cancel it yet: {outage}");
            sleep(TIME_TO_STOP).await;
        }
        self.cluster.ended(&self.name).await;
        self.links.forget(&self.token);
        unless_missing(fs::remove_dir_all(&self.dir)).or_fault("remove a keeper's folder")
    }

    /// Each new link is told everything, since the keeper takes an input only once.
    async fn talk(
        &self,
        from: u64,
        mut orders: mpsc::UnboundedReceiver<Request>,
        signals: &Signals,
    ) {
        let mut told = protocol::encode(&Request::Hello { token: self.token.clone(), from });
        loop {
            let mut link = self.links.claim(&self.token).await;
            let (mut sent, mut nudges) = (0, [0; 1024]);
            while link.write_all(&told[sent..]).await.and(link.flush().await).is_ok() {
                sent = told.len();
                tokio::select! {
                    Some(order) = orders.recv() => told.extend(protocol::encode(&order)),
                    read = link.read(&mut nudges) => match read {
                        Ok(1..) => signals.news.notify_one(),
                        _ => break,
                    },
                }
            }
            signals.news.notify_one();
            self.cluster.expect_an_end();
        }
    }

    async fn cancel_when_told(&self, signals: &Signals) {
        signals.stopping.cancelled().await;
        let mut wait = if has_begun(&self.dir) { TIME_TO_STOP } else { Duration::ZERO };
        loop {
            sleep(std::mem::replace(&mut wait, TIME_TO_STOP)).await;
            // It is tried again until the job has ended.
            let _ = self.cluster.cancel(&self.name).await;
        }
    }
}

#[derive(Default)]
struct Signals {
    news: Notify,
    stopping: CancellationToken,
    ended: CancellationToken,
    has_failed: AtomicBool,
}

pub struct Placed {
    dir: PathBuf,
    offset: u64,
    spool: Option<SpoolReader>,
    refusal: Option<String>,
    orders: mpsc::UnboundedSender<Request>,
    signals: Arc<Signals>,
    look_at: Instant,
    _task: AbortOnDropHandle<()>,
}

impl Placed {
    /// At its end the spool is opened anew, which is what makes NFS look at the server.
    fn read(&mut self) -> io::Result<Option<Frame>> {
        if self.spool.is_none() {
            self.spool = SpoolReader::open(&self.dir, self.offset)?;
        }
        let Some(spool) = &mut self.spool else { return Ok(None) };
        let frame = spool.next()?;
        self.offset = spool.offset();
        self.spool.take_if(|_| frame.is_none());
        Ok(frame)
    }

    fn ending(&self, exit: Exit) -> Frame {
        let was_asked =
            self.signals.stopping.is_cancelled() && matches!(exit, Exit::Lost | Exit::Evicted);
        Frame::Exit(if was_asked { Exit::Stopped } else { exit })
    }
}

#[async_trait]
impl Process for Placed {
    async fn send(&mut self, key: &str, bytes: &[u8], then_close: bool) {
        // Refused only when the job has ended, which the next read shows.
        let _ =
            self.orders.send(Request::Input { key: key.into(), bytes: bytes.into(), then_close });
    }

    async fn stop(&mut self) {
        let _ = self.orders.send(Request::Stop);
        self.signals.stopping.cancel();
    }

    async fn next(&mut self) -> Result<Frame, Fault> {
        tokio::task::consume_budget().await;
        if let Some(refusal) = &self.refusal {
            return Ok(Frame::Exit(Exit::NeverStarted(refusal.clone())));
        }
        let mut has_ended = false;
        loop {
            match self.read().or_fault("read a keeper's spool")? {
                Some(Frame::Exit(exit)) => return Ok(self.ending(exit)),
                Some(frame) => return Ok(frame),
                None if has_ended => {
                    let exit = staging::exit(&self.dir).or_fault("read a keeper's spool")?;
                    let unstarted = || {
                        Exit::NeverStarted(
                            "its keeper did not start; the node must share the data directory"
                                .into(),
                        )
                    };
                    let exit = exit.or_else(|| {
                        self.signals.has_failed.load(Ordering::Relaxed).then(unstarted)
                    });
                    return Ok(self.ending(exit.unwrap_or(Exit::Evicted)));
                }
                None => {}
            }
            tokio::select! {
                () = self.signals.news.notified() => {}
                () = self.signals.ended.cancelled() => has_ended = true,
                () = sleep_until(self.look_at) => {
                    self.look_at = Instant::now() + LOOK_EVERY;
                    if !has_begun(&self.dir) {
                        return Ok(Frame::Pending);
                    }
                }
            }
        }
    }

    fn offset(&self) -> u64 {
        self.offset
    }
}

fn has_begun(dir: &Path) -> bool {
    SpoolReader::open(dir, 0).is_ok_and(|spool| spool.is_some())
}
