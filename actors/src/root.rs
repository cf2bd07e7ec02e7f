//! The top of the tree, and the task that rebuilds all of it when the journal or the Root fails.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::RwLock;
use sar_protocols::{Fault, RunId};
use sar_runtime::{
    DataDir, Secrets, blocking,
    funnel::Parts,
    journal::Journal,
    random_hex,
    supervisor::{self, ActorId, Address, Child, Reply, Supervised, Timer, answer},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Policy, Ports,
    notify::{self, Courier, CourierMessage},
    project::{
        self, Project, ProjectMessage,
        storage::{self, Reservation},
    },
    services::Services,
    settings::{self, SettingsActor, SettingsMessage},
    slots::Slots,
    traffic,
};

const FIRST_REBUILD_WAIT: Duration = Duration::from_millis(20);
const LONGEST_REBUILD_WAIT: Duration = Duration::from_secs(2);
const COURIER_REST: Duration = Duration::from_secs(60);

/// A handle to the running tree, valid across all its restarts.
#[derive(Clone)]
pub struct Tree {
    pub(crate) services: Arc<Services>,
    root: Arc<RwLock<Address<RootMessage>>>,
    closing: CancellationToken,
    closed: CancellationToken,
}

impl Tree {
    /// Recovery is this ordinary start: every live run is loaded and takes up its open turns.
    pub async fn start(
        dir: DataDir,
        journal: Journal,
        secrets: Arc<Secrets>,
        policy: Policy,
        ports: Ports,
    ) -> Result<Self, Fault> {
        let (slots, incarnation) = (Slots::new(&policy), random_hex()[..8].into());
        let (lanes, settings, settings_actor, refreshing, repositories) = Default::default();
        let services = Arc::new(Services {
            dir,
            journal,
            secrets,
            policy,
            ports,
            slots,
            lanes,
            settings,
            settings_actor,
            refreshing,
            repositories,
            incarnation,
            housekeeping: Default::default(),
        });
        let root = Arc::new(RwLock::new(supervisor::spawn::<Root>(None, services.clone()).await?));
        let tree = Self {
            services,
            root,
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
        };
        tokio::spawn(tree.clone().guard());
        tokio::spawn(storage::finish_discarding(tree.clone()));
        Ok(tree)
    }

    /// Adds its capabilities, its runs' events and its sessions' tokens to a funnel's.
    pub fn add_to(&self, parts: &mut Parts) {
        let all = [
            project::capabilities,
            settings::capabilities,
            traffic::capabilities,
            notify::capabilities,
        ];
        parts.capabilities.extend(all.iter().flat_map(|of| of(self)));
        parts.middleware.push(Arc::new(project::AwaitApprovals(self.clone())));
        parts.feeds.push(Arc::new(project::RunFeed));
        parts.authenticator = Some(Arc::new(self.clone()));
    }

    /// Stops every actor and closes the journal. Keepers live on, to be adopted.
    pub async fn close(&self) {
        self.begin_closing();
        self.closed.cancelled().await;
    }

    pub fn begin_closing(&self) {
        self.closing.cancel();
    }

    pub(crate) async fn ask<T>(
        &self,
        message: impl FnOnce(Reply<T>) -> RootMessage,
    ) -> Result<T, Fault> {
        let root = self.root.read().clone();
        root.ask(message).await
    }

    async fn guard(self) {
        let _closed = self.closed.clone().drop_guard();
        let journal = self.services.journal.clone();
        let (mut wait, mut rebuilt) = (FIRST_REBUILD_WAIT, tokio::time::Instant::now());
        loop {
            let root = self.root.read().clone();
            tokio::select! {
                () = root.stopped() => {}
                () = journal.failed() => {}
                () = self.closing.cancelled() => {}
            }
            root.stop();
            root.stopped().await;
            wait = if rebuilt.elapsed() > 2 * LONGEST_REBUILD_WAIT {
                FIRST_REBUILD_WAIT
            } else {
                (wait * 2).min(LONGEST_REBUILD_WAIT)
            };
            if self.closing.run_until_cancelled(tokio::time::sleep(wait)).await.is_none() {
                return blocking(move || journal.close()).await;
            }
            if let Err(fault) = self.rebuild().await {
                tracing::error!("cannot rebuild the actors yet: {fault}");
            }
            rebuilt = tokio::time::Instant::now();
        }
    }

    async fn rebuild(&self) -> Result<(), Fault> {
        let journal = self.services.journal.clone();
        if journal.barrier().await.is_err() {
            blocking(move || journal.reopen()).await?;
        }
        let root = supervisor::spawn::<Root>(None, self.services.clone()).await?;
        *self.root.write() = root;
        Ok(())
    }
}

pub(crate) enum RootMessage {
    /// Where a run's Project is, starting nothing.
    Locate(RunId, Reply<Whereabouts>),
    /// A run's Project, started if it has none or was given up.
    Summon(RunId, Reply<Address<ProjectMessage>>),
    /// Keeps a run from getting a Project, unless it has one.
    Reserve(RunId, Reply<Option<Reservation>>),
    RestartProject(RunId),
    RestartSettings,
    RestartCourier,
}

pub(crate) enum Whereabouts {
    Running(Address<ProjectMessage>),
    GivenUp(String),
    Absent,
}

