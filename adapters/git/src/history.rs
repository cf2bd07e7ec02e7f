//! Commits, and how they descend from each other.

use gix::{
    ObjectId,
    actor::Signature,
    date::Time,
    objs::{Commit, CommitRef, Kind, TagRef, Write},
    revision::plumbing::{Graph, merge_base},
    traverse::commit::{
        Simple,
        simple::{CommitTimeOrder, Sorting},
    },
};
use sar_actors::repository::git::Authorship;
use sar_protocols::{Timestamp, api::git::CommitSummary};

use crate::{
    error::{Error, Result, not_found},
    objects::{HASH, Objects},
};

pub const ADDRESS: &str = "agent@sar.invalid";

pub fn signature(by: &Authorship) -> Signature {
    let name = by.author.replace(|it: char| it.is_control() || "<>".contains(it), "");
    let name = Some(name.trim()).filter(|name| !name.is_empty()).unwrap_or("SAR");
    let time = Time::new((by.at.0 / 1000) as i64, 0);
    Signature { name: name.into(), email: ADDRESS.into(), time }
}

pub fn new_commit(
    objects: &Objects,
    tree: ObjectId,
    parents: &[ObjectId],
    by: &Authorship,
) -> Result<ObjectId> {
    Ok(objects.write(&Commit {
        tree,
        parents: parents.into(),
        author: signature(by),
        committer: signature(by),
        encoding: None,
        message: format!("{}\n", by.message.replace('\0', "").trim_end()).into(),
        extra_headers: Vec::new(),
    })?)
}

pub fn is_published(objects: &Objects, commit: ObjectId) -> Result<bool> {
    Ok(objects.header_in_repository(&commit)?.is_some_and(|header| header.kind == Kind::Commit))
}

/// The commit of the repository that has this id.
pub fn try_find(objects: &Objects, hex: &str) -> Result<Option<ObjectId>> {
    let Ok(id) = ObjectId::from_hex(hex.as_bytes()) else { return Ok(None) };
    Ok(is_published(objects, id)?.then_some(id))
}

pub fn find(objects: &Objects, hex: &str) -> Result<ObjectId> {
    let hint = "Give the full id of a commit that has been published.";
    try_find(objects, hex)?
        .ok_or_else(|| not_found(format!("the repository has no commit {hex:?}"), hint))
}

/// The commit that `id` is, or is a tag of.
pub fn peel(objects: &Objects, mut id: ObjectId) -> Result<ObjectId> {
    loop {
        match objects.header(&id)?.map(|header| header.kind) {
            Some(Kind::Commit) => return Ok(id),
            Some(Kind::Tag) => {
                id = TagRef::from_bytes(&objects.read(&id, Kind::Tag)?, HASH)?.target()
            }
            _ => return Err(Error::Damaged(format!("{id} is not a commit"))),
        }
    }
}

pub fn tree_of(objects: &Objects, commit: ObjectId) -> Result<ObjectId> {
    inspect(objects, commit, |commit| Ok(commit.tree()))
}

pub fn parents_of(objects: &Objects, commit: ObjectId) -> Result<Vec<ObjectId>> {
    inspect(objects, commit, |commit| Ok(commit.parents().collect()))
}

pub fn summary(objects: &Objects, id: ObjectId) -> Result<CommitSummary> {
    inspect(objects, id, |commit| {
        let author = commit.author()?;
        Ok(CommitSummary {
            id: id.to_string(),
            parents: commit.parents().map(|parent| parent.to_string()).collect(),
            author: author.name.to_string(),
            at: Timestamp(u64::try_from(author.seconds()).unwrap_or(0).saturating_mul(1000)),
            message: commit.message.to_string().trim_end().into(),
        })
    })
}

/// Whether `commit` is one of `tips`, or an ancestor of one.
pub fn is_held(objects: &Objects, commit: ObjectId, tips: &[ObjectId]) -> Result<bool> {
    if tips.is_empty() || tips.contains(&commit) {
        return Ok(!tips.is_empty());
    }
    let bases = merge_base(commit, tips, &mut Graph::new(objects, None))?;
    Ok(bases.is_some_and(|bases| bases.contains(&commit)))
}

/// Newest first, without what `hidden` holds.
pub fn walk(
    objects: &Objects,
    tip: ObjectId,
    hidden: Option<ObjectId>,
) -> Result<impl Iterator<Item = Result<ObjectId>>> {
    let order = Sorting::ByCommitTime(CommitTimeOrder::NewestFirst);
    let commits = Simple::new([tip], objects).sorting(order)?.hide(hidden)?;
    Ok(commits.map(|commit| Ok(commit?.id)))
}

fn inspect<T>(
    objects: &Objects,
    commit: ObjectId,
    look: impl FnOnce(CommitRef) -> Result<T>,
) -> Result<T> {
    look(CommitRef::from_bytes(&objects.read(&commit, Kind::Commit)?, HASH)?)
}
