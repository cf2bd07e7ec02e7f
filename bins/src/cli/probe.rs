//! Trying gateways, and harnesses on their models.

use std::time::Duration;

use sar_client::Client;
use sar_harness::programs::{PROGRAMS, Program};
use sar_protocols::{
    Code, Fault, RunId, Timestamp,
    api::{
        BudgetChange, Cancel, Limit, ListProbes, Probe, Probes, RecordProbe, RunStarted, StartRun,
        Status, TestGateway, Usage,
    },
    text::clip,
};
use serde_json::{Value, json};

use super::{
    Context, daemon, follow, gateway, harness,
    output::{Exit, one_line, roughly, table},
    start::environment,
};

const PATIENCE: Duration = Duration::from_secs(300);
const FILE: &str = "probe.txt";
/// A probe that goes wrong must not go on spending.
const BUDGET: BudgetChange = BudgetChange {
    tokens: Some(Limit::At(500_000)),
    turns: Some(Limit::At(2)),
    usd: None,
    hours: None,
};

struct Trial {
    run: RunId,
    usage: Usage,
    problem: Option<String>,
}

pub async fn test(context: &Context, name: String, model: Option<String>) -> Result<Exit, Fault> {
    let probe =
        daemon::ensure(context).await?.call("gateway.test", TestGateway { name, model }).await?;
    context.output.show(&probe, |probe| render(std::slice::from_ref(probe)));
    Ok(if probe.problem.is_none() { Exit::Done } else { Exit::Error })
}

pub async fn one(
    context: &Context,
    program: &Program,
    model: Option<String>,
    gateway: Option<String>,
) -> Result<Exit, Fault> {
    let name = program.harness;
    let Trial { run, usage, problem } =
        try_out(&daemon::ensure(context).await?, name, model, gateway).await?;
    if let Some(problem) = problem {
        let message = format!("{name} failed its probe: {problem}");
        return Err(Fault::new(Code::HandlerError, message, format!("See: sarctl logs {run}")));
    }
    let report = json!({"ok": true, "name": name, "run": run, "usage": usage});
    Ok(context.output.show(&report, |_| {
        format!("{name} works: it ran a shell command and called a control tool.")
    }))
}

pub async fn matrix(
    context: &Context,
    name: String,
    harnesses: Vec<String>,
    mut models: Vec<String>,
) -> Result<Exit, Fault> {
    let client = daemon::ensure(context).await?;
    let own_model = gateway::find(context, Some(&name)).await?.model;
    models.extend(models.is_empty().then_some(own_model));
    let (installed, search_path) =
        (context.dir()?.harnesses(), std::env::var("PATH").unwrap_or_default());
    let mut programs =
        harnesses.iter().map(|name| harness::program(name)).collect::<Result<Vec<_>, _>>()?;
    if programs.is_empty() {
        programs.extend(
            PROGRAMS.iter().filter(|it| it.find(&installed, search_path.as_ref()).is_some()),
        );
    }
    if programs.is_empty() {
        return Err(Fault::new(
            Code::NotFound,
            "no harness is found",
            "Try: sarctl harness install codex",
        ));
    }
    let mut probes = Vec::<Probe>::new();
    for (program, model) in
        programs.iter().flat_map(|program| models.iter().map(move |model| (program, model)))
    {
        context.output.note(format_args!("Trying {} on {model}", program.harness));
        let problem = match try_out(
            &client,
            program.harness,
            Some(model.clone()),
            Some(name.clone()),
        )
        .await
        {
            Ok(Trial { run, problem, .. }) => {
                problem.map(|it| format!("{} (run {run})", clip(&it, 2000)))
            }
            Err(fault) => Some(fault.message),
        };
        let record = RecordProbe {
            gateway: name.clone(),
            model: model.clone(),
            harness: program.harness.into(),
            problem,
            search_path: Some(search_path.clone()),
        };
        probes.push(client.call("probe.record", record).await?);
    }
    context.output.show(&probes, |probes| render(probes));
    Ok(if probes.iter().all(|probe| probe.problem.is_none()) { Exit::Done } else { Exit::Error })
}

pub async fn results(context: &Context) -> Result<Exit, Fault> {
    let list = ListProbes { search_path: std::env::var("PATH").ok() };
    let Probes { probes } = context.client()?.call("probe.list", list).await?;
    Ok(context.output.show(&probes, |probes| render(probes)))
}

/// A real run of one turn, in which the model must use its shell and a control tool.
async fn try_out(
    client: &Client,
    harness: &str,
    model: Option<String>,
    gateway: Option<String>,
) -> Result<Trial, Fault> {
    let workflow = json!({
        "agents": {"main": {"harness": harness, "skills": [], "permission": "workspace"}},
        "orchestration": {
            "agents": [],
            "input": {"source": "input", "target": "main"},
            "allowUserIntervention": false,
            "termination": {"agent": "main", "condition": format!("{FILE} exists."), "decisionBy": "main", "automatic": false},
        },
    });
    let start = StartRun {
        workflow,
        requirement: format!("Run `touch {FILE}` in your shell, then call complete_project."),
        title: Some(format!("Probe of {harness}")),
        model,
        gateway,
        budget: BUDGET,
        environment: Some(environment()),
        ..StartRun::default()
    };
    let RunStarted { id: run, workspace, .. } = client.call("run.start", start).await?;
    let status = follow::at_rest(client, &run.to_string(), Some(PATIENCE)).await?;
    let problem = match status.summary.status {
        Status::Completed => {
            (!workspace.join(FILE).exists()).then(|| "its shell command had no effect".into())
        }
        _ => {
            client
                .call::<Value>("run.cancel", Cancel { run: run.to_string(), ..Cancel::default() })
                .await?;
            let cause =
                status.active.into_iter().find_map(|task| task.waits_because.or(task.last_failure));
            let cause = cause
                .map(|cause| cause.to_string())
                .or(status.summary.needs_user.map(|need| need.reason));
            cause.or(Some("it did not finish in time".into()))
        }
    };
    Ok(Trial { run, usage: status.usage, problem })
}

fn render(probes: &[Probe]) -> String {
    let rows =
        probes.iter().cloned().map(|Probe { gateway, model, harness, problem, at, stale }| {
            let age = roughly(Timestamp::now().since(at)) + if stale { " (stale)" } else { "" };
            let result = problem.map_or("works".into(), |problem| one_line(&problem, 300));
            [gateway, model, harness.unwrap_or("-".into()), age, result]
        });
    table(
        [["GATEWAY", "MODEL", "HARNESS", "AGE", "RESULT"].map(String::from)]
            .into_iter()
            .chain(rows),
    )
}
