//! What runs wait for, and how they have fared while nobody watched.

use std::path::PathBuf;

use super::{RunSummary, Text, Usage, choice, input, output};
use crate::{Name, RunId, Timestamp, TurnId};

input! {
    pub struct ReadDigest {
        /// The start of the period, in milliseconds since the Unix epoch.
        pub since: Timestamp,
    }
}

choice! {
    pub enum WaitKind {
        Halt,
        Question,
        Budget,
        Stall,
        Pause,
        Disk,
        Approval,
        /// Any other need of the user.
        User,
        Workspace,
        Turn,
        Slot,
        Retry,
        Quota,
        Experiments,
        /// A backend cannot be asked about a job.
        Outage,
        /// Main or a Leader goes first.
        Leader,
        Checkout,
        MergeQueue,
        Forge,
        /// The run is over, and its processes and checkouts are being put away.
        Ending,
    }

    pub enum TurnState { Running, Recovering, Queued, Waiting }
}

output! {
    pub struct Wait {
        pub kind: WaitKind,
        pub agent: Option<Name>,
        pub reason: String,
        pub since: Timestamp,
        /// When it ends by itself, if that is known.
        pub until: Option<Timestamp>,
        /// The command that ends it, or else the one that shows more.
        pub hint: String,
    }

    pub struct Why {
        #[serde(flatten)]
        pub summary: RunSummary,
        /// What needs the user comes first.
        pub waits: Vec<Wait>,
    }

    /// Each run is in one list, the oldest first.
    #[derive(Default)]
    pub struct Digest {
        pub since: Timestamp,
        pub needs_user: Vec<DigestEntry>,
        /// Held up by a failure or a limit, or for more than an hour by other work.
        pub stuck: Vec<DigestEntry>,
        /// Within the period.
        pub finished: Vec<DigestEntry>,
        pub running: Vec<DigestEntry>,
        /// How many calls wait for approval, of runs or of tokens.
        pub approvals: usize,
        /// How many runs finished before the period.
        pub earlier: usize,
        pub period_usage: Usage,
        /// Of all runs, the earlier ones too.
        pub usage: Usage,
    }

    pub struct DigestEntry {
        #[serde(flatten)]
        pub why: Why,
        pub turns: u64,
        pub period_usage: Usage,
        pub usage: Usage,
        /// Why the run was completed.
        pub verdict: Option<Text>,
        pub workspace: PathBuf,
        /// The files that were selected for display.
        pub results: Vec<PathBuf>,
    }

    pub struct Top {
        pub worker_slots: SlotUse,
        pub main_slots: SlotUse,
        pub turns: Vec<TopTurn>,
    }

    pub struct SlotUse {
        pub limit: usize,
        /// A run is named once for each slot that it holds.
        pub holders: Vec<RunId>,
        pub queued: usize,
    }

    pub struct TopTurn {
        pub run: RunId,
        pub agent: Name,
        pub state: TurnState,
        pub turn: Option<TurnId>,
        pub attempts: u32,
        pub since: Timestamp,
        /// Of the running turn.
        pub usage: Usage,
        /// The last thing that it said or did, or what it waits for.
        pub activity: String,
    }
}
