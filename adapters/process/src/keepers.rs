//! The daemon's side: launching keepers, and finding them again.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use sar_actors::session::{
    Purpose, Seat,
    process::{Allocator, Exit, Launch, Presence, Process, Processes},
};
use sar_protocols::{Code, Fault, OrFault, Timestamp, TurnId, workflow::Permission};
use sar_runtime::{DataDir, Secrets, files};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    Helper, KEEPER_NAME,
    attachment::Attachment,
    environment, keeper,
    links::Links,
    placed::Allocation,
    protocol::{self, Confinement, Spec, TOKEN_PREFIX},
    spool::SpoolReader,
    staging,
};

/// A keeper that is killed, or loses a race, before it starts anything is simply launched again.
const LAUNCH_ATTEMPTS: u32 = 8;

#[derive(Clone, Debug)]
pub struct KeeperOptions {
    /// Variables of the daemon that children inherit, beyond the standard ones.
    pub pass_env: Vec<String>,
    /// Paths that confined children may also write.
    pub writable: Vec<PathBuf>,
    /// How long a keeper waits for its daemon before it ends its process.
    pub grace: Duration,
    /// How much of the end of each process's output is kept.
    pub max_output_bytes: u64,
}

impl Default for KeeperOptions {
    fn default() -> Self {
        Self {
            pass_env: Vec::new(),
            writable: Vec::new(),
            grace: Duration::from_secs(24 * 60 * 60),
            max_output_bytes: sar_runtime::bounded::DEFAULT_OUTPUT_BYTES,
        }
    }
}

pub struct Keepers {
    data: DataDir,
    secrets: Arc<Secrets>,
    helper: Helper,
    options: KeeperOptions,
    cluster: Option<(Arc<dyn Allocator>, Arc<Links>)>,
}

impl Keepers {
    pub fn new(
        data: DataDir,
        secrets: Arc<Secrets>,
        helper: Helper,
        mut options: KeeperOptions,
    ) -> Result<Self, Fault> {
        for path in &mut options.writable {
            *path =
                path.canonicalize().or_fault(format_args!("make {} writable", path.display()))?;
            if data.path().starts_with(&*path) || path.starts_with(data.path()) {
                let message =
                    format!("the writable path {} overlaps the data directory", path.display());
                return Err(Fault::invalid(message, "Name a folder beside it."));
            }
        }
        Ok(Self { data, secrets, helper, options, cluster: None })
    }

    /// Lets Agents be placed on a cluster, whose machines reach this one at `address`.
    pub async fn place_on(
        &mut self,
        cluster: Arc<dyn Allocator>,
        address: &str,
    ) -> Result<(), Fault> {
        let links = Links::listen(address, self.data.clone(), self.secrets.clone()).await?;
        self.cluster = Some((cluster, Arc::new(links)));
        Ok(())
    }

    /// `None` for an Agent that runs here.
    fn allocation(&self, seat: &Seat, id: TurnId) -> Result<Option<Allocation>, Fault> {
        match (seat.placement(), self.cluster.clone()) {
            (None, _) => Ok(None),
            (Some(_), Some((cluster, links))) => {
                // A run that is restored from a backup must not find the jobs of its original.
                let place = self.secrets.sign(&self.data.path().to_string_lossy());
                let name =
                    format!("sar-{}-{}-{id}-{}", seat.run.id, seat.name, &place[place.len() - 6..]);
                Ok(Some(Allocation {
                    cluster,
                    links,
                    name,
                    dir: keeper_dir(seat, id),
                    token: self.token(seat, id),
                }))
            }
            (Some(_), None) => Err(Fault::new(
                Code::Unsupported,
                format!("{} has a placement, but this daemon has no cluster", seat.name),
                "Start sard with --backends slurm and --cluster-listen HOST:PORT.",
            )),
        }
    }

    fn make_folders(&self, seat: &Seat, id: TurnId) -> io::Result<()> {
        let own = [keeper_dir(seat, id), seat.home(), seat.temporary_dir()];
        // A rule can only be made for a folder that exists.
        let logs = seat.settings().has_experiments.then(|| self.data.experiments(seat.run.id));
        own.into_iter().chain(logs).try_for_each(|needed| files::create_private_dir(&needed))
    }

