//! What is particular to Ray and to Inspire, through the port that all backends share.

use std::{fs, os::unix::fs::symlink, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use sar_actors::{
    experiment::backend::{Backend, Job, Outcome, Plan, Progress, Record, Work},
    project::RunSpec,
    session::{Purpose, Seat},
};
use sar_jobs::{Cluster, Inspire, InspireOptions, Polled, Ray, RayOptions, Sighting};
use sar_protocols::{
    Code, Fault,
    api::experiments::ExperimentState::{Cancelled, Failed, Killed, Lost, ResourceReady},
};
use sar_runtime::DataDir;
use sar_testkit::{
    Gate, PATIENCE,
    clusters::{self, InspireStandIn},
};
use tempfile::TempDir;
use tokio::{sync::watch, task::JoinHandle, time::timeout};
use tokio_util::sync::CancellationToken;

const HELD: &str = "read _ < gate";

/// A backend, and a workspace whose path needs quoting.
struct Bench {
    backend: Arc<dyn Backend>,
    root: TempDir,
}

struct Journal(watch::Sender<Vec<Progress>>);

struct Followed {
    progress: watch::Receiver<Vec<Progress>>,
    cancel: CancellationToken,
    task: JoinHandle<Outcome>,
}

#[async_trait]
impl Record for Journal {
    async fn record(&self, progress: Progress) -> Result<(), Fault> {
        self.0.send_modify(|all| all.push(progress));
        Ok(())
    }
}

impl Bench {
    fn new(cluster: impl Cluster) -> Self {
        let root = tempfile::Builder::new().prefix("it's $a dir ").tempdir().unwrap();
        fs::create_dir(root.path().join("workspace")).unwrap();
        Self { backend: Arc::new(Polled::new(cluster)), root }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.root.path().join("workspace").join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.file(name)).unwrap()
    }

    async fn admit(&self, mut plan: Plan) -> Result<Arc<Job>, Fault> {
        let seat = Seat {
            run: Arc::new(RunSpec { workspace: self.file(""), ..RunSpec::default() }),
            name: "worker".into(),
            data_dir: DataDir::new(self.root.path()),
            purpose: Purpose::Turns,
        };
        self.backend.admit(&seat, &mut plan).await?;
        let name = format!("sar-{:016x}", fastrand::u64(..));
        let dir = self.root.path().join(&name);
        fs::create_dir_all(dir.join("out")).unwrap();
        Ok(Arc::new(Job { id: "e1".into(), name, plan, seat, dir, milestones: Default::default() }))
    }

    async fn job(&self, work: Work) -> Arc<Job> {
        self.admit(plan(work)).await.unwrap()
    }

    fn follow(&self, job: &Arc<Job>) -> Followed {
        let ((journal, progress), cancel) = (watch::channel(Vec::new()), CancellationToken::new());
        let (backend, job, token) = (self.backend.clone(), job.clone(), cancel.clone());
        let task =
            tokio::spawn(
                async move { backend.follow(job, token, &Journal(journal)).await.unwrap() },
            );
        Followed { progress, cancel, task }
    }

    async fn outcome(&self, job: &Arc<Job>) -> Outcome {
        self.follow(job).outcome().await
    }

    async fn fetched_log(&self, job: &Job) -> String {
        self.backend.fetch_log(job).await.unwrap();
        fs::read_to_string(job.log()).unwrap()
    }

    /// `job create`, with a command that starts in the workspace.
    fn native(&self, script: &str) -> Work {
        let workspace = self.file("").display().to_string().replace('\'', r"'\''");
        let command = format!("cd '{workspace}'; {script}");
        Work::Native([words("job create -n mine -q 0,1,4 -c"), vec![command]].concat())
    }
}

impl Followed {
    async fn until(&mut self, is_wanted: impl Fn(&Progress) -> bool) {
        let found = self.progress.wait_for(|all| all.iter().any(&is_wanted));
        timeout(PATIENCE, found).await.unwrap().unwrap();
    }

    async fn outcome(self) -> Outcome {
        timeout(PATIENCE, self.task).await.unwrap().unwrap()
    }
}

fn plan(work: Work) -> Plan {
    Plan { request_id: "r1".into(), work, is_required: true, ..Plan::default() }
}

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(Into::into).collect()
}

fn script(text: &str) -> Work {
    Work::Command(vec!["sh".into(), "-c".into(), text.into()])
}

