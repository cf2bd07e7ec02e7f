use sar_testkit::{World, forge::git};
use serde_json::{Value, json};

use super::{DELIVER, repository, solo, with_git, world};
use crate::{COMPLETE, chain, json_lines};

/// `call TOOL [JSON]` adds the outcome to `$OUT/outcomes`.
const CALL: &str = r#"call() { sarctl --json call "$@" >> $OUT/outcomes; true; }"#;

fn outcomes(world: &World) -> Vec<Value> {
    json_lines(world, "../out/outcomes")
}

fn statuses(outcomes: &[Value]) -> Vec<&str> {
    let each =
        outcomes.iter().map(|it| it["output"]["status"].as_str().or(it["error"]["code"].as_str()));
    each.map(Option::unwrap_or_default).collect()
}

#[test]
fn the_single_steps_deliver_as_deliver_does() {
    let world = world();
    let run = world.start_run(&solo(&format!(
        r#"{CALL}
        call git_push
        echo one > one; echo scratch > scratch
        call git_status
        call git_stage '{{"paths": ["."]}}'
        call git_unstage '{{"paths": ["scratch"]}}'; rm scratch
        call git_commit '{{"message": "Add one"}}'
        call github_create_pr '{{"title": "Early"}}'
        call git_push
        call git_push
        call github_create_pr '{{"title": "Elsewhere", "base": "other"}}'
        call github_create_pr '{{"title": "First", "base": "main"}}'
        call github_close_pr '{{"providerNumber": 1}}'
        call github_create_pr '{{"title": "Second"}}'
        call github_update_pr '{{"providerNumber": 2, "title": "Better", "body": "Why."}}'
        call github_merge_pr '{{"providerNumber": 1}}'
        call github_merge_pr '{{"providerNumber": 2}}'
        call github_get_pr '{{"sourceOperationId": "pull-1"}}'
        call git_get_operation '{{"operationId": "pull-2"}}'
        call git_reconcile_push "{{\"operationId\": \"push-$(git rev-parse HEAD)\"}}"
        sarctl call finish_task"#
    )));
    world.wait(&run, 0);

    let outcomes = outcomes(&world);
    assert_eq!(
        statuses(&outcomes).join(" "),
        "not_committed changed staged unstaged committed conflict pushed already_published \
         validation_failed open closed open updated permission_denied merged closed completed completed"
    );
    assert_eq!(
        outcomes[14]["output"]["gitDelivery"]["missingActions"],
        json!(["Call finish_task."])
    );
    assert_eq!(
        (world.turns(&run), world.lines("one")),
        (vec!["a".into(), "main".into()], vec!["one".into()])
    );
    world.sarctl(&["prs", &run]).exits(0).says("Better").says("closed");
}

#[test]
fn plain_git_and_the_tools_read_each_others_history_and_a_revert_adds_a_commit() {
    let world = world();
    let run = world.start_run(&solo(&format!(
        r#"{CALL}
        echo wrong >> shared; git commit -qam 'Go wrong'
        echo right > new
        call git_diff
        git add new; git commit -qm 'Go right'
        call git_log '{{"limit": 1, "offset": 1}}'
        call git_show '{{"commit": "HEAD~1"}}'
        call git_revert '{{"mode": "preview", "target": "HEAD~1"}}'
        call git_revert '{{"mode": "apply", "target": "HEAD~1", "expectedHead": "0"}}'
        call git_revert '{{"mode": "apply", "target": "HEAD~1"}}'
        git log --format=%s > $OUT/log
        {DELIVER}
        git reset -q --hard HEAD~2; echo other > other
        call deliver '{{"message": "Rewrite"}}'
        git reset -q --hard origin/main"#
    )));
    world.wait(&run, 0);

    let outcomes = outcomes(&world);
    let text = |index: usize, pointer| outcomes[index].pointer(pointer).unwrap().to_string();
    assert!(
        text(0, "/output/patch").contains("+right") && text(2, "/output/patch").contains("+wrong")
    );
    assert!(
        text(1, "/output/commits").contains("Go wrong") && text(1, "/output/nextOffset") == "2"
    );
    assert_eq!(statuses(&outcomes[3..]), ["clean", "conflict", "reverted", "conflict"]);
    assert!(text(6, "/error/hint").contains("never rewritten"));
    assert_eq!(world.lines("../out/log").len(), 4);
    assert_eq!(
        (world.lines("shared"), world.lines("new")),
        (vec!["start".into()], vec!["right".into()])
    );
}

