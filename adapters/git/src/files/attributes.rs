//! What `.gitattributes` asks for: line endings, `ident` and encodings. Filters are never run.

use std::{collections::HashSet, path::Path};

use gix::{
    attrs::{
        Search, StateRef,
        search::{MetadataCollection, Outcome},
    },
    bstr::{BStr, BString, ByteSlice},
    filter::plumbing::{
        Pipeline,
        pipeline::{CrlfRoundTripCheck, Options},
    },
    glob::pattern::Case,
};

use crate::{
    error::{Error, Result, unless_damaged},
    folder::Folder,
    limits::MAX_METADATA_BYTES,
    objects::HASH,
    paths,
};

pub const FILE: &[u8] = b".gitattributes";
const USUAL_MARKER_SIZE: usize = 7;

/// It is given no driver, so it has no program to run.
pub fn pipeline() -> Pipeline {
    let options = Options { crlf_roundtrip_check: CrlfRoundTripCheck::Skip, ..Default::default() };
    Pipeline::new(Default::default(), HASH, options)
}

pub fn built_in(names: &mut MetadataCollection) -> Result<Search> {
    Ok(Search::new_globals(None::<&Path>, &mut Vec::new(), names)?)
}

pub struct Attributes<'a> {
    rules: Rules<'a>,
    pipeline: Pipeline,
}

struct Rules<'a> {
    root: &'a Folder,
    loaded_dirs: HashSet<BString>,
    names: MetadataCollection,
    in_tree: Search,
    overrides: Search,
}

impl<'a> Attributes<'a> {
    pub fn new(root: &'a Folder) -> Result<Self> {
        let (mut names, mut overrides) = (MetadataCollection::default(), Search::default());
        let in_tree = built_in(&mut names)?;
        if let Some(content) = root.read(b".git/info/attributes", MAX_METADATA_BYTES)? {
            overrides.add_patterns_buffer(&content, "attributes".into(), None, &mut names, true)?;
        }
        let rules = Rules { root, loaded_dirs: HashSet::new(), names, in_tree, overrides };
        Ok(Self { rules, pipeline: pipeline() })
    }

    /// `None` if Git stores it as it is. `stored` gives what the index has for this path.
    pub fn clean(
        &mut self,
        path: &[u8],
        content: &[u8],
        stored: impl Fn() -> Result<Option<Vec<u8>>>,
    ) -> Result<Option<Vec<u8>>> {
        self.rules.load_above(path)?;
        let outcome = self.pipeline.convert_to_git(
            content,
            paths::as_os_path(path),
            &mut |path, found| self.rules.find(path, found),
            &mut |buffer| Ok(stored()?.map(|stored| *buffer = stored)),
        );
        // A file that is not in the encoding that it claims must still be saved.
        let cleaned = unless_damaged(outcome.map_err(Error::from))?.and_then(|it| it.as_bytes());
        Ok(cleaned.filter(|cleaned| *cleaned != content).map(<[u8]>::to_vec))
    }

    pub fn smudge(&mut self, path: &[u8], stored: Vec<u8>) -> Result<Vec<u8>> {
        self.rules.load_above(path)?;
        let outcome = self.pipeline.convert_to_worktree(
            &stored,
            path.as_bstr(),
            &mut |path, found| self.rules.find(path, found),
            Default::default(),
        );
        let changed = unless_damaged(outcome.map_err(Error::from))?.filter(|it| it.is_changed());
        let smudged = changed.and_then(|it| it.as_bytes().map(<[u8]>::to_vec));
        Ok(smudged.unwrap_or(stored))
    }

    /// The filter that Git would run.
    pub fn filter(&mut self, path: &[u8]) -> Result<Option<String>> {
        self.read(path, "filter", |state| match state {
            StateRef::Value(name) => Some(name.as_bstr().to_string()),
            _ => None,
        })
    }

    pub fn marker_size(&mut self, path: &[u8]) -> Result<usize> {
        let size = self.read(path, "conflict-marker-size", |state| match state {
            StateRef::Value(size) => size.as_bstr().to_str().ok()?.parse::<usize>().ok(),
            _ => None,
        })?;
        Ok(size.filter(|size| *size > 0).unwrap_or(USUAL_MARKER_SIZE))
    }

    pub fn merges_as_text(&mut self, path: &[u8]) -> Result<bool> {
        let is_binary = self.read(path, "merge", |state| match state {
            StateRef::Value(driver) => Some(driver.as_bstr() == "binary"),
            state => Some(matches!(state, StateRef::Unset)),
        })?;
        Ok(is_binary != Some(true))
    }

    fn read<T>(
        &mut self,
        path: &[u8],
        name: &'static str,
        interpret: impl Fn(StateRef) -> Option<T>,
    ) -> Result<Option<T>> {
        self.rules.load_above(path)?;
        let mut found = Outcome::default();
        found.initialize_with_selection(&self.rules.names, [name]);
        self.rules.find(path.as_bstr(), &mut found);
        Ok(found.iter_selected().find_map(|it| interpret(it.assignment.state)))
    }
}

impl Rules<'_> {
    /// A later list wins, and each applies only beneath its folder, so outer ones go first.
    fn load_above(&mut self, path: &[u8]) -> Result {
        for dir in paths::root_and_ancestors(path) {
            if !self.loaded_dirs.insert(dir.into()) {
                continue;
            }
            let file = paths::join(dir, FILE);
            if let Some(content) = self.root.read(&file, MAX_METADATA_BYTES)? {
                let (source, root) = (paths::as_os_path(&file).into(), Some(Path::new("")));
                let names = &mut self.names;
                self.in_tree.add_patterns_buffer(&content, source, root, names, dir.is_empty())?;
            }
        }
        Ok(())
    }

    fn find(&self, path: &BStr, found: &mut Outcome) {
        found.initialize(&self.names);
        for search in [&self.overrides, &self.in_tree] {
            if !found.is_done() {
                search.pattern_matching_relative_path(path, Case::Sensitive, Some(false), found);
            }
        }
    }
}