fn existing(name: &str) -> Work {
    Work::Existing { name: name.into(), kind: None, workspace: None }
}

fn is_outage(progress: &Progress) -> bool {
    matches!(progress, Progress::Outage(Some(_)))
}

fn inspire(stand_in: &InspireStandIn) -> Inspire {
    Inspire::new(InspireOptions {
        program: stand_in.program(),
        projects: InspireStandIn::PROJECTS.map(Into::into).into(),
        groups: InspireStandIn::GROUPS.map(Into::into).into(),
        workspace: Some(InspireStandIn::WORKSPACE.into()),
        image: Some(InspireStandIn::IMAGE.into()),
    })
}

fn calls_of(stand_in: &InspireStandIn, verb: &str) -> Vec<Vec<String>> {
    stand_in.calls().into_iter().filter(|call| call.iter().any(|word| word == verb)).collect()
}

async fn endings_are_told_apart(bench: &Bench) {
    let text = "it's \"$(touch expanded)\" `touch expanded`\n* \\ 训练";
    let echo = r#"printf %s "$1" > said; echo $SAR_EXPERIMENT_ID >&2; exit 7"#;
    let failing =
        bench.job(Work::Command(["sh", "-c", echo, "-", text].map(Into::into).into())).await;
    let failed = bench.follow(&failing);
    let killed = bench.follow(&bench.job(script("kill -9 $$")).await);
    let gate = Gate::new(&bench.file("gate"));
    let held = bench.follow(&bench.job(script(HELD)).await);

    assert_eq!(failed.outcome().await, Outcome::exited(7));
    assert_eq!(bench.read("said"), text);
    assert_eq!(bench.fetched_log(&failing).await, "e1\n");
    assert_eq!(killed.outcome().await.state, Killed);
    let _arrival = sar_runtime::blocking(move || gate.arrival()).await;
    held.cancel.cancel();
    assert_eq!(held.outcome().await.state, Cancelled);
}

