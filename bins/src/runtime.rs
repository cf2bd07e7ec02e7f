use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, sync::Arc};

use sar_actors::{
    Policy, Ports, Tree,
    notify::Notifier,
    repository::git::Git,
    session::{Harness, process::Processes},
};
use sar_connect::{Http, Mounted, Mounts};
use sar_forge::StandardForges;
use sar_gateway::Outbound;
use sar_git::Gitoxide;
use sar_process::{Helper, KeeperOptions, Keepers, KernelLocks};
use sar_protocols::{
    Fault,
    api::{DaemonStatus, Entry, Nothing},
};
use sar_runtime::{
    DataDir, DataDirLock, Secrets, blocking,
    entry::{Api, Handle},
    funnel::{Authenticator, Caller, Capability, Funnel, OPERATE, Parts},
    journal::{Disk, Journal, RealDisk},
};
use sar_server::{Allowed, Listeners, Server};
use sar_systemd::Systemd;
use sar_telemetry::{Metrics, Otlp, Traces};
use serde::{Serialize, de::DeserializeOwned};

use crate::Backends;

pub struct Config {
    pub data_dir: PathBuf,
    /// A port for the HTTP API, beside the socket in the data directory.
    pub listen: Option<SocketAddr>,
    /// The further host names and web pages that may reach it.
    pub allowed: Allowed,
    /// Takes over a data directory that another host has used.
    pub adopt_host: bool,
    pub policy: Policy,
    pub keepers: KeeperOptions,
    pub backends: Backends,
    /// An executable that calls [`crate::helper_main`]: by default this one, if it did.
    /// Without one, only the harnesses in `harnesses` exist.
    pub helper: Option<PathBuf>,
    /// Your own, by the name that workflows give as `harness`.
    pub harnesses: BTreeMap<String, Arc<dyn Harness>>,
    pub disk: Arc<dyn Disk>,
    pub git: Arc<dyn Git>,
    /// Your own capabilities, packs, middleware and resources, beside the standard ones.
    pub parts: Parts,
    /// Where traces go. Without it there are none.
    pub otlp: Option<Otlp>,
    /// Each is told when a run is completed or needs its user.
    pub notifiers: Vec<Arc<dyn Notifier>>,
}

impl Config {
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            data_dir: data_dir.into(),
            listen: None,
            allowed: Allowed::default(),
            adopt_host: false,
            policy: Policy::default(),
            keepers: KeeperOptions::default(),
            backends: Backends::default(),
            helper: crate::own_helper(),
            harnesses: BTreeMap::new(),
            disk: Arc::new(RealDisk),
            git: Arc::new(Gitoxide),
            parts: Parts::default(),
            otlp: None,
            notifiers: Vec::new(),
        }
    }
}

/// One data directory, open and working.
pub struct Runtime {
    tree: Tree,
    funnel: Funnel,
    dir: DataDir,
    traces: Option<Traces>,
    _mounted: Mounted,
    /// Taken by the first of `close` and `drop`.
    open: Option<(Server, DataDirLock)>,
}

