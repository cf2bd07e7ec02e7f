//! Users' own workflow files, from the folder that `SAR_SAMPLES` names.

use std::path::PathBuf;

use sar_testkit::model::{INPUT_TOKENS, OUTPUT_TOKENS, Reply, ScriptedModel};
use serde_json::json;

use crate::{KEY, Subject, world};

fn sample(name: &str) -> String {
    let folder =
        PathBuf::from(std::env::var_os("SAR_SAMPLES").expect("SAR_SAMPLES names the samples"));
    folder.join(name).to_str().unwrap().into()
}

#[test]
#[ignore = "needs the samples: run .ci/real"]
fn all_samples_validate_and_those_with_groups_are_refused_by_name() {
    let world = world();
    world.sarctl(&["validate", &sample("01-ahe-evolve.json")]).exits(0);
    for name in ["main-runtime.json", "parallel-git-review.json"] {
        world.sarctl(&["validate", &sample(name)]).exits(0);
        world.sarctl(&["run", &sample(name), "-r", "x"]).exits(2).says("Git collaboration, groups");
    }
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
