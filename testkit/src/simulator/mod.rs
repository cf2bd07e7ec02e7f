//! A seeded simulator of one run under faults. docs/reliability.md says what is real in it.

mod agents;
mod chores;
mod cluster;
mod disk;
mod forge;
mod git;
mod outside;
mod programs;
mod promises;
mod schedule;
mod shell;
mod user;

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use sar_actors::{Policy, Ports, Tree, project::Event};
use sar_protocols::workflow::{self, Workflow};
use sar_runtime::{
    DataDir, Secrets,
    journal::{Journal, RealDisk, Record},
};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use self::{outside::Port, schedule::Schedule};
use crate::graphs::{any_graph, any_teams};

/// How often each thing has happened.
pub type Coverage = BTreeMap<&'static str, u64>;

/// A mistake to plant in the simulated daemon, to show that the checks notice it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    /// Turns are started and ended before the decision is on disk.
    ActBeforeCommit,
    /// A call counts for whichever turn its Agent has now.
    NoFenceCheck,
    /// An open turn is launched without a look for its process.
    NoIntentLookUp,
}

#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub broken: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, broken } = self;
        write!(f, "seed {seed}: {broken}\nTo run it again: sar-bench simulate 1 {seed}")
    }
}

/// Runs one schedule after another, each on a fresh disk and in a fresh world.
pub struct Simulator {
    pub bug: Option<Bug>,
    /// Prints each command and fault as it happens.
    pub is_verbose: bool,
    port: Port,
    /// It has no runs. It only lends chores its ports.
    tree: Tree,
    dir: DataDir,
    policy: Policy,
    empty_journal: Vec<u8>,
    /// Checking one costs more than a schedule does.
    workflows: parking_lot::Mutex<HashMap<(bool, u64), Workflow>>,
    runtime: Runtime,
    _scratch: TempDir,
}

impl Default for Simulator {
    fn default() -> Self {
        let (scratch, port) = (TempDir::new().unwrap(), Port::default());
        let (dir, _lock) = DataDir::claim(&scratch.path().join("data"), false).unwrap();
        let journal = Journal::open(&dir.journal(), Arc::new(RealDisk)).unwrap();
        journal.close();
        let empty_journal = std::fs::read(dir.journal()).unwrap();
        journal.reopen().unwrap();
        let ports = Ports {
            harnesses: BTreeMap::new(),
            locks: Arc::new(port.clone()),
            processes: Some(Arc::new(port.clone())),
            backends: Vec::new(),
            git: Arc::new(port.clone()),
            forges: Arc::new(port.clone()),
            providers: Arc::new(sar_gateway::Outbound::default()),
            proxy_url: None,
            notifiers: Vec::new(),
        };
        let (runtime, policy) = (
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
            Policy::default(),
        );
        let secrets = Arc::new(Secrets::open(&dir).unwrap());
        let tree = Tree::start(dir.clone(), journal, secrets, policy.clone(), ports);
        Self {
            bug: None,
            is_verbose: false,
            port,
            tree: runtime.block_on(tree).unwrap(),
            dir,
            policy,
            empty_journal,
            workflows: Default::default(),
            runtime,
            _scratch: scratch,
        }
    }
}

impl Simulator {
    /// Gives the run's history, which the seed alone decides.
    pub fn run(&mut self, seed: u64) -> Result<Vec<Record<Event>>, Failure> {
        catch_unwind(AssertUnwindSafe(|| Schedule::new(self, seed).play())).map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let broken = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            Failure { seed, broken: broken.into() }
        })
    }

    /// Over all its schedules so far.
    pub fn coverage(&self) -> Coverage {
        self.port.lock().coverage.clone()
    }

    fn workflow(&self, has_groups: bool, shape: u64) -> Workflow {
        let make = || {
            let document = if has_groups { any_teams(shape) } else { any_graph(shape) };
            workflow::check(document, None, &[]).unwrap().workflow
        };
        self.workflows.lock().entry((has_groups, shape)).or_insert_with(make).clone()
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        self.runtime.block_on(self.tree.close());
    }
}