struct Root {
    myself: Address<RootMessage>,
    services: Arc<Services>,
    settings: Child<SettingsMessage>,
    courier: Child<CourierMessage>,
    courier_revival: Option<Timer>,
    projects: HashMap<RunId, Child<ProjectMessage>>,
    runs_by_actor: HashMap<ActorId, RunId>,
}

impl Supervised for Root {
    const KIND: &'static str = "root";
    type Message = RootMessage;
    type Arguments = Arc<Services>;

    async fn start(myself: Address<RootMessage>, services: Arc<Services>) -> Result<Self, Fault> {
        let mut root = Self {
            myself,
            services,
            settings: Child::default(),
            courier: Child::default(),
            courier_revival: None,
            projects: HashMap::new(),
            runs_by_actor: HashMap::new(),
        };
        // No run may start on settings that could not be read.
        root.start_settings().await;
        reachable(&root.settings)?;
        root.start_courier().await;
        root.services.slots.close();
        for run in project::live_runs(&root.services.journal)? {
            root.start_project(run).await;
        }
        root.services.slots.open();
        Ok(root)
    }

    async fn handle(&mut self, message: RootMessage) -> Result<(), Fault> {
        match message {
            RootMessage::Locate(run, reply) => {
                let project = self.projects.get(&run);
                let running = project.and_then(Child::address).cloned().map(Whereabouts::Running);
                let given_up =
                    || project?.given_up().map(|cause| Whereabouts::GivenUp(cause.into()));
                answer(reply, Ok(running.or_else(given_up).unwrap_or(Whereabouts::Absent)));
            }
            RootMessage::Reserve(run, reply) => {
                let is_free = !self.projects.contains_key(&run);
                answer(reply, Ok(is_free.then(|| Reservation::new(self.services.clone(), run))));
            }
            RootMessage::Summon(run, reply)
                if !self.projects.contains_key(&run)
                    && let Err(refusal) = self.services.allow_project(run) =>
            {
                answer(reply, Err(refusal))
            }
            RootMessage::Summon(run, reply) => {
                self.projects.entry(run).or_default().forgive();
                self.start_project(run).await;
                answer(reply, reachable(&self.projects[&run]));
            }
            RootMessage::RestartProject(run) => {
                self.services.journal.barrier().await?;
                self.projects.entry(run).or_default().end_backoff();
                self.start_project(run).await;
                self.check_given_up(run).await?;
            }
            RootMessage::RestartSettings => {
                self.settings.end_backoff();
                self.start_settings().await;
            }
            RootMessage::RestartCourier => {
                self.courier.forgive();
                self.courier.end_backoff();
                self.start_courier().await;
            }
        }
        Ok(())
    }

    async fn child_exited(&mut self, child: ActorId, failure: Option<String>) -> Result<(), Fault> {
        match (self.runs_by_actor.remove(&child), failure) {
            (Some(run), Some(cause)) => {
                let project = self.projects.entry(run).or_default();
                project.failed(cause, &self.myself, RootMessage::RestartProject(run));
                self.check_given_up(run).await?;
            }
            (Some(run), None) => drop(self.projects.remove(&run)),
            (None, cause) if self.courier.is(child) => {
                self.courier.failed(
                    cause.unwrap_or_default(),
                    &self.myself,
                    RootMessage::RestartCourier,
                );
                // No run's user can be told of this one, so it comes back by itself.
                self.courier_revival = self
                    .courier
                    .given_up()
                    .map(|_| self.myself.tell_after(COURIER_REST, RootMessage::RestartCourier));
            }
            (None, cause) => {
                self.settings.forgive();
                self.settings.failed(
                    cause.unwrap_or_default(),
                    &self.myself,
                    RootMessage::RestartSettings,
                );
            }
        }
        Ok(())
    }
}

impl Root {
    async fn check_given_up(&mut self, run: RunId) -> Result<(), Fault> {
        let Some(cause) = self.projects[&run].given_up() else { return Ok(()) };
        self.services.slots.leave(run);
        project::announce_given_up(&self.services, run, cause).await
    }

    async fn start_courier(&mut self) {
        if self.courier.is_unstarted() && !self.services.ports.notifiers.is_empty() {
            let (services, restart) = (self.services.clone(), RootMessage::RestartCourier);
            self.courier.start::<Courier, _>(&self.myself, services, restart).await;
        }
    }

    async fn start_settings(&mut self) {
        if self.settings.is_unstarted() {
            let (services, restart) = (self.services.clone(), RootMessage::RestartSettings);
            self.settings.start::<SettingsActor, _>(&self.myself, services, restart).await;
        }
    }

    async fn start_project(&mut self, run: RunId) {
        let project = self.projects.entry(run).or_default();
        if project.is_unstarted() {
            let arguments = (self.services.clone(), run);
            project
                .start::<Project, _>(&self.myself, arguments, RootMessage::RestartProject(run))
                .await;
            self.runs_by_actor.extend(project.address().map(|address| (address.id(), run)));
        }
    }
}

fn reachable<M: Send + 'static>(child: &Child<M>) -> Result<Address<M>, Fault> {
    let cause = || child.given_up().unwrap_or("an actor is restarting");
    child.address().cloned().ok_or_else(|| Fault::unavailable(cause()))
}
