use super::*;

async fn begin(host: &Host) -> impl Fn(Invocation) -> Invocation + use<> {
    let id = host.doc("group.begin", json!({})).await["txGroupId"].as_str().unwrap().to_owned();
    move |invocation| Invocation { tx_group_id: Some(id.clone()), ..invocation }
}

fn commit() -> Invocation {
    on_doc("group.commit", json!({}))
}

#[tokio::test]
async fn a_group_sees_its_own_writes_and_those_of_others_and_is_undone_as_one() {
    let host = Host::new().await;
    let within = begin(&host).await;
    ok(host.send(within(add("a", 1))).await);
    for _resend in 0..2 {
        ok(host.send(within(shift("a", 1).keyed("k"))).await);
    }
    ok(host.send(within(shift("a", 100).dry())).await);
    ok(host.send(add("b", 0)).await);
    ok(host.send(within(shift("b", 7))).await);

    assert_eq!(ok(host.send(within(on_doc("runtime.stats", json!({})))).await)["entityCount"], 2);
    assert_eq!(host.state().await, "b0");
    for _resend in 0..2 {
        assert_eq!(ok(host.send(within(commit().keyed("c"))).await)["done"], true);
    }
    assert_eq!(host.state().await, "a2 b7");
    host.doc("history.undo", json!({})).await;
    assert_eq!(host.state().await, "b0");
    assert_eq!(code(host.send(within(shift("b", 1))).await), Code::TxGroupNotFound);
}

#[tokio::test]
async fn a_write_that_comes_between_is_never_overwritten() {
    let host = Host::new().await;
    ok(host.send(add("a", 0)).await);
    let within = begin(&host).await;
    ok(host.send(within(shift("a", 1))).await);
    ok(host.send(within(add("b", 0))).await);
    ok(host.send(shift("a", 10)).await);

    assert_eq!(code(host.send(within(commit())).await), Code::InterleavedWrite);
    assert_eq!(host.state().await, "a10");
}

#[tokio::test]
async fn a_group_with_a_failed_step_or_of_another_caller_cannot_be_committed() {
    let host = Host::new().await;
    let (failing, dropped, foreign) = (begin(&host).await, begin(&host).await, begin(&host).await);
    for within in [&failing, &dropped, &foreign] {
        ok(host.send(within(add("a", 0))).await);
    }
    ok(host.send(failing(shift("a", 1).keyed("k"))).await);
    assert_eq!(code(host.send(failing(shift("a", 2).keyed("k"))).await), Code::KeyReused);
    ok(host.send(dropped(on_doc("group.abort", json!({})))).await);
    let other = host.token("other", json!({"documents": ["doc"]})).await;

    assert!(host.send(failing(commit())).await.error.unwrap().message.contains("was aborted"));
    assert_eq!(code(host.send(dropped(commit())).await), Code::TxGroupNotFound);
    assert_eq!(code(host.send_as(&other, foreign(commit())).await), Code::TxGroupNotFound);
    assert_eq!(
        code(host.send(foreign(on_doc("history.undo", json!({})))).await),
        Code::ValidationFailed
    );
    assert_eq!(host.state().await, "");
}
