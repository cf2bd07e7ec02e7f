//! Users' own workflow files, from the folder that `SAR_SAMPLES` names.

use std::path::PathBuf;

use sar_testkit::{
    World,
    model::{INPUT_TOKENS, OUTPUT_TOKENS, Reply, ScriptedModel},
};
use serde_json::json;

use crate::{
    KEY, Subject,
    collaboration::{deliver, managing},
    say, shell,
};

fn sample(name: &str) -> String {
    let folder =
        PathBuf::from(std::env::var_os("SAR_SAMPLES").expect("SAR_SAMPLES names the samples"));
    folder.join(name).to_str().unwrap().into()
}

/// Runs it unchanged on Codex, each member doing `work`, and exports it to `exported/`.
fn run_with_git(name: &str, work: fn(&str) -> Vec<Reply>) -> World {
    let model = ScriptedModel::start(move |request| {
        let inbox = request.inbox();
        request.next_of(&managing(&inbox).unwrap_or_else(|| work(inbox["agent"].as_str().unwrap())))
    });
    let world = Subject::named("codex").world(&model, &[]);
    world.write("workspace/code.py", "print(1)\n");
    let status = world.json(&["run", &sample(name), "-r", "Work.", "--source", "workspace"]);
    assert_eq!((&status["status"], &status["turns"]), (&json!("completed"), &json!(7)));
    world.sarctl(&["export", status["id"].as_str().unwrap(), "exported"]).exits(0);
    assert_eq!(world.lines("../exported/code.py"), ["print(1)"]);
    world
}

#[test]
#[ignore = "needs the samples and Codex: run .ci/real"]
fn the_research_sample_reviews_what_was_merged_before() {
    let world = run_with_git("main-runtime.json", |agent| {
        let work = if agent == "review" { "cp result.md review.md" } else { "echo 42 > result.md" };
        vec![shell(work), deliver(), say()]
    });
    assert_eq!(world.lines("../exported/review.md"), ["42"]);
}

#[test]
#[ignore = "needs the samples and Codex: run .ci/real"]
fn the_parallel_sample_delivers_both_audits_by_the_tools_that_it_names() {
    let world = run_with_git("parallel-git-review.json", |agent| {
        let path = format!("audits/{}.md", agent.trim_end_matches("_audit"));
        vec![
            shell(&format!("mkdir audits; echo {agent} > {path}")),
            Reply::Control("git_stage", json!({"paths": [path]})),
            Reply::Control("git_commit", json!({"message": "Add an audit"})),
            Reply::Control("git_push", json!({"callId": "push"})),
            Reply::Control(
                "github_create_pr",
                json!({"callId": "open", "title": "Audit", "body": ""}),
            ),
            Reply::Control("github_merge_pr", json!({"callId": "merge"})),
            Reply::Control("finish_task", json!({"callId": "finish"})),
            say(),
        ]
    });
    assert_eq!(world.lines("../exported/audits/code.md"), ["code_audit"]);
    assert_eq!(world.lines("../exported/audits/contract.md"), ["contract_audit"]);
}

#[test]
#[ignore = "needs the samples and Codex: run .ci/real"]
fn the_evolution_sample_runs_two_batches_on_codex() {
    let model = ScriptedModel::start(|request| {
        let inbox = request.inbox();
        let (agent, counters) =
            (inbox["agent"].as_str().unwrap(), &inbox["loops"]["code_evolution"]);
        let say = Reply::Say(format!("{agent} is done."));
        let log = |then: &str| {
            Reply::Shell(format!(
                "echo {agent} {} {} {} >> calls; {then}",
                counters["batch"], counters["iterations"], counters["totalIterations"]
            ))
        };
        request.next_of(&match agent {
            "execute" => vec![log("sh task.sh > result"), say],
            "judge" => vec![log("cat result >> scores"), say],
            "optimizer" => {
                let score = counters["totalIterations"].as_u64().unwrap();
                let patch = format!("*** Begin Patch\n*** Update File: task.sh\n@@\n-echo {}\n+echo {score}\n*** End Patch", score - 1);
                vec![log("true"), Reply::Shell(format!("apply_patch <<'END'\n{patch}\nEND")), say]
            }
            _ if counters["batch"] == 1 => {
                vec![log("true"), Reply::Control("route_to_agent", json!({"target": "optimizer", "assignment": "再来一批"})), say]
            }
            _ => vec![
                log("cp scores final.md"),
                Reply::Control("publish_artifact", json!({"path": "final.md", "title": "报告", "kind": "report", "description": "Scores"})),
                Reply::Control("select_display", json!({"primary": {"agent": "main", "path": "final.md", "title": "报告"}})),
                Reply::Control("complete_project", json!({"callId": "1", "rationale": "Six rounds."})),
                say,
            ],
        })
    });
    let world = Subject::named("codex").world(&model, &[]);
    world.write("workspace/task.sh", "echo 0\n");

    let ran = world.sarctl(&[
        "--json",
        "run",
        &sample("01-ahe-evolve.json"),
        "-r",
        "Raise the score.",
        "--workspace",
        "workspace",
    ]);
    let status =
        ran.exits(0).says("Not confined (yolo)").says("Going without the reasoning option").json();

    let mut expected = vec!["execute 0 0 0".to_owned(), "judge 0 0 0".into()];
    for batch in 1..=2 {
        for round in 1..=3 {
            expected.extend(
                ["optimizer", "execute", "judge"]
                    .map(|agent| format!("{agent} {batch} {round} {}", 3 * (batch - 1) + round)),
            );
        }
        expected.push(format!("main {batch} 3 {}", 3 * batch));
    }
    assert_eq!(world.lines("calls"), expected);
    assert_eq!(
        (world.lines("task.sh"), world.lines("final.md").join(" ")),
        (vec!["echo 6".into()], "0 1 2 3 4 5 6".into())
    );
    assert_eq!(status["display"]["primary"]["path"], "final.md");

    let requests = model.requests();
    let count = requests.len() as u64;
    assert_eq!(
        [&status["usage"]["inputTokens"], &status["usage"]["outputTokens"]],
        [count * INPUT_TOKENS, count * OUTPUT_TOKENS]
    );
    for request in &requests {
        let (inboxes, body) = (request.inboxes(), request.body.to_string());
        let is_main = inboxes[0]["agent"] == "main";
        assert_eq!(
            (&request.body["model"], &request.headers["authorization"]),
            (&json!("nex-agi/Nex-N2-Pro"), &format!("Bearer {KEY}").parse().unwrap())
        );
        assert_eq!(
            (
                body.contains("你是全局进化协调者"),
                request.control_tools().contains(&"complete_project".into())
            ),
            (is_main, is_main)
        );
        assert!(is_main || inboxes.len() == 1, "a Worker's conversation was reused");
    }
    assert_eq!(requests.last().unwrap().inboxes().len(), 2, "Main's conversation was not kept");
    assert_eq!(world.children().len(), 0);
}
