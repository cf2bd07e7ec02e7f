use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::mpsc::{Receiver, channel},
};

use sar_testkit::PATIENCE;
use serde_json::{Value, json};

use super::{ASK_USER, start_apart, text};
use crate::{COMPLETE, chain, world};

const SECRET: &str = "T0PSECRET";

pub struct Hook {
    pub url: String,
    /// Each body, and whether it was taken.
    posts: Receiver<(Value, bool)>,
}

impl Hook {
    pub fn start(takes: impl Fn(&Value) -> bool + Send + 'static) -> Self {
        let (listener, (posted, posts)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
        let url = format!("http://{}/hooks/{SECRET}?key={SECRET}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().map(BufReader::new) {
                let head =
                    stream.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
                let length =
                    head.filter_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
                let length = length.fold(0, u64::max);
                // A daemon may be killed in the middle of a request.
                let Ok(body) = serde_json::from_reader(stream.by_ref().take(length)) else {
                    continue;
                };
                let is_taken = takes(&body);
                let status = if is_taken { "200 OK" } else { "503 Unavailable" };
                let _ = posted.send((body, is_taken));
                let _ = write!(
                    stream.get_mut(),
                    "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{SECRET}"
                );
            }
        });
        Self { url, posts }
    }

    /// The next that was taken, or else the next that was not.
    pub fn next(&self, was_taken: bool) -> Value {
        let mut posts = std::iter::repeat_with(|| self.posts.recv_timeout(PATIENCE).unwrap());
        posts.find(|post| post.1 == was_taken).unwrap().0
    }
}

#[test]
fn a_question_and_the_completion_are_sent_and_the_users_own_pause_is_not() {
    let (hook, mut world) = (Hook::start(|_| true), world());
    world.set_env("SAR_NOTIFY_WEBHOOK", &hook.url);
    let gate = world.gate("gate");
    let run = world.start_run(&chain(&[("a", "read _ < gate")], ASK_USER));
    let held = gate.arrival();
    world.json(&["pause", &run]);
    drop(held);
    world.wait(&run, 3);
    world.json(&["resume", &run]);

    let asked = hook.next(true);
    assert_eq!(
        [&asked["run"], &asked["title"], &asked["hint"], &asked["usage"]["inputTokens"]],
        [
            &json!(run),
            &json!("Do the work."),
            &json!(format!("sarctl answer {run} TEXT")),
            &json!(0)
        ]
    );
    let line = text(&asked["text"]);
    assert!(text(&asked["reason"]).contains("<!channel> Which, @all?"), "{asked}");
    assert!(line.contains("&lt;!channel&gt; Which") && !line.contains("@all"), "{line}");
    world.json(&["answer", &run, "The first."]);
    let ended = hook.next(true);
    assert_eq!((&ended["status"], &ended["reason"]), (&json!("completed"), &json!("answered")));
    assert_ne!(ended["id"], asked["id"]);
}

#[test]
fn a_refused_notification_outlasts_a_crash_and_holds_up_no_other() {
    let mut world = world();
    let mended = world.path("mended");
    let hook = Hook::start(move |body| body["title"] != "refused" || mended.exists());
    world.set_env("SAR_NOTIFY_WEBHOOK", &hook.url);
    // In the world's folder, so that it ends with the world.
    world.set_env("SAR_NOTIFY_COMMAND", r#"cd "$HOME"; sleep 600"#);
    world.set_env("SAR_NOTIFY_TIMEOUT", "10m");
    world.start_daemon();
    start_apart(&world, &chain(&[], COMPLETE), &["--title", "refused"]);
    let id = hook.next(false)["id"].take();
    assert_eq!(hook.next(false)["id"], id);
    let other = start_apart(&world, &chain(&[], COMPLETE), &[]);
    assert_eq!(hook.next(true)["run"], other);
    let doctor = world.sarctl(&["doctor"]).exits(0).says("undelivered: it answered 503");
    assert!(!doctor.says("command: 2 undelivered").stdout.contains(SECRET));

    world.kill_daemon();
    world.write("mended", "");
    world.set_env("SAR_NOTIFY_COMMAND", "");
    world.start_daemon();
    // The other may come again, if its delivery was not yet on disk.
    while hook.next(true)["id"] != id {}
    world.sarctl(&["doctor"]).says("command: 2 undelivered: it is not set");
}

#[test]
fn a_command_reads_it_on_stdin_and_nothing_is_kept_from_before_it_was_set() {
    let mut world = world();
    world.wait(&start_apart(&world, &chain(&[], COMPLETE), &[]), 0);
    world.sarctl(&["notify", "test"]).exits(2).says("SAR_NOTIFY_WEBHOOK");
    world.json(&["daemon", "stop"]);

    let gate = world.gate("gate");
    let command = format!("cd {}; cat >> told; read _ < gate", world.path("workspace").display());
    world.set_env("SAR_NOTIFY_COMMAND", command);
    let run = start_apart(&world, &chain(&[], ASK_USER), &[]);
    let _held = gate.arrival();
    let [told]: [Value; 1] = crate::json_lines(&world, "told").try_into().unwrap();
    assert!(told["run"] == run && text(&told["reason"]).contains("$(touch asked)"), "{told}");
    assert!(!world.path("workspace/asked").exists());
}

#[test]
fn a_test_says_what_fails_and_the_url_is_shown_nowhere() {
    let mut world = world();
    let url = format!("http://127.0.0.1:{{}}/{SECRET}");
    world.set_env("SAR_NOTIFY_WEBHOOK", &url);
    let refused = world.sarctl(&["daemon", "start"]).exits(2).says("the webhook is refused");
    assert!(!refused.stderr.contains(SECRET));

    // It hangs up on every caller.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    world.set_env("SAR_NOTIFY_WEBHOOK", url.replace("{}", &port));
    world.set_env("SAR_NOTIFY_COMMAND", "sleep 600");
    world.set_env("SAR_NOTIFY_TIMEOUT", "300ms");
    let tried = world.sarctl(&["notify", "test"]).exits(1).says("longer than 300ms");
    assert!(tried.stdout.starts_with("webhook  failed") && !tried.stdout.contains(SECRET));
    world.wait(&start_apart(&world, &chain(&[], COMPLETE), &[]), 0);
    world.json(&["daemon", "stop"]);
    world.assert_nowhere(SECRET);

    let hook = Hook::start(|_| true);
    world.set_env("SAR_NOTIFY_WEBHOOK", &hook.url);
    world.set_env("SAR_NOTIFY_COMMAND", "grep -q '\"text\":'");
    world.set_env("SAR_NOTIFY_TIMEOUT", "60s");
    let both =
        json!([{"target": "webhook", "problem": null}, {"target": "command", "problem": null}]);
    assert_eq!(world.json(&["notify", "test"]), both);
}