    async fn attach(
        &self,
        seat: &Seat,
        id: TurnId,
        offset: u64,
    ) -> Result<Option<Attachment>, Fault> {
        let attached = Attachment::open(&keeper_dir(seat, id), &self.token(seat, id), offset).await;
        attached.or_fault(format_args!("reach the keeper of turn {id}"))
    }

    fn token(&self, seat: &Seat, id: TurnId) -> String {
        self.secrets.sign(&format!("{TOKEN_PREFIX}{}-{id}", seat.run.id))
    }

    fn spec(&self, seat: &Seat, id: TurnId, launch: Launch) -> Spec {
        let mut env =
            environment::of(seat, self.data.path(), self.helper.dir(), &self.options.pass_env);
        env.extend(launch.env.into_iter().map(|(name, value)| (name.into(), value.into())));
        let (permission, workspace) = (seat.permission(), seat.workspace());
        let experiments = self.data.experiments(seat.run.id);
        let output = match seat.purpose {
            Purpose::Experiment(id) => Some(experiments.join(id.to_string()).join("out")),
            _ => None,
        };
        // Nobody need attend an experiment.
        let grace = if output.is_some() { Duration::MAX } else { self.options.grace };
        let own = [seat.home(), seat.temporary_dir()]
            .into_iter()
            .chain(output)
            .chain((permission != Permission::ReadOnly).then(|| workspace.clone()));
        let confinement = seat.is_confined().then(|| Confinement {
            hidden: [self.data.path().into()]
                .into_iter()
                .chain(default_daemons_secrets(&self.data))
                .collect(),
            // Python cannot import from a folder that it cannot list.
            listable: seat.run.workflow_dir.iter().cloned().collect(),
            readable: vec![
                self.helper.dir().into(),
                self.data.harnesses(),
                self.data.bundles(seat.run.id),
                self.data.repository(seat.run.id),
                experiments,
                workspace.clone(),
            ],
            writable: own
                .chain(
                    self.options
                        .writable
                        .iter()
                        .filter(|_| permission != Permission::ReadOnly)
                        .cloned(),
                )
                .collect(),
            profile: seat.login().cloned(),
            accelerators: permission == Permission::Compute,
        });
        Spec {
            argv: launch.argv,
            env: env.into_iter().collect(),
            files: launch.files,
            links: launch.links,
            run: seat.run.id,
            workspace,
            confinement,
            data_dir: self.data.path().into(),
            relay: launch.relay,
            token: self.token(seat, id),
            grace,
            log: launch.log,
            time_limit: launch.time_limit,
            is_job: false,
            uplink: None,
            max_output_bytes: self.options.max_output_bytes,
        }
    }

    /// Returns when the keeper is listening or gone, with its complaint if it has one.
    async fn spawn(&self, dir: &Path, spec: &[u8]) -> io::Result<Vec<u8>> {
        let mut keeper = tokio::process::Command::new(self.helper.dir().join(KEEPER_NAME))
            .arg(dir)
            .current_dir("/")
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (stdin, stdout) = (keeper.stdin.take(), keeper.stdout.take());
        tokio::spawn(async move { keeper.wait().await });
        let mut complaint = Vec::new();
        if let Some((mut stdin, mut stdout)) = stdin.zip(stdout) {
            stdin.write_all(spec).await?;
            stdout.read_to_end(&mut complaint).await?;
        }
        Ok(complaint)
    }
}

#[async_trait]
impl Processes for Keepers {
    fn check(&self, seat: &Seat) -> Result<(), Fault> {
        if let Some((job, resources)) = self.allocation(seat, TurnId(0))?.zip(seat.placement()) {
            // Whether it can be confined is up to the kernel there.
            return job.cluster.check(resources);
        } else if !seat.is_confined() || keeper::can_confine() {
            return Ok(());
        }
        Err(Fault::new(
            Code::Unsupported,
            format!(
                "this kernel cannot confine {}: that needs Landlock, in Linux 6.2 or later",
                seat.name
            ),
            "Pass --unconfined to let the Agents do whatever you can.",
        ))
    }

