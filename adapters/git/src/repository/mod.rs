//! The bare repository, which only SAR writes.

mod copy;
mod export;
mod layout;
mod write_back;

use std::{collections::HashSet, path::Path};

use gix::{ObjectId, bstr::BString, objs::Kind};
use sar_actors::repository::git::{Authorship, Checkout, Merge, Repository};
use sar_protocols::{
    Fault, Issue,
    api::git::{Change, CommitId},
};

pub use self::{
    copy::copy,
    layout::{SOURCE_IGNORES_FILE, recover},
};
use crate::{
    checkout::AgentCheckout,
    error::{Result, attempt},
    exclusive::Exclusive,
    folder::Folder,
    history, limits, merge,
    objects::{Batch, Objects},
    patch, paths,
    refs::{self, BRANCHES, Refs},
    tree::{self, Edit, Leaf},
};

#[derive(Clone)]
pub struct Bare {
    pub folder: Folder,
}

impl Bare {
    pub fn refs(&self) -> Refs<'_> {
        Refs(&self.folder)
    }

    pub fn objects(&self) -> Result<Objects> {
        Objects::open(self.folder.path())
    }

    /// Makes a commit durable here, with all that it needs.
    pub fn store(&self, objects: &Objects, commit: ObjectId) -> Result {
        let batch = Batch::new(&self.folder)?;
        objects.copy_to_repository(commit, &batch)?;
        batch.commit()
    }

    pub fn swap_ref(&self, name: &str, from: Option<ObjectId>, to: ObjectId) -> Result {
        refs::check_name(name)?;
        let _turn = self.refs_turn();
        let current = self.refs().get(name.as_bytes())?;
        if current != from && current != Some(to) {
            let place = |id: Option<ObjectId>| id.map_or("absent".into(), |id| format!("at {id}"));
            let message = format!("{name} is {}, not {}", place(current), place(from));
            return Err(Fault::conflict(message, "Start again from where it is now.").into());
        }
        if current.is_none() {
            self.check_room_for(name)?;
        }
        // Written even if it is there already, since the call that put it there may not have synced.
        self.folder.write_durably(name.as_bytes(), &refs::line(to))
    }

    fn check_room_for(&self, name: &str) -> Result {
        let nests = |other: &BString| {
            paths::is_within(other, name.as_bytes()) || paths::is_within(name.as_bytes(), other)
        };
        self.refs().all()?.into_keys().find(nests).map_or(Ok(()), |other| {
            let message = format!("{name} cannot exist beside {other}");
            Err(Fault::conflict(message, "Choose a name that is not a folder of another.").into())
        })
    }

    /// Readers take it too, so that none reports a value that is not yet on disk.
    fn refs_turn(&self) -> Exclusive {
        Exclusive::wait_for(&self.folder.path().join("refs"))
    }

    fn run<T>(
        &self,
        doing: &str,
        work: impl FnOnce(&Objects) -> Result<T>,
    ) -> std::result::Result<T, Fault> {
        attempt(doing, self.folder.path(), || work(&self.objects()?))
    }
}

fn tree_of(objects: &Objects, commit: &str) -> Result<ObjectId> {
    history::tree_of(objects, history::find(objects, commit)?)
}

fn edits(objects: &Objects, from: &str, to: &str, skipped: &[&str]) -> Result<Vec<Edit>> {
    let skipped = paths::parse_all(skipped)?;
    let mut edits = tree::diff(objects, tree_of(objects, from)?, tree_of(objects, to)?)?;
    edits.retain(|edit| !skipped.iter().any(|dir| paths::is_within(&edit.path, dir)));
    Ok(edits)
}

type Outcome<T> = std::result::Result<T, Fault>;

impl Repository for Bare {
    fn head(&self, name: &str) -> Outcome<Option<CommitId>> {
        attempt("read a ref of", self.folder.path(), || {
            refs::check_name(name)?;
            let _turn = self.refs_turn();
            Ok(self.refs().get(name.as_bytes())?.map(|id| id.to_string()))
        })
    }

