//! The data directory: its layout, and the checks that come before anything in it is written.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use sar_protocols::{Code, FORMAT_VERSION, Fault, OrFault, RunId};
use serde::{Deserialize, Serialize};

use crate::files;

const MARKER: &str = "sar.json";
const CONFIG: &str = "sard.toml";
const LOCK: &str = "sard.lock";
/// A killed daemon's lock lingers until the kernel has closed its files.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct DataDir(PathBuf);

/// Keeps other daemons out until it is dropped.
pub struct DataDirLock {
    _file: File,
}

#[derive(Serialize, Deserialize)]
struct Marker {
    format: u64,
    #[serde(default)]
    host: String,
}

impl DataDir {
    /// The file that makes a directory SAR's.
    pub const MARKER: &str = MARKER;
    pub const LOCK: &str = LOCK;

    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// `sar` in the XDG state directory.
    pub fn standard() -> Option<Self> {
        let chosen = std::env::var_os("XDG_STATE_HOME")
            .map(PathBuf::from)
            .filter(|state| state.is_absolute());
        Some(Self(chosen.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("sar")))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn config(&self) -> PathBuf {
        self.0.join(CONFIG)
    }

    pub fn private(&self) -> PathBuf {
        self.0.join("private")
    }

    pub fn journal(&self) -> PathBuf {
        self.private().join("journal.redb")
    }

    pub fn operator_token(&self) -> PathBuf {
        self.private().join("token")
    }

    pub fn log(&self) -> PathBuf {
        self.private().join("sard.log")
    }

    pub fn helpers(&self) -> PathBuf {
        self.0.join("helpers")
    }

    pub fn run(&self, run: RunId) -> PathBuf {
        self.runs().join(run.to_string())
    }

    pub fn repository(&self, run: RunId) -> PathBuf {
        self.run(run).join("repository.git")
    }

    pub fn checkpoints(&self, run: RunId) -> PathBuf {
        self.run(run).join("checkpoints.git")
    }

    pub fn experiments(&self, run: RunId) -> PathBuf {
        self.run(run).join("experiments")
    }

    /// The skills and MCP servers that a run's workflow carries.
    pub fn bundles(&self, run: RunId) -> PathBuf {
        self.run(run).join("bundles")
    }

    /// The harnesses' programs that SAR has installed.
    pub fn harnesses(&self) -> PathBuf {
        self.0.join("harnesses")
    }

    /// The credentials of the logins that SAR keeps, a folder for each harness.
    pub fn logins(&self) -> PathBuf {
        self.0.join("logins")
    }

    /// Where runs are archived to unless another place is named.
    pub fn archives(&self) -> PathBuf {
        self.0.join("archives")
    }

    pub fn runs(&self) -> PathBuf {
        self.0.join("runs")
    }

    /// Takes the directory for this process, creating it if it is absent or empty.
    /// A directory that is refused is left as it was.
    pub fn claim(path: &Path, adopt_host: bool) -> Result<(Self, DataDirLock), Fault> {
        let using = format!("use {} as the data directory", path.display());
        files::create_private_dir(path).or_fault(&using)?;
        let dir = Self(path.canonicalize().or_fault(&using)?);
        let (marker, host) = dir.vet(adopt_host)?;
        let lock = dir.lock()?;
        if marker.is_none_or(|marker| marker.host != host) {
            let marker = serde_json::json!(Marker { format: FORMAT_VERSION, host });
            files::write_durably(&dir.0.join(MARKER), format!("{marker}\n").as_bytes())
                .or_fault(&using)?;
        }
        files::create_private_dir(&dir.private()).or_fault(&using)?;
        files::sync(&dir.0).or_fault(&using)?;
        Ok((dir, lock))
    }

    /// Refuses what [`Self::claim`] would, but only reads.
    pub fn check(&self) -> Result<(), Fault> {
        self.vet(false).map(drop)
    }

    /// Its marker, and this host's name.
    fn vet(&self, adopt_host: bool) -> Result<(Option<Marker>, String), Fault> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let marker = self.read_marker()?;
        if let Some(marker) = marker.as_ref().filter(|marker| marker.host != host && !adopt_host) {
            return Err(self.refusal(
                format!("belongs to the host `{}`, and this is `{host}`", marker.host),
                "Run SAR on that host, or pick a local folder with --data-dir. \
                 If nothing runs there any more, start once with `sard --adopt-host`.",
            ));
        } else if self.runs().exists() && !self.journal().exists() {
            return Err(self.refusal(
                "has runs but no journal",
                "Restore private/journal.redb from a backup.",
            ));
        }
        Ok((marker, host))
    }

    /// `None` for a directory that is still empty.
    fn read_marker(&self) -> Result<Option<Marker>, Fault> {
        let reading = format!("read {}", self.0.display());
        let names: Vec<_> =
            fs::read_dir(&self.0).or_fault(&reading)?.flatten().map(|e| e.file_name()).collect();
        if !names.iter().any(|name| name == MARKER) {
            let ours = [LOCK, CONFIG, "sar.json.new", "lost+found"];
            return match names.iter().find(|name| !ours.iter().any(|own| name == own)) {
                None => Ok(None),
                Some(name) => Err(self.refusal(
                    format!("is not SAR's: it holds `{}` and no {MARKER}", name.display()),
                    "Pick an empty or new folder with --data-dir or SAR_DATA_DIR.",
                )),
            };
        }
        match serde_json::from_slice::<Marker>(&fs::read(self.0.join(MARKER)).or_fault(&reading)?) {
            Ok(marker) if marker.format > FORMAT_VERSION => {
                Err(newer_format(&self.0, marker.format))
            }
            Ok(marker) => Ok(Some(marker)),
            Err(error) => Err(self.refusal(
                format!("has a damaged {MARKER} ({error})"),
                "Restore that file from a backup, or pick another folder with --data-dir.",
            )),
        }
    }

    fn lock(&self) -> Result<DataDirLock, Fault> {
        let locking = format!("lock {}", self.0.display());
        let file =
            File::options().append(true).create(true).open(self.0.join(LOCK)).or_fault(&locking)?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(DataDirLock { _file: file }),
                Err(TryLockError::Error(error)) => return Err(error).or_fault(&locking),
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_PATIENCE => {
                    std::thread::sleep(Duration::from_millis(5));
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(Fault::conflict(
                        format!("another sard is already running on {}", self.0.display()),
                        "Use it, stop it with `sarctl daemon stop`, or pick another --data-dir.",
                    ));
                }
            }
        }
    }

    fn refusal(&self, problem: impl std::fmt::Display, hint: &str) -> Fault {
        Fault::new(
            Code::DataDirRefused,
            format!("the data directory {} {problem}", self.0.display()),
            hint,
        )
    }
}

pub(crate) fn newer_format(path: &Path, format: u64) -> Fault {
    Fault::new(
        Code::DataDirRefused,
        format!(
            "{} has the newer format {format}; this SAR reads up to {FORMAT_VERSION}",
            path.display()
        ),
        "Upgrade SAR, or pick another folder with --data-dir.",
    )
}
