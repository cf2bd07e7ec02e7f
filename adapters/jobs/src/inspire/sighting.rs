//! One job's state, from the platform's list and from files. All of this blocks.

use std::time::SystemTime;

use sar_actors::experiment::backend::{Job, Outcome, Work};
use sar_protocols::api::experiments::ExperimentState::{Lost, ResourceReady};

use super::{
    marker,
    submission::Submission,
    workload::{Scope, most_telling, name_of, stays_up},
};
use crate::{Sighting, Stage, report::Report, wrapper};

/// `listed` has a report for each workload of the job's name.
pub fn sight(job: &Job, had_begun: bool, listed: Result<&[Report], &String>) -> Sighting {
    let submission = match Submission::read(job) {
        Ok(submission) => submission,
        Err(problem) => return Sighting::Unknown(problem),
    };
    let report = listed.map_err(Clone::clone).and_then(|all| allow_for_lag(job, submission, all));
    if wrapper::is_wrapped(job) {
        return wrapper::sight(job, had_begun, report);
    }
    let seen = |stage| Sighting::Seen { native_id: name_of(job).into(), stage };
    let ended = |state, detail| seen(Stage::Ended(Outcome::because(state, detail)));
    let is_foreign = matches!(job.plan.work, Work::Existing { .. });
    // Before the first create, a marker can only be an older run's.
    if (is_foreign || submission.is_some())
        && let Some(code) = marker::exit_code(job)
    {
        return seen(Stage::Ended(Outcome::exited(code)));
    }
    let is_only_to_come_up = job.plan.completion_file.is_none() && stays_up(&Scope::of(job).kind);
    match report {
        Err(outage) => Sighting::Unknown(outage),
        Ok(_) if is_foreign && listed.is_ok_and(|all| all.len() > 1) => {
            ended(Lost, "several workloads have this name, and cannot be told apart")
        }
        Ok(Some(Report::Running)) if is_only_to_come_up => {
            ended(ResourceReady, "it is up, and stays so until somebody stops it")
        }
        Ok(Some(Report::Succeeded)) if job.plan.completion_file.is_some() => {
            ended(Lost, "Inspire reports SUCCEEDED, but it has left no valid completion file")
        }
        Ok(Some(report)) => seen(report.stage()),
        Ok(None) if matches!(submission, None | Some(Submission::InDoubt { .. })) => {
            Sighting::Absent
        }
        Ok(None) => ended(Lost, "Inspire does not list it, and it has left no exit code"),
    }
}

fn allow_for_lag(
    job: &Job,
    submission: Option<Submission>,
    listed: &[Report],
) -> Result<Option<Report>, String> {
    let (report, now) = (most_telling(listed), SystemTime::now());
    match submission {
        None | Some(Submission::Listed) => Ok(report),
        Some(_) if report.is_some() => Submission::Listed.write_now(job).map(|()| report),
        Some(Submission::Confirmed { listed_by }) if now < listed_by => Ok(Some(Report::Queued)),
        Some(Submission::InDoubt { until }) if now < until => {
            Err("Inspire has not confirmed its creation; it is looked for before another try"
                .into())
        }
        Some(_) => Ok(None),
    }
}
