//! Groups and Git, with the real harnesses and the real Gitea.

use sar_testkit::{
    Finished,
    forge::{LOGIN, TestForge, git},
    graphs::{Group, grouped},
    model::{Reply, ScriptedModel},
};
use serde_json::{Value, json};

use crate::{complete, forges::gitea, say, shell, world};

/// What a Leader, Main or an integration owner does, as the Inbox asks. `None` for a member's own task.
pub fn managing(inbox: &Value) -> Option<Vec<Reply>> {
    let call = match inbox["capabilities"]["groupDecision"].as_str() {
        Some("assign_group_tasks") => {
            let nodes = inbox["group"]["graph"]["nodes"].as_object().unwrap().keys();
            let tasks =
                nodes.map(|node| json!({"taskId": node, "assignment": format!("Do {node}.")}));
            Reply::Control("assign_group_tasks", json!({"tasks": Vec::from_iter(tasks)}))
        }
        Some("request_group_integration") => Reply::Control("request_group_integration", json!({})),
        Some(_) => Reply::Control("complete_group", json!({"output": "Merged."})),
        None if inbox["agent"] == "main" => complete(),
        None if inbox["group"]["node"].is_null() => deliver(),
        None => return None,
    };
    Some(vec![call, say()])
}

pub fn deliver() -> Reply {
    Reply::Control("deliver", json!({"message": "Add the work"}))
}

#[test]
#[ignore = "needs the harnesses and Gitea: run .ci/real"]
fn all_four_harnesses_work_side_by_side_and_deliver_to_gitea() {
    let model = ScriptedModel::start(|request| {
        let inbox = request.inbox();
        let agent = inbox["agent"].as_str().unwrap();
        let work = format!(
            "echo {} > {agent}.txt && git add . && git commit -m 'By {agent}'",
            inbox["assignment"]
        );
        request.next_of(&managing(&inbox).unwrap_or(vec![shell(&work), deliver(), say()]))
    });
    let (world, gitea) = (world(), gitea());
    world.add_gateway("g", &model, "chat-completions");
    let add =
        ["account", "add", "gitea", "--url", gitea.url(), "--allow-local", "--token-env", "T"];
    Finished::of(world.command("sarctl", &add).env("T", gitea.token()).spawn().unwrap()).exits(0);
    let edges = ["a => finish", "b => finish", "c => finish", "d => finish"];
    let all = Group { id: "all", leader: "main", entry: "a b c d", edges: &edges };
    let mut workflow = grouped(&["all => main"], "main", &[all]);
    workflow["agents"] =
        json!({"b": {"harness": "claude-code"}, "c": {"harness": "pi"}, "d": {"harness": "dsh"}});
    workflow["git"] = json!({"enabled": true, "check": ["git", "diff", "--check", "HEAD~1"]});
    let run = world.start_run_with(&workflow, &["--account", LOGIN, "--repository", "four"]);
    world.await_event(&run, "collaboration.group.completed");
    let status = world.wait(&run, 0);

    let api = |path: &str| gitea.api("GET", &format!("repos/{LOGIN}/four{path}"), None).unwrap();
    assert!((1..=5).all(|number| api(&format!("/pulls/{number}"))["merged"] == true));
    let commits = git(status["git"]["path"].as_str().unwrap().as_ref(), &["log", "main"]);
    assert_eq!(
        (&api("")["private"], &api("/branches/main")["commit"]["id"]),
        (&json!(true), &status["git"]["main"])
    );
    for agent in ["a", "b", "c", "d"] {
        assert_eq!(world.lines(&format!("{agent}.txt")), [format!("Do {agent}.")]);
        assert!(commits.contains(&format!("By {agent}")), "{agent} could not use plain git");
    }
    world.assert_nowhere(gitea.token());
}
