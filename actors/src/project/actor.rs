use std::{sync::Arc, time::Duration};

use sar_protocols::{Fault, Name, RunId, Timestamp, TurnId, api::Usage};
use sar_runtime::{
    Durable, blocking,
    supervisor::{ActorId, Address, Child, Reply, Supervised, Timer, answer},
};

use super::{
    Action, Command, Decision, Findings, Halt, HaltKind, Run,
    checkpoints::Checkpoints,
    crew::Crew,
    decide::{artifacts_to_verify, decide, dispatch},
    inspections::Inspections,
    runs::{self, Circumstances, Request},
    stall::Lookout,
    state::Stage,
    storage::Brake,
};
use crate::{
    experiment::{ExperimentId, Watch},
    identity::ActingTurn,
    lease::{LeaseActor, LeaseMessage, Workspace},
    notify,
    repository::{Report, Store, Workshop},
    services::Services,
    session::{Ending, TurnReport},
};

const WORKSPACE_RETRY: Duration = Duration::from_secs(1);

type Reading = Box<dyn FnOnce(&Run, Circumstances) + Send>;

pub enum ProjectMessage {
    Command(Box<Command>, Request),
    /// Appends to a file once, then commits `then` with the caller's receipt.
    Append {
        by: ActingTurn,
        path: String,
        content: String,
        then: Option<Box<Command>>,
        request: Request,
    },
    /// Commits the first step of a call, whose receipt comes later.
    Intend(Box<Command>, Reply<()>),
    Inspect(Reading),
    TurnEnded(TurnId, TurnReport),
    /// The checkout of a turn that has ended has been looked at.
    Inspected(TurnId, Box<(TurnReport, Result<Findings, Fault>)>),
    Chore(Box<Report>),
    /// What the Project itself has found out, beside its messages.
    Observed(Box<Command>),
    Used(TurnId, Usage),
    RetryDue(Name),
    Dismissed(Name),
    AgentBroken(Name, String),
    RestartAgent(Name),
    RestartLease,
    RestartMonitor(ExperimentId),
    /// Something outside has changed, such as a slot coming free.
    Tick,
}

/// The only writer of a run's stream.
pub struct Project {
    myself: Address<ProjectMessage>,
    services: Arc<Services>,
    id: RunId,
    run: Durable<Run>,
    crew: Crew,
    watch: Watch,
    brake: Brake,
    /// For a run with Git.
    workshop: Option<Workshop>,
    inspections: Inspections,
    checkpoints: Checkpoints,
    lookout: Lookout,
    lease: Child<LeaseMessage>,
    has_workspace: bool,
    workspace_retry: Option<Timer>,
    /// A finished run gets a Project only to be given a command, and must not retire before it comes.
    awaits_command: bool,
}

impl Supervised for Project {
    const KIND: &'static str = "project";
    type Message = ProjectMessage;
    type Arguments = (Arc<Services>, RunId);

