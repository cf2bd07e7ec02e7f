use std::collections::{HashMap, HashSet};

use super::{Report, numbered};
use crate::workflow::file::WorkflowFile;

const ROOT: &str = "root";

pub fn check(file: &WorkflowFile, report: &mut Report) {
    let Some(tree) = &file.search_tree else { return };
    let mut children: HashMap<&str, Vec<&str>> = HashMap::new();
    for direction in &tree.directions {
        children.entry(&direction.parent_id).or_default().push(&direction.id);
    }
    let (mut rooted, mut frontier) = (HashSet::new(), vec![ROOT]);
    while let Some(id) = frontier.pop() {
        rooted.insert(id);
        frontier.extend(children.remove(id).into_iter().flatten());
    }

    let ids: HashSet<_> = tree.directions.iter().map(|d| &*d.id).chain([ROOT]).collect();
    let mut seen = HashSet::from([ROOT.to_owned()]);
    for (at, direction) in numbered("searchTree.directions", &tree.directions) {
        report.require_new(&format!("{at}.id"), &direction.id, &mut seen);
        let at = format!("{at}.parentId");
        if !ids.contains(&*direction.parent_id) {
            report.unknown(&at, "a direction", &direction.parent_id, ids.iter().copied());
        } else if !rooted.contains(&*direction.id) {
            report.add(&at, "does not lead up to `root`");
        }
    }
}
