use std::{path::PathBuf, sync::Arc};

use sar_protocols::{Fault, RunId};
use sar_runtime::{
    blocking,
    supervisor::{Address, Reply, Supervised, answer},
};

use super::{DirectoryLock, DirectoryLocks, Workspace};

pub enum LeaseMessage {
    /// Takes the directory's lock, unless another run has it.
    Lock(Reply<bool>),
    Unlock(Reply<()>),
    /// Makes sure that `content` follows `offset` in the file, once.
    Append {
        directory: PathBuf,
        path: String,
        offset: u64,
        content: String,
        reply: Reply<()>,
    },
}

/// Holds the directory's lock, and makes SAR's own writes to it.
pub struct LeaseActor {
    locks: Arc<dyn DirectoryLocks>,
    run: RunId,
    directory: PathBuf,
    lock: Option<DirectoryLock>,
}

impl Supervised for LeaseActor {
    const KIND: &'static str = "lease";
    type Message = LeaseMessage;
    type Arguments = (Arc<dyn DirectoryLocks>, RunId, PathBuf);

    async fn start(
        _: Address<LeaseMessage>,
        (locks, run, directory): Self::Arguments,
    ) -> Result<Self, Fault> {
        Ok(Self { locks, run, directory, lock: None })
    }

    async fn handle(&mut self, message: LeaseMessage) -> Result<(), Fault> {
        match message {
            LeaseMessage::Lock(reply) => {
                self.lock = self.locks.try_lock(&self.directory, self.run)?;
                answer(reply, Ok(self.lock.is_some()));
            }
            LeaseMessage::Unlock(reply) => {
                self.lock = None;
                answer(reply, Ok(()));
            }
            LeaseMessage::Append { directory, path, offset, content, reply } => {
                answer(
                    reply,
                    blocking(move || {
                        Workspace::open(&directory)?.append_once(&path, offset, &content)
                    })
                    .await,
                );
            }
        }
        Ok(())
    }
}
