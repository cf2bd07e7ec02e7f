//! A group at work.

use std::collections::BTreeMap;

use sar_protocols::{
    Name,
    api::{
        Text,
        groups::{ActiveGroup, GroupStatus, PathResult},
    },
    text::clip,
};
use serde::{Deserialize, Serialize};

use super::{PathId, Run};
use crate::agent::Role;

/// `state_get` has each handoff whole.
const RESULT_CHARS: usize = 4000;

/// One passage of a token through a group. Its id is that of a path of its own, on which its Leader
/// and its integration owner work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupRun {
    pub group: Name,
    /// The path that waits for it, and the node at which it waits.
    pub parent: PathId,
    pub node: Name,
    pub assignment: Option<Text>,
    /// By node, the Leader's assignment.
    pub plan: BTreeMap<Name, Text>,
    pub results: Vec<PathResult>,
}

impl Run {
    /// The group run that a path is in; none for the root's.
    pub fn group_of(&self, path: PathId) -> Option<PathId> {
        self.paths[&path].owner
    }

    pub fn open_paths(&self, group: PathId) -> usize {
        self.paths.iter().filter(|(id, path)| path.owner == Some(group) && **id != group).count()
    }

    pub(super) fn open_group(&mut self, id: PathId, run: &GroupRun) {
        self.follow(run.parent, &run.assignment);
        self.open_path(id, Some(run.group.clone()), Some(id), Some(run.parent));
        self.groups.insert(id, run.clone());
    }

    pub(super) fn close_path(&mut self, path: PathId) {
        let Some(path) = self.paths.remove(&path) else { return };
        let result = path.handoff.map(|(from, handoff)| PathResult {
            from,
            handoff: clip(&handoff, RESULT_CHARS).into(),
        });
        if let Some(group) = path.owner.and_then(|id| self.groups.get_mut(&id)) {
            group.results.extend(result);
        }
    }

    pub(super) fn close_group(&mut self, id: PathId, output: Option<&Text>) {
        self.paths.retain(|_, path| path.owner != Some(id));
        if let Some((group, output)) = self.groups.remove(&id).zip(output) {
            self.hand_over(group.parent, &group.group, output);
        }
    }

    pub(super) fn active_groups(&self) -> Vec<ActiveGroup> {
        let groups = self.groups.iter().map(|(id, group)| {
            let current = self.agents.values().filter_map(|agent| Some((agent, agent.task()?)));
            let mut own = current.filter(|(_, task)| self.group_of(task.path) == Some(*id));
            let open_paths = self.open_paths(*id);
            let status = match () {
                () if own.clone().any(|(agent, _)| agent.progress.is_blocked) => {
                    GroupStatus::Blocked
                }
                () if own.any(|(_, task)| task.role == Role::Integrate) => GroupStatus::Integrating,
                () if open_paths > 0 => GroupStatus::Running,
                () => GroupStatus::Coordinating,
            };
            ActiveGroup {
                id: group.group.clone(),
                group_run_id: id.to_string(),
                status,
                open_paths,
            }
        });
        groups.collect()
    }
}
