//! What SAR keeps on disk: measuring it, freeing it and copying it.

use std::{collections::BTreeMap, path::PathBuf};

use serde_json::Value;

use super::{input, output};
use crate::{Issue, RunId, Timestamp};

input! {
    pub struct ReadDiskUse {
        pub run: Option<String>,
    }

    pub struct ArchiveRun {
        pub run: String,
        /// By default, in `archives/` in the data directory, or where it was archived to.
        pub file: Option<PathBuf>,
    }

    pub struct RemoveRun {
        pub run: String,
        /// Also if it has work that exists nowhere else.
        #[serde(default)]
        pub force: bool,
    }

    pub struct CollectGarbage {
        /// For what finished runs have left, and stored outcomes. By default, 7 days.
        pub older_than_seconds: Option<u64>,
        /// By default, 90 days.
        pub audit_older_than_seconds: Option<u64>,
        /// Only tells what would be deleted.
        #[serde(default)]
        pub preview: bool,
    }

    pub struct MakeBackup {
        pub file: PathBuf,
    }

    pub struct DumpJournal {
        pub run: Option<String>,
        /// The `next` of the page before.
        #[serde(default)]
        pub position: u64,
    }
}

output! {
    /// In bytes that are allocated.
    pub struct DiskUse {
        /// Largest first.
        pub runs: Vec<RunDiskUse>,
        /// The journal, and all else that is no run's.
        pub shared: BTreeMap<String, u64>,
        pub free: u64,
        /// With less than this free, no turn starts.
        pub floor: u64,
    }

    pub struct RunDiskUse {
        pub id: RunId,
        pub title: String,
        pub total: u64,
        pub kinds: BTreeMap<String, u64>,
        pub archive: Option<PathBuf>,
    }

    pub struct Packed {
        pub file: PathBuf,
        pub bytes: u64,
        /// What could not be read.
        pub skipped: Vec<Issue>,
    }

    pub struct Unarchived {
        pub id: RunId,
        pub dir: PathBuf,
    }

    pub struct Removed {
        pub id: RunId,
        /// Its archive, which stays.
        pub archive: Option<PathBuf>,
    }

    pub struct Collected {
        pub folders: Vec<Garbage>,
        pub call_outcomes: u64,
        pub audit_records: u64,
        /// What could not be deleted.
        pub skipped: Vec<Issue>,
    }

    pub struct Garbage {
        pub path: PathBuf,
        pub kind: String,
        pub bytes: u64,
    }

    pub struct Restored {
        pub data_dir: PathBuf,
        pub taken_at: Timestamp,
        pub runs: usize,
        pub paused: Vec<RunId>,
        /// The workspaces of paused runs that are their users' own, and so in no backup.
        pub outside: Vec<PathBuf>,
    }

    #[derive(Default)]
    pub struct JournalReport {
        pub streams: u64,
        pub records: u64,
        pub entries: u64,
        /// The first thousand. None means that the journal is sound.
        pub problems: Vec<String>,
    }

    pub struct DumpPage {
        pub records: Vec<DumpedRecord>,
        /// The rows that could not be read.
        pub problems: Vec<String>,
        /// Absent at the end.
        pub next: Option<u64>,
    }

    pub struct DumpedRecord {
        /// Of its row in the log.
        pub position: u64,
        pub epoch: u64,
        /// In hexadecimal.
        pub stream: String,
        pub run: Option<RunId>,
        pub seq: u64,
        pub at: Timestamp,
        pub record: Value,
    }
}
