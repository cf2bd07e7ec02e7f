//! What may be done with experiments, and when an Agent that waits for them is woken.

use sar_protocols::{
    Code, Fault, Name, TaskId,
    api::experiments::{Defer, Experiment, ExperimentState},
    text::{clip, join},
};
use sar_runtime::Draft;

use super::{
    Entry, ExperimentEvent, ExperimentId,
    backend::{Progress, Work},
    state::News,
};
use crate::{
    agent::{AgentEvent, Deferral},
    project::{Event, Run},
};

const MAX_LIVE: usize = 10_000;

/// What an Agent asks during its turn.
#[derive(Clone, Debug)]
pub enum Wish {
    /// Its id, its time and its folder's name are filled in.
    Submit(Box<Entry>),
    Cancel(ExperimentId),
    /// It is given the result.
    Read(ExperimentId),
}

pub fn grant(run: &mut Draft<Run>, agent: &Name, wish: Wish) -> Result<(), Fault> {
    match wish {
        Wish::Submit(entry) => return submit(run, entry),
        Wish::Cancel(id) => match run.experiments.live.get(&id) {
            Some(entry) if entry.view.agent != *agent => {
                let message = format!("{id} is an experiment of {}", entry.view.agent);
                return Err(Fault::new(Code::PermissionDenied, message, "Cancel only your own."));
            }
            _ => cancel(run, id),
        },
        Wish::Read(id) => {
            let entry = run.experiments.live.get(&id).filter(|it| it.view.agent == *agent);
            if entry.is_some_and(|it| it.view.state.is_final() && it.news == News::Unseen) {
                emit(run, id, ExperimentEvent::Shown);
            }
        }
    }
    Ok(())
}

/// The earlier experiment, if the task has made this very request before.
pub fn replayed<'a>(run: &'a Run, entry: &Entry) -> Result<Option<&'a Entry>, Fault> {
    match run.experiments.requested(entry.view.task, &entry.view.request_id) {
        Some(earlier) if earlier.fingerprint != entry.fingerprint => Err(Fault::conflict(
            format!(
                "this request_id has been used for {}, with other arguments",
                earlier.view.experiment_id
            ),
            "Give a new experiment a new request_id.",
        )),
        earlier => Ok(earlier),
    }
}

fn submit(run: &mut Draft<Run>, mut entry: Box<Entry>) -> Result<(), Fault> {
    if replayed(run, &entry)?.is_some() {
        return Ok(());
    } else if run.experiments.live.len() >= MAX_LIVE {
        let message = format!("the run's tasks have {MAX_LIVE} experiments under way");
        return Err(Fault::conflict(message, "Finish this task, and go on in the next."));
    }
    let id = ExperimentId(run.experiments.last.0 + 1);
    entry.view.dir.push(id.to_string());
    (entry.view.experiment_id, entry.view.submitted_at) = (id.to_string(), run.now());
    emit(run, id, ExperimentEvent::Submitted(entry));
    Ok(())
}

pub fn cancel(run: &mut Draft<Run>, id: ExperimentId) {
    if run
        .experiments
        .live
        .get(&id)
        .is_some_and(|it| !it.view.state.is_final() && !it.is_cancel_wanted)
    {
        emit(run, id, ExperimentEvent::CancelRequested);
    }
}

/// For a run that is over. A job that it has only registered is not its to end.
pub fn cancel_all(run: &mut Draft<Run>) {
    let left = run.experiments.unfinished().filter(|(_, entry)| !entry.is_cancel_wanted);
    for (id, is_foreign) in
        Vec::from_iter(left.map(|(id, it)| (*id, matches!(it.plan.work, Work::Existing { .. }))))
    {
        emit(
            run,
            id,
            if is_foreign { ExperimentEvent::Released } else { ExperimentEvent::CancelRequested },
        );
    }
}

/// Stops waiting for cancellations, which a cluster that is gone would never confirm.
pub fn give_up_cancelling(run: &mut Draft<Run>) {
    let is_remote = |view: &Experiment| view.native_id.is_some() || view.outage.is_some();
    let wanted =
        run.experiments.unfinished().filter(|(_, it)| it.is_cancel_wanted && is_remote(&it.view));
    for id in Vec::from_iter(wanted.map(|(id, _)| *id)) {
        emit(run, id, ExperimentEvent::Released);
    }
}