#[test]
fn an_artifact_is_read_from_the_commit_that_published_it_and_notes_travel_with_the_work() {
    let world = world();
    let publish = format!(
        r#"echo first > report.md
        sarctl call publish_artifact '{{"path": "report.md", "title": "R", "kind": "report", "description": "D"}}'
        sarctl call scienceevolve_append_file '{{"path": "Memory.md", "content": "Remember this."}}'
        {DELIVER}"#
    );
    let overwrite =
        format!("cat agent-memory/a/Memory.md > $OUT/read; echo second > report.md; {DELIVER}");
    let main = format!(
        r#"sarctl call select_display '{{"primary": {{"path": "report.md"}}}}'; {COMPLETE}"#
    );
    let run = world.start_run(&with_git(chain(&[("a", &publish), ("b", &overwrite)], &main)));
    let status = world.wait(&run, 0);

    let read = json!({"run": run, "artifactId": "a:report.md"}).to_string();
    world.sarctl(&["call", "run.artifact", &read]).exits(0).says(r"first\n");
    assert_eq!(world.lines("report.md"), ["second"]);
    assert!(world.lines("../out/read").join("").contains("Remember this."));
    assert!(git(&repository(&status), &["ls-tree", "main"]).contains("agent-memory"));
    assert!(!world.path("workspace/agent-memory").exists());
}

#[test]
fn a_finished_turns_token_is_refused_by_every_git_tool() {
    let world = world();
    let tools = [
        ("deliver", r#"{"message": "Late"}"#),
        ("git_commit", r#"{"message": "Late"}"#),
        ("git_stage", r#"{"paths": ["."]}"#),
        ("git_push", "{}"),
        ("git_prepare_conflict", "{}"),
        ("github_create_pr", r#"{"title": "Late"}"#),
        ("github_merge_pr", "{}"),
    ];
    let late = tools.map(|(tool, input)| format!("call {tool} '{input}'")).join("\n");
    let script = format!(
        r#"{CALL}
        (export SAR_TOKEN=$(cat $OUT/token); {late})"#
    );
    let first = format!("echo $SAR_TOKEN > $OUT/token; echo x > new; {DELIVER}");
    let run = world.start_run(&with_git(chain(&[("a", &first), ("b", &script)], COMPLETE)));
    world.wait(&run, 0);

    assert_eq!(statuses(&outcomes(&world)), ["permission_denied"; 7]);
    assert_eq!(world.json(&["prs", &run]).as_array().unwrap().len(), 1);
}

#[test]
fn a_delivery_whose_turn_is_stopped_is_finished_once_and_found_by_the_next_attempt() {
    let world = world();
    let gate = world.gate("../out/gate");
    let mut workflow = solo(&format!("echo x > new; {DELIVER}"));
    workflow["git"]["check"] = json!(["sh", "-c", "read _ < $OUT/gate"]);
    let run = world.start_run(&workflow);
    let held = gate.arrival();
    world.json(&["pause", &run, "--now"]);
    world.await_event(&run, "invocation.stopped");
    drop(held);
    world.json(&["resume", &run]);
    world.wait(&run, 0);

    assert_eq!(world.turns(&run), ["a", "a", "main"]);
    assert_eq!((world.events(&run, "pull.request.opened").len(), world.lines("new").len()), (1, 1));
}

#[test]
fn following_the_hint_for_a_stale_head_keeps_the_work_of_others() {
    let world = world();
    let stale = format!(
        r#"git reset -q --hard HEAD^; echo b > b.txt; {DELIVER}
        $(grep -o '`git [^`]*' $OUT/calls | head -1 | cut -c2-) && {DELIVER}"#
    );
    let first = format!("echo a > a.txt; {DELIVER}");
    world.wait(&world.start_run(&with_git(chain(&[("a", &first), ("b", &stale)], COMPLETE))), 0);

    assert_eq!([world.lines("a.txt"), world.lines("b.txt")], [["a"], ["b"]]);
}

#[test]
fn markers_that_plain_git_has_left_are_not_published() {
    let world = world();
    let run = world.start_run(&solo(&format!(
        r#"{CALL}
        echo a > shared; git stash -q; echo b > shared; git commit -qam B; git stash pop; git add -A
        call deliver '{{"message": "Marked"}}'
        call git_push
        echo both > shared; {DELIVER}"#
    )));
    world.wait(&run, 0);

    let outcomes = outcomes(&world);
    assert_eq!(statuses(&outcomes), ["conflict"; 2]);
    assert!(outcomes[0]["error"]["hint"].to_string().contains("conflict-marker-size"));
    assert_eq!(world.lines("shared"), ["both"]);
}
