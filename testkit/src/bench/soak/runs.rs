//! The soak's runs, whose Agents mostly wait, and write down each time that they are started.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use sar_testkit::{
    World,
    graphs::{Group, graph, grouped},
};
use serde_json::{Value, json};

/// So that kills and samples go on while many runs are replaced.
pub const STARTS_AT_ONCE: usize = 20;

const SIGN_IN: &str =
    r#"read -r inbox; turn=${inbox#*\"turn\":}; echo "$0 ${turn%%,*}" >> "$STARTS""#;
const LEAD: &str = r#"case $inbox in
    *'"groupDecision":"assign'*) sarctl call assign_group_tasks '{}';;
    *'"groupDecision":"request'*) sarctl call request_group_integration '{}';;
    *'"groupDecision":"complete'*) sarctl call complete_group '{"output": "Done."}';;
    *) sarctl call complete_project '{"rationale": "done"}';;
    esac"#;
const DELIVER: &str = r#"sarctl call deliver '{"message": "Work"}' || exit"#;

#[derive(Default)]
pub struct Runs {
    all: Vec<Planned>,
    pub live: BTreeSet<String>,
}

struct Planned {
    id: String,
    tasks: usize,
    has_job: bool,
}

pub fn world(binaries: &Path, at_once: usize) -> World {
    let mut world = World::new(binaries.join("sarctl"));
    for limit in ["SAR_WORKER_SLOTS", "SAR_MAIN_SLOTS", "SAR_JOB_CPUS"] {
        world.set_env(limit, (2 * at_once + 1).to_string());
    }
    world.write("out/starts", "");
    world.set_env("STARTS", world.path("out/starts"));
    world.set_env("SAR_PASS_ENV", "STARTS");
    world.set_env("SAR_WRITABLE", world.path("out"));
    world.set_env("SAR_RETRY_WAIT", "1s");
    world.start_daemon();
    world
}

impl Runs {
    /// Replaces those that have completed, and returns how many are live.
    pub fn top_up(&mut self, world: &World, dice: &mut fastrand::Rng, at_once: usize) -> usize {
        for run in world.json(&["list"]).as_array().unwrap() {
            let id = run["id"].as_str().unwrap();
            let logs = || world.sarctl(&["logs", id]).stdout;
            assert!(run["needsUser"].is_null(), "a run needs the user: {run}\n{}", logs());
            if run["status"] == "completed" {
                self.live.remove(id);
            }
        }
        for _ in 0..at_once.saturating_sub(self.live.len()).min(STARTS_AT_ONCE) {
            self.start(world, dice);
        }
        self.live.len()
    }

    fn start(&mut self, world: &World, dice: &mut fastrand::Rng) {
        let number = self.all.len();
        let (has_git, has_group, has_job) =
            (number.is_multiple_of(7), number.is_multiple_of(5), number % 10 == 1);
        let edges = &["a => finish", "b => finish"];
        let team = Group { id: "team", leader: "main", entry: "a b", edges };
        let (mut workflow, tasks) = match has_group {
            true => (grouped(&["team => main"], "main", &[team]), if has_git { 7 } else { 5 }),
            false => (graph(&["a => b", "b => main"], "main"), 3),
        };
        workflow["git"] = json!({"enabled": has_git});
        let agent = |work: &str| json!({"command": ["sh", "-c", format!("{SIGN_IN}\n{work}"), number.to_string()]});
        workflow["agents"]["main"] = agent(LEAD);
        for name in ["a", "b"] {
            let nap = format!("exec sleep {}", dice.u32(15..90));
            let deliver = if has_git { DELIVER } else { "" };
            workflow["agents"][name] = agent(&format!("echo done > {name}; {deliver}\n{nap}"));
            if has_job && name == "b" {
                let script = format!(r#"echo "{number} job" >> "$STARTS"; {nap}"#);
                let job = json!({"request_id": "only", "command": ["sh", "-c", script]});
                workflow["agents"][name] = agent(&format!(
                    "sarctl call experiment_submit '{job}' || exit; echo done > b; ({deliver}\n:); true"
                ));
                workflow["agents"][name]["experimentMcp"] = json!(true);
                workflow["agents"][name]["permission"] = json!("compute");
            }
        }
        world.write("flow/workflow.json", workflow.to_string());
        let started = world.json(&["run", "flow", "-r", "Soak.", "--detach"]);
        let id = started["id"].as_str().unwrap().to_owned();
        self.live.insert(id.clone());
        self.all.push(Planned { id, tasks, has_job });
    }

    /// Holds each run's journal against what its programs have written down.
    pub fn verify(&self, world: &World, victims: &BTreeSet<String>) {
        let mut starts = BTreeMap::<_, u32>::new();
        let written = fs::read_to_string(world.path("out/starts")).unwrap();
        written.lines().for_each(|line| *starts.entry(line).or_default() += 1);
        let repeated = Vec::from_iter(starts.iter().filter(|(_, times)| **times > 1));
        assert!(repeated.is_empty(), "started twice, by run and turn: {repeated:?}");

        let (mut turns, mut killed) = (0, 0);
        for (number, Planned { id, tasks, has_job }) in self.all.iter().enumerate() {
            let (status, events) = (world.wait(id, 0), world.events(id, ""));
            let of = |kind: &'static str| events.iter().filter(move |event| event["type"] == kind);
            let turn = |event: &Value| event["data"]["turn"].to_string();
            let was_killed =
                |end: &str| victims.iter().any(|it| it.contains(id) && it.ends_with(end));
            let has_started = |what: &str| starts.contains_key(&*format!("{number} {what}"));
            for started in of("invocation.started") {
                let own = turn(started);
                match of("invocation.failed").find(|failed| turn(failed) == own) {
                    Some(failed) => assert!(
                        was_killed(&format!("/keepers/{own}")),
                        "{id}: nothing killed {failed}"
                    ),
                    None => assert!(has_started(&own), "{id}: {started} never ran"),
                }
            }
            assert_eq!(of("agent.execution.ended").count(), *tasks, "{id}: its tasks");
            assert!(
                !has_job || has_started("job") || was_killed("/exp-1/0"),
                "{id}: its job never ran"
            );
            let workspace = Path::new(status["workspace"].as_str().unwrap());
            assert!(
                ["a", "b"].iter().all(|file| workspace.join(file).exists()),
                "{id}: work is lost"
            );
            turns += of("invocation.started").count();
            killed += of("invocation.failed").count();
        }
        println!(
            "all {} runs complete, in {turns} turns, of which {killed} were killed",
            self.all.len()
        );
    }
}
