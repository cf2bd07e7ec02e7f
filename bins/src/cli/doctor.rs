//! `sarctl doctor`, which never starts a daemon.

use std::time::Duration;

use sar_client::Patience;
use sar_protocols::{
    Code, Fault,
    api::{DaemonStatus, Diagnosis, Examine, Finding, Level},
};
use tokio::time::timeout;

use super::{
    Context, daemon,
    output::{Exit, one_line, table},
    sard::config_for,
};
use crate::{Config, doctor::examine};

const PATIENCE: Duration = Duration::from_secs(30);

pub async fn execute(context: &Context) -> Result<Exit, Fault> {
    let search_path = std::env::var("PATH").ok();
    let asked = timeout(PATIENCE, ask(context, search_path.clone())).await;
    let silent = || {
        let message = format!("sard has not answered in {} s", PATIENCE.as_secs());
        Fault::new(Code::HandlerError, message, "See private/sard.log, and restart it.")
    };
    let findings = match asked.unwrap_or_else(|_| Err(silent())) {
        Ok(findings) => findings,
        Err(fault) => {
            let level = if fault.code == Code::Unavailable { Level::Warning } else { Level::Error };
            let mut findings = vec![Finding::of_fault("daemon", level, fault)];
            let dir = context.dir()?;
            let Config { backends, policy, .. } =
                config_for(dir.path()).unwrap_or_else(|mut fault| {
                    fault.message.extend(fault.issues.iter().map(|issue| format!("; {issue}")));
                    findings.push(Finding::of_fault("settings", Level::Error, fault));
                    Config::new(dir.path())
                });
            findings.extend(examine(&dir, &backends, &policy, search_path));
            findings
        }
    };
    let has_error = findings.iter().any(|finding| finding.level == Level::Error);
    context.output.show(&Diagnosis { findings }, |it| table(it.findings.iter().flat_map(rows)));
    Ok(if has_error { Exit::Error } else { Exit::Done })
}

async fn ask(context: &Context, search_path: Option<String>) -> Result<Vec<Finding>, Fault> {
    let DaemonStatus { pid, version, problem, .. } = daemon::probe(context).await?;
    let own = env!("CARGO_PKG_VERSION");
    let state = match problem {
        Some(problem) => Finding::of_fault("daemon", Level::Error, problem),
        None if version != own => {
            Finding::new("daemon", Level::Warning, format!("sard is {version}, and sarctl {own}."))
                .with_hint("Restart sard; running turns go on.")
        }
        None => Finding::new("daemon", Level::Info, format!("sard {own} is ready: process {pid}.")),
    };
    let client = context.client()?.with_patience(Patience::None);
    let findings = match client.call("daemon.doctor", Examine { search_path }).await {
        Ok(Diagnosis { findings }) => findings,
        Err(fault) => vec![Finding::of_fault("daemon", Level::Error, fault)],
    };
    Ok([state].into_iter().chain(findings).collect())
}

fn rows(Finding { id, level, target, message, hint }: &Finding) -> Vec<[String; 3]> {
    let target = target.as_ref().map(|target| format!("{target}: ")).unwrap_or_default();
    let found = [level.to_string(), id.clone(), one_line(&format!("{target}{message}"), 1000)];
    let hint = hint.iter().map(|hint| [String::new(), String::new(), format!("-> {hint}")]);
    [found].into_iter().chain(hint).collect()
}
