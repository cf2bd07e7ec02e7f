use sar_testkit::{
    World,
    experiments::{job, run_jobs},
    graphs,
    model::{Reply, ScriptedModel},
};
use serde_json::{Value, json};

use super::{ASK_USER, DELIVER, at_gate, each, script, start_apart, text};
use crate::{
    COMPLETE,
    budgets::{ASK, greeter, price, world_with},
    chain, world,
};

fn waits(world: &World, run: &str) -> Value {
    world.json(&["why", run])["waits"].take()
}

#[test]
fn why_and_top_name_the_running_turn_and_who_holds_the_slot() {
    let mut world = world();
    world.set_env("SAR_WORKER_SLOTS", "1");
    let gate = world.gate("gate");
    let workflow = chain(&[("a", &at_gate(&world, "gate"))], COMPLETE);
    let holder = start_apart(&world, &workflow, &[]);
    let held = gate.arrival();
    let queued = start_apart(&world, &chain(&[("a", "true")], COMPLETE), &[]);

    let turn = &waits(&world, &holder)[0];
    let started = &world.events(&holder, "agent.started")[0]["ts"];
    let since = sar_protocols::Timestamp(turn["since"].as_u64().unwrap()).to_string();
    assert_eq!(
        (&turn["kind"], &turn["agent"], started),
        (&json!("turn"), &json!("a"), &json!(since))
    );
    world
        .sarctl(&["why", &queued])
        .says(&format!("1 of 1 are held, by: {holder}"))
        .says(&format!("sarctl pause {holder} --now"));
    let top = world.json(&["top"]);
    assert_eq!(top["workerSlots"], json!({"limit": 1, "holders": [holder], "queued": 1}));
    assert_eq!(each(&top["turns"], "state"), ["running", "queued"]);
    world.sarctl(&["top"]).exits(0).says("Worker slots: 1 of 1 (1 queued)");

    world.json(&["pause", &holder]);
    assert_eq!(each(&waits(&world, &holder), "kind"), ["pause", "turn"]);
    drop(held);
    world.wait(&queued, 0);
    world.sarctl(&["why", &queued]).exits(0).says("waits for nothing");
}

#[test]
fn why_gives_every_need_and_its_commands_let_the_run_end() {
    let world = world();
    let run = world.start_run_with(&chain(&[], ASK_USER), &["--budget-turns", "1"]);
    world.wait(&run, 3);
    world.json(&["pause", &run]);
    assert_eq!(each(&waits(&world, &run), "kind"), ["question", "pause"]);

    for kind in ["question", "pause", "budget"] {
        let first = &waits(&world, &run)[0];
        assert_eq!(first["kind"], kind);
        let hint = text(&first["hint"]).replace("MORE", "9");
        world.json(&Vec::from_iter(hint.split(' ').skip(1)));
    }
    world.wait(&run, 0);
}

#[test]
fn why_names_the_run_that_has_the_workspace() {
    let world = world();
    let first = world.start_run(&chain(&[], COMPLETE));
    world.wait(&first, 0);
    let gate = world.gate("gate");
    let holder = world.start_run(&chain(&[], "read _ < gate"));
    let _held = gate.arrival();
    world.json(&["send", &first, "Once more."]);

    let waits = waits(&world, &first);
    assert_eq!(each(&waits, "kind"), ["workspace"]);
    assert_eq!(waits[0]["hint"], format!("sarctl cancel {holder}"));
}

#[test]
fn why_tells_of_a_failed_task_that_waits_for_its_leader() {
    let world = world();
    let gate = world.gate("gate");
    let group = graphs::Group { id: "g", leader: "lead", entry: "x", edges: &["x => finish"] };
    let mut workflow = graphs::grouped(&["g => main"], "main", &[group]);
    let lead = r#"case "$(cat)" in *'"groupDecision":"assign'*) sarctl call assign_group_tasks '{}';;
        *) read _ < gate;; esac"#;
    workflow["agents"] =
        json!({"x": script("false"), "lead": script(lead), "main": script("true")});
    let run = world.start_run(&workflow);
    let _held = gate.arrival();

    let waits = waits(&world, &run);
    assert_eq!([each(&waits, "agent"), each(&waits, "kind")], [["lead", "x"], ["turn", "leader"]]);
}

