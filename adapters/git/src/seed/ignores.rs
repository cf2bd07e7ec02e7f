//! The ignore rules that apply to a source from outside it, rewritten to hold at its top.

use std::collections::BTreeSet;

use gix::{bstr::ByteSlice, glob::wildmatch};

use crate::{
    error::Result, files::scan::IGNORE_FILE, folder::Folder, limits::MAX_METADATA_BYTES, paths,
};

/// For the source at `prefix` in `root`, whose repository is `git`. The weakest come first.
pub fn inherited(git: &Folder, root: &Folder, prefix: &[u8]) -> Result<Vec<u8>> {
    let way: Vec<_> = prefix.split_str("/").filter(|name| !name.is_empty()).collect();
    let mut lists = vec![(git.read(b"info/exclude", MAX_METADATA_BYTES)?, &way[..])];
    for depth in 0..way.len() {
        let file = paths::join(&way[..depth].join(&b'/'), IGNORE_FILE);
        lists.push((root.read(&file, MAX_METADATA_BYTES)?, &way[depth..]));
    }
    let mut rules = Vec::new();
    for (list, way) in lists {
        for rule in list.unwrap_or_default().lines().flat_map(|line| rewritten(line, way)) {
            rules.extend(rule);
            rules.push(b'\n');
        }
    }
    Ok(rules)
}

/// What a line says about the folder that `way` leads to from its list.
fn rewritten(line: &[u8], way: &[&[u8]]) -> Vec<Vec<u8>> {
    let trimmed = line.trim_ascii_end();
    if trimmed.is_empty() || line.starts_with(b"#") {
        return Vec::new();
    }
    let rule = if trimmed.ends_with(b"\\") { line } else { trimmed };
    let (negation, pattern) = rule.split_at(rule.starts_with(b"!").into());
    let (pattern, slash) = pattern.split_at(pattern.len() - usize::from(pattern.ends_with(b"/")));
    if !pattern.contains(&b'/') {
        return vec![rule.into()];
    }
    let parts: Vec<_> = pattern.split_str("/").filter(|part| !part.is_empty()).collect();
    // How many parts can be used up on the way. `**` takes any number of folders.
    let mut used = BTreeSet::from([0]);
    for name in way {
        let mut next = BTreeSet::new();
        for start in used {
            for (at, part) in parts.iter().enumerate().skip(start) {
                if *part != b"**" {
                    let is_match =
                        wildmatch(part.as_bstr(), name.as_bstr(), wildmatch::Mode::empty());
                    next.extend(is_match.then_some(at + 1));
                    break;
                }
                next.insert(at);
            }
        }
        used = next;
    }
    let rests = used.into_iter().filter(|at| *at < parts.len()).map(|at| parts[at..].join(&b'/'));
    rests.map(|rest| [negation, b"/", &rest[..], slash].concat()).collect()
}
