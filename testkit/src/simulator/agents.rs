//! The processes of turns, which outlive the daemon, and what their Agents do.

use std::{collections::VecDeque, rc::Rc};

use sar_actors::{
    agent::{Role, Task},
    experiment::{Entry, ExperimentId, rules::Wish},
    lease::Fence,
    project::{Action, Command, Decision, Findings, PathId},
    repository::{PullState, Step, Work, inspect},
    session::{Ending, FailureKind},
};
use sar_protocols::{
    Name, TaskId, TurnId,
    api::{control::FinishTask, experiments::Experiment},
};
use serde_json::json;

use super::{
    Bug,
    promises::{ONCE, ONE_WRITER},
    schedule::{Echo, Schedule, Survived},
};
use crate::decisions::{ask, complete, decision, expected};

/// A control call, for the turn and the fence that its token stands for.
pub type Call = Rc<dyn Fn(TurnId, Fence) -> Command>;

pub struct Keeper {
    pub agent: Name,
    pub fence: Fence,
    task: TaskId,
    /// It is a group's, and so may share the workspace.
    pub is_joint: bool,
    pub should_stop: bool,
    pub exit: Option<Ending>,
    script: VecDeque<Deed>,
}

#[derive(Clone)]
enum Deed {
    Call(Call),
    /// It waits for the forge and the queue first, as the Git tools do.
    Git(Step),
    Commit,
    /// Finishes the task if it is merged, and else tries again.
    Review,
    Defer,
}

fn stage(action: Action) -> Deed {
    Deed::Call(Rc::new(move |turn, fence| Command::Stage {
        turn,
        fence,
        action: action.clone(),
        altered: Vec::new(),
    }))
}

fn wish(wish: Wish) -> Deed {
    Deed::Call(Rc::new(move |turn, fence| Command::Experiment { turn, fence, wish: wish.clone() }))
}

