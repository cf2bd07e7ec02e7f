//! What runs keep on disk: measuring it, freeing it, copying it, and stopping before it runs out.

mod archive;
mod backup;
mod brake;
mod folders;
mod garbage;
mod journal;
mod remove;
mod reservation;
mod restore;
mod state;
mod usage;

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use sar_protocols::{Fault, OrFault, RunId};
use sar_runtime::funnel::{Capability, OPERATE};
use tokio::sync::watch;

pub use self::brake::Space;
pub(crate) use self::folders::relocate as relocate_files;
pub(crate) use self::{
    brake::Brake,
    remove::{finish_discarding, note_export},
    reservation::Reservation,
    state::relocate,
};
pub use self::{
    journal::{dump, verify},
    restore::restore,
    state::{StorageEvent, StorageState},
};
use crate::{Tree, declare};

/// What the operations on one data directory share.
#[derive(Default)]
pub(crate) struct Housekeeping {
    /// They take turns.
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Finished runs whose files are being worked on, and which get no Project meanwhile.
    reserved: Mutex<HashSet<RunId>>,
    hold: watch::Sender<backup::Hold>,
}

pub(super) fn capabilities(tree: &Tree) -> Vec<Capability> {
    declare! { tree;
        read "disk.use", OPERATE, usage::measure,
            "Tells the space that runs take, by kind, and that of the journal and what is free.";
        write "disk.collect", OPERATE, garbage::collect,
            "Deletes what finished runs no longer need, old stored outcomes and old audit records.";
        write "disk.backup", OPERATE, backup::backup,
            "Writes the whole data directory, keys included, to one file, while runs go on.";
        write "run.archive", OPERATE, archive::archive,
            "Moves a finished run's files into one .tar.zst. Its status and events stay readable.";
        write "run.unarchive", OPERATE, archive::unarchive,
            "Brings an archived run's files back.";
        write "run.remove", OPERATE, remove::remove,
            "Deletes a finished run's files and records, but never its user's own workspace.";
        read "journal.verify", OPERATE, journal::verify_live,
            "Checks every checksum of the journal, and that its records are in order without gaps.";
        read "journal.dump", OPERATE, journal::dump_live,
            "Reads a page of the journal's records as they are stored, without secrets.";
    }
}

impl Tree {
    /// When its turn has come. It goes on if its caller leaves, since its file work cannot be stopped
    /// and must stay guarded.
    async fn housekeep<T: Send + 'static>(
        self,
        work: impl Future<Output = Result<T, Fault>> + Send + 'static,
    ) -> Result<T, Fault> {
        let turn = self.services.housekeeping.turn.clone().lock_owned().await;
        let done = tokio::spawn(async move {
            let _turn = turn;
            work.await
        });
        done.await.or_fault("look after the data directory")?
    }
}
