use std::sync::Arc;

use sar::{
    Code, Config, Runtime,
    api::{DaemonStatus, Entry, Invocation, RunStarted, Runs},
    funnel::Caller,
};
use sar_testkit::{DiskFault, FaultyDisk, World};
use serde_json::json;

use crate::{COMPLETE, chain, world};

pub fn start(world: &World, disk: &FaultyDisk) -> (tokio::runtime::Runtime, Runtime) {
    let config = Config {
        helper: Some(env!("CARGO_BIN_EXE_sard").into()),
        listen: Some(([127, 0, 0, 1], 0).into()),
        disk: Arc::new(disk.clone()),
        ..Config::new(world.path("data"))
    };
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let runtime = tokio.block_on(Runtime::start(config)).unwrap();
    (tokio, runtime)
}

#[test]
fn a_write_that_fails_is_not_acknowledged_and_its_resend_takes_effect_once() {
    for fault in [DiskFault::Full, DiskFault::SyncFails] {
        let (world, disk) = (world(), FaultyDisk::default());
        let (tokio, runtime) = start(&world, &disk);
        let workflow = chain(&[("a", "echo ran >> lines")], COMPLETE);
        let input = json!({"callId": "once", "workflow": workflow, "requirement": "x", "workspace": world.path("workspace")});
        disk.fail_after(0, fault);

        let invocation = Invocation::new("run.start", &input);
        let refused =
            tokio.block_on(runtime.funnel().invoke(&Caller::operator(Entry::Program), invocation));
        assert_eq!(refused.error.unwrap().code, Code::JournalUnavailable);
        world.sarctl(&["daemon", "status"]).exits(1).says("the journal cannot be written");
        assert_eq!((world.lines("lines").len(), world.children().len()), (0, 0));

        disk.heal();
        let started = world.json(&["call", "run.start", &input.to_string()]);
        world.wait(started["output"]["id"].as_str().unwrap(), 0);
        let Runs { runs } = tokio.block_on(runtime.call("run.list", ())).unwrap();
        assert_eq!((runs.len(), world.lines("lines").len()), (1, 1));
        tokio.block_on(runtime.close());
    }
}

#[test]
fn while_the_disk_is_full_no_turn_starts_and_afterwards_none_repeats() {
    let (world, disk) = (world(), FaultyDisk::default());
    let (tokio, runtime) = start(&world, &disk);
    let gate = world.gate("gate");
    let workflow =
        chain(&[("a", "read _ < gate; echo a >> lines"), ("b", "echo b >> lines")], COMPLETE);
    let input =
        json!({"workflow": workflow, "requirement": "x", "workspace": world.path("workspace")});
    let run: RunStarted = tokio.block_on(runtime.call("run.start", input)).unwrap();
    let (held, keeper) = (gate.arrival(), world.keepers().remove(0));

    disk.fail_after(0, DiskFault::Full);
    drop(held);
    keeper.await_exit();
    let waited = tokio.block_on(
        runtime.call::<serde_json::Value>("run.wait", json!({"run": run.id, "timeoutMs": 60_000})),
    );
    assert!(waited.unwrap_err().message.contains("No space left on device"));
    assert!(!tokio.block_on(runtime.call::<DaemonStatus>("daemon.status", ())).unwrap().ready);
    assert_eq!((world.lines("lines"), world.children().len()), (vec!["a".into()], 0));

    disk.heal();
    world.wait(&run.id.to_string(), 0);
    assert_eq!(world.lines("lines"), ["a", "b"]);
    tokio.block_on(runtime.close());
}
