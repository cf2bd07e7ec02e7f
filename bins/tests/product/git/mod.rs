//! Runs with Git, with shell scripts as their Agents.

pub mod accounts;
mod confinement;
mod crashes;
mod files;
mod queue;
mod tools;

use std::path::{Path, PathBuf};

use sar_testkit::{World, forge::git, graphs};
use serde_json::{Value, json};

use crate::{COMPLETE, chain};

const DELIVER: &str = r#"sarctl call deliver '{"message": "Do the work"}' >> $OUT/calls 2>&1"#;

/// Its Agents may write to `$OUT`, which outlasts their checkouts. `workspace/` is a repository.
fn world() -> World {
    let mut world = crate::world();
    world.write("out/calls", "");
    world.set_env("OUT", world.path("out"));
    world.set_env("SAR_PASS_ENV", "OUT");
    world.set_env("SAR_WRITABLE", world.path("out"));
    world.write("workspace/shared", "start\n");
    for arguments in [&["init", "-q"][..], &["add", "."], &["commit", "-qm", "Begin"]] {
        git(&world.path("workspace"), arguments);
    }
    world
}

fn with_git(mut workflow: Value) -> Value {
    workflow["git"]["enabled"] = json!(true);
    workflow
}

/// One Worker `a`, and Main.
fn solo(script: &str) -> Value {
    with_git(chain(&[("a", script)], COMPLETE))
}

/// Members run `member` with their name in `$me`. Leaders, and Main, take each step as it comes.
fn team(groups: &[graphs::Group], member: &str) -> Value {
    let leader = format!(
        r#"case "$(cat)" in
        *'"groupDecision":"assign'*) sarctl call assign_group_tasks '{{}}';;
        *'"groupDecision":"request'*) sarctl call request_group_integration '{{}}';;
        *'"groupDecision":"complete'*) sarctl call complete_group '{{"output": "Done."}}';;
        *'"groupDecision":"coordinate'*) sarctl call coordinate_group_task '{{"operation": "retry", "rationale": "Again."}}';;
        *) {COMPLETE};;
        esac"#
    );
    let mut workflow = graphs::grouped(&[&format!("{} => main", groups[0].id)], "main", groups);
    for agent in workflow["orchestration"]["agents"].as_array().unwrap().clone() {
        let name = agent["name"].as_str().unwrap();
        let leads = name == "main" || groups.iter().any(|group| group.leader == name);
        let script = if leads { leader.clone() } else { format!("me={name}\n{member}") };
        workflow["agents"][name] = json!({"harness": "command", "command": ["sh", "-c", script]});
    }
    with_git(workflow)
}

/// Adds the member's name to `shared`, and keeps both sides of each conflict until that has landed.
const APPEND_AND_LAND: &str = r#"
    case "$(cat)" in *'"branch":"groups/'*) ;; *) echo $me >> shared; echo $me > $me.txt; echo $me >> $OUT/worked;; esac
    round=0
    until sarctl call deliver "{\"message\": \"Add $me, round $round\"}" > $TMPDIR/said 2>&1; do
        cat $TMPDIR/said >> $OUT/refusals
        [ $((round += 1)) -lt 30 ] || exit 1
        grep -q 'check fails' $TMPDIR/said && rm broken && continue
        sarctl call git_prepare_conflict >> $OUT/calls 2>&1
        sed -i '/^[<=>|]\{7\}/d' shared
    done"#;

fn repository(status: &Value) -> PathBuf {
    status["git"]["path"].as_str().unwrap().into()
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

fn assert_sound(repository: &Path) {
    assert_eq!(git(repository, &["fsck", "--strict", "--full", "--no-dangling"]), "");
}
