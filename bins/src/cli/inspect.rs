//! The commands that only read.

use std::{collections::BTreeMap, time::Duration};

use sar_client::{Client, Patience};
use sar_protocols::{
    Fault, Name, Timestamp,
    api::{
        ActiveTask, Event, EventPage, LogPage, Nothing, ReadEvents, ReadLogs, RunRef, RunStatus,
        Runs, TraceKind, TraceLine, UsageReport, WaitForRun,
    },
};

use super::{
    Context,
    output::{Exit, clock, one_line, roughly, table},
};

const LOG_POLL_MS: u64 = 200;
const EVENT_POLL_MS: u64 = 30_000;

pub async fn list(context: &Context) -> Result<Exit, Fault> {
    let Runs { runs } = context.client()?.call("run.list", Nothing {}).await?;
    Ok(context.output.show(&runs, |runs| {
        let rows = runs.iter().map(|run| {
            let status = if run.needs_user.is_some() {
                format!("{} (needs you)", run.status)
            } else if run.archive.is_some() {
                format!("{} (archived)", run.status)
            } else {
                run.status.to_string()
            };
            [
                run.id.to_string(),
                status,
                roughly(Timestamp::now().since(run.created_at)),
                one_line(&run.title, 80),
            ]
        });
        table([["RUN", "STATUS", "AGE", "TITLE"].map(String::from)].into_iter().chain(rows))
    }))
}

pub async fn status(context: &Context, run: String) -> Result<Exit, Fault> {
    Ok(context.output.show(&status_of(&context.client()?, run).await?, render_status))
}

pub async fn usage(context: &Context, run: String, lists_turns: bool) -> Result<Exit, Fault> {
    let report: UsageReport = context.client()?.call("run.usage", RunRef { run }).await?;
    Ok(context.output.show(&report, |UsageReport { total, agents, turns }| {
        let turns = turns
            .iter()
            .filter(|_| lists_turns)
            .map(|it| (format!("{}#{}", it.agent, it.turn), &it.usage));
        let agents = agents.iter().map(|(agent, usage)| (agent.to_string(), usage));
        table(
            turns
                .chain(agents)
                .chain([("In all".into(), total)])
                .map(|(who, usage)| [who, usage.to_string()]),
        )
    }))
}

pub async fn events(
    context: &Context,
    run: String,
    mut after: u64,
    follow: bool,
) -> Result<Exit, Fault> {
    let client = reader(context, follow)?;
    let mut status = status_of(&client, run).await?;
    let run = status.summary.id.to_string();
    while after < status.seq || (follow && !status.summary.status.is_finished()) {
        let EventPage { events } = client
            .call("run.events", ReadEvents { run: run.clone(), after, wait_ms: EVENT_POLL_MS })
            .await?;
        context.output.show_each(&events, event_line);
        after = events.last().map_or(after, |event| event.seq);
        if follow {
            status = status_of(&client, run.clone()).await?;
        }
    }
    Ok(Exit::Done)
}

pub async fn logs(
    context: &Context,
    run: String,
    agent: Option<String>,
    follow: bool,
) -> Result<Exit, Fault> {
    let client = reader(context, follow)?;
    let mut status = status_of(&client, run).await?;
    let mut request = ReadLogs {
        run: status.summary.id.to_string(),
        agent: agent.as_deref().map(Name::from),
        after: BTreeMap::new(),
    };
    loop {
        let LogPage { lines, next } = client.call("run.logs", &request).await?;
        context.output.show_each(&lines, log_line);
        request.after = next;
        if lines.is_empty() && (!follow || status.summary.status.is_finished()) {
            return Ok(Exit::Done);
        } else if lines.is_empty() {
            tokio::time::sleep(Duration::from_millis(LOG_POLL_MS)).await;
            status = client
                .call("run.wait", WaitForRun { run: request.run.clone(), timeout_ms: 0 })
                .await?;
        }
    }
}

