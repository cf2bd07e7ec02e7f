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
async fn a_job_has_only_the_rights_of_its_caller() {
    let host = Host::new().await;
    let limited = host.token("limited", json!({"documents": ["doc"]})).await;
    let job =
        ok(host.send_as(&limited, on_doc("jobs.start", json!({"capability": "host.mail"}))).await);

    let ended = host.doc("jobs.status", json!({"jobId": job["jobId"], "waitMs": 80_000})).await;
    assert_eq!((&ended["result"]["error"]["code"], host.mails()), (&json!("permission_denied"), 0));
}
