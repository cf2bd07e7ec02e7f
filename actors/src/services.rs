use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::RwLock;
use sar_protocols::{
    Code, Fault,
    text::{clip, join},
};
use sar_runtime::{DataDir, Secrets, journal::Journal, supervisor::Address};

use crate::{
    experiment::backend::Backend,
    lease::DirectoryLocks,
    notify::Notifier,
    repository::{Repositories, forge::Forges, git::Git},
    session::{Harness, process::Processes},
    settings::{Settings, SettingsMessage},
    slots::Slots,
    traffic::{Lanes, Providers},
};

/// The operator's limits.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Turns of Main that may run at once, over all runs.
    pub main_slots: usize,
    /// Turns of Workers that may run at once, over all runs.
    pub worker_slots: usize,
    /// The wait before the first retry. It doubles with each one, up to thirty times this.
    pub retry_wait: Duration,
    /// How long a harness stays resident without a turn.
    pub resident_for: Duration,
    /// Folders of skills, searched in this order.
    pub skill_roots: Vec<PathBuf>,
    /// The turns in a row that may spend tokens and change nothing, unless the workflow says.
    /// With 0, any number may.
    pub stall_turns: u32,
    /// How long a target may take over one notification.
    pub notify_timeout: Duration,
    /// With less than this free, no turn starts. By default 1 GiB, or 5% of a smaller disk.
    pub min_free_bytes: Option<u64>,
    /// How much of the end of each Agent's trace, and of each job's log, is kept.
    pub max_log_bytes: u64,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            main_slots: 10,
            worker_slots: 10,
            retry_wait: Duration::from_secs(2),
            resident_for: Duration::from_secs(600),
            skill_roots: standard_skill_roots(),
            stall_turns: 20,
            notify_timeout: Duration::from_secs(30),
            min_free_bytes: None,
            max_log_bytes: sar_runtime::bounded::DEFAULT_OUTPUT_BYTES,
        }
    }
}

/// The outside worlds that the tree works through.
pub struct Ports {
    pub harnesses: BTreeMap<String, Arc<dyn Harness>>,
    pub locks: Arc<dyn DirectoryLocks>,
    /// Absent where no helper can keep them.
    pub processes: Option<Arc<dyn Processes>>,
    /// Those that the operator allows, by name. The first is the default.
    pub backends: Vec<(String, Arc<dyn Backend>)>,
    pub git: Arc<dyn Git>,
    pub forges: Arc<dyn Forges>,
    pub providers: Arc<dyn Providers>,
    pub notifiers: Vec<Arc<dyn Notifier>>,
    /// Where clients outside a keeper reach the proxy.
    pub proxy_url: Option<String>,
}

impl Ports {
    pub(crate) fn backend(&self, name: Option<&str>) -> Result<&(String, Arc<dyn Backend>), Fault> {
        let found = self.backends.iter().find(|(known, _)| name.is_none_or(|name| name == known));
        found.ok_or_else(|| {
            let known = join(self.backends.iter().map(|(name, _)| name));
            Fault::new(
                Code::Unsupported,
                format!(
                    "the operator has not allowed the backend `{}`",
                    clip(name.unwrap_or("local"), 80)
                ),
                format!("sard --backends has: {known}."),
            )
        })
    }

    pub(crate) fn processes(&self) -> Result<&Arc<dyn Processes>, Fault> {
        self.processes.as_ref().ok_or_else(|| {
            Fault::new(
                Code::Unsupported,
                "this runtime cannot run programs",
                "Call sar::helper_main() first in main.",
            )
        })
    }
}

/// What every actor of one tree shares.
pub struct Services {
    pub dir: DataDir,
    pub journal: Journal,
    pub secrets: Arc<Secrets>,
    pub policy: Policy,
    pub ports: Ports,
    pub slots: Slots,
    pub lanes: Lanes,
    /// As they were last committed.
    pub(crate) settings: RwLock<Arc<Settings>>,
    pub(crate) settings_actor: RwLock<Option<Address<SettingsMessage>>>,
    /// Held while an account's token may be refreshed.
    pub(crate) refreshing: tokio::sync::Mutex<()>,
    pub(crate) repositories: Repositories,
    /// Tells this start of the daemon from any other.
    pub incarnation: String,
    pub(crate) housekeeping: crate::project::storage::Housekeeping,
}

/// The user's, then those that are installed for everyone.
fn standard_skill_roots() -> Vec<PathBuf> {
    let own = std::env::home_dir().map(|home| home.join(".agents/skills"));
    own.into_iter()
        .chain(["/usr/local/share/sar/skills", "/usr/share/sar/skills"].map(PathBuf::from))
        .collect()
}
