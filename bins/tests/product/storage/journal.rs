use std::fs;

use sar_testkit::{
    KEY,
    model::{Reply, ScriptedModel},
};
use serde_json::{Value, json};

use super::completed;
use crate::world;

const HANDOFF: &str = "A handoff to damage.";

#[test]
fn the_journal_reads_the_same_with_a_daemon_and_without_and_shows_no_secret() {
    let world = world();
    let model = ScriptedModel::start(|_| Reply::Say("Hi.".into()));
    world.add_gateway("own", &model, "responses");
    let (run, _other) = (completed(&world, "true"), completed(&world, "true"));
    let dump = || world.sarctl(&["journal", "dump", &run[..6]]).exits(0).stdout;
    let served = dump();
    assert_eq!(world.json(&["journal", "verify"])["problems"], json!([]));

    world.json(&["daemon", "stop"]);
    let before = fs::read(world.path("data/private/journal.redb")).unwrap();
    assert_eq!(dump(), served);
    world.sarctl(&["journal", "verify"]).exits(0).says("is sound");
    let all = world.sarctl(&["journal", "dump"]).exits(0).says(r#""sealed_key":"[hidden]""#);
    assert!(!all.says(r#""token_salt":"[hidden]""#).stdout.contains(KEY));
    assert!(fs::read(world.path("data/private/journal.redb")).unwrap() == before);
    world.sarctl(&["daemon", "status"]).exits(1);

    world.json(&["daemon", "start"]);
    let records = served.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let places = records.map(|record| (record["run"].clone(), record["seq"].clone()));
    let events = world.events(&run, "").into_iter();
    assert!(places.eq(events.map(|event| (json!(run), event["seq"].clone()))));
}

#[test]
fn a_journal_left_by_a_kill_is_examined_as_it_is() {
    let mut world = world();
    world.start_daemon();
    let run = completed(&world, "true");
    world.kill_daemon();
    let before = fs::read(world.path("data/private/journal.redb")).unwrap();

    world.sarctl(&["journal", "verify"]).exits(0);
    world.sarctl(&["journal", "dump", &run]).exits(0).says("Completed");
    assert!(fs::read(world.path("data/private/journal.redb")).unwrap() == before);
}

#[test]
fn damage_is_located_and_the_rest_can_be_dumped_when_the_daemon_cannot_start() {
    let world = world();
    world.sarctl(&["journal", "verify"]).exits(2).says("No such file");
    completed(&world, "echo A handoff to damage'.'");
    world.json(&["daemon", "stop"]);
    let mut bytes = fs::read(world.path("data/private/journal.redb")).unwrap();
    let places =
        bytes.windows(HANDOFF.len()).enumerate().filter(|(_, it)| *it == HANDOFF.as_bytes());
    Vec::from_iter(places.map(|(at, _)| at)).into_iter().for_each(|at| bytes[at] ^= 1);
    world.write("data/private/journal.redb", &bytes);

    world.sarctl(&["daemon", "start"]).exits(1).says("sarctl journal verify");
    world
        .sarctl(&["journal", "verify"])
        .exits(1)
        .says("a checksum does not match")
        .says("in place of");
    world.sarctl(&["journal", "dump"]).exits(1).says("warning: row").says("Created");
    assert!(fs::read(world.path("data/private/journal.redb")).unwrap() == bytes);

    world.write("data/private/journal.redb", "not a journal");
    world.sarctl(&["journal", "verify"]).exits(1).says("damaged");
}
