//! Running Inspire's CLI, bounded in time and output.

use std::{fmt, io, path::PathBuf, process::Stdio, time::Duration};

use sar_protocols::text::clip;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
    time::timeout,
};

pub const TIME_LIMIT: Duration = Duration::from_secs(120);
const MAX_OUTPUT_BYTES: u64 = 32 << 20;
const MAX_CAUSE_CHARS: usize = 1000;

const USAGE: i32 = 2;
const CONFIGURATION: i32 = 10;
pub const AUTHENTICATION: i32 = 11;
const VALIDATION: i32 = 12;
pub const NO_LOG: i32 = 15;

pub struct Cli(pub PathBuf);

pub struct Failure {
    pub exit_code: Option<i32>,
    cause: String,
}

impl Cli {
    /// The `data` of its answer.
    pub async fn ask(
        &self,
        account: Option<&str>,
        arguments: &[impl AsRef<str>],
    ) -> Result<Value, Failure> {
        let answer = serde_json::from_str::<Value>(&self.run(account, arguments).await?).ok();
        let data = answer.and_then(|mut answer| answer.get_mut("data").map(Value::take));
        data.ok_or_else(|| Failure::because("its answer is not as expected. Install version 7.1."))
    }

    pub async fn run(
        &self,
        account: Option<&str>,
        arguments: &[impl AsRef<str>],
    ) -> Result<String, Failure> {
        let mut command = Command::new(&self.0);
        command.args(["--no-env-file", "--json"]);
        command.args(account.iter().flat_map(|account| ["--account", account]));
        command.args(arguments.iter().map(AsRef::as_ref));
        // It takes settings from the folder that it runs in.
        command.current_dir("/").env("INSPIRE_SKIP_UPDATE_CHECK", "1").kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| {
            let cure = "Install inspire-skill, or set SAR_INSPIRE_BIN.";
            Failure::because(format!("cannot run {}: {error}. {cure}", self.0.display()))
        })?;
        let (stdout, stderr) = (read(child.stdout.take()), read(child.stderr.take()));
        let finished =
            timeout(TIME_LIMIT, async { tokio::try_join!(stdout, stderr, child.wait()) });
        let (stdout, stderr, status) = finished
            .await
            .map_err(|_| Failure::because(format!("no answer in {} s", TIME_LIMIT.as_secs())))?
            .map_err(|error| Failure::because(error.to_string()))?;
        if status.success() {
            return Ok(stdout);
        }
        let cause = explanation(&stderr).unwrap_or_else(|| format!("{} ({status})", stderr.trim()));
        Err(Failure { exit_code: status.code(), cause: clip(&cause, MAX_CAUSE_CHARS).into() })
    }
}

async fn read(stream: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream
        && stream.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await? as u64 == MAX_OUTPUT_BYTES
    {
        return Err(io::Error::other(format!("its answer exceeds {} MiB", MAX_OUTPUT_BYTES >> 20)));
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn explanation(stderr: &str) -> Option<String> {
    // Warnings may come first.
    let answer: Value = serde_json::from_str(&stderr[stderr.find('{')?..]).ok()?;
    let message = answer["error"]["message"].as_str()?;
    Some(
        answer["error"]["hint"].as_str().map_or(message.into(), |hint| format!("{message} {hint}")),
    )
}

impl Failure {
    pub fn because(cause: impl Into<String>) -> Self {
        Self { exit_code: None, cause: cause.into() }
    }

    /// The request had no effect, and repeating it would not help.
    pub fn is_refusal(&self) -> bool {
        matches!(self.exit_code, Some(USAGE | CONFIGURATION | AUTHENTICATION | VALIDATION))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "inspire: {}", self.cause)
    }
}
