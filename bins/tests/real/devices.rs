use sar_testkit::Finished;
use serde_json::json;

use crate::world;

/// The daemon gets a `/dev` of its own, with plain files standing in for the devices.
#[test]
#[ignore = "needs its own mount namespace: run .ci/real"]
fn only_compute_agents_may_write_to_a_gpus_device_node() {
    let world = world();
    let setup = "mount -t tmpfs tmpfs /dev && touch /dev/null /dev/nvidia0 /dev/sda && exec $0 daemon start";
    let arguments = ["--mount", "sh", "-c", setup, env!("CARGO_BIN_EXE_sarctl")];
    Finished::of(world.command("/usr/bin/unshare", &arguments).spawn().unwrap()).exits(0);

    for permission in ["workspace", "compute"] {
        let script = format!(
            r#"for node in nvidia0 sda; do echo x | tee /dev/$node && echo {permission} $node >> written; done
            sarctl call complete_project '{{"rationale": "done"}}'"#
        );
        let mut workflow = crate::Subject::named("command").main_alone();
        workflow["agents"]["main"] =
            json!({"command": ["sh", "-c", script], "permission": permission});
        world.wait(&world.start_run(&workflow), 0);
    }
    assert_eq!(world.lines("written"), ["compute nvidia0"]);
}