    async fn start(
        myself: Address<ProjectMessage>,
        (services, id): Self::Arguments,
    ) -> Result<Self, Fault> {
        let mut run = Durable::<Run>::load(&services.journal, runs::stream(id))?;
        let crew = Crew::new(services.clone(), myself.clone(), run.state());
        let watch = Watch::new(services.clone(), myself.clone(), run.state());
        let brake = Brake::new(services.clone(), myself.clone());
        let awaits_command = !runs::is_live(&services.journal, id)?;
        let summary = run.state().summary();
        if services.journal.entry(&runs::summary_key(id))?.as_ref() != Some(&summary) {
            runs::enlist(run.batch(), &summary, true);
        }
        if run.state().has_open_work() {
            let (state, services) = (run.state().clone(), services.clone());
            let found = blocking(move || state.survey(&services)).await;
            // As its first message, so that the runs of a starting daemon share their commits.
            myself.tell(ProjectMessage::Observed(Box::new(Command::Recovered(found))));
        }
        let forget = Command::ForgetRequests { incarnation: services.incarnation.clone() };
        run.decide(Timestamp::now(), |run| decide(run, forget, &services.policy))?;
        run.commit().await?;
        let waker = myself.clone();
        services.slots.join(id, move || waker.tell(ProjectMessage::Tick));

        let spec = &run.state().spec;
        let workshop = spec
            .git
            .as_ref()
            .map(|_| Workshop::new(Store::new(services.clone(), spec.clone()), myself.clone()));
        let (lease, inspections) = Default::default();
        let mut project = Self {
            myself,
            services,
            id,
            run,
            crew,
            watch,
            brake,
            workshop,
            inspections,
            checkpoints: Checkpoints::default(),
            lookout: Lookout::default(),
            lease,
            has_workspace: false,
            workspace_retry: None,
            awaits_command,
        };
        project.hold_workspace().await;
        // Before any slot is handed out, so that adopted turns count and the queue keeps its order.
        let claims = project.run.state().claims(Timestamp::now());
        project.services.slots.claim(id, claims);
        project.myself.tell(ProjectMessage::Tick);
        Ok(project)
    }

    async fn handle(&mut self, message: ProjectMessage) -> Result<(), Fault> {
        match message {
            ProjectMessage::Inspect(read) => {
                // Whoever has just made space must not be told that there is none.
                if self.run.state().storage.shortage.is_some() {
                    self.step(None).await?;
                }
                let waits_for_workspace = !self.has_workspace && self.workspace_retry.is_some();
                read(self.run.state(), Circumstances { waits_for_workspace, given_up: None });
                return Ok(());
            }
            ProjectMessage::Command(command, request) => {
                return self.obey(Some(*command), request).await;
            }
            ProjectMessage::Append { by, path, content, then, request } => {
                return match self.append(by, path, content, hex::encode(request.call.key())).await?
                {
                    Ok(()) => self.obey(then.map(|command| *command), request).await,
                    Err(refusal) => {
                        answer(request.reply, Err(refusal));
                        Ok(())
                    }
                };
            }
            ProjectMessage::Intend(command, reply) => {
                self.awaits_command = false;
                let outcome = self.decide(Some(*command), Timestamp::now());
                self.run.commit().await?;
                answer(reply, outcome);
            }
            ProjectMessage::TurnEnded(turn, report)
                if self.workshop.is_some() && matches!(report.ending, Ending::Completed { .. }) =>
            {
                self.inspections.add(turn, report)
            }
            ProjectMessage::TurnEnded(turn, report) => {
                let findings = Findings {
                    altered: self.altered_artifacts(turn, false).await,
                    ..Findings::default()
                };
                if self.run.state().wants_a_checkpoint(turn, &report) {
                    let ended = (turn, report, findings);
                    self.checkpoints.take(self.run.state(), ended, &self.services, &self.myself);
                    return Ok(());
                }
                return self.step(Some(Command::EndTurn { turn, report, findings })).await;
            }
            ProjectMessage::Observed(command) => return self.step(Some(*command)).await,
            ProjectMessage::Inspected(turn, inspected) => {
                let (report, findings) = *inspected;
                return self
                    .step(Some(Command::EndTurn { turn, report, findings: findings? }))
                    .await;
            }
            ProjectMessage::Chore(report) => {
                let command = self.workshop.as_mut().and_then(|workshop| workshop.hear(*report));
                return self.step(command).await;
            }
            ProjectMessage::Used(turn, usage) => {
                return self.step(Some(Command::Count { turn, usage })).await;
            }
            ProjectMessage::RetryDue(name) => self.crew.remind(name),
            ProjectMessage::Dismissed(name) => self.crew.dismissed(name),
            ProjectMessage::AgentBroken(name, cause) => self.crew.give_up(name, cause),
            ProjectMessage::RestartAgent(name) => self.crew.end_backoff(name),
            ProjectMessage::RestartLease => self.lease.end_backoff(),
            ProjectMessage::RestartMonitor(id) => self.watch.end_backoff(id),
            ProjectMessage::Tick if self.awaits_command => return Ok(()),
            ProjectMessage::Tick => {}
        }
        self.step(None).await
    }

