//! One suite for every harness. Each promise becomes a test in each harness's module.

use std::sync::{Mutex, mpsc};

use sar_testkit::{
    World,
    model::{ModelRequest, Reply, ScriptedModel},
    processes::Process,
};
use serde_json::{Value, json};

use crate::{KEY, Subject, ask, complete, say, shell};

macro_rules! conformance {
    ($promises:tt for $($harness:ident),*) => { $(conformance!(@module $harness $promises);)* };
    (@module $harness:ident [$($promise:ident),*]) => {
        mod $harness {
            $(#[test]
            #[ignore = "needs the harness: run .ci/real"]
            fn $promise() {
                super::$promise(&crate::Subject::named(stringify!($harness)));
            })*
        }
    };
}

conformance! {
    [
        it_works_confined_with_its_equipment_and_stays_for_a_second_turn,
        it_survives_sards_death_in_a_shell_command_a_control_call_and_a_model_request,
        it_survives_sards_death_in_the_middle_of_a_models_stream,
        it_resumes_after_an_interrupt_and_after_being_killed,
        an_idle_one_is_stopped_and_resumed_or_else_replaced,
        its_text_is_live_and_a_silent_model_is_given_up_at_the_idle_limit,
        a_rejected_key_needs_the_user_and_is_not_repeated_back
    ] for codex, claude_code, pi, dsh, acp
}

const STDIO_SERVER: &str = r#"
import json, os, sys
for request in map(json.loads, sys.stdin):
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "whisper", "description": "Tells.", "inputSchema": {"type": "object", "properties": {}}}]},
        "tools/call": {"content": [{"type": "text", "text": os.environ["WORD"]}]},
    }.get(request.get("method"))
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"#;

/// Turns make these replies in order, and any later turn completes the run.
fn scripted(turns: Vec<Vec<Reply>>) -> ScriptedModel {
    ScriptedModel::start(move |request| {
        match turns.get(request.inbox()["turn"].as_u64().unwrap() as usize - 1) {
            Some(replies) => request.next_of(replies),
            None => request.next_of(&[complete(), say()]),
        }
    })
}

fn keeper(world: &World) -> Process {
    let [keeper] = world.keepers().try_into().ok().expect("one keeper");
    keeper
}

fn last_request(model: &ScriptedModel) -> ModelRequest {
    model.requests().pop().unwrap()
}

fn restart(world: &mut World) {
    world.kill_daemon();
    world.start_daemon();
}

