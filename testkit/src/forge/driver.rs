//! The ports to a forge, as a run and the account library use them, for synchronous tests.

use std::{
    fmt::Debug,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use sar_actors::repository::forge::{
    Access, Application, Authority, Forge, Forges, NewPull, Place, Remote, Setback, Tokens,
    WebLogin,
};
use sar_forge::StandardForges;
use sar_protocols::{Fault, api::git::CommitId};
use secrecy::SecretString;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use url::Url;

use super::{TestForge, git};
use crate::PATIENCE;

pub fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

pub fn new_pull<'a>(marker: &'a str, head: &'a str) -> NewPull<'a> {
    NewPull { marker, head, base: "main", title: "A change", body: "It is needed." }
}

#[track_caller]
pub fn failure(outcome: Result<impl Debug, Setback>) -> Fault {
    match outcome {
        Err(Setback::Failed(fault)) => fault,
        other => panic!("expected a lasting failure, but got {other:?}"),
    }
}

/// One run's bare repository and its forge.
pub struct Driver {
    pub forge: Arc<dyn Forge>,
    /// The repository's, unlike any other driver's.
    pub name: String,
    pub remote: Option<Remote>,
    pub local: PathBuf,
    /// The first commit, where the local `main` stays.
    pub root: CommitId,
    dir: TempDir,
    runtime: Runtime,
}

impl Driver {
    /// With nothing on the forge yet.
    pub fn new(site: &dyn TestForge) -> Self {
        let dir = TempDir::new().unwrap();
        let local = dir.path().join("run.git");
        git(dir.path(), &["init", "--bare", "--initial-branch=main", "run.git"]);
        let tree = git(&local, &["mktree"]);
        let root = git(&local, &["commit-tree", &tree, "-m", "Begin"]);
        git(&local, &["update-ref", "refs/heads/main", &root]);
        let name = format!("run-{:x}", fastrand::u64(..));
        let forge = connect(site, site.token());
        Self { forge, name, remote: None, local, root, dir, runtime: runtime() }
    }

    /// With its repository created and `main` pushed.
    pub fn started(site: &dyn TestForge) -> Self {
        let mut driver = Self::new(site);
        driver.remote = Some(driver.create("run").unwrap());
        driver.push(&driver.root, "main").unwrap();
        driver
    }

    pub fn use_token(&mut self, site: &dyn TestForge, token: &str) {
        self.forge = connect(site, token);
    }

    pub fn place(&self) -> Place<'_> {
        Place { local: &self.local, remote: self.remote.as_ref() }
    }

    pub fn wait<T>(&self, call: impl Future<Output = T>) -> T {
        self.runtime.block_on(call)
    }

    pub fn create(&self, marker: &str) -> Result<Remote, Setback> {
        self.wait(self.forge.create_repository(&self.name, true, marker)).map(Option::unwrap)
    }

    pub fn push(&self, commit: &CommitId, branch: &str) -> Result<(), Setback> {
        self.wait(self.forge.push(self.place(), commit, branch))
    }

    pub fn fetch(&self, branch: &str) -> Result<Option<CommitId>, Setback> {
        self.wait(self.forge.fetch(self.place(), branch))
    }

    pub fn open(&self, pull: &NewPull) -> Result<u64, Setback> {
        self.wait(self.forge.open_pull(self.place(), pull)).map(|pull| pull.unwrap().number)
    }

    pub fn update(&self, number: u64, pull: &NewPull) -> Result<(), Setback> {
        self.wait(self.forge.update_pull(self.place(), number, pull))
    }

    pub fn close(&self, number: u64) -> Result<(), Setback> {
        self.wait(self.forge.close_pull(self.place(), number))
    }

    pub fn merge(&self, number: u64, head: &CommitId) -> Result<(), Setback> {
        self.wait(self.forge.merge_pull(self.place(), number, head))
    }

    /// Calls again while the forge is not ready, as the merge queue does.
    pub fn land(&self, number: u64, head: &CommitId) -> Result<(), Setback> {
        let began = Instant::now();
        loop {
            match self.merge(number, head) {
                Err(Setback::Unreachable(_)) if began.elapsed() < PATIENCE => {}
                outcome => return outcome,
            }
        }
    }

    /// A commit that no ref names.
    pub fn commit(&self, parent: &str, file: &str, text: &str) -> CommitId {
        let content = self.dir.path().join("content");
        fs::write(&content, text).unwrap();
        let blob = self.git(&["hash-object", "-w", content.to_str().unwrap()]);
        self.git(&["read-tree", parent]);
        self.git(&["update-index", "--add", "--cacheinfo", "100644", &blob, file]);
        self.git(&["commit-tree", &self.git(&["write-tree"]), "-p", parent, "-m", "Change"])
    }

    /// Pushes a branch that writes its own name to `file`, and opens a pull request marked likewise.
    pub fn propose(&self, branch: &str, file: &str) -> (u64, CommitId) {
        let head = self.commit(&self.root, file, branch);
        self.push(&head, branch).unwrap();
        (self.open(&new_pull(branch, branch)).unwrap(), head)
    }

    /// The commits that the merges in the forge's `main` have brought in, oldest first.
    pub fn merged_heads(&self) -> Vec<CommitId> {
        let main = self.fetch("main").unwrap().unwrap();
        let parents =
            self.git(&["log", "--reverse", "--first-parent", "--merges", "--format=%P", &main]);
        parents.lines().map(|line| line.split(' ').nth(1).unwrap().into()).collect()
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        git(&self.local, arguments)
    }

    /// It holds the repository, and goes with the driver.
    pub fn scratch(&self) -> &Path {
        self.dir.path()
    }
}

fn connect(site: &dyn TestForge, token: &str) -> Arc<dyn Forge> {
    let access = Access { provider: site.provider(), url: site.url().into(), token: token.into() };
    StandardForges::default().connect(Some(access))
}

/// One user's signing in.
pub struct Login {
    pub authority: Arc<dyn Authority>,
    pub app: Application,
    pub web: WebLogin,
    runtime: Runtime,
}

impl Login {
    pub fn new(site: &dyn TestForge) -> Self {
        let web = WebLogin {
            redirect_url: "http://127.0.0.1/callback".into(),
            state: "some-state".into(),
            verifier: "a-verifier-of-at-least-forty-three-characters".into(),
        };
        let authority = StandardForges::default().authority(site.provider(), site.url());
        Self { authority, app: site.application(&web.redirect_url), web, runtime: runtime() }
    }

    pub fn wait<T>(&self, call: impl Future<Output = T>) -> T {
        self.runtime.block_on(call)
    }

    pub fn owner_of(&self, token: &SecretString) -> Result<String, Setback> {
        self.wait(self.authority.user(token)).map(|user| user.login)
    }

    /// The code that the browser comes back with.
    pub fn authorise(&self, site: &dyn TestForge) -> String {
        let callback = site.authorise(&self.authority.authorisation_url(&self.app, &self.web));
        let callback = Url::parse(&callback).unwrap();
        let field = |name| callback.query_pairs().find(|(key, _)| key == name).unwrap().1;
        assert_eq!(field("state"), self.web.state);
        field("code").into()
    }

    pub fn redeem(&self, code: &str) -> Result<Tokens, Setback> {
        self.wait(self.authority.finish_web_login(&self.app, &self.web, code))
    }

    pub fn refresh(&self, token: &SecretString) -> Result<Tokens, Setback> {
        self.wait(self.authority.refresh(&self.app, token))
    }
}