    async fn find(
        &self,
        seat: &Seat,
        id: TurnId,
        offset: u64,
    ) -> Result<Option<Box<dyn Process>>, Fault> {
        if let Some(job) = self.allocation(seat, id)? {
            return Ok(job
                .attach(offset)
                .or_fault("read a keeper's folder")?
                .map(|placed| Box::new(placed) as _));
        }
        Ok(self.attach(seat, id, offset).await?.map(|attachment| Box::new(attachment) as _))
    }

    async fn launch(
        &self,
        seat: &Seat,
        id: TurnId,
        launch: Launch,
    ) -> Result<Box<dyn Process>, Fault> {
        let (dir, launching) = (keeper_dir(seat, id), format!("launch the keeper of turn {id}"));
        self.make_folders(seat, id).or_fault(&launching)?;
        let spec = self.spec(seat, id, launch);
        if let Some((job, resources)) = self.allocation(seat, id)?.zip(seat.placement()) {
            let spec = Spec { is_job: true, uplink: Some(job.links.uplink.clone()), ..spec };
            job.submit(&staging::stage(&dir, &self.helper, &spec).or_fault(&launching)?, resources)
                .await?;
            return self
                .find(seat, id, 0)
                .await?
                .ok_or_else(|| Fault::unavailable("a keeper's folder is gone"));
        }
        let spec = protocol::encode(&spec);

        let mut last_error = io::Error::other("it ended before it started anything");
        for attempt in 0..LAUNCH_ATTEMPTS {
            match self.spawn(&dir, &spec).await {
                Ok(complaint) => protocol::read::<Fault>(&*complaint).map_or(Ok(()), Err)?,
                Err(error) => last_error = error,
            }
            if let Some(process) = self.find(seat, id, 0).await? {
                return Ok(process);
            }
            tokio::time::sleep(Duration::from_millis(1 << attempt)).await;
        }
        Err(last_error).or_fault(launching)
    }

    async fn release(&self, seat: &Seat, keep: &[TurnId]) -> Result<(), Fault> {
        let entries = fs::read_dir(seat.keepers_dir()).into_iter().flatten();
        let ids: Vec<_> = entries
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok().map(TurnId))
            .collect();
        for id in ids.into_iter().filter(|id| !keep.contains(id)) {
            if let Some(job) = self.allocation(seat, id)? {
                job.end_and_remove().await?;
                continue;
            }
            let ended =
                Attachment::end_and_remove(&keeper_dir(seat, id), &self.token(seat, id)).await;
            ended.or_fault(format_args!("prove that the processes of turn {id} have ended"))?;
        }
        Ok(())
    }

    fn presence(&self, seat: &Seat, id: TurnId, offset: u64) -> Presence {
        match (seat.placement(), keeper_dir(seat, id)) {
            (Some(_), dir) if dir.exists() => Presence::Unknown,
            (_, dir) => SpoolReader::presence(&dir, offset).unwrap_or(Presence::Unknown),
        }
    }

    fn unused_helpers(&self) -> Vec<PathBuf> {
        self.helper.unused_others()
    }

    fn span(&self, seat: &Seat, id: TurnId) -> Option<[Timestamp; 2]> {
        SpoolReader::span(&keeper_dir(seat, id))
    }

    fn stage(&self, seat: &Seat, id: TurnId, launch: Launch) -> Result<String, Fault> {
        let spec = Spec { is_job: true, ..self.spec(seat, id, launch) };
        let staged = self
            .make_folders(seat, id)
            .and_then(|()| staging::stage(&keeper_dir(seat, id), &self.helper, &spec));
        staged.or_fault("prepare a job's keeper")
    }

    fn exit_of_staged(&self, seat: &Seat, id: TurnId) -> Result<Option<Exit>, Fault> {
        staging::exit(&keeper_dir(seat, id)).or_fault("read a keeper's spool")
    }
}

/// A scratch daemon's Agents must not become operators of the user's everyday one.
fn default_daemons_secrets(own: &DataDir) -> Option<PathBuf> {
    DataDir::standard()?
        .private()
        .canonicalize()
        .ok()
        .filter(|private| !private.starts_with(own.path()))
}

fn keeper_dir(seat: &Seat, id: TurnId) -> PathBuf {
    seat.keepers_dir().join(id.to_string())
}
