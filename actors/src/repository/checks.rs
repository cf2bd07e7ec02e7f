//! Running `git.setup` and `git.check`, each under a keeper and confined like an Agent.

use std::time::Duration;

use sar_protocols::{Fault, Name, TaskId, Timestamp, TurnId};

use super::{
    PullState, RepositoryEvent, Setup,
    access::{Held, rescue},
    forge::Setback,
    perform::{Done, Hand},
    state::{Attempt, Trial},
};
use crate::session::{
    Purpose, Seat,
    process::{Exit, Frame, Launch},
};

/// No Agent can have this name.
const CHECK: &str = "_check";
const LOG_TAIL_BYTES: usize = 8 << 10;

enum Verdict {
    Passed,
    Failed(String),
    /// Nobody saw how it ended.
    Lost,
}

impl Hand {
    pub(super) async fn set_up(&self, task: TaskId, agent: &Name, attempt: Attempt) -> Done {
        let seat = self.seat(agent, Purpose::Setup);
        let setup =
            match self.run(&seat, &self.store.git()?.setup, TurnId(attempt.id), attempt).await? {
                Verdict::Passed => Setup::Done,
                Verdict::Failed(log) => Setup::Failed(log.into()),
                Verdict::Lost => Setup::Due(attempt),
            };
        self.disown_setup(self.store.hold_checkout(agent).await).await?;
        Ok(RepositoryEvent::SetUp { task, setup })
    }

    /// What it has made or changed, such as a venv or a lockfile, is nobody's work.
    async fn disown_setup(&self, held: Held) -> Result<(), Fault> {
        let disowned = self.store.in_checkout(held, |checkout, _| {
            checkout.restore_tracked()?;
            checkout.ignore_untracked()
        });
        disowned.await
    }

    /// The check's checkout keeps its ignored files, so that builds need not start from nothing.
    pub(super) async fn check(
        &self,
        task: TaskId,
        agent: &Name,
        trial: &Trial,
        attempt: Attempt,
    ) -> Done {
        let (git, seat) = (self.store.git()?, self.seat(agent, Purpose::Check));
        let commands =
            [(&git.setup, TurnId(2 * attempt.id)), (&git.check, TurnId(2 * attempt.id + 1))];
        let commands: Vec<_> = commands.into_iter().filter(|(argv, _)| !argv.is_empty()).collect();
        if self.store.services.ports.processes()?.find(&seat, commands[0].1, 0).await?.is_none() {
            self.end_processes(agent, Purpose::Check).await?;
            let (held, candidate) =
                (self.store.hold(&seat.workspace()).await, trial.candidate.clone());
            self.store
                .in_checkout(held, move |checkout, _| {
                    // There is no checkout yet before the first check, and whatever is left is saved.
                    let _ = checkout.delete_untracked();
                    checkout.begin(CHECK, &candidate, &rescue(CHECK))
                })
                .await?;
        }
        let mut state = PullState::Passed(trial.clone());
        for (nth, (argv, id)) in commands.into_iter().enumerate() {
            // After a restart the check may be under way, and its files are not the setup's.
            if nth > 0 && self.store.services.ports.processes()?.find(&seat, id, 0).await?.is_none()
            {
                self.disown_setup(self.store.hold(&seat.workspace()).await).await?;
            }
            state = match self.run(&seat, argv, id, attempt).await? {
                Verdict::Passed => continue,
                Verdict::Failed(log) => PullState::CheckFailed(log.into()),
                Verdict::Lost => PullState::Queued,
            };
            break;
        }
        Ok(RepositoryEvent::PullMoved { task, state })
    }

    pub(super) async fn end_processes(&self, agent: &Name, purpose: Purpose) -> Result<(), Fault> {
        match &self.store.services.ports.processes {
            Some(processes) => processes.release(&self.seat(agent, purpose), &[]).await,
            None => Ok(()),
        }
    }

    pub(super) fn seat(&self, agent: &Name, purpose: Purpose) -> Seat {
        let (run, data_dir) = (self.store.spec.clone(), self.store.services.dir.clone());
        Seat { run, name: agent.clone(), data_dir, purpose }
    }

    async fn run(
        &self,
        seat: &Seat,
        argv: &[String],
        id: TurnId,
        attempt: Attempt,
    ) -> Result<Verdict, Setback> {
        let processes = self.store.services.ports.processes()?;
        let mut process = match processes.find(seat, id, 0).await? {
            Some(process) => process,
            None => {
                processes
                    .launch(seat, id, Launch { argv: argv.into(), ..Launch::default() })
                    .await?
            }
        };
        process.send("end", &[], true).await;
        let limit = Duration::from_secs(self.store.git()?.timeout_seconds);
        let time_left = (attempt.since + limit).since(Timestamp::now());
        let mut interrupted =
            Box::pin(self.called_off.run_until_cancelled(tokio::time::sleep(time_left)));
        let (mut log, mut is_stopping) = (Vec::new(), false);
        let exit = loop {
            tokio::select! {
                // What is in the spool has happened already, in time.
                biased;
                frame = process.next() => match frame? {
                    Frame::Stdout(bytes) | Frame::Stderr(bytes) => {
                        log.extend(bytes);
                        log.drain(..log.len().saturating_sub(LOG_TAIL_BYTES));
                    }
                    Frame::Exit(exit) => break exit,
                    Frame::Relaying(_) | Frame::Input(_) | Frame::Pending => {}
                    Frame::Dropped { .. } => log.clear(),
                },
                _ = &mut interrupted, if !is_stopping => {
                    is_stopping = true;
                    process.stop().await;
                }
            }
        };
        let how = match exit {
            Exit::Code(0) => return Ok(Verdict::Passed),
            Exit::Lost | Exit::Abandoned | Exit::Evicted => return Ok(Verdict::Lost),
            Exit::Stopped if self.called_off.is_cancelled() => return Ok(Verdict::Lost),
            Exit::Stopped | Exit::Overdue => {
                format!("was stopped after {} s, git.timeoutSeconds", limit.as_secs())
            }
            Exit::Code(code) => format!("exited with {code}"),
            Exit::Signal(signal) => format!("was killed by signal {signal}"),
            Exit::NeverStarted(why) => format!("could not start: {why}"),
        };
        Ok(Verdict::Failed(format!(
            "`{}` {how}:\n{}",
            argv.join(" "),
            String::from_utf8_lossy(&log).trim_end()
        )))
    }
}
