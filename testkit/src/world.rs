use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    io::{BufRead, BufReader},
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Gate, KEY, in_time,
    model::ScriptedModel,
    processes::{self, Process},
};

/// A user's machine in a scratch folder: a home, a data directory, a workspace and the real
/// binaries, with a cleared environment. Dropping it ends all that it started.
pub struct World {
    root: TempDir,
    binaries: PathBuf,
    env: BTreeMap<String, OsString>,
    daemon: Option<Child>,
    user: Option<u32>,
}

/// A command that has run.
#[derive(Debug)]
pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    /// `sarctl` has `sard` beside it.
    pub fn new(sarctl: impl AsRef<Path>) -> Self {
        // Not in /tmp, which may be memory, and where Codex will not keep its state.
        let root = tempfile::Builder::new().prefix("sar-test-").tempdir_in("/var/tmp").unwrap();
        for folder in ["home", "workspace", "flow"] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        let env = [
            ("PATH", std::env::var_os("PATH").unwrap()),
            ("HOME", root.path().join("home").into()),
            ("SAR_DATA_DIR", root.path().join("data").into()),
            ("SAR_RETRY_WAIT", "5ms".into()),
            ("KEY", KEY.into()),
            ("LANG", "C.UTF-8".into()),
            ("DO_NOT_TRACK", "1".into()),
        ];
        let env = env.map(|(name, value)| (name.into(), value)).into();
        Self {
            root,
            binaries: sarctl.as_ref().parent().unwrap().into(),
            env,
            daemon: None,
            user: None,
        }
    }

    /// Runs everything as `nobody`, where this process may. Elsewhere it is unprivileged already.
    pub fn drop_privileges(&mut self) {
        const NOBODY: u32 = 65534;
        let folders = ["", "home", "workspace"].map(|folder| self.path(folder));
        if folders.iter().try_for_each(|folder| chown(folder, Some(NOBODY), Some(NOBODY))).is_ok() {
            // The build folder may be out of that user's reach.
            for name in ["sard", "sarctl"] {
                let copied = Command::new("cp")
                    .arg(self.binaries.join(name))
                    .arg(self.path("home"))
                    .status();
                assert!(copied.unwrap().success());
            }
            (self.binaries, self.user) = (self.path("home"), Some(NOBODY));
        }
    }

    pub fn set_env(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// The lines of a file in the workspace; none if it is absent.
    pub fn lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.path("workspace").join(name))
            .unwrap_or_default()
            .lines()
            .map(Into::into)
            .collect()
    }

    pub fn gate(&self, name: &str) -> Gate {
        Gate::new(&self.path("workspace").join(name))
    }

    /// One of SAR's binaries, or the program at an absolute path.
    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.binaries.join(program));
        command.args(arguments).env_clear().envs(&self.env).current_dir(self.root.path());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn sarctl(&self, arguments: &[&str]) -> Finished {
        Finished::of(self.command("sarctl", arguments).spawn().unwrap())
    }

    /// The JSON output of a command that must succeed.
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.sarctl(&[&["--json"], arguments].concat()).exits(0).json()
    }

    /// Starts a run in `workspace/`, and returns its id.
    pub fn start_run(&self, workflow: &Value) -> String {
        self.start_run_with(workflow, &[])
    }

    pub fn start_run_with(&self, workflow: &Value, options: &[&str]) -> String {
        self.write("flow/workflow.json", workflow.to_string());
        let fixed = ["run", "flow", "-r", "Do the work.", "--workspace", "workspace", "--detach"];
        self.json(&[&fixed, options].concat())["id"].as_str().unwrap().into()
    }

    pub fn add_gateway(&self, name: &str, model: &ScriptedModel, protocol: &str) {
        let fixed = ["--model", "scripted", "--key-env", "KEY", "--allow-local", "--web-search"];
        self.json(
            &[&["gateway", "add", name, "--url", &model.url, "--protocol", protocol][..], &fixed]
                .concat(),
        );
    }

    /// Looks in every file, the journal, logs and traces among them, and at every child.
    pub fn assert_nowhere(&self, secret: &str) {
        let all = walkdir::WalkDir::new(self.root.path())
            .into_iter()
            .filter_entry(|it| it.file_name() != "helpers");
        let files =
            all.flatten().filter(|it| it.file_type().is_file()).map(walkdir::DirEntry::into_path);
        let children = self.children().into_iter().flat_map(|child| {
            ["environ", "cmdline"].map(|file| format!("/proc/{}/{file}", child.pid).into())
        });
        for file in files.chain(children) {
            let content = fs::read(&file).unwrap_or_default();
            assert!(
                memchr::memmem::find(&content, secret.as_bytes()).is_none(),
                "it is in {file:?}"
            );
        }
    }

    /// The status with which `sarctl wait` exits as `code`.
    pub fn wait(&self, run: &str, code: i32) -> Value {
        let waited = self.sarctl(&["--json", "wait", run, "--timeout", "80"]);
        assert_eq!(waited.code, code, "{waited:?}\n{}", self.sarctl(&["logs", run]).stdout);
        waited.json()
    }

    pub fn events(&self, run: &str, kind: &str) -> Vec<Value> {
        let all = self.sarctl(&["--json", "events", run]).exits(0).stdout;
        let all = all.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        all.filter(|event| event["type"].as_str().unwrap().starts_with(kind)).collect()
    }

    pub fn await_event(&self, run: &str, kind: &str) {
        self.await_output(&["--json", "events", run, "--follow"], &format!(r#""type":"{kind}""#));
    }

    /// Runs `sarctl` until it has printed `text`.
    pub fn await_output(&self, arguments: &[&str], text: &str) {
        let mut follower = self.command("sarctl", arguments).spawn().unwrap();
        let mut lines =
            BufReader::new(follower.stdout.take().unwrap()).lines().map_while(Result::ok);
        let wanted = text.to_owned();
        let has_come = in_time(text, move || lines.any(|line| line.contains(&wanted)));
        follower.kill().and_then(|()| follower.wait()).unwrap();
        assert!(has_come, "sarctl ended without {text}");
    }

    /// Who took each turn.
    pub fn turns(&self, run: &str) -> Vec<String> {
        self.events(run, "agent.started")
            .iter()
            .map(|event| event["agent"].as_str().unwrap().into())
            .collect()
    }

    /// Starts `sard` as a child, and returns when it is ready.
    pub fn start_daemon(&mut self) {
        let mut daemon = self.command("sard", &[]).stdout(Stdio::null()).spawn().unwrap();
        let mut log = BufReader::new(daemon.stderr.take().unwrap()).lines().map_while(Result::ok);
        self.daemon = Some(daemon);
        in_time("sard to be ready", move || {
            let mut said = Vec::new();
            let is_ready = log
                .by_ref()
                .inspect(|line| said.push(line.clone()))
                .any(|line| line.contains(" ready"));
            assert!(is_ready, "sard ended: {said:#?}");
            std::thread::spawn(move || log.for_each(|line| eprintln!("sard: {line}")));
        });
    }

    /// SIGKILL, to the one that [`Self::start_daemon`] started.
    pub fn kill_daemon(&mut self) {
        let mut daemon = self.daemon.take().expect("a daemon is running");
        daemon.kill().unwrap();
        daemon.wait().unwrap();
    }

    pub fn keepers(&self) -> Vec<Process> {
        processes::beneath(self.root.path()).into_iter().filter(Process::is_keeper).collect()
    }

    /// Keepers, and whatever works in the workspace.
    pub fn children(&self) -> Vec<Process> {
        ["workspace", "data"]
            .into_iter()
            .flat_map(|dir| processes::beneath(&self.path(dir)))
            .collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        match self.daemon {
            Some(_) => self.kill_daemon(),
            None => drop(self.command("sarctl", &["daemon", "stop"]).output()),
        }
        processes::beneath(self.root.path()).iter().for_each(Process::kill);
    }
}

impl Finished {
    pub fn of(child: Child) -> Self {
        let output = in_time("a command to end", || child.wait_with_output().unwrap());
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
