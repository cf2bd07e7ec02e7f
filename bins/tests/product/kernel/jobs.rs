use super::{macros::define, *};

async fn start_slow_job(host: &Host) -> Value {
    ok(host.send(add("a", 0)).await);
    let (mail, wait) =
        (Invocation::new("host.mail", json!({})), Invocation::new("host.wait", json!({})));
    define(host, "slow", "per-step", &[shift("a", 1), mail, wait, shift("a", 10)]).await;
    let job = host.doc("jobs.start", json!({"capability": "slow"})).await;
    host.arrival().await;
    json!({"jobId": job["jobId"], "waitMs": 80_000})
}

#[tokio::test]
async fn a_job_goes_on_after_a_restart_and_repeats_no_finished_step() {
    let host = Host::new().await;
    let job = start_slow_job(&host).await;
    assert_eq!(host.doc("jobs.list", json!({})).await["jobs"][0]["progress"], 50);

    let host = host.restart().await;
    host.let_pass();

    let ended = host.doc("jobs.status", job).await;
    assert_eq!((&ended["status"], &ended["progress"]), (&json!("succeeded"), &json!(100)));
    assert_eq!((host.state().await, host.mails()), ("a11".into(), 1));
}

#[tokio::test]
async fn a_cancelled_job_stops_and_others_see_nothing_of_it() {
    let host = Host::new().await;
    let job = start_slow_job(&host).await;
    let other = host.token("other", json!({"documents": ["doc"]})).await;
    assert_eq!(
        code(host.send_as(&other, on_doc("jobs.cancel", job.clone())).await),
        Code::NotFound
    );

    host.doc("jobs.cancel", job.clone()).await;
    assert_eq!(host.doc("jobs.status", job).await["status"], "cancelled");
    assert_eq!(host.state().await, "a1");
}

#[tokio::test]
async fn a_job_has_only_the_rights_of_its_caller_and_neither_breeds_nor_keeps_a_secret() {
    let host = Host::new().await;
    let limited = host.token("limited", json!({"documents": ["doc"]})).await;
    let start = |capability| on_doc("jobs.start", json!({"capability": capability}));

    assert_eq!(code(host.send_as(&limited, start("host.mail")).await), Code::PermissionDenied);
    for capability in ["jobs.start", "token.create", "gateway.token"] {
        assert!(
            host.send(start(capability)).await.error.unwrap().message.contains("cannot be a job")
        );
    }
}

#[tokio::test]
async fn cancelling_a_job_withdraws_the_approval_that_it_waits_for() {
    let host = Host::new().await;
    let job = host.doc("jobs.start", json!({"capability": "host.launch"})).await;
    let mut read = json!({"after": "0", "waitMs": 80_000});
    let approval = loop {
        let page = ok(host.call("events.read", read.clone()).await);
        match page["events"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["type"] == "approval.requested")
        {
            Some(event) => break json!({"id": event["data"]["id"]}),
            None => read["after"] = page["next"].clone(),
        }
    };
    let job = json!({"jobId": job["jobId"], "waitMs": 80_000});
    host.doc("jobs.cancel", job.clone()).await;

    assert_eq!(host.doc("jobs.status", job).await["status"], "cancelled");
    assert_eq!(
        (code(host.call("approval.approve", approval).await), host.mails()),
        (Code::ApprovalStale, 0)
    );
}
