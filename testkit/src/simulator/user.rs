//! The user, who meddles now and then, and does what the run says that it needs.

use sar_actors::project::Command;
use sar_protocols::api::{BudgetChange, Limit, SendMode};

use super::{
    promises::RESTS,
    schedule::{Schedule, Survived},
};

#[derive(Default)]
pub struct User {
    /// A call that has had no answer, and is sent again with its key.
    pub pending: Option<Command>,
    calls: u32,
    /// The messages that were acknowledged.
    pub messages: Vec<String>,
    pub has_kept_jobs: bool,
    /// How often they have helped.
    pub visits: u32,
}

impl Schedule<'_> {
    pub fn meddle(&mut self) -> Survived {
        let message = self.user.calls.to_string().into();
        self.user.pending = Some(match self.port.below(12) {
            0..3 => Command::Send { message, mode: SendMode::Wait },
            3..6 => Command::Send { message, mode: SendMode::Interrupt },
            6 => Command::Answer { message },
            pick @ 7..10 => Command::Pause { now: pick > 7 },
            10 => Command::Resume,
            _ => {
                let ((actor, reason), keep_jobs) = (Default::default(), self.port.one_in(3));
                self.user.has_kept_jobs |= keep_jobs;
                Command::Cancel { actor, reason, keep_jobs }
            }
        });
        self.call().map(drop)
    }

    pub fn help(&mut self) -> Survived {
        let (run, need) = (self.run(), self.run().need().unwrap());
        let more = Some(Limit::At(run.last_turn.0 + 4));
        self.user.pending = Some(match need.hint.split(' ').nth(1) {
            Some("answer") => Command::Answer { message: self.user.calls.to_string().into() },
            Some("budget") => Command::SetBudget(BudgetChange {
                turns: more,
                tokens: None,
                usd: None,
                hours: None,
            }),
            _ => Command::Resume,
        });
        self.user.visits += 1;
        let is_accepted = self.call()?;
        assert!(is_accepted, "{RESTS}: what it asks for is refused: {need:?}");
        Ok(())
    }

    /// Makes the pending call, unless its receipt shows that it has been made.
    pub fn call(&mut self) -> Survived<bool> {
        let (command, key) =
            (self.user.pending.clone().unwrap(), format!("call/{}", self.user.calls));
        if matches!(command, Command::Resume | Command::Cancel { .. }) {
            self.daemon.benches.forgive();
        }
        let has_receipt = self.journal.entry::<bool>(&key).unwrap().is_some();
        let is_accepted = has_receipt || self.command(command.clone(), Some(&key))?.is_ok();
        if let (Command::Send { message, .. } | Command::Answer { message }, true) =
            (command, is_accepted)
        {
            self.user.messages.push(message.to_string());
        }
        (self.user.pending, self.user.calls) = (None, self.user.calls + 1);
        self.port.count("user's commands");
        Ok(is_accepted)
    }
}