/// A monitor's report, unless it is old news.
pub fn record(run: &mut Draft<Run>, id: ExperimentId, event: ExperimentEvent) {
    let Some(Entry { view, granted_gpus, .. }) = run.experiments.live.get(&id) else { return };
    let is_known = match &event {
        _ if view.state.is_final() => true,
        ExperimentEvent::Progressed(Progress::Accepted { native_id }) => {
            view.native_id.as_ref() == Some(native_id) && view.outage.is_none()
        }
        ExperimentEvent::Progressed(Progress::Granted { .. }) => granted_gpus.is_some(),
        ExperimentEvent::Progressed(Progress::Running) => view.state == ExperimentState::Running,
        ExperimentEvent::Progressed(Progress::Outage(cause)) => {
            view.outage.is_some() == cause.is_some()
        }
        _ => false,
    };
    if !is_known {
        emit(run, id, event);
    }
}

pub fn check_defer(run: &Run, agent: &Name, defer: &Defer) -> Result<(), Fault> {
    let mut has_news = false;
    for text in &defer.experiment_ids {
        let entry = ExperimentId::parse(text).and_then(|id| run.experiments.live.get(&id));
        has_news |= entry.is_some_and(|entry| entry.news == News::Unseen);
        if entry.is_none_or(|entry| entry.view.agent != *agent) {
            let message =
                format!("`{}` is not an experiment that you can wait for", clip(text, 80));
            return Err(Fault::new(
                Code::NotFound,
                message,
                "Give the experiment_id of a submission.",
            ));
        }
    }
    has_news.then_some(()).ok_or_else(|| {
        Fault::conflict(
            "they have all ended, and you have been given their results",
            "Go on with your task. experiment_get shows them again.",
        )
    })
}

/// Completing would cancel a job whose task was set aside, with its hours of work.
pub fn require_none_needed(run: &Run) -> Result<(), Fault> {
    match run
        .experiments
        .unfinished()
        .find(|(_, it)| it.view.required_for_task && !it.is_cancel_wanted)
    {
        Some((id, Entry { view, .. })) => Err(Fault::conflict(
            format!("{id} of {} has not ended", view.agent),
            format!("Have {} wait for it or cancel it.", view.agent),
        )),
        None => Ok(()),
    }
}

pub fn require_results(run: &Run, task: TaskId) -> Result<(), Fault> {
    match &run.experiments.owed_to(task).take(20).collect::<Vec<_>>()[..] {
        [] => Ok(()),
        owed => Err(Fault::conflict(
            format!("you have not seen the result of {}", join(owed)),
            "Call experiment_defer and end your turn, or experiment_get if it has ended.",
        )),
    }
}

/// What a turn that has been completed leaves its task waiting for. A turn that simply ends waits
/// for all that it needs.
pub fn deferral(run: &Draft<Run>, task: TaskId, asked: Option<&Defer>) -> Option<Deferral> {
    let Some(Defer { experiment_ids, context, check_interval_minutes }) = asked else {
        let ids: Vec<_> = run.experiments.owed_to(task).collect();
        return (!ids.is_empty()).then_some(Deferral { ids, context: None, check_at: None });
    };
    Some(Deferral {
        ids: experiment_ids.iter().filter_map(|id| ExperimentId::parse(id)).collect(),
        context: Some(context.as_str().into()),
        check_at: check_interval_minutes
            .map(|minutes| run.now() + std::time::Duration::from_mins(minutes)),
    })
}

pub fn wake_who_is_due(run: &mut Draft<Run>) {
    let due = run.agents.iter().filter_map(|(name, agent)| {
        let deferral = agent.progress.deferral.as_ref()?;
        let notice = match run.awaited(deferral).next() {
            None => {
                "The experiments that you waited for have ended. `experiments` has their results."
            }
            Some(_) if deferral.check_at.is_some_and(|at| at <= run.now()) => {
                "This is the check-in that you asked for. Not all of `experiments` have ended."
            }
            Some(_) => return None,
        };
        Some((name.clone(), AgentEvent::Woken { notice: notice.into() }))
    });
    for (name, event) in Vec::from_iter(due) {
        run.emit(Event::Agent { name, event });
    }
}

impl Run {
    /// Those that have not ended.
    pub(crate) fn awaited(&self, deferral: &Deferral) -> impl Iterator<Item = &Entry> {
        let entries = deferral.ids.iter().filter_map(|id| self.experiments.live.get(id));
        entries.filter(|entry| !entry.view.state.is_final())
    }

    /// The Agent whose current task waits for experiments, or has yet to see their results.
    pub(crate) fn experimenter(&self) -> Option<&Name> {
        let found = self.agents.iter().find(|(_, agent)| {
            let is_owed = |task: TaskId| self.experiments.owed_to(task).next().is_some();
            agent.progress.deferral.is_some() || agent.task().is_some_and(|task| is_owed(task.id))
        });
        found.map(|(name, _)| name)
    }
}

fn emit(run: &mut Draft<Run>, id: ExperimentId, event: ExperimentEvent) {
    run.emit(Event::Experiment { id, event });
}