    async fn child_exited(&mut self, child: ActorId, failure: Option<String>) -> Result<(), Fault> {
        let cause = failure.unwrap_or_default();
        if self.lease.is(child) {
            self.has_workspace = false;
            self.lease.failed(cause, &self.myself, ProjectMessage::RestartLease);
        } else {
            self.watch.exited(child, &cause);
            self.crew.agent_exited(child, cause);
        }
        self.halt_if_given_up().await
    }
}

impl Project {
    async fn obey(
        &mut self,
        mut command: Option<Command>,
        Request { call, output, reply }: Request,
    ) -> Result<(), Fault> {
        self.awaits_command = false;
        match &mut command {
            Some(Command::Stage {
                turn,
                action: Action::Decide(Decision::Complete(_)),
                altered,
                ..
            }) => {
                *altered = self.altered_artifacts(*turn, true).await;
            }
            Some(Command::Resume | Command::Cancel { .. }) => {
                self.crew.forgive();
                self.watch.forgive();
                self.lease.forgive();
                self.workshop.iter_mut().for_each(Workshop::forgive);
            }
            _ => {}
        }
        let now = Timestamp::now();
        let outcome = self.decide(command, now).map(|()| output(self.run.state()));
        if let Ok(output) = &outcome {
            call.receipt(output, self.run.batch());
        }
        self.run.commit().await?;
        answer(reply, outcome);
        self.act(now).await
    }

    async fn step(&mut self, command: Option<Command>) -> Result<(), Fault> {
        let now = Timestamp::now();
        self.decide(command, now)?;
        self.run.commit().await?;
        self.act(now).await
    }

    /// One epoch's worth: the command, then whatever turn can start after it.
    fn decide(&mut self, command: Option<Command>, now: Timestamp) -> Result<(), Fault> {
        let Self { services, id, has_workspace, brake, .. } = self;
        let announced = self.run.state().announced.clone();
        let decided = self.run.decide(now, |run| {
            command.map_or(Ok(()), |command| decide(run, command, &services.policy))?;
            brake.check_space(run);
            dispatch(run, |mut claims| {
                claims.retain(|claim| claim.is_running || *has_workspace);
                services.slots.claim(*id, claims)
            });
            Ok(())
        });
        if decided.is_err() {
            // Acting withdraws the timer of a retry that is due by now, so that must start too.
            return self.decide(None, now).and(decided);
        }
        if self.run.state().announced != announced {
            let summary = self.run.state().summary();
            runs::enlist(self.run.batch(), &summary, true);
            if let Some(news) = self.run.state().news(announced.as_ref()) {
                notify::post(self.run.batch(), &self.services.ports, &news);
            }
        }
        Ok(())
    }

    async fn act(&mut self, decided_at: Timestamp) -> Result<(), Fault> {
        if self.brake.holds(self.run.state()) {
            return Ok(());
        }
        if self.hold_workspace().await {
            self.myself.tell(ProjectMessage::Tick);
        }
        let run = self.run.state();
        self.crew.instruct(run, decided_at).await;
        self.watch.direct(run).await;
        self.lookout.look_if_due(run, &self.services, &self.myself);
        let is_dismissed = run.stage != Stage::Open
            && run.open_turns.is_empty()
            && self.crew.is_dismissed()
            && !run.experiments.is_cancelling();
        if let Some(workshop) = &mut self.workshop {
            workshop.direct(run, is_dismissed);
            self.inspections.begin_those_due(run, workshop.store(), &self.myself);
        }
        if is_dismissed && (self.workshop.is_none() || run.repository.is_wrapped_up) {
            return self.retire().await;
        }
        self.halt_if_given_up().await
    }

