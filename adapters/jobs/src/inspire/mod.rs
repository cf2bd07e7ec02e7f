//! The Inspire platform, through its CLI.

mod arguments;
mod cli;
mod creation;
mod listing;
mod marker;
mod query;
mod sighting;
mod submission;
mod workload;

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::SystemTime};

use async_trait::async_trait;
use sar_actors::{
    experiment::backend::{Job, Plan},
    session::Seat,
};
use sar_protocols::{Code, Fault, text::clip};
use sar_runtime::blocking;
use serde_json::Value;

use self::{
    cli::{Cli, Failure, NO_LOG, TIME_LIMIT},
    listing::Lister,
    submission::{LAG, Submission},
    workload::{ACCOUNT, Scope, name_of},
};
use crate::{Cluster, Setback, Sighting, report::Report, shared_files::replace, wrapper};

const GUIDE: &str = include_str!("guide.md");
const GUIDE_PATHS: [&str; 3] = ["", "guide.md", "SKILL.md"];
const MAX_ANSWER_CHARS: usize = 50_000;

#[derive(Clone, Debug, Default)]
pub struct InspireOptions {
    pub program: PathBuf,
    /// Those that may be billed. The first is the default, as among the groups.
    pub projects: Vec<String>,
    pub groups: Vec<String>,
    /// A default, like the image.
    pub workspace: Option<String>,
    pub image: Option<String>,
}

pub struct Inspire {
    options: InspireOptions,
    cli: Cli,
    lister: Lister,
}

impl Inspire {
    pub fn new(options: InspireOptions) -> Self {
        Self { cli: Cli(options.program.clone()), options, lister: Lister::default() }
    }

    async fn current_account(&self) -> Result<String, Fault> {
        let hint = "The operator chooses one with `inspire account use ALIAS`.";
        let fault = |cause| Fault::new(Code::HandlerError, format!("no account: {cause}"), hint);
        let answer = self.cli.ask(None, &["account", "current"]).await.map_err(fault)?;
        let name = answer["name"].as_str().map(Into::into);
        name.ok_or_else(|| fault(Failure::because("it names none")))
    }

    /// How many workloads have the job's name, and whether any of them has yet to end.
    async fn census(&self, job: &Job) -> Result<(usize, bool), String> {
        let mut listing = self.lister.list(&self.cli, &Scope::of(job), &[name_of(job)]).await?;
        let reports = listing.remove(name_of(job)).unwrap_or_default();
        let is_active = |report| matches!(report, &Report::Queued | &Report::Running);
        Ok((reports.len(), reports.iter().any(is_active)))
    }
}

#[async_trait]
impl Cluster for Inspire {
    async fn admit(&self, seat: &Seat, plan: &mut Plan) -> Result<(), Fault> {
        creation::settle(&self.options, seat, plan)?;
        plan.bound.insert(ACCOUNT.into(), self.current_account().await?);
        Ok(())
    }

    async fn submit(&self, job: &Job) -> Result<(), Setback> {
        let arguments = creation::arguments(job).await?;
        let note =
            async |submission: Submission| submission.write(job).await.map_err(Setback::Outage);
        // The wrapper makes a second create harmless. Nothing does that for the Agent's own.
        let could_run_twice = !wrapper::is_wrapped(job);
        if could_run_twice {
            if Submission::read(job) == Ok(None) && marker::exit_code(job).is_some() {
                let why =
                    "its completion file is there already: remove it, or change the request_id";
                return Err(Setback::Refused(why.into()));
            }
            note(Submission::InDoubt { until: SystemTime::now() + TIME_LIMIT + LAG }).await?;
        }
        match self.cli.ask(Some(&Scope::of(job).account), &arguments).await {
            Ok(_) => note(Submission::Confirmed { listed_by: SystemTime::now() + LAG }).await,
            Err(failure) if failure.is_refusal() => Err(Setback::Refused(failure.to_string())),
            Err(failure) => {
                if could_run_twice {
                    note(Submission::InDoubt { until: SystemTime::now() + LAG }).await?;
                }
                Err(Setback::Outage(failure.to_string()))
            }
        }
    }

