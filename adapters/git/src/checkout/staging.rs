//! Staging and committing.

use gix::{ObjectId, bstr::BString, objs::Kind};
use sar_actors::repository::git::Authorship;
use sar_protocols::Fault;

use super::{
    merging::{MERGE_HEAD, REVERT_HEAD, refusal},
    opened::Opened,
};
use crate::{
    error::{Result, not_found},
    files::{
        index::{Index, Update},
        scan::Scan,
    },
    history,
    limits::{self, MAX_FILE_BYTES},
    paths,
};

const STRANDED_HINT: &str = "Move them out of the submodule's folder, or delete them. \
    If they are only a fetched copy, list the folder in `.git/info/exclude`.";

impl Opened<'_> {
    pub fn stage(&self, typed: &[String]) -> Result {
        let chosen = paths::parse_all(typed)?;
        let (mut index, Scan { mut suspects, .. }) = self.survey_to_change()?;
        suspects.retain(|path| is_chosen(path, &chosen));
        for path in &chosen {
            if index.knows(path) || suspects.iter().any(|it| paths::is_within(it, path)) {
                continue;
            }
            if self.root.kind(path)?.is_some() {
                let hint = "Use `git add --force` for an ignored file.";
                let message = format!("{path} is ignored, or holds nothing that Git can store");
                return Err(Fault::invalid(message, hint).into());
            }
            self.check_is_in_head(path)?;
        }
        self.add(&mut index, &suspects)?;
        index.save(&self.git)
    }

    pub fn unstage(&self, typed: &[String]) -> Result {
        let chosen = paths::parse_all(typed)?;
        let (mut index, _) = self.survey_to_change()?;
        let mut edits = self.edits_back_to_head(&index)?;
        edits.retain(|edit| is_chosen(&edit.path, &chosen));
        index.apply(&edits.into_iter().map(Update::from).collect::<Vec<_>>());
        index.save(&self.git)
    }

    pub fn commit(&self, everything: bool, by: &Authorship) -> Result<Option<ObjectId>> {
        let (mut index, Scan { suspects, stranded, .. }) = self.survey_to_change()?;
        let (objects, head, conflicts) = (&self.objects, self.head()?, index.conflicts());
        if everything {
            if !stranded.is_empty() {
                return Err(refusal(
                    "a submodule's files cannot be committed, as",
                    &stranded,
                    STRANDED_HINT,
                ));
            }
            self.check_for_unmarked(&index, &conflicts)?;
            self.add(&mut index, &suspects)?;
        } else if !conflicts.is_empty() {
            return Err(refusal("conflicts are unresolved", &conflicts, "Edit and stage them."));
        }
        let tree = index.tree(objects)?;

        let mut parents = vec![head];
        for merged in self.refs().list(MERGE_HEAD)? {
            // It is held if an earlier call was killed just after its commit.
            if !history::is_held(objects, merged, &[head])? {
                parents.push(merged);
            }
        }
        let mut sides = parents.clone();
        for reverted in self.refs().list(REVERT_HEAD)? {
            sides.extend(history::parents_of(objects, reverted)?);
        }
        if sides.len() > 1 || !conflicts.is_empty() {
            self.check_for_markers(tree, &sides)?;
        }

        let is_needed = parents.len() > 1 || tree != self.tree_of(head)?;
        let commit =
            is_needed.then(|| history::new_commit(objects, tree, &parents, by)).transpose()?;
        commit.map_or(Ok(()), |commit| self.keep(commit, Kind::Commit))?;
        if everything && !suspects.is_empty() {
            index.save(&self.git)?;
        }
        commit.map_or(Ok(()), |commit| self.advance(head, commit, by))?;
        self.forget_operation()?;
        Ok(commit)
    }

    fn add(&self, index: &mut Index, paths: &[BString]) -> Result {
        for path in paths {
            let bytes = self.root.stat(path)?.map_or(0, |stat| stat.st_size as u64);
            limits::check_size(bytes, MAX_FILE_BYTES, path)?;
        }
        index.apply(&self.reader(index, Some(&self.loose)).read(paths)?);
        Ok(())
    }

    /// A deletion that is staged already may be staged again.
    fn check_is_in_head(&self, path: &BString) -> Result {
        let edits = self.edits_back_to_head(&Index::load(&self.git)?)?;
        if edits.iter().any(|edit| paths::is_within(&edit.path, path)) {
            return Ok(());
        }
        Err(not_found(format!("there is no {path}"), "Name a file or a folder, without wildcards."))
    }
}

fn is_chosen(path: &[u8], chosen: &[BString]) -> bool {
    chosen.iter().any(|dir| paths::is_within(path, dir))
}
