//! What a turn is told. It is read from the state alone, so its size does not grow with the run.

use std::sync::Arc;

use sar_protocols::{
    Name, TurnId,
    api::{
        Brief, Inbox, Text, WakeReason, delivery::GitBrief, experiments::Experiment,
        groups::GroupBrief,
    },
};

use super::{Run, RunSpec};
use crate::{
    agent::{Role, Task},
    repository::{Setup, notes_of},
};

const LOG_TAILS_BYTES: usize = 32 << 10;

pub fn brief(spec: &RunSpec) -> Brief {
    let workflow = &spec.workflow;
    Brief {
        run: spec.id,
        requirement: spec.requirement.clone(),
        inputs: spec.inputs.clone(),
        input_description: workflow.input_description.clone(),
        team: workflow
            .agents
            .iter()
            .map(|(name, agent)| (name.clone(), agent.description.clone()))
            .collect(),
        graph: workflow.root.clone(),
        termination: workflow.termination.clone(),
        result_format: workflow.result_format.clone(),
    }
}

pub fn inbox(run: &Run, brief: &Arc<Brief>, agent: &Name, turn: TurnId, task: &Task) -> Inbox {
    let (path, progress) = (&run.paths[&task.path], &run.agents[agent].progress);
    let (handoff_from, handoff) = path.handoff.clone().unzip();
    Inbox {
        notice: progress.notice.clone(),
        agent: agent.clone(),
        turn,
        task: task.id,
        attempt: progress.attempts,
        assignment: assignment(run, agent, task),
        main_assignment: run.directive.clone(),
        handoff: handoff.unwrap_or_default(),
        handoff_from,
        messages: run.messages[..run.open_turns[&turn].messages].to_vec(),
        earlier_messages: run.earlier_messages.iter().cloned().collect(),
        wake: task.wake.as_deref().cloned(),
        capabilities: task.snapshot().into_owned(),
        loops: path.loops.clone(),
        group: group_brief(run, turn, task),
        git: git_brief(run, agent, task),
        experiments: experiments(run, agent),
        context: progress.context.clone(),
        artifacts: run.artifacts.clone(),
        history: run.history.iter().cloned().collect(),
        brief: brief.clone(),
    }
}

pub fn assignment(run: &Run, agent: &Name, task: &Task) -> Text {
    if let Some(given) = &task.assignment {
        return given.clone();
    }
    let description = &run.spec.workflow.agents[agent].description;
    Text::from(match task.wake.as_ref().map(|wake| wake.reason) {
        None if task.role == Role::Integrate => {
            "Your checkout holds all that the group has done. Deliver it to the target, and resolve whatever stands in the way."
        }
        None if description.is_empty() => {
            "Do your part of the requirement, going on from the handoff."
        }
        None => description,
        Some(WakeReason::Initial) => "Start the work on the requirement.",
        Some(WakeReason::DeterministicRoute) => "Review the handoff and decide what comes next.",
        Some(WakeReason::WeakBranch | WakeReason::RouteMissing) => {
            "Pick one of the route candidates."
        }
        Some(WakeReason::Termination) => {
            "Judge the termination condition: complete the run, or assign more work."
        }
        Some(WakeReason::Exception) => "A Worker could not finish. Decide how to go on.",
        Some(WakeReason::User) => "Act on the user's messages.",
        Some(WakeReason::UserDuringGroup) => {
            "Act on the user's messages while a group is at work. It goes on if you decide nothing, or route to it with a new assignment. Routing to any other node abandons it."
        }
        Some(WakeReason::UserDuringExperiment) => {
            "Act on the user's messages while a Worker waits for experiments. It goes on waiting if you decide nothing, and routing to it wakes it with your assignment. Routing to any other node ends its task."
        }
        Some(WakeReason::GroupPlan) => "Plan the group's work with assign_group_tasks.",
        Some(WakeReason::GroupIntegration) => {
            "All paths have finished. Check the results, and call request_group_integration."
        }
        Some(WakeReason::GroupCompletion) => {
            "The group's work is done. Report it with complete_group."
        }
        Some(WakeReason::TaskFailed) => "A task has failed. Decide with coordinate_group_task.",
        Some(WakeReason::LoopLimit) => {
            "A Loop has finished its batch. Judge the result and decide what comes next."
        }
    })
}

/// The more there are, the less of each log.
fn experiments(run: &Run, agent: &Name) -> Vec<Experiment> {
    let news = run.experiments.news_for(agent);
    let share = LOG_TAILS_BYTES / news.clone().count().max(1);
    let shortened = news.map(|it| {
        let start = it.log_tail.ceil_char_boundary(it.log_tail.len().saturating_sub(share));
        Experiment { log_tail: it.log_tail[start..].into(), ..it.clone() }
    });
    shortened.collect()
}

fn group_brief(run: &Run, turn: TurnId, task: &Task) -> Option<GroupBrief> {
    let id = run.group_of(task.path)?;
    let (group, is_member) = (&run.groups[&id], task.role == Role::Usual);
    Some(GroupBrief {
        id: group.group.clone(),
        group_run_id: id.to_string(),
        coordinator_epoch: run.lease.fence_of(turn).0,
        node: is_member.then(|| task.node.clone()),
        assignment: group.assignment.clone(),
        graph: run.scope(id).clone(),
        members: run.spec.workflow.members(&group.group),
        results: if is_member { Vec::new() } else { group.results.clone() },
    })
}

fn git_brief(run: &Run, agent: &Name, task: &Task) -> Option<GitBrief> {
    let work = run.repository.work.get(&task.id)?.clone();
    Some(GitBrief {
        branch: work.branch,
        target: work.target,
        base: work.base,
        notes: notes_of(agent),
        rescued: work.rescued,
        setup_problem: if let Setup::Failed(log) = work.setup { Some(log) } else { None },
    })
}
