//! Staying with a run until it has finished or needs the user.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use sar_client::{Client, Patience};
use sar_protocols::{
    Fault, OrFault,
    api::{EventPage, ReadEvents, RunStarted, RunStatus, WaitForRun},
    workflow::Workflow,
};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, timeout},
};

use super::{
    Context,
    inspect::{loop_counters, render_status, task_line},
    output::{Exit, one_line, printable},
    story::Story,
};

const LONG_POLL: Duration = Duration::from_secs(30);
const REFRESH: Duration = Duration::from_millis(500);
/// How long past a deadline the daemon's answer is awaited.
const ANSWER_TIME: Duration = Duration::from_secs(1);

pub async fn wait(context: &Context, run: String, limit: Option<Duration>) -> Result<Exit, Fault> {
    let client = context.client()?.with_patience(Patience::Lasting);
    let waited = timeout(
        limit.map_or(Duration::MAX, |limit| limit.saturating_add(ANSWER_TIME)),
        at_rest(&client, &run, limit),
    );
    let Ok(status) = waited.await else {
        context.output.fault(Fault::unavailable("the time is up, and sard is away"));
        return Ok(Exit::TimedOut);
    };
    Ok(conclude(context, &status?))
}

/// What `run` does without `--detach`.
pub async fn attached(
    context: &Context,
    client: Client,
    started: &RunStarted,
    workflow: &Workflow,
) -> Result<Exit, Fault> {
    let (client, id, output) =
        (client.with_patience(Patience::Lasting), started.id.to_string(), context.output);
    let mut ctrl_c = signal(SignalKind::interrupt()).or_fault("listen for Ctrl-C")?;
    let followed = async {
        if output.is_json {
            output.note(format_args!("Run {id} started."));
            return at_rest(&client, &id, None).await;
        }
        output.show(started, |_| format!("Run {id} started in {}", started.workspace.display()));
        narrate(context, &client, &id, workflow).await
    };
    tokio::select! {
        status = followed => Ok(conclude(context, &status?)),
        _ = ctrl_c.recv() => {
            output.show(started, |_| format!("\nDetached, and the run goes on. To see it: sarctl status {id}"));
            Ok(Exit::Detached)
        }
    }
}

pub async fn at_rest(
    client: &Client,
    run: &str,
    limit: Option<Duration>,
) -> Result<RunStatus, Fault> {
    let (began, mut run) = (Instant::now(), run.to_owned());
    loop {
        let left = || limit.unwrap_or(Duration::MAX).saturating_sub(began.elapsed());
        let timeout_ms = left().min(LONG_POLL).as_micros().div_ceil(1000) as u64;
        let status: RunStatus = client.call("run.wait", WaitForRun { run, timeout_ms }).await?;
        if status.is_at_rest() || left().is_zero() {
            return Ok(status);
        }
        run = status.summary.id.to_string();
    }
}

/// Prints a line for each step. On a terminal, a live panel beneath them shows the present.
async fn narrate(
    context: &Context,
    client: &Client,
    run: &str,
    workflow: &Workflow,
) -> Result<RunStatus, Fault> {
    let panel = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout())
        .with_finish(indicatif::ProgressFinish::AndClear);
    panel.set_style(
        ProgressStyle::with_template("{spinner:.cyan} {msg}").expect("the template is valid"),
    );
    if !panel.is_hidden() {
        panel.enable_steady_tick(Duration::from_millis(120));
    }
    let (mut after, mut story) = (0, Story::of(workflow));
    loop {
        let status: RunStatus =
            client.call("run.wait", WaitForRun { run: run.into(), timeout_ms: 0 }).await?;
        if status.is_at_rest() && after >= status.seq {
            return Ok(status);
        }
        panel.set_message(present(&status));
        // A finished run has no event to come: only its processes are still being ended.
        let wait_ms =
            if status.summary.status.is_finished() { 10 } else { REFRESH.as_millis() as u64 };
        let EventPage { events } =
            client.call("run.events", ReadEvents { run: run.into(), after, wait_ms }).await?;
        after = events.last().map_or(after, |event| event.seq);
        let lines: Vec<_> = events.iter().filter_map(|event| story.tell(event)).collect();
        panel.suspend(|| context.output.show_each(&lines, String::clone));
    }
}

fn present(status: &RunStatus) -> String {
    let width = usize::from(console::Term::stdout().size().1).saturating_sub(4);
    let tasks = status
        .active
        .iter()
        .flat_map(|task| [Some(task_line(task)), task.activity.clone()])
        .flatten();
    let lines = tasks.chain(loop_counters(status)).map(|line| {
        console::truncate_str(&one_line(&printable(&line), 400), width, "…").into_owned()
    });
    lines.collect::<Vec<_>>().join("\n  ")
}

fn conclude(context: &Context, status: &RunStatus) -> Exit {
    context.output.show(status, render_status);
    Exit::of_run(status)
}
