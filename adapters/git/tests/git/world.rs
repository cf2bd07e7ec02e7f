//! Scratch folders, a repository made from one, and plain `git` to look at them.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::Arc,
};

use sar_actors::repository::git::{Authorship, Checkout, Git, Merge, Repository, Rescue, Seed};
use sar_git::Gitoxide;
use sar_protocols::{
    Issue, Timestamp,
    api::git::{Change, CommitId},
};
use tempfile::TempDir;

pub const MAIN: &str = "refs/heads/main";
pub const RESCUED: &str = "refs/rescue/ann";
pub const POEM: &str = "one\ntwo\nthree\nfour\nfive\nsix\nseven\n";

pub fn by(message: &str) -> Authorship {
    Authorship { author: "Ann".into(), message: message.into(), at: Timestamp(1_700_000_000_000) }
}

pub fn rescue() -> Rescue {
    Rescue { name: RESCUED.into(), by: by("Save leftovers") }
}

pub fn seed_of(source: &Dir) -> Seed {
    let source = Some(source.0.clone());
    Seed { source, selection: Vec::new(), overlay: None, authorship: by("Start") }
}

pub fn clean(merge: Merge) -> CommitId {
    match merge {
        Merge::Clean(commit) => commit,
        Merge::Conflicts(paths) => panic!("conflicts in {paths:?}"),
    }
}

pub fn conflicts(paths: &[&str]) -> Merge {
    Merge::Conflicts(strings(paths))
}

pub fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

pub fn listed(changes: &[Change]) -> Vec<String> {
    changes.iter().map(|change| format!("{} {}", change.kind, change.path)).collect()
}

pub fn paths_of(issues: &[Issue]) -> Vec<&str> {
    issues.iter().map(|issue| issue.path.as_str()).collect()
}

pub struct Dir(pub PathBuf);

impl Dir {
    pub fn at(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }

    pub fn sub(&self, path: &str) -> Self {
        Self(self.at(path))
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.at(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) -> &Self {
        self.delete(path);
        symlink(target, self.at(path)).unwrap();
        self
    }

    pub fn fifo(&self, path: &str) -> &Self {
        self.delete(path);
        rustix::fs::mkfifoat(rustix::fs::CWD, self.at(path), 0o644.into()).unwrap();
        self
    }

    pub fn chmod(&self, path: &str, mode: u32) -> &Self {
        fs::set_permissions(self.at(path), fs::Permissions::from_mode(mode)).unwrap();
        self
    }

    pub fn delete(&self, path: &str) -> &Self {
        let _ = fs::remove_file(self.at(path)).or_else(|_| fs::remove_dir_all(self.at(path)));
        self
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.at(path)).unwrap()
    }

    pub fn mode(&self, path: &str) -> u32 {
        self.at(path).metadata().unwrap().permissions().mode() & 0o777
    }

    pub fn has(&self, path: &str) -> bool {
        self.at(path).symlink_metadata().is_ok()
    }

    /// Every name, size and time beneath it.
    pub fn fingerprint(&self) -> String {
        let listing = Command::new("find").arg(&self.0).args(["-printf", "%p %s %C@\n"]).output();
        String::from_utf8_lossy(&listing.unwrap().stdout).into()
    }

    /// The words of `arguments` are split at spaces.
    pub fn try_git(&self, arguments: &str) -> Output {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        git.env("HOME", self.at("no-home"))
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_EDITOR", "true");
        git.current_dir(&self.0).args(arguments.split(' ')).output().unwrap()
    }

    pub fn git(&self, arguments: &str) -> String {
        let output = self.try_git(arguments);
        assert!(output.status.success(), "git {arguments}: {output:?}");
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    }

    /// Makes it a user's repository, with all that it holds committed.
    pub fn init(&self) -> &Self {
        for arguments in ["init", "config user.name User", "config user.email user@example.org"] {
            self.git(arguments);
        }
        self.git("add -A");
        self.git("commit -m First");
        self
    }

    pub fn fsck(&self) {
        self.git("fsck --strict");
    }
}

pub fn scratch() -> (TempDir, Dir) {
    let guard = TempDir::new().unwrap();
    let dir = Dir(guard.path().into());
    (guard, dir)
}

pub struct World {
    pub top: Dir,
    pub source: Dir,
    pub bare: Dir,
    pub repository: Arc<dyn Repository>,
    pub first: CommitId,
    pub issues: Vec<Issue>,
    _guard: TempDir,
}

impl World {
    pub fn with(files: &[(&str, &str)]) -> Self {
        Self::seeded(|source| {
            for (path, content) in files {
                source.write(path, content);
            }
            seed_of(source)
        })
    }

    pub fn seeded(prepare: impl FnOnce(&Dir) -> Seed) -> Self {
        let (_guard, top) = scratch();
        let (source, bare) = (top.sub("source"), top.sub("repository.git"));
        fs::create_dir(&source.0).unwrap();
        let (first, issues) = Gitoxide.create(&bare.0, &prepare(&source)).unwrap();
        let repository = Gitoxide.open(&bare.0).unwrap();
        Self { top, source, bare, repository, first, issues, _guard }
    }

    pub fn checkout(&self, name: &str) -> (Box<dyn Checkout>, Dir) {
        let dir = self.top.sub(name);
        let checkout = self.repository.checkout(&dir.0);
        assert_eq!(checkout.begin(name, &self.first, &rescue()).unwrap(), None);
        (checkout, dir)
    }

    /// A published child of the first commit, on a branch of this name.
    pub fn commit(&self, name: &str, edit: impl FnOnce(&Dir) -> &Dir) -> CommitId {
        let (checkout, dir) = self.checkout(name);
        edit(&dir);
        checkout.commit(true, &by(name)).unwrap().unwrap();
        let commit = checkout.publish().unwrap();
        self.repository.move_ref(&format!("refs/heads/{name}"), None, &commit).unwrap();
        commit
    }

    pub fn files(&self, commit: &str) -> Vec<String> {
        self.bare.git(&format!("ls-tree -r --name-only {commit}")).lines().map(Into::into).collect()
    }

    pub fn show(&self, commit: &str, path: &str) -> String {
        self.bare.git(&format!("show {commit}:{path}"))
    }
}
