//! `sarctl why` and `sarctl digest`.

use sar_protocols::{
    Fault, Timestamp,
    api::{Digest, DigestEntry, ReadDigest, RunRef, RunSummary, Wait, Why},
};

use super::{
    Context,
    output::{Exit, one_line, roughly},
};

pub async fn why(context: &Context, run: String) -> Result<Exit, Fault> {
    let why: Why = context.client()?.call("run.why", RunRef { run }).await?;
    Ok(context.output.show(&why, |Why { summary, waits }| {
        let mut lines = vec![heading(summary)];
        lines.extend(waits.iter().flat_map(|wait| wait_lines(wait, 2000)));
        lines.extend(waits.is_empty().then(|| "It waits for nothing.".into()));
        lines.join("\n  ")
    }))
}

pub async fn digest(context: &Context, since: Timestamp) -> Result<Exit, Fault> {
    let digest: Digest = context.client()?.call("run.digest", ReadDigest { since }).await?;
    Ok(context.output.show(&digest, |digest| {
        let lists = [
            ("Needs you", &digest.needs_user),
            ("Stuck", &digest.stuck),
            ("Finished", &digest.finished),
            ("Running", &digest.running),
        ];
        let lists = lists.into_iter().filter(|(_, runs)| !runs.is_empty());
        let mut parts = Vec::from_iter(lists.map(|(title, runs)| {
            let entries: String = runs.iter().map(entry).collect();
            format!("{title} ({}){entries}", runs.len())
        }));
        parts.extend(parts.is_empty().then(|| "No run was at work in this period.".into()));
        let approvals = format!("Calls that wait for you ({}): sarctl approvals", digest.approvals);
        parts.splice(..0, (digest.approvals > 0).then_some(approvals));
        parts.push(format!(
            "Since {:.19}Z: {}\nIn all, with {} earlier runs: {}",
            since.to_string(),
            digest.period_usage,
            digest.earlier,
            digest.usage
        ));
        parts.join("\n\n")
    }))
}

fn entry(run: &DigestEntry) -> String {
    let Why { summary, waits } = &run.why;
    let mut lines = vec![format!("\n  {}", heading(summary))];
    lines.extend(waits.iter().flat_map(|wait| wait_lines(wait, 300)));
    lines.extend(run.verdict.iter().map(|verdict| format!("Verdict: {}", one_line(verdict, 600))));
    let result = |path: &std::path::PathBuf| one_line(&path.display().to_string(), 4096);
    match &summary.archive {
        Some(archive) => lines.push(format!("Archive: {}", result(archive))),
        None if run.results.is_empty() && summary.status.is_finished() => {
            lines.push(format!("Workspace: {}", result(&run.workspace)))
        }
        None => lines.extend(run.results.iter().map(|path| format!("Result: {}", result(path)))),
    }
    lines.push(format!("Used: {} turns; {}", run.turns, run.usage));
    if run.period_usage != run.usage {
        lines.push(format!("In the period: {}", run.period_usage));
    }
    lines.join("\n    ")
}

fn heading(run: &RunSummary) -> String {
    let ago = run.finished.map(|it| format!(" {} ago", roughly(Timestamp::now().since(it.at))));
    format!("{}  {}{}  {}", run.id, run.status, ago.unwrap_or_default(), one_line(&run.title, 100))
}

fn wait_lines(wait: &Wait, limit: usize) -> [String; 2] {
    let now = Timestamp::now();
    let who = wait.agent.as_ref().map(|agent| format!("{agent}, ")).unwrap_or_default();
    let left =
        wait.until.map(|at| format!(", {} more", roughly(at.since(now)))).unwrap_or_default();
    let (age, reason) = (roughly(now.since(wait.since)), one_line(&wait.reason, limit));
    [format!("{} ({who}for {age}{left}): {reason}", wait.kind), format!("  -> {}", wait.hint)]
}
