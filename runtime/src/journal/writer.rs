//! The one thread that writes: whatever queues up during a commit becomes the next epoch.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use sar_protocols::{Fault, OrFault};
use tokio::sync::oneshot;

use super::{Batch, Signals, store::Store, unwritable};

/// Commits closer together than this skip redb's quick-repair, which would halve their rate.
/// One commit with it follows when they stop, so that a later crash needs no walk of the file.
const BACK_TO_BACK: Duration = Duration::from_millis(20);
const UNAWAITED_DELAY: Duration = Duration::from_secs(1);

type Done = oneshot::Sender<Result<(), Fault>>;

pub struct Writer {
    shared: Arc<Shared>,
    store: Arc<Store>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    filled: Condvar,
}

#[derive(Default)]
struct Queue {
    batches: Vec<Batch>,
    waiters: Vec<Option<Done>>,
    /// When the queued batches must be written.
    due: Option<Instant>,
    closed: bool,
}

impl Writer {
    pub fn start(store: Store, signals: Arc<Signals>) -> Result<Self, Fault> {
        let (shared, store) = (Arc::<Shared>::default(), Arc::new(store));
        let thread = std::thread::Builder::new().name("sar-journal".into()).spawn({
            let (shared, store) = (shared.clone(), store.clone());
            move || write_until_closed(&shared, &store, &signals)
        });
        Ok(Self { shared, store, thread: Some(thread.or_fault("start the journal's thread")?) })
    }

    pub fn store(&self) -> Arc<Store> {
        self.store.clone()
    }

    /// After a failure `done` is dropped unanswered.
    pub fn submit(&self, batch: Batch, done: Option<Done>) {
        let due = Instant::now() + if done.is_some() { Duration::ZERO } else { UNAWAITED_DELAY };
        let mut queue = self.shared.queue.lock();
        if !queue.closed {
            queue.batches.push(batch);
            queue.waiters.push(done);
            if queue.due.is_none_or(|earlier| due < earlier) {
                queue.due = Some(due);
                drop(queue);
                self.shared.filled.notify_one();
            }
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.queue.lock().closed = true;
        self.shared.filled.notify_one();
        // The thread catches its own panics.
        let _ = self.thread.take().map(JoinHandle::join);
        self.store.close();
    }
}

fn write_until_closed(shared: &Shared, store: &Store, signals: &Signals) {
    let mut last_commit: Option<Instant> = None;
    let mut seal_at = None;
    loop {
        let sweep_at = store.has_garbage().then(Instant::now);
        let Queue { mut batches, waiters, closed, .. } = shared.take_due(sweep_at.or(seal_at));
        let is_quiet = last_commit.is_none_or(|at| at.elapsed() >= BACK_TO_BACK);
        let has_content = sweep_at.is_some() || !batches.iter().all(Batch::is_empty);
        let mut accepted = vec![true; batches.len()];

        if has_content || (is_quiet && seal_at.is_some()) {
            let outcome = catch_unwind(AssertUnwindSafe(|| store.commit(&mut batches, is_quiet)));
            match outcome.unwrap_or_else(|_| Err(unwritable("redb panicked"))) {
                Ok(each) => accepted = each,
                Err(fault) => {
                    tracing::error!("{fault}");
                    signals.failure.send_replace(Some(fault));
                    *shared.queue.lock() = Queue { closed: true, ..Queue::default() };
                    return;
                }
            }
            last_commit = Some(Instant::now());
            seal_at = last_commit.filter(|_| !is_quiet).map(|at| at + BACK_TO_BACK);
        }

        for (done, accepted) in waiters.into_iter().zip(accepted) {
            let stale = || Fault::unavailable("the stream has another writer");
            // A caller that has gone needs no answer.
            let _ = done.map(|done| done.send(accepted.then_some(()).ok_or_else(stale)));
        }
        signals.announce(&batches);
        if closed {
            return;
        }
    }
}

impl Shared {
    /// Waits until something is due or `deadline` passes, and takes all that is queued.
    fn take_due(&self, deadline: Option<Instant>) -> Queue {
        let mut queue = self.queue.lock();
        while !queue.closed {
            match queue.due.into_iter().chain(deadline).min() {
                Some(at) if at <= Instant::now() => break,
                Some(at) => drop(self.filled.wait_until(&mut queue, at)),
                None => self.filled.wait(&mut queue),
            }
        }
        let closed = queue.closed;
        std::mem::replace(&mut queue, Queue { closed, ..Queue::default() })
    }
}