    /// Returns whether the workspace has just become this run's.
    async fn hold_workspace(&mut self) -> bool {
        let run = self.run.state();
        if self.has_workspace || run.stage != Stage::Open || run.storage.is_restored {
            return false;
        }
        if self.lease.is_unstarted() {
            let arguments =
                (self.services.ports.locks.clone(), self.id, run.spec.workspace.clone());
            self.lease
                .start::<LeaseActor, _>(&self.myself, arguments, ProjectMessage::RestartLease)
                .await;
        }
        let Some(lease) = self.lease.address() else { return false };
        let locked = lease.ask(LeaseMessage::Lock).await;
        self.has_workspace = locked == Ok(true);
        self.workspace_retry = (locked == Ok(false))
            .then(|| self.myself.tell_after(WORKSPACE_RETRY, ProjectMessage::Tick));
        self.has_workspace
    }

    async fn halt_if_given_up(&mut self) -> Result<(), Fault> {
        let lease_failure =
            || self.lease.given_up().map(|cause| format!("the workspace cannot be held: {cause}"));
        if let Some(reason) =
            self.crew.failure().or_else(|| self.watch.failure()).or_else(lease_failure)
        {
            self.decide(
                Some(Command::Halt(Halt { kind: HaltKind::ActorRecovery, reason })),
                Timestamp::now(),
            )?;
            self.run.commit().await?;
        }
        Ok(())
    }

    async fn retire(&mut self) -> Result<(), Fault> {
        if let Some(lease) = self.lease.address() {
            // A lease that has died holds no lock either.
            let _ = lease.ask(LeaseMessage::Unlock).await;
        }
        self.decide(Some(Command::Settle), Timestamp::now())?;
        if self.run.state().experiments.unfinished().next().is_some() {
            // It has been told to keep them, and stays to record their results.
            return self.run.commit().await;
        }
        let summary = self.run.state().summary();
        runs::enlist(self.run.batch(), &summary, false);
        self.run.snapshot();
        self.run.commit().await?;
        self.services.slots.leave(self.id);
        self.myself.stop();
        Ok(())
    }

    /// The offset is journalled first, so a resent call can tell whether its text is already there.
    /// The inner error is a refusal for the caller.
    async fn append(
        &mut self,
        by: ActingTurn,
        path: String,
        content: String,
        call: String,
    ) -> Result<Result<(), Fault>, Fault> {
        let directory = by.spec.workspace_of(&by.agent, &self.services.dir);
        let end = blocking({
            let (path, directory) = (path.clone(), directory.clone());
            move || Workspace::open(&directory)?.end_of(&path)
        });
        let begun = end.await.and_then(|offset| {
            let begin = Command::BeginAppend {
                turn: by.turn,
                fence: by.fence,
                call: call.clone(),
                path: path.clone(),
                offset,
            };
            self.decide(Some(begin), Timestamp::now())
        });
        self.run.commit().await?;
        Ok(match (begun, self.lease.address()) {
            (Ok(()), Some(lease)) => {
                let offset = self.run.state().open_turns[&by.turn].appends[&call];
                lease
                    .ask(|reply| LeaseMessage::Append { directory, path, offset, content, reply })
                    .await
            }
            (Ok(()), None) => Err(Fault::unavailable("the workspace's lease is restarting")),
            (refusal, _) => refusal,
        })
    }

    async fn altered_artifacts(&mut self, turn: TurnId, wants_to_complete: bool) -> Vec<String> {
        let artifacts = artifacts_to_verify(self.run.state(), turn, wants_to_complete);
        if artifacts.is_empty() {
            return Vec::new();
        }
        let root = self.run.state().spec.workspace.clone();
        blocking(move || {
            let workspace = Workspace::open(&root).ok();
            let altered = artifacts
                .into_iter()
                .filter(|it| workspace.as_ref().is_none_or(|there| there.verified(it).is_err()));
            altered.map(|artifact| artifact.id).collect()
        })
        .await
    }
}
