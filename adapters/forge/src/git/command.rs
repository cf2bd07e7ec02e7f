//! Running git so that nothing on this machine but SAR decides what it does.

use std::{env, io, process::Stdio, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use rustix::process::{Pid, Signal, kill_process_group};
use sar_actors::repository::forge::Setback;
use sar_protocols::{Code, OrFault};
use secrecy::ExposeSecret;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
};

use super::{Git, failure};
use crate::{failed, reply::quote};

/// A last resort: a stalled transfer ends much sooner, by `http.lowSpeedTime`.
const PATIENCE: Duration = Duration::from_secs(4 * 3600);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const INHERITED: &str = "PATH SSL_CERT_FILE SSL_CERT_DIR GIT_SSL_CAINFO GIT_SSL_CAPATH";
const PROXIES: &str = "HTTPS_PROXY ALL_PROXY NO_PROXY https_proxy all_proxy no_proxy";
/// Git built on GnuTLS ignores the variables that the API's client reads.
const CA_ALIASES: [(&str, &str); 2] =
    [("GIT_SSL_CAINFO", "SSL_CERT_FILE"), ("GIT_SSL_CAPATH", "SSL_CERT_DIR")];
const FIXED: [(&str, &str); 8] = [
    // Without any home, curl would find the user's .netrc through the password file.
    ("HOME", "/dev/null"),
    ("LC_ALL", "C"),
    ("GIT_DIR", "."),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_ATTR_NOSYSTEM", "1"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ALLOW_PROTOCOL", "http:https"),
];
const CONFIG: [(&str, &str); 11] = [
    ("core.hooksPath", "/dev/null"),
    ("core.askPass", ""),
    ("credential.helper", ""),
    ("core.fsync", "all"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("fetch.recurseSubmodules", "false"),
    ("advice.pushUpdateRejected", "false"),
    ("http.followRedirects", "false"),
    ("http.lowSpeedLimit", "1"),
    ("http.lowSpeedTime", "120"),
];

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    /// What git has said, fit to be shown.
    pub complaint: String,
}

impl Outcome {
    pub fn accept(self, doing: &str) -> Result<String, Setback> {
        match self.code {
            Some(0) => Ok(self.stdout),
            _ => Err(failure::setback(doing, &self.complaint)),
        }
    }
}

impl Git<'_> {
    pub(super) async fn run(&self, arguments: &[&str]) -> Result<Outcome, Setback> {
        let token = self.token.expose_secret();
        let credentials = STANDARD.encode(format!("x-access-token:{token}"));
        let child = self.command(&credentials).args(arguments).spawn().map_err(|error| {
            let message = format!("cannot run git in {}: {error}", self.local.display());
            failed(Code::Unsupported, message, "Install git 2.38 or later on the PATH of sard.")
        })?;
        let finished = tokio::time::timeout(PATIENCE, Group(child).finish()).await;
        let too_slow = |_| Setback::Unreachable(format!("git {} did not finish", arguments[0]));
        let (code, stdout, stderr) =
            finished.map_err(too_slow)?.or_fault("read from git").map_err(Setback::Failed)?;

        // Git's verdict comes first, since a forge's own lines can be too many to keep.
        let rejections = stdout.lines().filter(|line| line.starts_with('!'));
        let (theirs, gits): (Vec<_>, _) = stderr.lines().partition(|it| it.starts_with("remote:"));
        let lines: Vec<_> = rejections.chain(gits).chain(theirs).collect();
        let complaint = quote(&lines.join("\n"), &[&credentials, token]);
        Ok(Outcome { code, stdout, complaint })
    }

    fn command(&self, credentials: &str) -> Command {
        let proxies = PROXIES.split(' ').filter(|_| self.allows_proxy);
        let inherited = INHERITED.split(' ').chain(proxies).map(|name| (name, name));
        let inherited = CA_ALIASES.into_iter().chain(inherited);
        let mut command = Command::new("git");
        command
            .env_clear()
            .envs(inherited.filter_map(|(name, source)| Some((name, env::var_os(source)?))))
            .envs(FIXED)
            .current_dir(self.local)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);

        // In the environment, because every user of the machine can read a command line.
        let header = format!("Authorization: Basic {credentials}");
        let config = [&CONFIG[..], &[("http.extraHeader", &header)]].concat();
        command.env("GIT_CONFIG_COUNT", config.len().to_string());
        for (index, (key, value)) in config.into_iter().enumerate() {
            command.env(format!("GIT_CONFIG_KEY_{index}"), key);
            command.env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        command
    }
}

/// Git with the programs that do its transfers, which would outlive git alone.
struct Group(Child);

impl Group {
    async fn finish(mut self) -> io::Result<(Option<i32>, String, String)> {
        let (stdout, stderr) =
            tokio::try_join!(drain(self.0.stdout.take()), drain(self.0.stderr.take()))?;
        Ok((self.0.wait().await?.code(), stdout, stderr))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // A child has an id only until it is reaped, so the id is no other process's.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut kept = Vec::new();
    if let Some(mut pipe) = pipe {
        (&mut pipe).take(MAX_OUTPUT_BYTES).read_to_end(&mut kept).await?;
        tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    }
    Ok(String::from_utf8_lossy(&kept).into())
}