#[test]
fn why_names_experiments_the_merge_queue_and_a_quota() {
    let headers = vec![("retry-after", "3000".into())];
    let limit =
        Reply::Raw { status: 429, headers, body: r#"{"error": {"message": "Slow down."}}"#.into() };
    let model = ScriptedModel::start(move |_| limit.clone());
    let world = world_with(&model);
    let (_job, check) = (world.gate("job"), world.gate("check"));

    let run = run_jobs(&world, &[job("long", "read _ < job")]);
    world.await_event(&run, "agent.deferred");
    world.sarctl(&["why", &run]).says("1 of 1 experiments have not ended: exp-1");

    let mut workflow = chain(&[("a", &format!("touch new; {DELIVER}"))], COMPLETE);
    workflow["git"] = json!({"enabled": true, "check": ["sh", "-c", at_gate(&world, "check")]});
    let run = start_apart(&world, &workflow, &[]);
    let _held = check.arrival();
    assert_eq!(each(&waits(&world, &run), "kind"), ["turn", "merge-queue"]);

    let run = start_apart(&world, &chain(&[], ASK), &["--bind", "main=g"]);
    world.await_event(&run, "invocation.waiting");
    let quota = &waits(&world, &run)[0];
    assert!(
        quota["kind"] == "quota" && quota["until"].as_u64() > quota["since"].as_u64(),
        "{quota}"
    );
}

#[test]
fn the_digest_sorts_the_runs_and_counts_what_the_period_cost() {
    let (model, mut world) = (greeter(), world());
    world.set_env("SAR_RETRY_WAIT", "1h");
    world.add_gateway("g", &model, "anthropic-messages");
    price(&world, "g", "1000", "0");
    let (gate, bound) = (world.gate("gate"), ["--bind", "main=g"]);
    let old = start_apart(&world, &chain(&[], &format!("{ASK}; {COMPLETE}")), &bound);
    world.wait(&old, 0);
    let report = r#"echo 42 > report.md
        sarctl call publish_artifact '{"path": "report.md", "title": "Report"}'
        sarctl call select_display '{"primary": {"path": "report.md"}}'"#;
    let main =
        format!("set -e; {ASK}; {}; {ASK}; {ASK}; {report}; {COMPLETE}", at_gate(&world, "gate"));
    let across = start_apart(&world, &chain(&[], &main), &bound);
    let held = gate.arrival();
    world.await_event(&across, "model.request.ended");

    let stuck = start_apart(&world, &chain(&[("a", "echo no disk >&2; exit 1")], COMPLETE), &[]);
    world.await_event(&stuck, "invocation.failed");
    let since = text(&world.events(&stuck, "invocation.failed")[0]["ts"]);
    drop(held);
    world.wait(&across, 0);
    let asking = start_apart(&world, &chain(&[], ASK_USER), &[]);
    world.wait(&asking, 3);
    let running = start_apart(&world, &chain(&[], &at_gate(&world, "gate")), &[]);
    let _held = gate.arrival();

    let digest = world.json(&["digest", "--since", &since]);
    let lists = ["needsUser", "stuck", "finished", "running"].map(|list| each(&digest[list], "id"));
    assert_eq!(lists, [[asking], [stuck], [across], [running]]);
    let totals =
        ["periodUsage", "usage"].map(|key| (&digest[key]["inputTokens"], &digest[key]["costUsd"]));
    assert_eq!(totals, [(&json!(200), &json!(0.2)), (&json!(400), &json!(0.4))]);
    assert_eq!(
        (&digest["earlier"], &digest["finished"][0]["verdict"]),
        (&json!(1), &json!("done"))
    );
    assert_eq!(
        std::fs::read_to_string(text(&digest["finished"][0]["results"][0])).unwrap(),
        "42\n"
    );
    assert!(each(&world.json(&["top"])["turns"], "state").contains(&"recovering".into()));

    let shown =
        world.sarctl(&["digest"]).exits(0).says("Finished (2)").says("no disk").says("$0.4000");
    assert!(shown.stdout.starts_with("Needs you (1)"), "{shown:?}");
    assert_eq!(world.json(&["digest", "--since", "2020-01-31"])["earlier"], 0);
    world.sarctl(&["digest", "--since", "Friday"]).exits(2).says("3d");
}