    fn move_ref(&self, name: &str, from: Option<&CommitId>, to: &CommitId) -> Outcome<()> {
        self.run("move a ref of", |objects| {
            let from = from.map(|from| history::find(objects, from)).transpose()?;
            self.swap_ref(name, from, history::find(objects, to)?)
        })
    }

    fn holds(&self, tip: &CommitId, commit: &CommitId) -> Outcome<bool> {
        self.run("read the history of", |objects| {
            let tip = history::find(objects, tip)?;
            let commit = history::try_find(objects, commit)?;
            commit.map_or(Ok(false), |commit| history::is_held(objects, commit, &[tip]))
        })
    }

    fn unmerged(&self, tip: &CommitId) -> Outcome<Vec<String>> {
        self.run("read the history of", |objects| {
            let merged = history::walk(objects, history::find(objects, tip)?, None)?;
            let merged = merged.collect::<Result<HashSet<_>>>()?;
            let mut open = self.refs().all()?;
            open.retain(|name, id| name.starts_with(BRANCHES.as_bytes()) && !merged.contains(id));
            let mut names = Vec::new();
            for (name, id) in &open {
                let others: Vec<_> = open.values().copied().filter(|other| other != id).collect();
                if !history::is_held(objects, *id, &others)? {
                    names.push(name.to_string());
                }
            }
            Ok(names)
        })
    }

    fn merge(&self, target: &CommitId, work: &CommitId, by: &Authorship) -> Outcome<Merge> {
        self.run("merge in", |objects| {
            let parents = [history::find(objects, target)?, history::find(objects, work)?];
            let merged = merge::commits(objects, parents[0], parents[1])?;
            if let Some(conflicts) = merged.conflicts {
                return Ok(Merge::Conflicts(conflicts.paths));
            }
            let commit = history::new_commit(objects, merged.tree, &parents, by)?;
            self.store(objects, commit)?;
            Ok(Merge::Clean(commit.to_string()))
        })
    }

    fn read(&self, commit: &CommitId, path: &str, max_bytes: u64) -> Outcome<Option<Vec<u8>>> {
        self.run("read a file of", |objects| {
            let leaf = tree::leaf_at(objects, tree_of(objects, commit)?, &paths::parse(path)?)?;
            let Some(Leaf { id, .. }) = leaf.filter(Leaf::is_file) else { return Ok(None) };
            limits::check_size(objects.header(&id)?.map_or(0, |it| it.size), max_bytes, path)?;
            objects.read(&id, Kind::Blob).map(Some)
        })
    }

    fn changes(&self, from: &CommitId, to: &CommitId) -> Outcome<Vec<Change>> {
        self.run("compare commits of", |objects| {
            Ok(edits(objects, from, to, &[])?.iter().map(Edit::to_change).collect())
        })
    }

    fn diff(&self, from: &CommitId, to: &CommitId, skipped: &[&str]) -> Outcome<String> {
        self.run("compare commits of", |objects| {
            patch::between_stored(objects, &edits(objects, from, to, skipped)?)
        })
    }

    fn export(&self, commit: &CommitId, dir: &Path) -> Outcome<()> {
        attempt("export to", dir, || {
            let objects = self.objects()?;
            export::export(&objects, tree_of(&objects, commit)?, dir)
        })
    }

    fn write_back(
        &self,
        from: &CommitId,
        to: &CommitId,
        skipped: &[&str],
        dir: &Path,
    ) -> Outcome<std::result::Result<Vec<Change>, Vec<Issue>>> {
        attempt("write back to", dir, || {
            let objects = self.objects()?;
            write_back::write_back(&objects, edits(&objects, from, to, skipped)?, dir)
        })
    }

    fn checkout(&self, dir: &Path) -> Box<dyn Checkout> {
        Box::new(AgentCheckout::new(self.clone(), dir))
    }
}
