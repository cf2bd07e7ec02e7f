//! What a cluster says about a job, in words common to all of them.

use sar_actors::experiment::backend::Outcome;
use sar_protocols::api::experiments::ExperimentState;

use crate::Stage;

#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    Queued,
    Running,
    Succeeded,
    Stopped,
    /// A negative status is a signal.
    Failed {
        status: Option<i32>,
        cause: String,
    },
}

impl Report {
    /// For a job of which nothing else is known.
    pub fn stage(self) -> Stage {
        Stage::Ended(match self {
            Self::Queued => return Stage::Queued,
            Self::Running => return Stage::Running,
            Self::Succeeded => Outcome::exited(0),
            Self::Stopped => Outcome::because(ExperimentState::Cancelled, "it was stopped"),
            Self::Failed { status: Some(status), .. } if status != 0 => outcome_of(status),
            Self::Failed { cause, .. } => Outcome::because(ExperimentState::Failed, cause),
        })
    }
}

/// A shell reports a signal as 128 and its number, which no program should exit with by itself.
pub fn outcome_of(status: i32) -> Outcome {
    let signal = match status {
        129..=159 => status - 128,
        ..0 => status.saturating_neg(),
        code => return Outcome::exited(code),
    };
    Outcome::because(ExperimentState::Killed, format!("by signal {signal}"))
}
