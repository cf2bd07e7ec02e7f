//! Finds the commit that a revision names. gix parses it, and asks here for each step.

use gix::{
    ObjectId,
    bstr::{BStr, BString, ByteSlice},
    hash::Prefix,
    objs::Kind,
    revision::plumbing::spec::{
        self,
        parse::{
            Delegate,
            delegate::{self, PeelTo, PrefixHint, ReflogLookup, SiblingBranch, Traversal},
        },
    },
};

use super::opened::Opened;
use crate::{
    error::{Error, Result, not_found, unless_damaged},
    history,
    refs::BRANCHES,
};

/// Where Git looks for a short name, in order.
const PLACES: [(&str, &str); 6] = [
    ("", ""),
    ("refs/", ""),
    ("refs/tags/", ""),
    (BRANCHES, ""),
    ("refs/remotes/", ""),
    ("refs/remotes/", "/HEAD"),
];

impl Opened<'_> {
    pub fn resolve(&self, revision: &str) -> Result<ObjectId> {
        match self.resolve_range(revision)? {
            (None, commit) => Ok(commit),
            _ => Err(unknown(revision)),
        }
    }

    /// Both ends of `A..B`, or only the second for a single revision.
    pub fn resolve_range(&self, revision: &str) -> Result<(Option<ObjectId>, ObjectId)> {
        let mut steps = Steps { checkout: self, name: None, commit: None, hidden: None };
        let parsed = unless_damaged(spec::parse(revision.into(), &mut steps).map_err(Error::from))?;
        parsed.and(steps.commit).map(|tip| (steps.hidden, tip)).ok_or_else(|| unknown(revision))
    }
}

fn unknown(revision: &str) -> Error {
    let hint = "Give a branch, a tag or a commit's id, such as `HEAD~1` or `origin/main`.";
    not_found(format!("{revision:?} names no single commit"), hint)
}

struct Steps<'a> {
    checkout: &'a Opened<'a>,
    /// The ref that was named last.
    name: Option<BString>,
    commit: Option<ObjectId>,
    hidden: Option<ObjectId>,
}

fn dead_end() -> gix::Error {
    Error::Damaged("no such commit".into()).into()
}

impl Steps<'_> {
    fn go_to(&mut self, id: Option<ObjectId>) -> gix::Result {
        self.commit = Some(history::peel(&self.checkout.objects, id.ok_or_else(dead_end)?)?);
        Ok(())
    }

    fn go_to_parent(&mut self, nth: usize) -> gix::Result {
        let parents =
            history::parents_of(&self.checkout.objects, self.commit.ok_or_else(dead_end)?)?;
        self.go_to(nth.checked_sub(1).map_or(self.commit, |at| parents.get(at).copied()))
    }
}

impl delegate::Revision for Steps<'_> {
    fn find_ref(&mut self, name: &BStr) -> gix::Result {
        gix::validate::reference::name_partial(name).map_err(|_| dead_end())?;
        for (before, after) in PLACES {
            let full = [before.as_bytes(), name, after.as_bytes()].concat();
            if let Some(id) = unless_damaged(self.checkout.refs().get(&full))?.flatten() {
                self.name = Some(full.into());
                return self.go_to(Some(id));
            }
        }
        Err(dead_end())
    }

    fn disambiguate_prefix(&mut self, prefix: Prefix, _: Option<PrefixHint>) -> gix::Result {
        self.go_to(self.checkout.objects.complete(prefix)?)
    }

    fn reflog(&mut self, query: ReflogLookup) -> gix::Result {
        let ReflogLookup::Entry(nth) = query else { return Err(dead_end()) };
        let name = self.name.take().unwrap_or(self.checkout.refs().follow(b"HEAD")?.0);
        self.go_to(self.checkout.refs().log(&name)?.get(nth).copied())
    }

    fn nth_checked_out_branch(&mut self, _: usize) -> gix::Result {
        Err(dead_end())
    }

    /// The branch of the same name in the repository, since the configuration is not read.
    fn sibling_branch(&mut self, _: SiblingBranch) -> gix::Result {
        let name = self.checkout.refs().follow(&self.name.take().unwrap_or("HEAD".into()))?.0;
        let branch = name.strip_prefix(BRANCHES.as_bytes()).ok_or_else(dead_end)?;
        self.find_ref([b"refs/remotes/origin/", branch].concat().as_bstr())
    }
}

impl delegate::Navigate for Steps<'_> {
    fn traverse(&mut self, step: Traversal) -> gix::Result {
        match step {
            Traversal::NthParent(nth) => self.go_to_parent(nth),
            Traversal::NthAncestor(count) => (0..count).try_for_each(|_| self.go_to_parent(1)),
        }
    }

    fn peel_until(&mut self, goal: PeelTo) -> gix::Result {
        match goal {
            PeelTo::ObjectKind(Kind::Commit) | PeelTo::ValidObject | PeelTo::RecursiveTagObject => {
                Ok(())
            }
            _ => Err(dead_end()),
        }
    }

    /// The newest commit whose message holds the text, taken literally.
    fn find(&mut self, text: &BStr, is_negated: bool) -> gix::Result {
        let objects = &self.checkout.objects;
        for commit in history::walk(objects, self.commit.unwrap_or(self.checkout.head()?), None)? {
            let commit = commit?;
            if history::summary(objects, commit)?.message.as_bytes().contains_str(text)
                != is_negated
            {
                return self.go_to(Some(commit));
            }
        }
        Err(dead_end())
    }

    fn index_lookup(&mut self, _: &BStr, _: u8) -> gix::Result {
        Err(dead_end())
    }
}

impl delegate::Kind for Steps<'_> {
    fn kind(&mut self, kind: spec::Kind) -> gix::Result {
        (self.hidden, self.name) = (self.commit.take(), None);
        if kind == spec::Kind::RangeBetween { Ok(()) } else { Err(dead_end()) }
    }
}

impl Delegate for Steps<'_> {
    fn done(&mut self) -> gix::Result {
        Ok(())
    }
}