    async fn observe(&self, jobs: &[Arc<Job>]) -> Result<Vec<Sighting>, String> {
        let asked = jobs.to_vec();
        let begun: Vec<_> =
            blocking(move || asked.iter().map(|job| wrapper::has_begun(job)).collect()).await;
        let mut names = HashMap::<_, Vec<_>>::new();
        jobs.iter().for_each(|job| names.entry(Scope::of(job)).or_default().push(name_of(job)));
        let mut listings = HashMap::new();
        for (scope, names) in names {
            let listing = self.lister.list(&self.cli, &scope, &names).await;
            listings.insert(scope, listing);
        }
        let jobs = jobs.to_vec();
        Ok(blocking(move || {
            let sightings = jobs.iter().zip(begun).map(|(job, had_begun)| {
                let listing = listings[&Scope::of(job)].as_ref();
                let listed =
                    listing.map(|all| all.get(name_of(job)).map_or(&[][..], Vec::as_slice));
                sighting::sight(job, had_begun, listed)
            });
            sightings.collect()
        })
        .await)
    }

    async fn cancel(&self, job: &Job) -> Result<(), String> {
        wrapper::forbid(job).await?;
        let (scope, (count, _)) = (Scope::of(job), self.census(job).await?);
        let mut failure = None;
        for pick in 1..=count {
            let stop = scope.arguments("stop", &["--pick", &pick.to_string(), "--", name_of(job)]);
            failure = self.cli.run(Some(&scope.account), &stop).await.err().or(failure);
        }
        match failure {
            // Some kinds refuse to stop what has ended.
            Some(failure) if self.census(job).await?.1 => Err(failure.to_string()),
            None if count == 0
                && matches!(Submission::read(job)?, Some(Submission::Confirmed { .. })) =>
            {
                Err("Inspire does not list it yet".into())
            }
            _ => Ok(()),
        }
    }

    async fn fetch_log(&self, job: &Job) -> Result<(), String> {
        let scope = Scope::of(job);
        if wrapper::is_wrapped(job) || scope.kind == "notebook" {
            return Ok(());
        }
        let arguments = scope.arguments("logs", &["--all", "--pick", "1", "--", name_of(job)]);
        match self.cli.ask(Some(&scope.account), &arguments).await {
            Ok(data) => replace(job.log(), text_of_logs(&data)).await,
            Err(failure) if failure.exit_code == Some(NO_LOG) => Ok(()),
            Err(failure) => Err(failure.to_string()),
        }
    }

    async fn forget(&self, job: &Job) {
        // A create in doubt may still take effect.
        let _ = wrapper::forbid(job).await;
    }

    async fn query(&self, arguments: &[String]) -> Result<String, Fault> {
        let answer =
            self.cli.run(None, &query::read_only(arguments)?).await.map_err(|failure| {
                let hint = "Add --help to see its arguments, or try again later.";
                Fault::new(Code::HandlerError, failure.to_string(), hint)
            })?;
        Ok(clip(&answer, MAX_ANSWER_CHARS).into())
    }

    async fn knowledge(&self, path: Option<&str>) -> Result<String, Fault> {
        if let Some(path) = path.filter(|path| !GUIDE_PATHS.contains(path)) {
            let message = format!("the guide has no page `{path}`");
            return Err(Fault::new(Code::NotFound, message, "It is one page: leave the path out."));
        }
        let InspireOptions { projects, groups, workspace, image, .. } = &self.options;
        let or_none = |default: &Option<String>| default.clone().unwrap_or("none".into());
        let (workspace, image) = (or_none(workspace), or_none(image));
        Ok(format!(
            "{GUIDE}\n## Here\n\n- Projects: {projects:?}\n- Compute groups: {groups:?}\n\
            - Default workspace: {workspace}\n- Default image: {image}\n"
        ))
    }
}

fn text_of_logs(data: &Value) -> String {
    let records = data["logs"].as_array().into_iter().flatten();
    let lines = records.filter_map(|record| {
        ["message", "log", "content"].into_iter().find_map(|key| record[key].as_str())
    });
    lines.flat_map(|line| [line.trim_end_matches('\n'), "\n"]).collect()
}
