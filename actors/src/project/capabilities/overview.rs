//! The views of somebody who has been away.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use sar_protocols::{
    Fault, RunId, Timestamp,
    api::{
        Digest, DigestEntry, Nothing, ReadDigest, RunRef, Top, TopTurn, TurnState, Usage, Wait,
        WaitKind, Why,
    },
    text::{clip, join},
};
use sar_runtime::{blocking, funnel::Call, journal::Journal};

use crate::{
    Tree,
    project::{Event, Run, Stage, runs, waits::Surroundings},
    session::last_line,
};

/// After this long, waiting for other work counts as being stuck.
const LONG_WAIT: Duration = Duration::from_secs(3600);
const PAGE: usize = 4096;

pub async fn why(tree: Tree, _: Call, RunRef { run }: RunRef) -> Result<Why, Fault> {
    let id = tree.resolve(&run)?;
    let (mut why, own) = explain(&tree, id, |run, why| (why, run.spec.workspace.clone())).await?;
    if let Some(wait) = why.waits.iter_mut().find(|wait| wait.kind == WaitKind::Workspace) {
        let own = Arc::new(own);
        let others = tree.live_runs_where(move |it| {
            it.id != id && (it.workspace.starts_with(&*own) || own.starts_with(&it.workspace))
        });
        match &others.await?[..] {
            [] => wait.hint = "End that run, which belongs to another data directory.".into(),
            others @ [first, ..] => {
                wait.reason += &format!(" It is {}.", join(others));
                wait.hint = format!("sarctl cancel {first}");
            }
        }
    }
    Ok(why)
}

/// A run that finished before the period costs only its entry in the list.
pub async fn digest(
    tree: Tree,
    call: Call,
    ReadDigest { since }: ReadDigest,
) -> Result<Digest, Fault> {
    let mut summaries = tree.summaries("")?;
    summaries.sort_by_key(|run| run.created_at);
    let (mut digest, now) = (Digest { since, ..Digest::default() }, Timestamp::now());
    digest.approvals = call.funnel().open_approvals()?;
    let live = runs::live_runs(&tree.services.journal)?;
    for summary in summaries {
        let is_over = summary.needs_user.is_none() && live.binary_search(&summary.id).is_err();
        if let Some(finish) = summary.finished.filter(|it| is_over && it.at < since) {
            digest.usage += finish.usage;
            digest.earlier += 1;
            continue;
        }
        let (mut entry, seq) = explain(&tree, summary.id, entry).await?;
        entry.why.summary.archive = summary.archive;
        if summary.created_at < since {
            let journal = tree.services.journal.clone();
            entry.period_usage = blocking(move || used(&journal, summary.id, since, seq)).await?;
        }
        digest.usage += entry.usage;
        digest.period_usage += entry.period_usage;
        let Why { summary, waits } = &entry.why;
        let list = match () {
            () if summary.needs_user.is_some() => &mut digest.needs_user,
            () if waits.iter().any(|wait| is_stuck(wait, now)) => &mut digest.stuck,
            () if summary.status.is_finished() => &mut digest.finished,
            () => &mut digest.running,
        };
        list.push(entry);
    }
    Ok(digest)
}

pub async fn top(tree: Tree, _: Call, Nothing {}: Nothing) -> Result<Top, Fault> {
    let live = runs::live_runs(&tree.services.journal)?;
    let each = try_join_all(live.into_iter().map(|id| explain(&tree, id, turns))).await?;
    let (mut turns, dir) = (each.concat(), tree.services.dir.clone());
    turns.sort_by_key(|turn| (turn.state as u8, turn.since));
    let turns = blocking(move || {
        for turn in turns.iter_mut().filter(|it| it.turn.is_some()) {
            let line = last_line(&dir.run(turn.run), &turn.agent);
            if let Some(line) = line.filter(|line| Some(line.turn) == turn.turn) {
                turn.activity = clip(&line.text, 300).into();
            }
        }
        turns
    });
    let [worker_slots, main_slots] = tree.services.slots.usage();
    Ok(Top { worker_slots, main_slots, turns: turns.await })
}

async fn explain<T: Send + 'static>(
    tree: &Tree,
    id: RunId,
    read: fn(&Run, Why) -> T,
) -> Result<T, Fault> {
    let (services, is_live) = (tree.services.clone(), runs::is_live(&tree.services.journal, id)?);
    tree.inspect(id, move |run, circumstances| {
        let around = Surroundings { now: Timestamp::now(), slots: services.slots.usage(), is_live };
        read(run, run.why(&circumstances, &around))
    })
    .await
}

/// With the `seq` that it is as of.
fn entry(run: &Run, why: Why) -> (DigestEntry, u64) {
    let (workspace, usage) = (run.spec.workspace.clone(), run.spending.total);
    let shown = run.display.iter().flat_map(|display| display.all());
    let results = shown.map(|item| workspace.join(&item.path)).collect();
    let verdict = match &run.stage {
        Stage::Completed { rationale } => Some(rationale.clone()),
        _ => None,
    };
    let turns = run.last_turn.0;
    (DigestEntry { why, turns, period_usage: usage, usage, verdict, workspace, results }, run.seq)
}

fn turns(run: &Run, Why { waits, .. }: Why) -> Vec<TopTurn> {
    let busy = run.agents.iter().filter(|(_, agent)| agent.task().is_some());
    let each = busy.filter_map(|(name, agent)| {
        let own = waits.iter().find(|wait| wait.agent.as_ref() == Some(name));
        let (wait, progress) = (own.or(waits.first())?, &agent.progress);
        let state = match wait.kind {
            WaitKind::Turn => TurnState::Running,
            WaitKind::Retry | WaitKind::Quota => TurnState::Recovering,
            WaitKind::Slot | WaitKind::Workspace | WaitKind::Checkout => TurnState::Queued,
            _ => TurnState::Waiting,
        };
        Some(TopTurn {
            run: run.spec.id,
            agent: name.clone(),
            state,
            turn: progress.turn,
            attempts: progress.attempts,
            since: progress.since,
            usage: progress.turn.map(|turn| run.open_turns[&turn].usage).unwrap_or_default(),
            activity: clip(&wait.reason, 300).into(),
        })
    });
    each.collect()
}

fn is_stuck(wait: &Wait, now: Timestamp) -> bool {
    use WaitKind::*;
    match wait.kind {
        Retry | Quota | Outage | Forge | Workspace => true,
        Slot | Leader | Checkout | MergeQueue | Ending => now.since(wait.since) > LONG_WAIT,
        _ => false,
    }
}

/// What the records from `since` on have counted. The first of them is found by bisection.
fn used(journal: &Journal, run: RunId, since: Timestamp, last: u64) -> Result<Usage, Fault> {
    let read = |after, limit| journal.read::<Event>(runs::stream(run), after, limit);
    let (mut after, mut end) = (0, last);
    while after < end {
        let middle = after.midpoint(end);
        match read(middle, 1)?.first() {
            Some(record) if record.at < since => after = middle + 1,
            _ => end = middle,
        }
    }
    let mut sum = Usage::default();
    while after < last {
        let page = read(after, PAGE.min((last - after) as usize))?;
        after = page.last().map_or(last, |record| record.seq);
        for record in page {
            if let Event::RequestClosed { usage, .. } | Event::UsageCounted { usage, .. } =
                record.event
            {
                sum += usage;
            }
        }
    }
    Ok(sum)
}
