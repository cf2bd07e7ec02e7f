//! A folder's files as the next commit. The repository's index spares reading those that are as before.

use std::path::Path;

use sar_actors::repository::git::{Authorship, MAIN_BRANCH};
use sar_protocols::{Issue, api::git::CommitId};

use super::{Import, UNFIT, open};
use crate::{
    error::{Result, unless_damaged},
    exclusive::Exclusive,
    files::{
        index::{Index, Update},
        scan::{Scope, scan},
    },
    history,
    objects::Batch,
    refs::BRANCHES,
    repository::Bare,
};

pub fn checkpoint(dir: &Path, folder: &Path, by: &Authorship) -> Result<(CommitId, Vec<Issue>)> {
    let _turn = Exclusive::wait_for(dir);
    let (repository, root) = (Bare::open(dir).or_else(|_| Bare::init(dir))?, open(folder)?);
    let mut index = unless_damaged(Index::load(&repository.folder))?.unwrap_or_default();
    let found = scan(&root, &index, Scope::NOT_IGNORED)?;

    let (objects, batch) = (repository.objects()?, Batch::new(&repository.folder)?);
    let mut import = Import { objects: &objects, batch: &batch, issues: Vec::new() };
    found.unfit.iter().for_each(|path| import.note(path, UNFIT));
    // First, so that a file which is now left out does not stay as it once was.
    let removal =
        |path: &_| Update { path: Clone::clone(path), leaf: None, stat: Default::default() };
    index.apply(&Vec::from_iter(found.suspects.iter().map(removal)));
    index.apply(&import.files(&root, &found.suspects)?);
    let issues = import.issues;

    let main = format!("{BRANCHES}{MAIN_BRANCH}");
    let parent = repository.refs().get(main.as_bytes())?;
    let commit = history::new_commit(&objects, index.tree(&objects)?, parent.as_slice(), by)?;
    objects.copy_to_repository(commit, &batch)?;
    batch.commit()?;
    repository.swap_ref(&main, parent, commit)?;
    index.save(&repository.folder)?;
    Ok((commit.to_string(), issues))
}
