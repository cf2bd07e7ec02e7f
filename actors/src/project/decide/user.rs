//! What the user does to a run.

use sar_protocols::{
    Fault, Name,
    api::{
        CancelActor, CancelReason, ControlMode, SendMode, Text, UserMessage, Wake, WakeReason,
        control::RouteToAgent,
    },
    text::clip,
};
use sar_runtime::Draft;

use super::{
    groups,
    routing::{self, because},
    to_agent,
};
use crate::{
    agent::{AgentEvent, Role, Task, TaskOutcome},
    project::{Event, PathId, Run, state::Stage},
    repository::RepositoryEvent,
};

const MAX_PENDING_MESSAGES: usize = 100;

pub fn send(run: &mut Draft<Run>, message: Text, mode: SendMode) -> Result<(), Fault> {
    if matches!(run.stage, Stage::Cancelling | Stage::Cancelled) {
        return Err(finished(run));
    } else if run.messages.len() >= MAX_PENDING_MESSAGES {
        let message = format!("{MAX_PENDING_MESSAGES} messages are already waiting for Main");
        return Err(Fault::conflict(message, "Wait until it has read them."));
    }
    if run.stage != Stage::Open {
        run.emit(Event::Reopened);
        if run.spec.git.is_some() {
            run.emit(RepositoryEvent::Reopened);
        }
    }
    queue(run, message, None);
    if mode == SendMode::Interrupt && !run.open_turns.is_empty() {
        run.emit(Event::InterruptRequested);
        stop_turns(run);
    }
    attend(run, None);
    Ok(())
}

pub fn answer(run: &mut Draft<Run>, message: Text) -> Result<(), Fault> {
    let Some((question, wake)) = run.question.clone() else {
        let hint = format!("To tell Main something: sarctl send {} TEXT", run.spec.id);
        return Err(Fault::conflict("the run has no open question", hint));
    };
    run.emit(Event::Answered);
    queue(run, message, Some(question));
    routing::wake(run, PathId::ROOT, *wake);
    Ok(())
}

pub fn pause(run: &mut Draft<Run>, now: bool) -> Result<(), Fault> {
    if run.stage != Stage::Open {
        return Err(finished(run));
    }
    if !run.is_paused {
        run.emit(Event::Paused);
    }
    if now {
        stop_turns(run);
    }
    Ok(())
}

pub fn resume(run: &mut Draft<Run>) -> Result<(), Fault> {
    if run.stage != Stage::Open && run.halt.is_none() {
        return Err(finished(run));
    } else if let Some((question, _)) =
        run.question.as_ref().filter(|_| !run.is_paused && run.halt.is_none())
    {
        let message = format!("the run waits for an answer: {}", clip(question, 300));
        return Err(Fault::conflict(message, format!("sarctl answer {} TEXT", run.spec.id)));
    }
    if let Some(spent) = run.exhausted.as_ref().filter(|_| !run.is_paused && run.halt.is_none()) {
        let hint = format!("sarctl budget {} --{} MORE", run.spec.id, spent.limit);
        return Err(Fault::conflict(spent.reason.clone(), hint));
    }
    for agent in busy_agents(run) {
        if run.halt.is_some() || run.agents[&agent].progress.waits_because.is_some() {
            to_agent(run, &agent, AgentEvent::Forgiven);
        }
    }
    if run.storage.is_restored {
        super::restore::restart_setups(run);
    }
    if run.is_paused || run.halt.is_some() {
        run.emit(Event::Resumed);
    }
    Ok(())
}

pub fn cancel(run: &mut Draft<Run>, actor: CancelActor, reason: CancelReason) -> Result<(), Fault> {
    match run.stage {
        Stage::Completed { .. } => return Err(finished(run)),
        Stage::Cancelling if run.halt.is_some() => run.emit(Event::Resumed),
        Stage::Cancelling | Stage::Cancelled => {}
        Stage::Open => {
            run.emit(Event::CancelRequested { actor, reason });
            stop_turns(run);
            withdraw_waiting_tasks(run);
        }
    }
    Ok(())
}

