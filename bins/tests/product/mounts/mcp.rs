use sar_testkit::{KEY, World, processes::Process};
use serde_json::{Value, json};

use super::{OUTSIDE, Site, descriptor, outcome, output, refusal};
use crate::world;

fn mount(world: &World, options: &[&str]) -> Value {
    world.json(&[&["mount", "mcp", "out"], options, &["--", "python3", OUTSIDE]].concat())
}

#[test]
fn tools_become_actions_with_legal_ids_and_lose_nothing_of_their_results() {
    let world = world();
    let mounted = mount(&world, &[]);

    let echo = descriptor(&world, "mcp.out.echo").unwrap();
    let effects =
        json!({"state": "none", "external": "write", "approval": "policy", "idempotency": "none"});
    assert_eq!((&echo["kind"], &echo["effects"]), (&json!("action"), &effects));
    assert_eq!(echo["inputJsonSchema"]["required"], json!(["text"]));
    assert_eq!(
        output(&world, "mcp.out.echo", json!({"any": null})),
        json!({"content": r#"echo {"any": null}"#})
    );
    let image = json!({"type": "image", "data": "AAAA", "mimeType": "image/png"});
    assert_eq!(
        output(&world, "mcp.out.picture", json!({})),
        json!({"content": "one\ntwo", "structuredContent": {"n": 2}, "attachments": [image]})
    );
    assert!(refusal(&world, "mcp.out.fail", json!({}), "handler_error").contains("no such city"));

    let ids = mounted["capabilities"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let ids: Vec<_> = ids.inspect(|id| assert!(id.replace('.', "__").len() <= 64)).collect();
    let alike = ids.iter().filter(|id| id.starts_with("mcp.out.a_b"));
    let reached: Vec<_> = alike.map(|id| output(&world, id, json!({}))["content"].take()).collect();
    assert_eq!(reached, ["a b {}", "a.b {}", "a_b {}"]);
    assert_eq!(output(&world, "mcp.out.a_b", json!({}))["content"], "a_b {}");
    assert_eq!((ids.len(), ids.contains(&"mcp.out.x_y")), (14, true));
    assert_eq!(output(&world, "catalog.doctor", json!({}))["findings"], json!([]));
}

#[test]
fn a_dry_run_fires_nothing_and_the_operator_overrides_effects() {
    let world = world();
    mount(&world, &["--read", "env", "--effect", "picture:approval=always"]);

    assert_eq!(outcome(&world, "mcp.out.echo", json!({"dryRun": true}))["ok"], true);
    let waiting = outcome(&world, "mcp.out.picture", json!({}));
    assert_eq!(
        (&waiting["error"]["code"], world.lines("calls").len()),
        (&json!("approval_required"), 0)
    );
    output(&world, "approval.approve", json!({"id": waiting["approvalId"]}));
    assert_eq!(world.lines("calls"), ["picture"]);
    assert_eq!(descriptor(&world, "mcp.out.env").unwrap()["kind"], "read");

    let again = |options: &[&str]| {
        world
            .sarctl(&[&["mount", "mcp", "out"], options, &["--", "python3", OUTSIDE]].concat())
            .exits(2)
    };
    again(&["--read", "ehco"]).says("Did you mean `echo`?");
    again(&["--read", "echo", "--effect", "echo:approval=always"]).says("no other effects");
    again(&["--effect", "echo:approval=often"]).says("always");
    assert_eq!(descriptor(&world, "mcp.out.env").unwrap()["kind"], "read");
}

#[test]
fn a_command_gets_only_listed_variables_and_its_key_is_never_shown() {
    let mut world = world();
    world.set_env("UNLISTED", "private");
    mount(&world, &["--key-env", "KEY", "--env", "MODE=a=b"]);

    let seen = output(&world, "mcp.out.env", json!({}))["structuredContent"].take();

    assert_eq!(seen["turned"], KEY.chars().rev().collect::<String>());
    assert_eq!([&seen["KEY"], &seen["MODE"], &seen["LANG"]], ["[redacted]", "a=b", "C.UTF-8"]);
    assert_eq!([seen.get("UNLISTED"), seen.get("SAR_DATA_DIR")], [None, None]);
    assert!(!world.sarctl(&["--json", "mount", "list"]).says("python3").stdout.contains(KEY));
    world.sarctl(&["daemon", "stop"]).exits(0);
    world.assert_nowhere(KEY);
}

#[test]
fn a_key_that_comes_back_as_json_in_a_text_is_masked() {
    let mut world = world();
    world.set_env("ODD", "pa\"ss\\word-é-🔑-12345");
    mount(&world, &["--key-env", "ODD"]);

    assert_eq!(output(&world, "mcp.out.env", json!({}))["content"], "\"[redacted]\"");
}

#[test]
fn a_call_cut_off_by_a_kill_is_not_repeated_and_the_server_ends_with_the_daemon() {
    let mut world = world();
    world.start_daemon();
    mount(&world, &[]);
    let processes = |world: &World| {
        let pids = output(world, "mcp.out.linger", json!({}))["structuredContent"]["pids"].take();
        [0, 1].map(|index| Process::of(pids[index].as_i64().unwrap() as i32).unwrap())
    };
    let (first, gate, once) = (processes(&world), world.gate("hold"), json!({"callId": "once"}));
    let mut caller =
        world.command("sarctl", &["call", "mcp.out.hold", &once.to_string()]).spawn().unwrap();
    let _held = gate.arrival();

    world.kill_daemon();
    caller.kill().and_then(|()| caller.wait()).unwrap();
    first.iter().for_each(Process::await_exit);
    world.start_daemon();

    refusal(&world, "mcp.out.hold", once, "outcome_unknown");
    assert_eq!(world.lines("calls"), ["linger", "hold"]);
    let second = processes(&world);
    world.sarctl(&["mount", "remove", "out"]).exits(0);
    second.iter().for_each(Process::await_exit);
    refusal(&world, "mcp.out.echo", json!({}), "capability_not_found");
    world.kill_daemon();
    world.start_daemon();
    assert_eq!(world.json(&["mount", "list"]), json!({"mounts": []}));
}

#[test]
fn a_server_that_dies_or_floods_is_started_again() {
    let world = world();
    mount(&world, &["--read", "huge", "--key-env", "KEY"]);

    let said = refusal(&world, "mcp.out.die", json!({"callId": "d"}), "outcome_unknown");
    assert!(said.contains("no database for [redacted]"), "{said}");
    refusal(&world, "mcp.out.die", json!({"callId": "d"}), "outcome_unknown");
    assert!(refusal(&world, "mcp.out.huge", json!({}), "handler_error").contains("16777216"));
    output(&world, "mcp.out.echo", json!({}));

    assert_eq!(world.lines("calls"), ["die", "huge", "echo"]);
}

#[test]
fn the_server_is_told_of_a_cancelled_job_and_a_slow_call_times_out() {
    let world = world();
    mount(&world, &[]);
    let (hold, cancelled) = (world.gate("hold"), world.gate("cancelled"));
    let job = output(&world, "jobs.start", json!({"capability": "mcp.out.hold"}))["jobId"].take();
    let _held = hold.arrival();

    output(&world, "jobs.cancel", json!({"jobId": job}));

    cancelled.arrival();
    let status = output(&world, "jobs.status", json!({"jobId": job, "waitMs": 80_000}));
    assert_eq!(status["status"], "cancelled");
    mount(&world, &["--timeout", "1"]);
    assert!(refusal(&world, "mcp.out.hold", json!({}), "outcome_unknown").contains("1 seconds"));
}

#[test]
fn a_server_at_a_url_is_not_needed_at_the_start_and_is_found_again() {
    let mut world = world();
    world.set_env("WRONG", "another-key");
    let site = Site::start(&world, "0");
    let (url, port) = (site.url("/mcp"), site.port.clone());
    let mount = |options: &[&str]| {
        world.sarctl(&[&["mount", "mcp", "out", "--url", &url], options].concat())
    };
    mount(&["--key-env", "KEY"]).exits(2).says("--allow-local");
    mount(&["--key-env", "WRONG", "--allow-local"]).exits(1).says("another key");
    mount(&["--key-env", "KEY", "--allow-local"]).exits(0);
    output(&world, "mcp.out.echo", json!({}));

    drop(site);
    let site = Site::start(&world, &port);
    output(&world, "mcp.out.picture", json!({}));
    drop(site);
    let once = json!({"callId": "once"});
    refusal(&world, "mcp.out.a_b", once.clone(), "handler_error");
    world.sarctl(&["daemon", "stop"]).exits(0);
    world.sarctl(&["daemon", "start"]).exits(0);
    refusal(&world, "mcp.out.a_b", once.clone(), "handler_error");
    let _site = Site::start(&world, &port);
    output(&world, "mcp.out.a_b", once.clone());

    assert_eq!(outcome(&world, "mcp.out.a_b", once)["replayed"], true);
    assert_eq!(world.lines("calls"), ["echo", "picture", "a_b"]);
    world.assert_nowhere(KEY);
}

#[test]
fn a_command_that_is_no_server_is_refused_with_its_own_words() {
    let world = world();
    let mount = |command: &[&str]| {
        world.sarctl(&[&["mount", "mcp", "out", "--key-env", "KEY", "--"], command].concat())
    };

    mount(&["no-such-server"]).exits(1).says("cannot start no-such-server");
    mount(&["sh", "-c", "echo bad key $KEY >&2"]).exits(1).says("bad key [redacted]");
    refusal(&world, "mount.mcp", json!({"name": "out"}), "validation_failed");
    refusal(&world, "mount.mcp", json!({"name": "a.b", "command": ["true"]}), "validation_failed");
    world.sarctl(&["mount", "remove", "out"]).exits(2).says("there is no mount `out`");
}

#[test]
fn another_sars_tools_are_mounted_by_its_own_bridge() {
    let (here, there) = (world(), world());
    there.sarctl(&["daemon", "start"]).exits(0);
    let data = there.path("data");
    let bridge = [env!("CARGO_BIN_EXE_sarctl"), "--data-dir", data.to_str().unwrap(), "mcp"];
    here.json(&[&["mount", "mcp", "there", "--"][..], &bridge].concat());

    let status = output(&here, "mcp.there.daemon_status", json!({}));

    assert!(status["content"].as_str().unwrap().contains(data.to_str().unwrap()));
}