impl Runtime {
    /// Returns when every live run has been recovered.
    pub async fn start(config: Config) -> Result<Self, Fault> {
        let Config {
            data_dir,
            listen,
            allowed,
            adopt_host,
            policy,
            keepers,
            backends,
            helper,
            harnesses: own_harnesses,
            disk,
            git,
            mut parts,
            otlp,
            notifiers,
        } = config;
        let (dir, lock, journal, secrets, mut keepers) = blocking(move || {
            let (dir, lock) = DataDir::claim(&data_dir, adopt_host)?;
            let journal = Journal::open(&dir.journal(), disk)?;
            let secrets = Arc::new(Secrets::open(&dir)?);
            let keepers = helper.map(|executable| {
                Keepers::new(
                    dir.clone(),
                    secrets.clone(),
                    Helper::install(&executable, &dir)?,
                    keepers,
                )
            });
            let keepers = keepers.transpose()?;
            Ok::<_, Fault>((dir, lock, journal, secrets, keepers))
        })
        .await?;
        if let (Some(keepers), Some(cluster), Some(address)) =
            (&mut keepers, backends.allocator(), &backends.cluster_listen)
        {
            keepers.place_on(cluster, address).await?;
        }
        let processes = keepers.map(|it| Arc::new(it) as Arc<dyn Processes>);
        let standard = processes.as_ref().map(|it| sar_harness::standard(it, &dir.harnesses()));
        let mut harnesses = standard.unwrap_or_default();
        harnesses.extend(own_harnesses);

        let listeners = Listeners::bind(dir.path(), listen).await?.allowing(allowed);
        let outbound = Arc::new(Outbound::default());
        let ports = Ports {
            harnesses,
            locks: Arc::new(KernelLocks(dir.clone())),
            backends: backends.connect(processes.as_ref()),
            processes,
            git,
            forges: Arc::new(StandardForges::default()),
            providers: outbound.clone(),
            notifiers,
            proxy_url: listeners
                .address()
                .map(|address| format!("http://{address}{}", sar_gateway::PATH)),
        };
        // Before the tree, so that they see what recovery does.
        let traces = match &otlp {
            Some(otlp) => Some(Traces::start(&journal, otlp).await?),
            None => None,
        };
        let metrics = Metrics::new(&journal, traces.as_ref())?;
        let observers = traces.iter().map(Traces::middleware).chain([metrics.middleware()]);
        parts.middleware.splice(..0, observers);
        let tree =
            Tree::start(dir.clone(), journal.clone(), secrets.clone(), policy, ports).await?;
        tree.add_to(&mut parts);
        let status = daemon_status(&dir, listeners.address(), journal.clone());
        let doctor = crate::doctor::capability(tree.clone(), dir.clone(), backends);
        parts.capabilities.extend([status, doctor, metrics.capability(&tree)]);
        parts.packs.extend(sar_packs::standard());
        let mounts = mounts(outbound.clone());
        mounts.add_to(&mut parts);
        let funnel = Funnel::open(journal, secrets, parts).await?;
        let _mounted = mounts.restore(&funnel)?;
        funnel.resume()?;
        let monitoring = sar_telemetry::routes(tree.clone(), funnel.clone());
        let server = listeners
            .serve(funnel.clone(), sar_gateway::routes(tree.clone(), outbound).merge(monitoring));
        Ok(Self { tree, funnel, dir, traces, _mounted, open: Some((server, lock)) })
    }

    /// Calls a capability as the operator.
    pub async fn call<T: DeserializeOwned>(
        &self,
        id: &str,
        input: impl Serialize,
    ) -> Result<T, Fault> {
        self.api().call(id, input).await
    }

    /// The operator's.
    pub fn api(&self) -> Handle {
        Handle::new(self.funnel.clone(), Caller::operator(Entry::Program))
    }

    /// That of whoever holds `token`.
    pub async fn api_for(&self, token: &str) -> Result<Handle, Fault> {
        Ok(Handle::new(self.funnel.clone(), self.funnel.identify(token, Entry::Program).await?))
    }

    pub fn funnel(&self) -> &Funnel {
        &self.funnel
    }

    pub fn data_dir(&self) -> &DataDir {
        &self.dir
    }

    /// Tells systemd that this is ready, and then feeds its watchdog. It never returns.
    pub async fn attend(&self, systemd: &Systemd) {
        match systemd.attend(&self.tree).await {}
    }

    /// Frees the data directory. Running turns go on under their keepers, for the next start to adopt.
    pub async fn close(mut self) {
        let lock = self.open.take().map(|(_server, lock)| lock);
        self.funnel.close();
        if let Some(traces) = self.traces.take() {
            traces.close().await;
        }
        self.tree.close().await;
        drop(lock);
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.funnel.close();
        self.tree.begin_closing();
    }
}

fn mounts(outbound: Arc<Outbound>) -> Mounts {
    let http = Http::new(move |url, allow_local| outbound.client_for(url, allow_local).cloned());
    Mounts::new(http, sar_process::is_allow_listed)
}

fn daemon_status(dir: &DataDir, address: Option<SocketAddr>, journal: Journal) -> Capability {
    let healthy = DaemonStatus {
        ready: true,
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").into(),
        data_dir: dir.path().display().to_string(),
        url: address.map(|address| format!("http://{address}")),
        problem: None,
    };
    let description = "Tells whether the daemon is ready, and if not, why.";
    Capability::read(
        "daemon.status",
        description,
        OPERATE,
        (healthy, journal),
        async |(healthy, journal): (DaemonStatus, Journal), _, Nothing {}| {
            let problem = journal.failure();
            Ok(DaemonStatus { ready: problem.is_none(), problem, ..healthy })
        },
    )
}