/// With a message pending and no turn running, Main goes next: in place of whoever would have, or
/// beside the groups or the experiments that are under way.
pub fn attend(run: &mut Draft<Run>, detail: Option<Text>) {
    if run.messages.is_empty()
        || !run.open_turns.is_empty()
        || run.question.is_some()
        || run.stage != Stage::Open
    {
        return;
    }
    let mains = || {
        run.agents
            .get(Name::MAIN)
            .into_iter()
            .flat_map(|main| main.tasks())
            .filter(|task| task.is_global_mains())
    };
    if mains().any(|task| task.role != Role::Usual) {
        return;
    } else if !run.groups.is_empty() || run.experimenter().is_some() {
        let reason = if run.groups.is_empty() {
            WakeReason::UserDuringExperiment
        } else {
            WakeReason::UserDuringGroup
        };
        return routing::wake(
            run,
            PathId::ROOT,
            Wake { details: Vec::from_iter(detail), ..because(reason) },
        );
    }
    let mut wake =
        match run.agents.values().find_map(|agent| Some((agent.task()?, &agent.progress))) {
            Some((task, _))
                if task.wake.as_ref().is_some_and(|wake| wake.reason == WakeReason::User) =>
            {
                return;
            }
            Some((task, progress)) => {
                let mut wake = rewoken(task);
                if task.wake.is_none() {
                    let state =
                        if progress.attempts == 0 { "before it began" } else { "unfinished" };
                    wake.details
                        .push(format!("The task of {} was set aside {state}.", task.node).into());
                }
                wake
            }
            None => because(WakeReason::User),
        };
    wake.details.extend(detail);
    withdraw_waiting_tasks(run);
    routing::wake(run, PathId::ROOT, wake);
}

/// Main's wake for the user in place of `task`. A right to complete that it had is kept, but a
/// mere choice among edges is not.
pub fn rewoken(task: &Task) -> Wake {
    match &task.wake {
        Some(wake) if task.is_global_mains() && task.role != Role::Usual => *wake.clone(),
        Some(wake) if task.snapshot().control_mode == ControlMode::Autonomous => {
            Wake { reason: WakeReason::User, ..*wake.clone() }
        }
        Some(wake) => Wake { from: wake.from.clone(), ..because(WakeReason::User) },
        None => because(WakeReason::User),
    }
}

/// Main's route while groups or experiments are under way: new orders for them, or else their end.
pub fn redirect(run: &mut Draft<Run>, task: &Task, woken: &Wake, route: &RouteToAgent) {
    if run.groups.values().any(|group| group.parent == PathId::ROOT && group.node == route.target) {
        return routing::assignment(route)
            .into_iter()
            .for_each(|directive| run.emit(Event::Redirected { directive }));
    }
    let waiting = run.agents.iter().find(|(_, agent)| {
        agent.task().is_some_and(|it| it.path == PathId::ROOT && it.node == route.target)
    });
    if let Some(agent) = waiting.map(|(name, _)| name.clone()) {
        let notice = format!("Main says: {}", routing::assignment(route).unwrap_or_default());
        return to_agent(run, &agent, AgentEvent::Woken { notice: notice.into() });
    }
    withdraw_waiting_tasks(run);
    groups::abandon_all(run);
    run.emit(Event::Redirected { directive: routing::assignment(route).unwrap_or_default() });
    routing::direct(run, task, woken, route);
}

fn queue(run: &mut Draft<Run>, message: Text, in_reply_to: Option<Text>) {
    run.emit(Event::MessageQueued(UserMessage {
        id: run.seq + 1,
        message,
        at: run.now(),
        in_reply_to,
    }));
}

fn stop_turns(run: &mut Draft<Run>) {
    for agent in busy_agents(run) {
        if let Some(event) = run.agents[&agent].stop() {
            to_agent(run, &agent, event);
        }
    }
}

pub fn withdraw_waiting_tasks(run: &mut Draft<Run>) {
    for agent in busy_agents(run) {
        while let Some(task) =
            run.agents[&agent].task().filter(|_| run.agents[&agent].working().is_none())
        {
            to_agent(
                run,
                &agent,
                AgentEvent::TaskEnded { task: task.id, outcome: TaskOutcome::Withdrawn },
            );
        }
    }
}

fn busy_agents(run: &Run) -> Vec<Name> {
    run.agents
        .iter()
        .filter(|(_, agent)| agent.task().is_some())
        .map(|(name, _)| name.clone())
        .collect()
}

fn finished(run: &Run) -> Fault {
    match run.stage {
        Stage::Completed { .. } => Fault::conflict(
            "the run is completed",
            format!("To reopen it: sarctl send {} TEXT", run.spec.id),
        ),
        _ => Fault::conflict(
            "the run is cancelled, which is final",
            "Start a new run; its files are kept.",
        ),
    }
}
