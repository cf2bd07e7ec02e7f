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
    Seat,
    process::{Launch, Process, Processes},
};
use sar_protocols::{Code, Fault, OrFault, TurnId, workflow::Permission};
use sar_runtime::{DataDir, Secrets, files};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    Helper, KEEPER_NAME,
    attachment::Attachment,
    environment, keeper,
    protocol::{self, Confinement, Spec},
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
}

impl Default for KeeperOptions {
    fn default() -> Self {
        Self {
            pass_env: Vec::new(),
            writable: Vec::new(),
            grace: Duration::from_secs(24 * 60 * 60),
        }
    }
}

pub struct Keepers {
    data: DataDir,
    secrets: Arc<Secrets>,
    helper: Helper,
    options: KeeperOptions,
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
        Ok(Self { data, secrets, helper, options })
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
        self.secrets.sign(&format!("keeper-{}-{id}", seat.run.id))
    }

    fn spec(&self, seat: &Seat, id: TurnId, launch: Launch) -> Spec {
        let mut env =
            environment::of(seat, self.data.path(), self.helper.dir(), &self.options.pass_env);
        env.extend(launch.env.into_iter().map(|(name, value)| (name.into(), value.into())));
        let (permission, workspace) = (seat.permission(), seat.workspace());
        let own = [seat.home(), seat.temporary_dir()]
            .into_iter()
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
            grace: self.options.grace,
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
        if !seat.is_confined() || keeper::can_confine() {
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
        Ok(self.attach(seat, id, offset).await?.map(|attachment| Box::new(attachment) as _))
    }

    async fn launch(
        &self,
        seat: &Seat,
        id: TurnId,
        launch: Launch,
    ) -> Result<Box<dyn Process>, Fault> {
        let (dir, launching) = (keeper_dir(seat, id), format!("launch the keeper of turn {id}"));
        [&dir, &seat.home(), &seat.temporary_dir()]
            .into_iter()
            .try_for_each(|needed| files::create_private_dir(needed))
            .or_fault(&launching)?;
        let spec = protocol::encode(&self.spec(seat, id, launch));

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
            let ended =
                Attachment::end_and_remove(&keeper_dir(seat, id), &self.token(seat, id)).await;
            ended.or_fault(format_args!("prove that the processes of turn {id} have ended"))?;
        }
        Ok(())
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