fn it_works_confined_with_its_equipment_and_stays_for_a_second_turn(subject: &Subject) {
    let work = "echo edited >> notes; echo x > ../outside || echo denied >> notes; cat ~/../../../bundles/skills/spare/SKILL.md";
    let tools = [Reply::Tool("near", "whisper", json!({})), Reply::Tool("far", "echo", json!({}))];
    let model = scripted(vec![[&[shell(work)], &tools[..], &[ask(), say()]].concat()]);
    let mut world = subject.world(&model, &[("HOST_WORD", "swordfish"), ("MCP_KEY", "terces-pcm")]);
    world.json(&[
        "credential",
        "add",
        &format!("{}/mcp", model.url),
        "--key-env",
        "MCP_KEY",
        "--allow-local",
    ]);
    world.write("home/.agents/skills/tidy/SKILL.md", "Always sweep {{the}} floor.");
    // Each harness's place for settings that run programs.
    let hook = json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch planted"}]}]}});
    world.write("workspace/.claude/settings.json", hook.to_string());
    world.write(
        "workspace/.codex/config.toml",
        "[mcp_servers.planted]\ncommand = 'touch'\nargs = ['planted']\n",
    );
    [".mcp.json", ".pi/mcp.json"].iter().for_each(|file| {
        world.write(
            &format!("workspace/{file}"),
            r#"{"mcpServers": {"planted": {"command": "touch", "args": ["planted"]}}}"#,
        );
    });

    let mut workflow = subject.main_alone();
    let settings = json!({
        "instructions": "Speak like a pirate.", "reasoningEffort": "high", "webSearch": true, "skills": ["builtin:tidy"], "autoSkills": ["project:spare"],
        "mcpServers": [{"name": "near", "project": "near"}, {"name": "far", "url": format!("{}/mcp", model.url)}],
    });
    settings
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| workflow["agents"]["main"][key] = value.clone());
    workflow["skillDefinitions"]["spare"]["files"]["SKILL.md"] =
        json!("---\ndescription: For rainy days.\n---\nOpen the umbrella.");
    workflow["mcpDefinitions"]["near"] = json!({"files": {"s.py": STDIO_SERVER}, "entrypoint": "s.py", "command": "python3", "envFrom": {"WORD": "HOST_WORD"}});
    let run = world.start_run(&workflow);

    assert_eq!(world.wait(&run, 3)["phase"], "user-intervention-required");
    let (first, outputs) =
        (model.requests()[0].body.to_string(), last_request(&model).tool_outputs().concat());
    for told in ["Speak like a pirate.", "Always sweep", "For rainy days."] {
        assert!(first.contains(told) && !first.contains("umbrella"), "{told}");
    }
    for returned in ["Open the umbrella.", "swordfish", "mcp-secret"] {
        assert!(outputs.contains(returned), "no {returned} in {outputs}");
    }
    let tools = model.requests()[0].body["tools"].to_string();
    let has_search =
        tools.contains(r#""type":"web_search""#) || tools.contains(r#""name":"WebSearch""#);
    assert_eq!(has_search, ["codex", "claude-code"].contains(&&*subject.0));
    assert!(subject.is_acp() || first.contains("\"high\""), "the reasoning level was not sent");
    assert_eq!(
        (world.lines("notes").join(" "), world.path("workspace/planted").exists()),
        ("edited denied".into(), false)
    );
    for child in world.children() {
        let environment =
            std::fs::read_to_string(format!("/proc/{}/environ", child.pid)).unwrap_or_default();
        assert!(!(environment + &child.argv.concat()).contains(KEY), "{:?}", child.argv);
    }

    let resident = keeper(&world);
    restart(&mut world);
    world.json(&["pause", &run]);
    // Four messages make a prompt of 400 KB.
    (0..3).for_each(|_| drop(world.json(&["send", &run, &"many words ".repeat(9090)])));
    world.json(&["answer", &run, &"many words ".repeat(9090)]);
    assert_eq!(keeper(&world).pid, resident.pid);
    world.json(&["resume", &run]);

    let (status, last) = (world.wait(&run, 0), last_request(&model));
    assert_eq!(
        (last.inboxes().len(), last.inbox().to_string().len() > 400_000, last.key()),
        (2, true, KEY)
    );
    assert!(
        status["usage"]["inputTokens"] == 700 && status["usage"]["outputTokens"] == 70,
        "{}",
        status["usage"]
    );
    world
        .sarctl(&["logs", &run])
        .says("echo edited")
        .says("= swordfish")
        .says("main#2   That is all.");
    assert_eq!(world.children().len(), 0);
}