/// One test, since Ray is slow to start.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Ray: run .ci/real"]
async fn ray_runs_each_job_once_and_its_memory_is_not_relied_on() {
    let head = clusters::Ray::start();
    let options = RayOptions { url: head.url.clone(), token_file: Some(head.token_file()) };
    let (bench, ray) = (Bench::new(Ray::new(options.clone())), Ray::new(options));
    endings_are_told_apart(&bench).await;

    // Submitted twice, forgotten, and submitted once more.
    let job = bench.job(script("echo ran >> runs; env > variables; exit 3")).await;
    assert!(ray.submit(&job).await.is_ok() && ray.submit(&job).await.is_ok());
    head.forget(&job.name);
    assert_eq!(bench.outcome(&job).await, Outcome::exited(3));
    assert!(ray.submit(&job).await.is_ok());
    head.await_end(&job.name);
    assert_eq!(bench.outcome(&job).await, Outcome::exited(3));
    assert_eq!(bench.read("runs"), "ran\n");
    let token = fs::read_to_string(head.token_file()).unwrap();
    assert!(!bench.read("variables").contains(token.trim()));

    // It takes its wrapper with it, so that there is no exit code.
    let job = bench.job(script("kill -9 $PPID")).await;
    assert_eq!(bench.outcome(&job).await.state, Killed);
    head.forget(&job.name);
    assert_eq!(bench.outcome(&job).await.state, Lost);

    let mut too_large = plan(script("true"));
    too_large.resources.gpus = Some(1);
    let mut waiting = bench.follow(&bench.admit(too_large).await.unwrap());
    waiting.until(|progress| matches!(progress, Progress::Accepted { .. })).await;
    waiting.cancel.cancel();
    assert_eq!(waiting.outcome().await.state, Cancelled);

    let foreign = bench.job(existing(&head.start_foreign("echo from $((40 + 2)); exit 5"))).await;
    assert_eq!(bench.outcome(&foreign).await, Outcome::exited(5));
    assert!(bench.fetched_log(&foreign).await.contains("from 42"));
    assert_eq!(bench.outcome(&bench.job(existing("no/such job")).await).await.state, Lost);

    let mut billed = plan(script("true"));
    billed.resources.project = Some("research".into());
    assert_eq!(bench.admit(billed).await.err().unwrap().code, Code::ValidationFailed);

    // A wrong token is an outage, which ends when the file is put right.
    let token_file = bench.file("token");
    fs::write(&token_file, "wrong").unwrap();
    let options = RayOptions { url: head.url.clone(), token_file: Some(token_file.clone()) };
    let locked_out = Bench::new(Ray::new(options));
    let job = locked_out.job(script("true")).await;
    let mut followed = locked_out.follow(&job);
    followed.until(is_outage).await;
    fs::write(&token_file, token).unwrap();
    assert_eq!(followed.outcome().await, Outcome::exited(0));
    locked_out.backend.forget(&job).await;
    head.await_forgotten(&job.name);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Inspire's parser: run .ci/real"]
async fn inspire_tells_endings_apart_and_a_repeated_create_runs_once() {
    let stand_in = InspireStandIn::start();
    let bench = Bench::new(inspire(&stand_in));
    endings_are_told_apart(&bench).await;

    stand_in.repeat_next_create();
    let gate = Gate::new(&bench.file("second-gate"));
    let job = bench.job(script("echo ran >> runs; read _ < second-gate")).await;
    let mut followed = bench.follow(&job);
    followed.until(|progress| *progress == Progress::Running).await;
    let _arrival = gate.arrival();
    followed.cancel.cancel();
    assert_eq!(followed.outcome().await.state, Cancelled);
    assert_eq!(bench.read("runs"), "ran\n");
    assert!(stand_in.list("job").iter().all(|workload| workload["status"] != "RUNNING"));

    let job = bench.job(script("kill -9 $PPID")).await;
    assert_eq!(bench.outcome(&job).await.state, Killed);
    stand_in.run(&["job", "delete", &job.name, "--workspace", InspireStandIn::WORKSPACE, "--yes"]);
    assert_eq!(bench.outcome(&job).await.state, Lost);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Inspire's parser: run .ci/real"]
async fn inspire_outlasts_a_lost_reply_an_outage_and_a_change_of_account() {
    let stand_in = InspireStandIn::start();
    let bench = Bench::new(inspire(&stand_in));
    let gate = Gate::new(&bench.file("gate"));
    let job = bench.job(bench.native(&format!("echo ran >> runs; {HELD}; echo done"))).await;
    stand_in.switch_account(InspireStandIn::ACCOUNTS[1]);
    stand_in.lose_next_create_reply();
    let mut followed = bench.follow(&job);
    followed.until(|progress| *progress == Progress::Running).await;
    followed.task.abort();

    stand_in.set_outage(true);
    let mut followed = bench.follow(&job);
    followed.until(is_outage).await;
    drop(gate.arrival());
    stand_in.set_outage(false);
    assert_eq!(followed.outcome().await, Outcome::exited(0));
    assert_eq!(bench.fetched_log(&job).await, "done\n");
    assert_eq!(bench.read("runs"), "ran\n");
    assert_eq!(calls_of(&stand_in, "create").len(), 1);
    assert!(stand_in.list("job").is_empty(), "the second account has nothing");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Inspire's parser: run .ci/real"]
async fn inspire_is_asked_once_for_many_jobs_and_a_create_in_doubt_is_not_repeated() {
    let stand_in = InspireStandIn::start();
    let (bench, cluster) = (Bench::new(inspire(&stand_in)), inspire(&stand_in));
    let job = bench.job(bench.native("true")).await;
    stand_in.set_outage(true);
    assert!(cluster.submit(&job).await.is_err());
    stand_in.set_outage(false);
    let sightings = cluster.observe(&vec![job; 1000]).await.unwrap();
    assert!(sightings.iter().all(|sighting| matches!(sighting, Sighting::Unknown(_))));
    assert_eq!(calls_of(&stand_in, "list").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Inspire's parser: run .ci/real"]
async fn inspire_takes_only_a_plain_marker_of_the_same_run() {
    let stand_in = InspireStandIn::start();
    let (bench, cluster) = (Bench::new(inspire(&stand_in)), inspire(&stand_in));
    let notebook = plan(Work::Native(words("notebook create --quota 0,1,4")));
    assert!(bench.admit(notebook.clone()).await.err().unwrap().hint.contains("completion_file"));
    let optional = bench.admit(Plan { is_required: false, ..notebook.clone() }).await.unwrap();
    assert_eq!(bench.outcome(&optional).await.state, ResourceReady);

    let marked = |file: &str| Plan { completion_file: Some(file.into()), ..notebook.clone() };
    assert!(bench.admit(marked("../done")).await.is_err());
    let job = bench.admit(marked("results/done")).await.unwrap();
    assert!(cluster.submit(&job).await.is_ok());
    let jobs = [job.clone()];
    let running = cluster.observe(&jobs).await.unwrap();
    let (valid, outside) = (r#"{"run_id": "r1", "exit_code": 4}"#, bench.root.path().join("done"));
    let marker = bench.file("results/done");
    fs::write(&outside, valid).unwrap();

    symlink("..", bench.file("results")).unwrap();
    assert_eq!(cluster.observe(&jobs).await.unwrap(), running);
    fs::remove_file(bench.file("results")).unwrap();
    fs::create_dir(bench.file("results")).unwrap();
    fs::hard_link(&outside, &marker).unwrap();
    assert_eq!(cluster.observe(&jobs).await.unwrap(), running);
    fs::remove_file(&marker).unwrap();
    for ignored in [
        valid.replace("r1", "r2"),
        valid.replace('4', "null"),
        valid.to_owned() + &" ".repeat(65_536),
    ] {
        fs::write(&marker, ignored).unwrap();
        assert_eq!(cluster.observe(&jobs).await.unwrap(), running);
    }
    fs::write(&marker, valid).unwrap();
    assert_eq!(bench.outcome(&job).await, Outcome::exited(4));

    let stale = bench.outcome(&bench.admit(marked("results/done")).await.unwrap()).await;
    assert_eq!((stale.state, stale.exit_code), (Failed, None));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Inspire's parser: run .ci/real"]
async fn inspire_creates_each_kind_and_watches_what_others_have_started() {
    let stand_in = InspireStandIn::start();
    let bench = Bench::new(inspire(&stand_in));
    let worker = "--worker name=w;image=base:1;group=gpu-room;quota=1,1,4;min=1;max=1";
    for line in [
        "hpc create -q 0,1,4 -c true -p teaching",
        &format!("ray create -q 0,1,4 -c true {worker}"),
        "serving create -q 0,1,4 -c true --model m --port 8000",
    ] {
        let optional = Plan { is_required: false, ..plan(Work::Native(words(line))) };
        let job = bench.admit(optional).await.unwrap();
        assert_ne!(bench.outcome(&job).await.state, Failed, "{line}");
        bench.fetched_log(&job).await;
    }
    let incomplete =
        bench.outcome(&bench.job(Work::Native(words("job create -c true"))).await).await;
    assert!(incomplete.detail.unwrap().contains("--quota"), "the real parser objects");

    let foreign = bench.job(existing(&stand_in.start_foreign("echo theirs; exit 1"))).await;
    assert_eq!(bench.outcome(&foreign).await.state, Failed);
    assert_eq!(bench.fetched_log(&foreign).await, "theirs\n");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Inspire's parser: run .ci/real"]
async fn inspire_is_not_called_with_what_the_operator_has_not_allowed() {
    let stand_in = InspireStandIn::start();
    let bench = Bench::new(inspire(&stand_in));
    for line in [
        "job delete mine",
        "tensorboard create",
        "--account second job create",
        "job create --account=second",
        "job create --project other",
        "job create -p research --project=other",
        "job create -pother",
        "job create --group other",
        "job create --env HOME",
        "job create --dry-run",
        "ray create --worker name=w;group=other",
        "notebook create --post-start-script notes.sh",
        "notebook create --post-start ls",
        "notebook create --wait",
    ] {
        let optional = Plan { is_required: false, ..plan(Work::Native(words(line))) };
        assert!(bench.admit(optional).await.is_err(), "{line}");
    }
    for line in [
        "job stop mine",
        "job create",
        "account use second",
        "account api-key list",
        "update",
        "job logs mine --follow",
        "job list -w",
        "job metrics mine --plot picture.png",
        "--env-file notes job list",
    ] {
        let refusal = bench.backend.query(&words(line)).await.unwrap_err();
        assert_eq!(refusal.code, Code::PermissionDenied, "{line}");
    }
    assert_eq!(stand_in.calls(), Vec::<Vec<String>>::new());

    let listed = bench.backend.query(&words("job list --workspace training -n 5")).await;
    assert!(listed.unwrap().contains("items"));
    assert!(bench.backend.query(&words("job create --help")).await.unwrap().contains("--quota"));
    assert!(bench.backend.knowledge(None).await.unwrap().contains("gpu-room"));
    assert!(bench.backend.knowledge(Some("../Cargo.toml")).await.is_err());
}
