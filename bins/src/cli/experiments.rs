use std::cmp::Ordering;

use clap::Args;
use sar_protocols::{
    Fault, Timestamp,
    api::experiments::{
        Excerpt, Experiment, Experiments, ListExperiments, ReadRunExperimentLog, RunExperimentRef,
    },
    text::suggest,
};
use serde_json::Value;

use super::{
    Context, daemon,
    output::{Exit, one_line, roughly, table},
};

const LOG_PAGE_BYTES: u64 = 1 << 20;
const METRIC_COLUMNS: usize = 6;

#[derive(Args)]
pub struct ExperimentArguments {
    run: String,
    /// Sorts by this key of metrics.json, lowest first
    #[arg(long, value_name = "METRIC")]
    sort: Option<String>,
    /// Highest first
    #[arg(long, requires = "sort")]
    desc: bool,
    /// Prints this experiment's log instead
    #[arg(long, value_name = "ID", conflicts_with = "sort")]
    log: Option<String>,
    /// Cancels this experiment instead
    #[arg(long, value_name = "ID", conflicts_with_all = ["sort", "log"])]
    cancel: Option<String>,
}

pub async fn execute(context: &Context, arguments: ExperimentArguments) -> Result<Exit, Fault> {
    let ExperimentArguments { run, sort, desc, log, cancel } = arguments;
    if let Some(experiment_id) = log {
        return print_log(context, run, experiment_id).await;
    } else if let Some(experiment_id) = cancel {
        let client = daemon::ensure(context).await?;
        let ended: Experiment =
            client.call("run.cancel_experiment", RunExperimentRef { run, experiment_id }).await?;
        return Ok(context
            .output
            .show(&ended, |it| format!("{} is {}.", it.experiment_id, it.state)));
    }
    let Experiments { mut experiments } =
        context.client()?.call("run.experiments", ListExperiments { run }).await?;
    let mut metrics: Vec<_> =
        experiments.iter().flat_map(|it| it.metrics.keys().cloned()).collect();
    metrics.sort_by(|one, other| {
        (Some(one) != sort.as_ref(), one).cmp(&(Some(other) != sort.as_ref(), other))
    });
    metrics.dedup();
    if let Some(key) = &sort {
        if metrics.first().is_some_and(|first| first != key) {
            let advice = suggest(key, metrics.iter().map(String::as_str));
            return Err(Fault::invalid(format!("no experiment has the metric `{key}`"), advice));
        }
        experiments.sort_by(|one, other| {
            match [one, other].map(|it| it.metrics.get(key).and_then(Value::as_f64)) {
                [Some(one), Some(other)] if desc => other.total_cmp(&one),
                [Some(one), Some(other)] => one.total_cmp(&other),
                [None, None] => Ordering::Equal,
                [one, _] => {
                    if one.is_some() {
                        Ordering::Less
                    } else {
                        Ordering::Greater
                    }
                }
            }
        });
    }
    metrics.truncate(METRIC_COLUMNS);
    Ok(context.output.show(&experiments, |all| {
        let head = ["ID", "NAME", "AGENT", "STATE", "TIME", "METRICS"].map(String::from);
        table([head].into_iter().chain(all.iter().map(|it| row(it, &metrics))))
    }))
}

fn row(experiment: &Experiment, metrics: &[String]) -> [String; 6] {
    let state = match (experiment.exit_code, &experiment.outage) {
        (Some(code), _) if code != 0 => format!("{} ({code})", experiment.state),
        (_, Some(_)) => format!("{} (cannot be watched)", experiment.state),
        _ => experiment.state.to_string(),
    };
    let time = experiment
        .started_at
        .map(|start| roughly(experiment.ended_at.unwrap_or_else(Timestamp::now).since(start)));
    let figures = metrics
        .iter()
        .filter_map(|key| Some(one_line(&format!("{key}={}", experiment.metrics.get(key)?), 40)));
    let figures = figures
        .chain(experiment.detail.iter().map(|detail| format!("({})", one_line(detail, 100))));
    let (name, figures) =
        (one_line(&experiment.request_id, 40), Vec::from_iter(figures).join("  "));
    [
        experiment.experiment_id.clone(),
        name,
        experiment.agent.to_string(),
        state,
        time.unwrap_or_default(),
        figures,
    ]
}

async fn print_log(context: &Context, run: String, experiment_id: String) -> Result<Exit, Fault> {
    let client = context.client()?;
    let mut request = ReadRunExperimentLog {
        run,
        experiment_id,
        offset: Some(0),
        max_bytes: Some(LOG_PAGE_BYTES),
    };
    loop {
        let page: Excerpt = client.call("run.experiment_log", &request).await?;
        let exit = if context.output.is_json {
            context.output.show(&page, |_| String::new())
        } else {
            context.output.verbatim(&page.text)
        };
        request.offset = Some(page.offset + LOG_PAGE_BYTES);
        if request.offset >= Some(page.size) {
            return Ok(exit);
        }
    }
}