impl Schedule<'_> {
    pub fn launch(&mut self, agent: &Name, turn: TurnId, task: &Task) {
        let is_new = self.launched.insert((agent.clone(), turn));
        assert!(is_new, "{ONCE}: turn {turn} of {agent} is launched again");
        let keeper = Keeper {
            agent: agent.clone(),
            fence: self.run().lease.fence_of(turn),
            task: task.id,
            is_joint: task.path != PathId::ROOT || task.role != Role::Usual,
            should_stop: false,
            exit: None,
            script: self.script(agent, task),
        };
        self.keepers.insert(turn, keeper);
    }

    fn script(&self, agent: &Name, task: &Task) -> VecDeque<Deed> {
        let (port, snapshot, mut script) = (self.port, task.snapshot(), VecDeque::new());
        let is_first = self.run().agents[agent].progress.attempts == 1;
        if self.has_experiments && task.wake.is_none() && port.one_in(if is_first { 2 } else { 8 })
        {
            for n in 0..=port.below(2) {
                let (request_id, agent, task) = (n.to_string(), agent.clone(), task.id);
                let required_for_task = !port.one_in(4);
                let view =
                    Experiment { request_id, agent, task, required_for_task, ..Default::default() };
                script.push_back(wish(Wish::Submit(Box::new(Entry { view, ..Entry::default() }))));
            }
            if port.one_in(8) {
                script
                    .push_back(wish(Wish::Cancel(ExperimentId(self.run().experiments.last.0 + 1))));
            }
            script.extend(port.one_in(2).then_some(Deed::Defer));
        }
        let work = self.work_of(task.id).filter(|work| work.target.is_some());
        if work.is_some_and(|work| work.pushed.is_some() || !is_first || port.one_in(2)) {
            script.push_back(Deed::Commit);
        }
        let action = match () {
            () if port.mishap(20, "agents: missing decisions") => None,
            () if snapshot.can_request_user && port.one_in(10) => Some(ask()),
            () if snapshot.can_complete && !port.one_in(5) => Some(complete()),
            () => expected(&snapshot, |count| port.below(count)),
        };
        script.extend(action.map(stage));
        script
    }

    fn work_of(&self, task: TaskId) -> Option<&Work> {
        self.run().repository.work.get(&task)
    }

    pub fn can_go_on(&self, keeper: &Keeper) -> bool {
        let is_blocked = matches!(keeper.script.front(), Some(Deed::Git(_) | Deed::Review))
            && self.work_of(keeper.task).is_some_and(|work| !work.is_settled());
        keeper.exit.is_none() && (keeper.should_stop || !is_blocked)
    }

    pub fn go_on(&mut self, turn: TurnId) -> Survived {
        use FailureKind::*;
        let (port, keeper) = (self.port, self.keepers.get_mut(&turn).unwrap());
        let Some(deed) = keeper.script.front().cloned() else {
            keeper.exit = Some(Ending::Completed { handoff: format!("Turn {turn}.").into() });
            return Ok(());
        };
        if keeper.should_stop {
            keeper.exit = Some(Ending::stopped());
        } else if port.mishap(25, "agents: failures") {
            let kinds = [Failed, Failed, Failed, Transient, RateLimit, Quota, Fatal];
            keeper.exit = Some(Ending::failed(kinds[port.below(kinds.len())], "It broke."));
        } else if port.mishap(40, "agents: turns that end halfway") {
            keeper.script.clear();
        } else {
            // A call stays in the script, to be sent again, until it has been answered.
            let sequel = self.perform(turn, deed)?;
            if let Some(keeper) = self.keepers.get_mut(&turn) {
                keeper.script.pop_front();
                sequel.into_iter().rev().for_each(|deed| keeper.script.push_front(deed));
            }
        }
        Ok(())
    }

    /// Gives the deeds that follow from it.
    fn perform(&mut self, turn: TurnId, deed: Deed) -> Survived<Vec<Deed>> {
        let &Keeper { ref agent, task, fence, .. } = &self.keepers[&turn];
        let (port, agent) = (self.port, agent.clone());
        Ok(match deed {
            Deed::Call(call) => {
                if port.mishap(6, "late calls") {
                    self.echoes.push(Echo::Call { agent, turn, fence, call: call.clone() });
                }
                self.command(call(turn, fence), None).map(|_refused| Vec::new())?
            }
            Deed::Git(step) => {
                self.command(Command::Deliver { turn, fence, step }, None).map(|_| Vec::new())?
            }
            Deed::Commit => {
                let (work, git) = (self.work_of(task).unwrap(), &mut port.lock().git);
                let checkout = self.run().spec.workspace_of(&agent, &self.rig.dir);
                let mut head = git.heads[&checkout].clone();
                if work.pull.is_some() {
                    head = git.commit(&[&head, &git.tip(work.target.as_ref().unwrap())]);
                }
                head = git.commit(&[&head]);
                git.heads.insert(checkout, head.clone());
                git.refs.insert(format!("refs/heads/{}", work.branch), head.clone());
                let open = Step::Open { title: "Work".into(), body: "".into() };
                let steps = [Step::Push(head.clone()), open, Step::Merge { call: head }];
                steps.into_iter().map(Deed::Git).chain([Deed::Review]).collect()
            }
            Deed::Review => match self.work_of(task).and_then(|work| work.pull.as_ref()) {
                Some(pull) if matches!(pull.state, PullState::Merged(_)) => {
                    let receipt = || FinishTask { summary: None, memory: None };
                    vec![Deed::Call(Rc::new(move |turn, fence| Command::FinishTask {
                        turn,
                        fence,
                        receipt: receipt(),
                    }))]
                }
                _ if port.one_in(4) => vec![Deed::Git(Step::Close), Deed::Commit],
                _ => vec![Deed::Commit],
            },
            Deed::Defer => {
                let own =
                    self.run().experiments.unfinished().filter(|(_, it)| it.view.task == task);
                let ids = Vec::from_iter(own.map(|(id, _)| id.to_string()));
                let check_in = port.one_in(3).then_some(5);
                let defer = json!({"experiment_ids": ids, "check_interval_minutes": check_in});
                vec![stage(decision(Decision::Defer, defer))]
            }
        })
    }

    /// A call that was on its way, and may have outlasted its turn.
    pub fn late_call(&mut self, agent: &Name, turn: TurnId, fence: Fence, call: &Call) -> Survived {
        let has_ended = !self.run().open_turns.contains_key(&turn);
        let command = match self.run().agents[agent].progress.turn {
            Some(now) if self.rig.bug == Some(Bug::NoFenceCheck) => {
                call(now, self.run().lease.fence_of(now))
            }
            _ => call(turn, fence),
        };
        let is_refused = self.command(command, None)?.is_err();
        if has_ended {
            assert!(is_refused, "{ONE_WRITER}: turn {turn} of {agent} has written after its end");
            self.port.count("late calls that are fenced");
        }
        Ok(())
    }

    /// With Git, a completed turn's checkout is read once its pull request has left the queue.
    pub fn can_report(&self, keeper: &Keeper) -> bool {
        match (&keeper.exit, self.work_of(keeper.task)) {
            (Some(Ending::Completed { .. }), Some(work)) => work.is_settled() || !self.is_open(),
            (exit, _) => exit.is_some(),
        }
    }

    pub fn report_end(&mut self, turn: TurnId) -> Survived {
        let keeper = &self.keepers[&turn];
        let (ending, mut findings) = (keeper.exit.clone().unwrap(), Findings::default());
        if let Ending::Completed { .. } = ending {
            self.finished.insert(turn);
            if let Some(work) = self.work_of(keeper.task) {
                let inspection = inspect(self.store.clone(), work.clone(), Vec::new());
                findings = self.rig.runtime.block_on(inspection).unwrap();
            }
        }
        self.report(Command::EndTurn { turn, report: ending.into(), findings })
    }
}