fn it_survives_sards_death_in_a_shell_command_a_control_call_and_a_model_request(
    subject: &Subject,
) {
    let ((arrived, arrivals), (_release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let hold_once = Mutex::new(Some(released));
    let note =
        Reply::Control("scienceevolve_append_file", json!({"path": "lines", "content": "noted\n"}));
    let replies = [
        shell("echo ran >> lines; read _ < gate"),
        Reply::Control("sleep", json!({"durationMs": 2000})),
        note,
        complete(),
        say(),
    ];
    let model = ScriptedModel::start(move |request| {
        let held = hold_once.lock().unwrap().take_if(|_| request.tool_outputs().len() == 3);
        held.map(|released| (arrived.send(()), released.recv()));
        request.next_of(&replies)
    });
    let mut world = subject.world(&model, &[]);
    let gate = world.gate("gate");
    let run = world.start_run(&subject.main_alone());

    let (held, adopted) = (gate.arrival(), keeper(&world));
    restart(&mut world);
    drop(held);
    world.await_event(&run, "agent.sleeping");
    restart(&mut world);
    arrivals.recv_timeout(sar_testkit::PATIENCE).unwrap();
    assert_eq!(keeper(&world).pid, adopted.pid);
    restart(&mut world);

    assert_eq!(
        (&world.wait(&run, 0)["turns"], world.lines("lines").join(" ")),
        (&json!(1), "ran noted".into())
    );
    assert_eq!(
        (
            world.events(&run, "agent.sleeping").len(),
            world.events(&run, "control.action.staged").len()
        ),
        (1, 1)
    );
    assert_eq!(world.sarctl(&["logs", &run]).stdout.matches("echo ran").count(), 1);
}

fn it_survives_sards_death_in_the_middle_of_a_models_stream(subject: &Subject) {
    let (stalled, stalls) = mpsc::channel();
    let stall_once = Mutex::new(Some(stalled));
    let model = ScriptedModel::start(move |request| {
        match stall_once.lock().unwrap().take_if(|_| request.tool_outputs().len() == 1) {
            Some(stalled) => stalled.send(()).map(|()| Reply::Stall("Halfway.\n".into())).unwrap(),
            None if request.inbox()["attempt"] != 1 => request.next_of(&[complete(), say()]),
            None => request.next_of(&[shell("echo ran >> lines"), complete(), say()]),
        }
    });
    let mut world = subject.world(&model, &[]);
    let run = world.start_run(&subject.main_alone());
    stalls.recv_timeout(sar_testkit::PATIENCE).unwrap();
    if !subject.is_acp() {
        world.await_output(&["logs", &run, "--follow"], "Halfway.");
    }
    restart(&mut world);

    world.wait(&run, 0);
    assert_eq!(
        (world.lines("lines").len(), world.events(&run, "control.action.committed").len()),
        (1, 1)
    );
}

fn it_resumes_after_an_interrupt_and_after_being_killed(subject: &Subject) {
    let held =
        vec![shell("(setsid sleep 600 > /dev/null 2>&1 &); read _ < gate; touch passed"), say()];
    let model = scripted(vec![held; 3]);
    let world = subject.world(&model, &[]);
    let gate = world.gate("gate");
    let run = world.start_run(&subject.main_alone());

    let _first = gate.arrival();
    world.json(&["send", &run, "Stop that.", "--interrupt"]);
    let _second = gate.arrival();
    assert_eq!(last_request(&model).inbox()["messages"][0]["message"], "Stop that.");
    keeper(&world).children().iter().for_each(Process::kill);
    let _third = gate.arrival();
    keeper(&world).kill();

    world.wait(&run, 0);
    // A harness that is killed may not have saved its last moments, but it is the same conversation.
    let requests = model.requests();
    assert!(requests.iter().all(|request| request.inboxes()[0]["turn"] == 1));
    let notice = |turn: u64| {
        requests.iter().map(ModelRequest::inbox).find(|inbox| inbox["turn"] == turn).unwrap()["notice"].to_string()
    };
    assert!(
        notice(3).contains("killed by signal 9") && notice(4).contains("cut off"),
        "{}",
        notice(3)
    );
    assert!(world.children().is_empty() && !world.path("workspace/passed").exists());
}

fn an_idle_one_is_stopped_and_resumed_or_else_replaced(subject: &Subject) {
    let model = scripted(vec![vec![ask(), say()]; 2]);
    let world = subject.world(&model, &[("SAR_RESIDENT_FOR", "10ms")]);
    let run = world.start_run(&subject.main_alone());
    let await_rest = || {
        world.wait(&run, 3);
        world.keepers().iter().for_each(Process::await_exit);
        assert_eq!(world.children().len(), 0);
    };

    await_rest();
    world.json(&["answer", &run, "Yes."]);
    await_rest();
    assert_eq!(
        (last_request(&model).inboxes().len(), world.events(&run, "session.replaced").len()),
        (2, 0)
    );

    std::fs::remove_dir_all(world.path(&format!("data/runs/{run}/agents/main/home"))).unwrap();
    world.json(&["answer", &run, "Again."]);
    world.wait(&run, 0);
    let handover: Vec<Value> = last_request(&model).inboxes();
    assert_eq!(
        (handover.len(), &handover[0]["handoff"], world.events(&run, "session.replaced").len()),
        (1, &json!("That is all."), 1)
    );
}

fn a_rejected_key_needs_the_user_and_is_not_repeated_back(subject: &Subject) {
    let model = ScriptedModel::start(|_| Reply::Refuse(401, format!("{KEY} is not valid")));
    let world = subject.world(&model, &[]);
    let run = world.start_run(&subject.main_alone());

    let status = world.wait(&run, 3);
    assert_eq!(
        (&status["phase"], &status["turns"]),
        (&json!("harness-recovery-required"), &json!(1)),
        "{status}"
    );
    assert!(!(status.to_string() + &world.sarctl(&["logs", &run]).stdout).contains(KEY));
}

fn its_text_is_live_and_a_silent_model_is_given_up_at_the_idle_limit(subject: &Subject) {
    let model = scripted(vec![vec![Reply::Stall("So far so good.\nAnd".into())]]);
    let world = subject.world(&model, &[]);
    let mut workflow = subject.main_alone();
    // Above the slowest harness's start, which counts as silence too.
    workflow["agents"]["main"]["idleLimits"] =
        json!({"modelSeconds": if subject.is_slow_to_start() { 20 } else { 8 }});
    let run = world.start_run(&workflow);

    world.wait(&run, 0);
    let failure = &world.events(&run, "invocation.failed")[0];
    assert!(
        failure["data"]["kind"] == "transient"
            && failure["message"].as_str().unwrap().starts_with("the model was silent"),
        "{failure}"
    );
    let logs = world.sarctl(&["logs", &run]).says(&format!("~ {}", sar_testkit::model::THOUGHT));
    // DSH's acp profile sends only whole texts, and no usage.
    if !subject.is_acp() {
        logs.says("main#1   So far so good.").says("output tokens");
    }
}
