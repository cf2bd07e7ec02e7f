//! The script that runs a command on a cluster, and what its traces on shared storage tell.
//!
//! Clusters run a repeated submission again, and forget jobs. The traces do neither.

use std::{fs, io, path::Path};

use sar_actors::experiment::backend::{Job, Outcome, Work};
use sar_protocols::{Fault, api::experiments::ExperimentState};

use crate::{
    Setback, Sighting, Stage,
    report::{Report, outcome_of},
    shared_files::replace,
};

const SCRIPT: &str = "run.sh";
const CLAIM: &str = "claim";
const CANCELLED: &str = "cancelled";
const EXIT_STATUS: &str = "exit-status";
/// Not 0, or a cluster would report success for a duplicate that has run nothing.
const DECLINED: i32 = 125;

pub fn admit(command: &[String]) -> Result<(), Fault> {
    if command.is_empty() || command.iter().any(|word| word.contains('\0')) {
        let hint = "Give a program and its arguments as plain text.";
        return Err(Fault::invalid("the command is empty or holds a NUL character", hint));
    }
    Ok(())
}

/// Writes the script, and gives the shell line that runs it. The Agent's words are not in that
/// line, so no cluster can expand, shorten or list them.
pub async fn install(job: &Job, command: &[String]) -> Result<String, Setback> {
    let path = job.dir.join(SCRIPT);
    let texts = script(job, command).zip(quote_path(&path));
    let (script, quoted_path) = texts.ok_or_else(|| {
        Setback::Refused("its command or its folders cannot be written in a shell script".into())
    })?;
    replace(path, script).await.map_err(Setback::Outage)?;
    Ok(format!("exec sh {quoted_path}"))
}

fn script(job: &Job, command: &[String]) -> Option<String> {
    let (dir, log) = (quote_path(&job.dir)?, quote_path(&job.log())?);
    let workspace = quote_path(&job.seat.workspace())?;
    let variables: Vec<_> =
        job.variables().iter().map(|(name, value)| format!("{name}={value}")).collect();
    let variables = shlex::try_join(variables.iter().map(String::as_str)).ok()?;
    let command = shlex::try_join(command.iter().map(String::as_str)).ok()?;
    Some(format!(
        "cd {dir} && mkdir {CLAIM} && [ ! -e {CANCELLED} ] || exit {DECLINED}
(cd {workspace} && export {variables} && exec {command}) < /dev/null >> {log} 2>&1
status=$?
echo $status > {EXIT_STATUS}.new && mv {EXIT_STATUS}.new {EXIT_STATUS}
exit $status
"
    ))
}

fn quote_path(path: &Path) -> Option<String> {
    Some(shlex::try_quote(path.to_str()?).ok()?.into())
}

pub fn is_wrapped(job: &Job) -> bool {
    matches!(job.plan.work, Work::Command(_))
}

/// From now on it cannot begin, whatever its cluster does.
pub async fn forbid(job: &Job) -> Result<(), String> {
    if is_wrapped(job) { replace(job.dir.join(CANCELLED), "").await } else { Ok(()) }
}

/// Blocks. To be asked before the cluster is: a job that begins in between is not a forgotten one.
pub fn has_begun(job: &Job) -> bool {
    job.dir.join(CLAIM).exists()
}

/// Blocks. To be asked after the cluster was: by the time a job has ended, its status is written.
pub fn sight(job: &Job, had_begun: bool, report: Result<Option<Report>, String>) -> Sighting {
    let traces = match Traces::read(&job.dir) {
        Ok(traces) => traces,
        Err(error) => {
            return Sighting::Unknown(format!("cannot read {}: {error}", job.dir.display()));
        }
    };
    match traces.judge(had_begun, report) {
        Ok(Some(stage)) => Sighting::Seen { native_id: job.name.clone(), stage },
        Ok(None) => Sighting::Absent,
        Err(outage) => Sighting::Unknown(outage),
    }
}

struct Traces {
    is_cancelled: bool,
    is_claimed: bool,
    status: Option<i32>,
}

impl Traces {
    fn read(dir: &Path) -> io::Result<Self> {
        // In the reverse of the script's order, so that cancelled and unclaimed means it never runs.
        let is_cancelled = dir.join(CANCELLED).try_exists()?;
        let is_claimed = dir.join(CLAIM).try_exists()?;
        let status = match fs::read_to_string(dir.join(EXIT_STATUS)) {
            Ok(status) => status.trim().parse().ok(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        Ok(Self { is_cancelled, is_claimed, status })
    }

    fn judge(
        &self,
        had_begun: bool,
        report: Result<Option<Report>, String>,
    ) -> Result<Option<Stage>, String> {
        use ExperimentState::{Cancelled, Failed, Killed, Lost};
        let ended = |state, detail: &str| Stage::Ended(Outcome::because(state, detail));
        if let Some(outcome) = self.status.map(outcome_of) {
            let was_stopped = self.is_cancelled || report == Ok(Some(Report::Stopped));
            let is_by_stop = was_stopped && outcome.state == Killed;
            return Ok(Some(if is_by_stop {
                Report::Stopped.stage()
            } else {
                Stage::Ended(outcome)
            }));
        }
        if self.is_cancelled && !self.is_claimed {
            return Ok(Some(ended(Cancelled, "before it began")));
        }
        Ok(Some(match report? {
            None if !self.is_claimed => return Ok(None),
            None if !had_begun => Stage::Running,
            None | Some(Report::Failed { .. }) if self.is_cancelled => Report::Stopped.stage(),
            None => ended(Lost, "its cluster has forgotten it, and it has left no exit code"),
            Some(Report::Failed { cause, .. }) if !self.is_claimed => {
                let cure = "The cluster must see SAR's data directory under the same path.";
                ended(Failed, &format!("it could not start: {cause}\n{cure}"))
            }
            // Shared storage may show the status later than the cluster does.
            Some(Report::Failed { status: Some(status), .. }) if status != DECLINED => {
                Stage::Ended(outcome_of(status))
            }
            Some(Report::Failed { cause, .. }) => {
                ended(Killed, &format!("by its cluster: {cause}"))
            }
            Some(Report::Queued) if self.is_claimed => Stage::Running,
            Some(report) => report.stage(),
        }))
    }
}
