use super::*;
use crate::{COMPLETE, chain};

#[test]
fn an_approval_pending_at_a_kill_is_granted_afterwards_and_runs_once() {
    let mut world = world_with_document();
    let token =
        world.json(&["token", "create", "bot", "--document", "doc", "--approval"])["token"].clone();
    let input = shift("a", 5).input.to_string();
    let ask = |world: &World| {
        let mut command =
            world.command("sarctl", &["--json", "call", "records.translate", &input, "--key", "k"]);
        sar_testkit::Finished::of(
            command.env("SAR_TOKEN", token.as_str().unwrap()).spawn().unwrap(),
        )
    };
    let id = ask(&world).exits(3).json()["approvalId"].as_str().unwrap().to_owned();

    world.kill_daemon();
    world.start_daemon();
    assert_eq!(
        (ask(&world).exits(3).json()["approvalId"].clone(), x_of_a(&world)),
        (json!(id), 0.0)
    );
    world
        .sarctl(&["approvals"])
        .exits(0)
        .says("records.translate on doc, asked by token bot")
        .says("modified: ");
    for _twice in 0..2 {
        assert_eq!(world.json(&["approve", &id[..6]])["decidedBy"], "the operator");
    }
    world.kill_daemon();
    world.start_daemon();

    assert_eq!(
        (ask(&world).exits(0).json()["replayed"].clone(), x_of_a(&world)),
        (json!(true), 5.0)
    );
    assert_eq!(world.json(&["approvals"]), json!([]));
    world.sarctl(&["deny", &id]).exits(1).says("has granted");
}

#[tokio::test]
async fn always_binds_even_the_operator() {
    let host = Host::new().await;
    let asked = host.call("host.launch", json!({})).await;
    assert_eq!((code(asked.clone()), host.mails()), (Code::ApprovalRequired, 0));

    let granted = ok(host.call("approval.approve", json!({"id": asked.approval_id})).await);
    assert_eq!((&granted["outcome"]["output"], host.mails()), (&json!(1), 1));
}

#[tokio::test]
async fn an_approval_is_stale_when_its_diff_or_its_token_no_longer_holds() {
    let host = Host::new().await;
    ok(host.send(add("a", 0)).await);
    let caller = host.token("careful", json!({"documents": ["doc"], "approval": true})).await;
    let approve = async |asked: &Outcome| {
        host.call("approval.approve", json!({"id": asked.approval_id})).await
    };
    let overtaken = host.send_as(&caller, shift("a", 1).keyed("k")).await;
    let (unaffected, orphaned) =
        (host.send_as(&caller, add("b", 0)).await, host.send_as(&caller, add("c", 0)).await);
    ok(host.send(shift("a", 10)).await);

    assert_eq!(code(approve(&overtaken).await), Code::ApprovalStale);
    assert_eq!(code(host.send_as(&caller, shift("a", 1).keyed("k")).await), Code::ApprovalStale);
    ok(approve(&unaffected).await);
    ok(host.call("token.revoke", json!({"name": "careful"})).await);
    assert!(approve(&orphaned).await.error.unwrap().message.contains("revoked"));
    assert_eq!(host.state().await, "a10 b0");
}

#[tokio::test]
async fn neither_a_group_nor_an_undo_nor_its_own_word_gets_a_caller_past_approval() {
    let host = Host::new().await;
    ok(host.send(add("a", 0)).await);
    ok(host.call("document.configure", json!({"name": "doc", "approval": true})).await);
    let caller = host
        .token("judge", json!({"documents": ["doc"], "allow": ["*", "approval.approve"]}))
        .await;
    let group =
        ok(host.send_as(&caller, on_doc("group.begin", json!({}))).await)["txGroupId"].clone();
    ok(host
        .send_as(
            &caller,
            on_doc(
                "records.translate",
                json!({"ids": ["a"], "dx": 1, "dy": 0, "txGroupId": group}),
            ),
        )
        .await);

    let commit = host.send_as(&caller, on_doc("group.commit", json!({"txGroupId": group}))).await;
    let undo = host.send_as(&caller, on_doc("history.undo", json!({})).keyed("k")).await;
    let own = host
        .send_as(&caller, Invocation::new("approval.approve", json!({"id": commit.approval_id})))
        .await;
    assert_eq!((code(own), host.state().await), (Code::PermissionDenied, "a0".into()));

    ok(host.call("approval.deny", json!({"id": undo.approval_id, "reason": "Keep it."})).await);
    let denied = host.send_as(&caller, on_doc("history.undo", json!({})).keyed("k")).await;
    assert_eq!(denied.error.unwrap().message, "the operator has denied history.undo: Keep it.");
    ok(host.call("approval.approve", json!({"id": commit.approval_id})).await);
    assert_eq!(host.state().await, "a1");
}

#[test]
fn the_runs_own_capabilities_are_previewed_and_approved_too_and_show_no_key() {
    let world = crate::world();
    let gate = world.gate("gate");
    let run = world.start_run(&chain(&[("a", "read _ < gate")], COMPLETE));
    let _held = gate.arrival();
    let token = world.json(&[
        "token",
        "create",
        "ops",
        "--allow",
        "run.*,gateway.add",
        "--approval",
    ])["token"]
        .clone();
    let as_ops = |arguments: &[&str]| {
        sar_testkit::Finished::of(
            world
                .command("sarctl", arguments)
                .env("SAR_TOKEN", token.as_str().unwrap())
                .spawn()
                .unwrap(),
        )
    };

    let preview =
        world.json(&["call", "run.cancel", &json!({"run": run}).to_string(), "--dry-run"]);
    assert_eq!(preview["diff"]["stage"], json!({"before": "open", "after": "cancelling"}));
    let start = json!({"workflow": chain(&[], COMPLETE), "requirement": "x"}).to_string();
    world.json(&["call", "run.start", &start, "--dry-run"]);
    as_ops(&["cancel", &run]).exits(3).says("sarctl approve");
    let gateway = json!({"name": "g", "url": "http://127.0.0.1:9/v1", "protocol": "responses", "model": "m", "key": sar_testkit::KEY, "allowLocal": true});
    as_ops(&["call", "gateway.add", &gateway.to_string()]).exits(3);

    let pending = world.json(&["approvals"]);
    assert_eq!(
        (&pending[0]["diff"], &pending[1]["input"]["key"]),
        (&preview["diff"], &json!("(hidden)"))
    );
    world.assert_nowhere(sar_testkit::KEY);
    assert_eq!(
        (
            world.json(&["list"]).as_array().unwrap().len(),
            world.json(&["status", &run])["status"].clone()
        ),
        (1, json!("running"))
    );
    world.json(&["approve", pending[0]["id"].as_str().unwrap()]);
    world.wait(&run, 4);
}
