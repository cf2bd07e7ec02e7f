//! Data directories that earlier versions have stored, which every later one must open.
//! `bins/tests/fixtures/write.sh` writes that of the current format.

use sar::{DataDir, journal::StreamId};
use sar_protocols::FORMAT_VERSION;
use sar_runtime::Secrets;
use sar_testkit::forge::git;
use serde::Deserialize;
use serde_json::json;

use super::{in_run, open_journal, text};
use crate::world;

#[derive(Deserialize)]
enum Setting {
    GatewaySaved { sealed_key: Vec<u8> },
}

#[test]
fn the_data_directory_of_every_format_opens_whole() {
    (1..=FORMAT_VERSION).for_each(opens_whole);
}

fn opens_whole(format: u64) {
    let world = world();
    let fixture = format!("{}/tests/fixtures/format-{format}.tar.zst", env!("CARGO_MANIFEST_DIR"));
    world.json(&["restore", &fixture]);
    world.sarctl(&["journal", "verify"]).exits(0);
    world.json(&["daemon", "start"]);
    let runs = world.json(&["list"]);
    let [completed, paused] = ["completed", "paused"].map(|status| {
        let run = runs.as_array().unwrap().iter().find(|run| run["status"] == status).unwrap();
        run["id"].as_str().unwrap()
    });

    for run in [completed, paused] {
        let status = world.json(&["status", run]);
        assert_eq!(json!(world.events(run, "").len()), status["seq"]);
        let repository = status["git"]["path"].as_str().unwrap().as_ref();
        assert_eq!(git(repository, &["fsck", "--full", "--no-dangling"]), "");
        world.sarctl(&["logs", run]).exits(0).says("Measured.");
        world.sarctl(&["diff", run]).exits(0).says("+first");
        assert_eq!(world.json(&["prs", run])[0]["status"], "merged");
        assert_eq!(world.json(&["experiments", run])[0]["metrics"]["score"], 7);
        world.sarctl(&["experiments", run, "--log", "exp-1"]).exits(0).says("training");
    }
    world.json(&["resume", paused]);
    world.json(&["send", completed, "Once more."]);
    for run in [completed, paused] {
        world.wait(run, 0);
        assert_eq!(text(in_run(&world, run, "workspace/second.txt")), "second\n");
    }
    assert_eq!(world.turns(paused), ["a", "a", "b", "b", "main"]);

    let call = |document, id, input| world.json(&["call", "-d", document, id, input, "--key", id]);
    assert_eq!(call("wells", "jobs.list", "{}")["output"]["jobs"][0]["status"], "succeeded");
    // Its original could grant it too.
    assert_eq!(world.json(&["approvals", "--all"])[0]["reason"], "it has come from a backup");
    call("wells", "nudge", "{}");
    assert_eq!(call("wells", "history.undo", "{}")["diff"]["modified"][0]["before"]["x"], 3.0);
    let again = [
        "call",
        "-d",
        "map",
        "features.drawRect",
        r#"{"a": [0, 0], "b": [1, 1]}"#,
        "--key",
        "stored",
    ];
    assert_eq!(world.json(&again)["replayed"], true);
    assert_eq!(
        call("map", "features.export", "{}")["output"]["features"][0]["geometry"]["type"],
        "Polygon"
    );

    assert_eq!(world.json(&["gateway", "list"])[0]["name"], "stored");
    let saved = open_journal(&world).read(StreamId(1), 0, 1).unwrap().remove(0);
    let Setting::GatewaySaved { sealed_key } = saved.event;
    let secrets = Secrets::open(&DataDir::new(world.path("data"))).unwrap();
    assert!(secrets.unseal("gateway stored", &sealed_key).is_some());
}
