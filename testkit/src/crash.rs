//! The crash driver. It kills the real `sard` at seeded moments of runs whose Agents append to a
//! file blindly, and afterwards tells from the journal and the world where each kill fell.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Read,
    process::Child,
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::inotify,
};
use sar_actors::project::{Run, stream};
use sar_protocols::{RunId, api::RunSummary};
use sar_runtime::{
    Durable,
    journal::{Journal, RealDisk},
};
use serde_json::{Value, json};

use crate::{Finished, Gate, World, processes::Process};

/// The order of the turns in a run.
const AGENTS: [&str; 5] = ["a", "b", "a", "b", "main"];
const BALLAST_FILES: usize = 5000;
const MARKS_PER_TURN: usize = 4;
const MARK_PATIENCE: Duration = Duration::from_millis(300);

/// Each attempt leaves a detached process holding a lock, so that a second writer would notice it.
const SCRIPT: &str = r#"
mark() { echo "$1 $turn $$" 1<> marks; }
read -r inbox
turn=${inbox#*\"turn\":}; turn=${turn%%,*}
attempt=${inbox#*\"attempt\":}; attempt=${attempt%%,*}
mark started
[ ! -p "hold-$turn" ] || read -r _ < "hold-$turn"
exec 9> writer.lock
flock -n 9 || echo "turn $turn ran beside another" >> overlaps
setsid env -i sleep 600 > /dev/null 2>&1 &
echo "$0 $attempt" >> lines
mark calling
sarctl call scienceevolve_append_file "{\"path\": \"calls\", \"content\": \"$0 $attempt\\n\"}" || exit
[ "$0" != main ] || sarctl call complete_project '{"rationale": "done"}' || exit
mark called
mark exiting
"#;

/// Where in a turn's life a kill fell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    BeforeIntent,
    AfterIntentBeforeSpawn,
    AfterSpawnBeforeControlCall,
    InControlCallBeforeItsCommit,
    AfterControlCallBeforeExit,
    AfterExitBeforeResult,
    AfterResult,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub kills: BTreeMap<Moment, usize>,
    pub runs: usize,
    /// Turns that were attempted again because their keeper was killed.
    pub cut_off: usize,
}

impl Tally {
    pub fn total(&self) -> usize {
        self.kills.values().sum()
    }
}

pub struct CrashDriver {
    world: World,
    random: fastrand::Rng,
    kills_keepers: bool,
    marks: File,
    seen: String,
    pub tally: Tally,
}

impl CrashDriver {
    pub fn new(mut world: World, seed: u64, kills_keepers: bool) -> Self {
        Gate::new(&world.path("workspace/marks"));
        let marks =
            File::options().read(true).write(true).open(world.path("workspace/marks")).unwrap();
        world.start_daemon();
        Self {
            world,
            random: fastrand::Rng::with_seed(seed),
            kills_keepers,
            marks,
            seen: String::new(),
            tally: Tally::default(),
        }
    }

    /// One run, crashed several times on its way. Panics unless it comes out as if it never was.
    pub fn crash_a_run(&mut self) {
        self.tally.runs += 1;
        self.seen.clear();
        let mut victims = Vec::new();
        let submission = self.submit();
        if self.random.u8(..3) == 0 {
            self.dally(Duration::from_millis(40));
            self.crash(&mut victims);
        }
        // A client that found no daemon at all has given up, so it is sent again with the same key.
        Finished::of(submission);
        let id = self.submit_and_wait();

        let mut next = 0;
        while next < AGENTS.len() * MARKS_PER_TURN {
            next = self.seen.lines().count().max(next) + self.random.usize(1..=MARKS_PER_TURN);
            self.read_marks(next, MARK_PATIENCE);
            self.dally(Duration::from_millis(25));
            self.crash(&mut victims);
        }
        self.finish(&id, &victims);
    }

    /// One run, crashed just before Main's turn, at its start and just after it. Chance seldom hits
    /// these moments, so the script is held, and the folders that are cleared away are made large.
    pub fn crash_a_run_at_its_briefest_moments(&mut self) {
        self.tally.runs += 1;
        self.seen.clear();
        let hold = format!("hold-{}", AGENTS.len());
        let (gate, id) = (self.world.gate(&hold), self.submit_and_wait());
        self.world.kill_daemon();
        let keepers = self.world.path("data/runs").join(&id).join("agents/main/keepers");
        let [before, after] = [0, AGENTS.len()].map(|turn| {
            let ballast = keepers.join(format!("{turn}/ballast"));
            fs::create_dir_all(&ballast).unwrap();
            (0..BALLAST_FILES).for_each(|name| drop(File::create(ballast.join(name.to_string()))));
            let watcher = inotify::init(inotify::CreateFlags::CLOEXEC).unwrap();
            inotify::add_watch(&watcher, &ballast, inotify::WatchFlags::DELETE).unwrap();
            watcher
        });
        self.world.start_daemon();
        // The first passes unseen if the turn had begun already.
        let patience = Timespec::try_from(20 * MARK_PATIENCE).unwrap();
        let clearing = |it| poll(&mut [PollFd::new(it, PollFlags::IN)], Some(&patience)).unwrap();
        clearing(&before);
        self.crash(&mut Vec::new());
        let held = gate.arrival();
        self.crash(&mut Vec::new());
        fs::remove_file(self.world.path("workspace").join(hold)).unwrap();
        drop(held);
        clearing(&after);
        self.crash(&mut Vec::new());
        self.finish(&id, &[]);
    }

    fn finish(&mut self, id: &str, victims: &[u64]) {
        self.world.wait(id, 0);
        self.read_marks(usize::MAX, Duration::ZERO);
        self.verify(id, victims);
    }

    fn submit_and_wait(&self) -> String {
        Finished::of(self.submit()).exits(0).json()["output"]["id"].as_str().unwrap().into()
    }

    fn submit(&self) -> Child {
        let agent = |name| json!({"command": ["sh", "-c", SCRIPT, name]});
        let workflow = json!({
            "agents": {"main": agent("main"), "a": agent("a"), "b": agent("b")},
            "orchestration": {
                "agents": [{"name": "a"}, {"name": "b"}],
                "input": {"source": "input", "target": "a"},
                "routes": {"a": [{"target": "b", "kind": "strong"}], "b": [{"target": "a", "kind": "strong"}]},
                "loops": [{"id": "twice", "from": "b", "to": "a", "maxIterations": 2, "exitTo": "main"}],
                "termination": {"agent": "main", "condition": "Done.", "decisionBy": "main", "automatic": false},
            },
        });
        let title = self.title();
        let start = json!({"callId": title, "title": title, "workflow": workflow, "requirement": "Append.", "workspace": self.world.path("workspace")});
        self.world.command("sarctl", &["call", "run.start", &start.to_string()]).spawn().unwrap()
    }

    fn title(&self) -> String {
        format!("run {}", self.tally.runs)
    }

    /// The seeded part of the moment: any of the time scales up to `longest` is as likely as another.
    fn dally(&mut self, longest: Duration) {
        let until = Instant::now() + longest.mul_f64(0.01f64.powf(self.random.f64()));
        while Instant::now() < until {
            std::thread::yield_now();
        }
    }

    fn read_marks(&mut self, count: usize, patience: Duration) {
        let (patience, mut bytes) = (Timespec::try_from(patience).unwrap(), [0; 4096]);
        while self.seen.lines().count() < count
            && poll(&mut [PollFd::new(&self.marks, PollFlags::IN)], Some(&patience)).unwrap() > 0
        {
            let read = self.marks.read(&mut bytes).unwrap();
            self.seen += str::from_utf8(&bytes[..read]).unwrap();
        }
    }

    fn crash(&mut self, victims: &mut Vec<u64>) {
        self.world.kill_daemon();
        let moment = self.moment_of_the_kill();
        self.tally
            .kills
            .extend(moment.map(|moment| (moment, self.tally.kills.get(&moment).unwrap_or(&0) + 1)));
        for keeper in
            self.world.keepers().iter().filter(|_| self.kills_keepers && self.random.bool())
        {
            keeper.kill();
            victims.extend(keeper.argv[1].rsplit('/').next().unwrap().parse::<u64>());
        }
        self.world.start_daemon();
    }

    /// `None` if the run was over and settled, which is no test of anything.
    fn moment_of_the_kill(&mut self) -> Option<Moment> {
        // The world first, since it moves on. The journal stays as the kill left it.
        self.read_marks(usize::MAX, Duration::ZERO);
        let last_mark: Vec<_> = self.seen.lines().last().unwrap_or("none 0 0").split(' ').collect();
        let (mark, marked_turn) = (last_mark[0], last_mark[1].parse::<u64>().unwrap());
        let has_exited = mark == "exiting" && Process::of(last_mark[2].parse().unwrap()).is_none();
        let spooled = self.spooled_turns();

        let Some(run) = self.journalled_run() else { return Some(Moment::BeforeIntent) };
        let Some((turn, open)) = run.open_turns.first_key_value() else {
            return if run.last_turn.0 == 0 {
                Some(Moment::BeforeIntent)
            } else {
                spooled.first().map(|_| Moment::AfterResult)
            };
        };
        Some(match mark {
            _ if spooled.iter().any(|earlier| *earlier < turn.0) => Moment::AfterResult,
            _ if !spooled.contains(&turn.0) => Moment::AfterIntentBeforeSpawn,
            _ if marked_turn != turn.0 || mark == "started" => Moment::AfterSpawnBeforeControlCall,
            _ if open.appends.is_empty() => Moment::InControlCallBeforeItsCommit,
            _ if has_exited => Moment::AfterExitBeforeResult,
            _ => Moment::AfterControlCallBeforeExit,
        })
    }

    /// The turns whose keepers have recorded a start, and have not been cleared away.
    fn spooled_turns(&self) -> Vec<u64> {
        let entries = |dir: std::path::PathBuf| {
            fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
        };
        let newest = entries(self.world.path("data/runs"))
            .max_by_key(|run| run.metadata().and_then(|it| it.created()).ok());
        let keepers = newest
            .into_iter()
            .flat_map(|run| entries(run.join("agents")))
            .flat_map(|agent| entries(agent.join("keepers")));
        let started = keepers.filter(|keeper| {
            // Its spool may be the first file to go.
            let is_going = entries(keeper.join("ballast")).count() % BALLAST_FILES > 0
                && !keeper.ends_with("0");
            is_going || keeper.join("spool").metadata().is_ok_and(|spool| spool.len() > 0)
        });
        started
            .map(|keeper| keeper.file_name().unwrap().to_str().unwrap().parse().unwrap())
            .collect()
    }

    /// Read from a copy, so that the next daemon meets the file exactly as the kill left it.
    fn journalled_run(&self) -> Option<Run> {
        let copy = self.world.path("journal-copy.redb");
        fs::copy(self.world.path("data/private/journal.redb"), &copy).unwrap();
        let journal = Journal::open(&copy, Arc::new(RealDisk)).unwrap();
        let runs: Vec<RunSummary> = journal.entries("run/").unwrap();
        let id: RunId = runs.into_iter().find(|run| run.title == self.title())?.id;
        Some(Durable::<Run>::load(&journal, stream(id)).unwrap().into_state())
    }

    fn verify(&mut self, id: &str, victims: &[u64]) {
        let failed: Vec<Value> = self.world.events(id, "invocation.failed");
        for failure in &failed {
            assert_eq!(failure["data"]["kind"], "cut-off", "{failure}");
            assert!(
                victims.contains(&failure["data"]["turn"].as_u64().unwrap()),
                "its keeper lived: {failure}"
            );
        }
        self.tally.cut_off += failed.len();

        // Each attempt as its script writes it, and whether it completed.
        let attempts = self.world.events(id, "invocation.started").into_iter().map(|started| {
            let line =
                format!("{} {}", started["agent"].as_str().unwrap(), started["data"]["attempt"]);
            (line, failed.iter().all(|failure| failure["data"]["turn"] != started["data"]["turn"]))
        });
        let attempts: Vec<_> = attempts.collect();
        let completed = attempts.iter().filter(|(_, has_completed)| *has_completed);
        assert_eq!(
            completed.map(|(line, _)| line.split(' ').next().unwrap()).collect::<Vec<_>>(),
            AGENTS
        );

        for file in ["lines", "calls"] {
            let written = self.world.lines(file);
            assert!(is_once_each(&written, &attempts), "{file} has {written:?} for {attempts:?}");
            fs::remove_file(self.world.path("workspace").join(file)).unwrap();
        }
        assert_eq!(self.world.lines("overlaps"), [""; 0]);
        assert_eq!(self.world.json(&["list"]).as_array().unwrap().len(), self.tally.runs);
    }
}

/// Every completed attempt wrote its line once, and a cut-off one at most once.
fn is_once_each(written: &[String], attempts: &[(String, bool)]) -> bool {
    let Some(((line, has_completed), later)) = attempts.split_first() else {
        return written.is_empty();
    };
    (written.first() == Some(line) && is_once_each(&written[1..], later))
        || (!has_completed && is_once_each(written, later))
}