pub fn render_status(status: &RunStatus) -> String {
    let (run, usage) = (&status.summary, status.usage);
    let mut rows = vec![
        ("Run", format!("{}  {}", run.id, one_line(&run.title, 100))),
        ("Status", format!("{} ({})", run.status, status.phase)),
    ];
    rows.extend(run.archive.iter().map(|file| ("Archive", file.display().to_string())));
    for task in &status.active {
        rows.push(("Task", task_line(task)));
        rows.extend(task.activity.iter().map(|activity| ("", one_line(activity, 160))));
        rows.extend(task.waits_because.iter().map(|limit| ("Waiting", one_line(limit, 300))));
        rows.extend(task.last_failure.iter().map(|failure| ("Last error", one_line(failure, 300))));
    }
    rows.extend(status.groups.iter().map(|it| {
        ("Group", format!("{} is {}, with {} open paths", it.id, it.status, it.open_paths))
    }));
    if let Some(git) = &status.git {
        rows.push((
            "Git",
            format!(
                "{} (main is {:.12})",
                git.url.clone().unwrap_or(git.path.display().to_string()),
                git.main
            ),
        ));
        rows.extend(git.pulls.iter().map(|pull| ("", super::results::row(pull).join(" "))));
        rows.extend(git.waits_because.iter().map(|cause| ("Waiting", one_line(cause, 300))));
        rows.extend(git.rescued.iter().map(|name| ("Unmerged", name.clone())));
    }
    rows.extend(loop_counters(status).map(|counters| ("", counters)));
    let hours = roughly(Duration::from_secs_f64(status.hours * 3600.0));
    rows.push(("Used", format!("{} turns in {hours}; {usage}", status.turns)));
    rows.push(("Budget", status.budget.to_string()));
    rows.extend(
        (status.pending_messages > 0)
            .then(|| ("Messages", format!("{} waiting for Main", status.pending_messages))),
    );
    rows.extend(
        run.archive
            .iter()
            .map(|file| ("Archived", format!("{}, with the files below", file.display()))),
    );
    rows.push(("Workspace", status.workspace.display().to_string()));
    rows.extend(
        status
            .display
            .iter()
            .flat_map(|display| display.all())
            .map(|item| ("Result", status.workspace.join(&item.path).display().to_string())),
    );
    rows.extend(status.rationale.iter().map(|rationale| ("Verdict", one_line(rationale, 600))));
    let need = run
        .needs_user
        .as_ref()
        .map(|need| format!("\n\nThe run needs you. {}\n{}", need.reason, need.hint));
    table(rows.into_iter().map(|(label, text)| [label.into(), text])) + &need.unwrap_or_default()
}

pub fn task_line(task: &ActiveTask) -> String {
    let now = Timestamp::now();
    let state = match (task.turn, task.retry_at) {
        (Some(turn), _) => format!("turn {turn}, {}", roughly(now.since(task.since))),
        (None, Some(at)) => format!("attempt {} in {}", task.attempts + 1, roughly(at.since(now))),
        (None, None) if task.blocked => "failed".into(),
        (None, None) => "waiting".into(),
    };
    format!("{} ({state}): {}", task.agent, one_line(&task.assignment, 160))
}

pub fn loop_counters(status: &RunStatus) -> impl Iterator<Item = String> {
    status.loops.iter().map(|(id, at)| {
        format!(
            "Loop {id}: batch {}, round {} of {}, {} in all",
            at.batch, at.iterations, at.max_iterations, at.total_iterations
        )
    })
}

async fn status_of(client: &Client, run: String) -> Result<RunStatus, Fault> {
    client.call("run.status", RunRef { run }).await
}

fn reader(context: &Context, follows: bool) -> Result<Client, Fault> {
    Ok(context.client()?.with_patience(if follows { Patience::Lasting } else { Patience::Brief }))
}

fn event_line(event: &Event) -> String {
    let who = event.agent.as_deref().unwrap_or("-");
    format!(
        "{:>5} {} {:<28} {who:<10} {}",
        event.seq,
        event.ts,
        event.kind,
        one_line(&event.message, 200)
    )
}

fn log_line(line: &TraceLine) -> String {
    let mark = match line.kind {
        TraceKind::Text => ' ',
        TraceKind::Reasoning => '~',
        TraceKind::ToolStarted => '$',
        TraceKind::ToolEnded => '=',
        TraceKind::Usage => '#',
        TraceKind::Stderr | TraceKind::Notice => '!',
    };
    // Indented, so that no Agent can write a line that passes for another's.
    format!(
        "{} {}#{} {mark} {}",
        clock(&line.at.to_string()),
        line.agent,
        line.turn,
        line.text.replace('\n', "\n    ")
    )
}
