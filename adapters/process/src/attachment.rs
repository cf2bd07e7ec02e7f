//! The daemon's hold on one process. It reads the same spool whether the keeper was launched a
//! moment ago, adopted, or is long dead.

use std::{fs, io, path::Path, time::Duration};

use async_trait::async_trait;
use sar_actors::session::process::{Exit, Frame, Process};
use sar_protocols::{Fault, OrFault};
use sar_runtime::{
    blocking,
    files::{SocketPath, unless_missing},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    time::{Instant, sleep},
};

use crate::{
    protocol::{self, Request, SOCKET},
    spool::{Header, SpoolReader},
};

/// How long a keeper may hold its lock without a socket, as it does while starting and exiting.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(1);

pub struct Attachment {
    spool: SpoolReader,
    /// Absent once the keeper has hung up.
    socket: Option<UnixStream>,
}

impl Attachment {
    /// `None` if the process was never started.
    pub async fn open(dir: &Path, token: &str, offset: u64) -> io::Result<Option<Self>> {
        let Some(attachment) = Self::connect(dir, token, offset).await? else { return Ok(None) };
        Ok((attachment.socket.is_some() || attachment.spool.header()?.is_some())
            .then_some(attachment))
    }

    pub async fn end_and_remove(dir: &Path, token: &str) -> io::Result<()> {
        let mut attachment = Self::connect(dir, token, 0).await?;
        if let Some(attachment) = &mut attachment {
            attachment.stop().await;
            while attachment.socket.is_some() {
                attachment.await_news().await;
            }
            attachment.prove_ended().await?;
        }
        // Still holding the spool's lock, so a keeper that comes late finds no directory.
        unless_missing(fs::remove_dir_all(dir))
    }

    async fn connect(dir: &Path, token: &str, offset: u64) -> io::Result<Option<Self>> {
        let Some(spool) = SpoolReader::open(dir, offset)? else { return Ok(None) };
        let (path, began) = (SocketPath::new(dir, SOCKET)?, Instant::now());
        let mut attachment = Self { spool, socket: None };
        while attachment.socket.is_none() && attachment.spool.has_keeper()? {
            match UnixStream::connect(path.path()).await {
                Ok(socket) => attachment.socket = Some(socket),
                Err(error) if began.elapsed() > PATIENCE => return Err(error),
                Err(_) => sleep(POLL).await,
            }
        }
        attachment.request(&Request::Hello { token: token.into(), from: offset }).await;
        Ok(Some(attachment))
    }

    async fn request(&mut self, request: &Request) {
        if let Some(socket) = &mut self.socket {
            // A keeper that has gone shows at the next read, and the spool tells what reached it.
            let _ = socket.write_all(&protocol::encode(request)).await;
        }
    }

    async fn await_news(&mut self) {
        if let Some(socket) = &mut self.socket
            && !socket.read(&mut [0; 1024]).await.is_ok_and(|count| count > 0)
        {
            self.socket = None;
        }
    }

    /// After the keeper has hung up. Returns whether there ever was a process.
    async fn prove_ended(&mut self) -> io::Result<bool> {
        let began = Instant::now();
        while !self.spool.header()?.is_some_and(|header| header.has_ended)
            && self.spool.has_keeper()?
        {
            if began.elapsed() > PATIENCE {
                return Err(io::Error::other("its keeper lives, but will not talk to this daemon"));
            }
            sleep(POLL).await;
        }
        match self.spool.header()? {
            Some(header) if !header.has_ended => {
                blocking(move || header.marker.sweep()).await.map(|()| true)
            }
            header => Ok(header.is_some()),
        }
    }
}

#[async_trait]
impl Process for Attachment {
    async fn send(&mut self, key: &str, bytes: &[u8], then_close: bool) {
        self.request(&Request::Input { key: key.into(), bytes: bytes.into(), then_close }).await;
    }

    async fn stop(&mut self) {
        self.request(&Request::Stop).await;
    }

    async fn next(&mut self) -> Result<Frame, Fault> {
        // A process that writes without pause must not keep this thread from other work.
        tokio::task::consume_budget().await;
        loop {
            if let Some(frame) = self.spool.next().or_fault("read a keeper's spool")? {
                return Ok(frame);
            } else if self.socket.is_some() {
                self.await_news().await;
            } else if self
                .prove_ended()
                .await
                .or_fault("prove that a lost keeper's processes have ended")?
            {
                let header = self.spool.header().or_fault("read a keeper's spool")?;
                let exit = header.map_or(Exit::Lost, Header::unrecorded_exit);
                return Ok(self
                    .spool
                    .next()
                    .or_fault("read a keeper's spool")?
                    .unwrap_or(Frame::Exit(exit)));
            } else {
                return Err(Fault::unavailable("the keeper ended before it started anything"));
            }
        }
    }

    fn offset(&self) -> u64 {
        self.spool.offset()
    }
}
