//! Control calls: checked and journalled when made, in effect when their turn commits.

use sar_protocols::{
    Code, Fault, Name, TurnId,
    api::{
        Artifact, Snapshot, Text,
        control::{Display, DisplayItem, ObjectKind, RouteToAgent, StatePatch},
    },
    text::suggest,
    workflow::Permission,
};
use sar_runtime::Draft;

use super::{Findings, groups};
use crate::{
    agent::{Role, Task},
    experiment::rules as experiments,
    lease::{Fence, MEMORY_FILE},
    project::{Action, Decision, Event, Run, state::OpenTurn},
    repository::notes_of,
};

const MAX_ARTIFACTS: usize = 1000;
const MAX_NOTED_OBJECTS: usize = 1000;
const MAX_NOTES_BYTES: usize = 64 << 10;

pub fn acting_agent(run: &Run, turn: TurnId, fence: Fence) -> Result<Name, Fault> {
    run.lease.check(turn, fence)?;
    Ok(run.open_turns[&turn].agent.clone())
}

/// SAR writes for no Agent what it could not write itself, except for the team's notes.
pub fn check_append(run: &Run, agent: &Name, path: &str) -> Result<(), Fault> {
    let notes = if run.spec.git.is_some() { notes_of(agent) } else { MEMORY_FILE.into() };
    if run.spec.workflow.agents[agent].permission == Permission::ReadOnly && path != notes {
        return Err(Fault::new(
            Code::PermissionDenied,
            format!("{agent} is read-only"),
            format!("It may append only to {notes}."),
        ));
    }
    Ok(())
}

pub fn stage(
    run: &mut Draft<Run>,
    turn: TurnId,
    fence: Fence,
    mut action: Action,
    altered: &[String],
) -> Result<(), Fault> {
    let agent = acting_agent(run, turn, fence)?;
    let open = &run.open_turns[&turn];
    match &mut action {
        Action::Decide(decision) => match &open.decision {
            Some(earlier) if is_equivalent(earlier, decision) => return Ok(()),
            Some(earlier) => {
                let message = format!("this turn has already decided, with {}", earlier.tool());
                return Err(Fault::conflict(
                    message,
                    "A turn has one decision. End the turn for it to take effect.",
                ));
            }
            None => check_decision(run, open, fence, decision, altered)?,
        },
        Action::Publish(_) if run.spec.workflow.result_format.none => {
            return Err(Fault::conflict(
                "this workflow's resultFormat forbids deliverables",
                "Report in your handoff.",
            ));
        }
        Action::Publish(artifact) => {
            artifact.id = format!("{agent}:{}", artifact.path);
            artifact.agent = agent.clone();
            let others =
                run.artifacts.iter().chain(&open.artifacts).filter(|other| other.id != artifact.id);
            if others.count() >= MAX_ARTIFACTS {
                return Err(Fault::conflict(
                    format!("the run has {MAX_ARTIFACTS} artifacts"),
                    "Publish an archive or an index instead.",
                ));
            }
        }
        Action::Display(display) => {
            let artifacts = run.artifacts_with(open);
            for item in [&mut display.primary].into_iter().chain(&mut display.items) {
                let artifact = find(&artifacts, item)?;
                item.agent = Some(artifact.agent.clone());
                item.title.get_or_insert_with(|| artifact.title.clone());
            }
        }
    }
    run.emit(Event::Staged { agent, turn, action: Box::new(action) });
    Ok(())
}

/// Puts a finished turn's actions into effect, but for those that no longer hold.
/// Returns its decision, if that stands, and what was rejected.
pub fn commit(
    run: &mut Draft<Run>,
    mut open: OpenTurn,
    Findings { altered, committed, .. }: Findings,
) -> (Option<Decision>, Vec<Text>) {
    let (mut problems, altered) = (Vec::new(), &altered[..]);
    if let Some(committed) = committed {
        let missing =
            open.artifacts.iter().filter(|staged| committed.iter().all(|it| it.id != staged.id));
        problems.extend(
            missing.map(|it| {
                format!("{} is not in the merged commit, so it is not published.", it.id)
            }),
        );
        open.artifacts = committed;
    }
    let mut decision = open.decision.clone();
    if matches!(decision, Some(Decision::Complete(_)))
        && let Err(fault) = check_completion(run, &open, altered)
    {
        problems.push(format!("complete_project was rejected: {fault}. {}", fault.hint));
        decision = None;
    }
    for artifact in open.artifacts {
        if altered.contains(&artifact.id) {
            problems.push(format!(
                "{} changed after it was published, so it is not published.",
                artifact.id
            ));
        } else {
            run.emit(Event::Published(Box::new(artifact)));
        }
    }
    if let Some(display) =
        open.display.filter(|display| display.all().all(|item| find(&run.artifacts, item).is_ok()))
    {
        run.emit(Event::Displayed { agent: open.agent.clone(), display });
    }
    for reason in &problems {
        run.emit(Event::Rejected { agent: open.agent.clone(), reason: reason.clone() });
    }
    // A Worker's problems go to Main. Main's own cost it the decision, so that it hears of them.
    (decision.filter(|_| problems.is_empty()), problems.into_iter().map(Text::from).collect())
}

/// The artifacts whose files must be read before `turn` ends, or before it may decide to complete.
pub fn artifacts_to_verify(run: &Run, turn: TurnId, wants_to_complete: bool) -> Vec<Artifact> {
    // A commit cannot change.
    let Some(open) = run.open_turns.get(&turn).filter(|_| run.spec.git.is_none()) else {
        return Vec::new();
    };
    let is_completing = wants_to_complete || matches!(open.decision, Some(Decision::Complete(_)));
    let shown = display_of(run, open).filter(|_| is_completing).into_iter().flat_map(Display::all);
    let earlier = shown.filter_map(|item| find(&run.artifacts, item).ok());
    let earlier =
        earlier.filter(|artifact| open.artifacts.iter().all(|staged| staged.id != artifact.id));
    open.artifacts.iter().chain(earlier).cloned().collect()
}

pub fn patch_notes(
    run: &mut Draft<Run>,
    turn: TurnId,
    fence: Fence,
    patch: StatePatch,
) -> Result<(), Fault> {
    let agent = acting_agent(run, turn, fence)?;
    let object = &patch.object;
    let is_own = run.agents[&agent].task().is_some_and(|task| match object.kind {
        ObjectKind::Agent => object.id == *agent,
        ObjectKind::Node => object.id == *task.node,
        ObjectKind::Task | ObjectKind::Execution => object.id == task.id.to_string(),
        _ => false,
    });
    if !is_own && !agent.is_main() {
        let hint = "A Worker keeps notes on its own agent, node and task.";
        return Err(Fault::new(
            Code::PermissionDenied,
            format!("{agent} may not change the notes of {object}"),
            hint,
        ));
    }
    let mut notes = run.notes.get(&object.to_string()).cloned().unwrap_or_default();
    if notes.version != patch.expected_version {
        let message = format!(
            "the notes of {object} are at version {}, not {}",
            notes.version, patch.expected_version
        );
        return Err(Fault::conflict(message, "Read them with state_get, then patch that version."));
    }
    notes.patch(&patch);
    if serde_json::json!(notes.fields).to_string().len() > MAX_NOTES_BYTES
        || (notes.version == 1 && run.notes.len() >= MAX_NOTED_OBJECTS)
    {
        let message = format!(
            "notes are limited to {} KiB an object and {MAX_NOTED_OBJECTS} objects",
            MAX_NOTES_BYTES >> 10
        );
        return Err(Fault::invalid(message, "Keep more than that in files."));
    }
    run.emit(Event::NotesPatched { agent, patch: Box::new(patch) });
    Ok(())
}

fn check_decision(
    run: &Run,
    open: &OpenTurn,
    fence: Fence,
    decision: &Decision,
    altered: &[String],
) -> Result<(), Fault> {
    let Some(task) = run.agents[&open.agent].task() else { return Ok(()) };
    if let Decision::Defer(defer) = decision {
        return experiments::check_defer(run, &open.agent, defer);
    }
    experiments::require_results(run, task.id)?;
    match (decision, &*task.snapshot()) {
        (Decision::Route(route), _) => check_route(run, task, route),
        (
            Decision::Plan(_)
            | Decision::Integrate(_)
            | Decision::Conclude(_)
            | Decision::Coordinate(_),
            _,
        ) => groups::check(run, task, fence, decision),
        (Decision::Refer(_), _) if task.role == Role::Manage && !open.agent.is_main() => Ok(()),
        (Decision::Complete(_), Snapshot { can_complete: true, .. }) => {
            check_completion(run, open, altered)
        }
        (Decision::Ask(_), Snapshot { can_request_user: true, .. }) => Ok(()),
        _ => Err(Fault::new(
            Code::PermissionDenied,
            format!("this turn may not call {}", decision.tool()),
            "See `capabilities` in the Inbox.",
        )),
    }
}

fn check_route(run: &Run, task: &Task, route: &RouteToAgent) -> Result<(), Fault> {
    let snapshot = task.snapshot();
    let is_to_a_worker = || {
        run.scope(task.path)
            .nodes
            .get(&route.target)
            .and_then(|it| it.agent())
            .is_some_and(|it| !it.is_main())
    };
    let is_blank = |text: &Option<String>| text.as_ref().is_none_or(|text| text.trim().is_empty());
    let target = &route.target;
    if !snapshot.route_candidates.contains(target) {
        let advice = suggest(target, snapshot.route_candidates.iter().map(|name| &**name));
        Err(Fault::invalid(format!("`{target}` is not among this turn's routeCandidates"), advice))
    } else if task.is_global_mains() && is_to_a_worker() && is_blank(&route.assignment) {
        Err(Fault::invalid(
            "Main's route_to_agent needs an `assignment`",
            format!("Say what {target} is to do."),
        ))
    } else if task.wake.is_none() && is_blank(&route.rationale) {
        Err(Fault::invalid(
            "a Worker's route_to_agent needs a `rationale`",
            format!("Say why {target} is next."),
        ))
    } else {
        Ok(())
    }
}

fn check_completion(run: &Run, open: &OpenTurn, altered: &[String]) -> Result<(), Fault> {
    experiments::require_none_needed(run)?;
    let artifacts = run.artifacts_with(open);
    let Some(display) = display_of(run, open) else {
        let unselected = Fault::conflict(
            "files are published, but no display is selected",
            "Call select_display first.",
        );
        return if artifacts.is_empty() { Ok(()) } else { Err(unselected) };
    };
    for item in display.all() {
        let id = &find(&artifacts, item)?.id;
        if altered.contains(id) {
            let hint = "Publish the file again, and select it for display.";
            return Err(Fault::new(
                Code::IntegrityFailed,
                format!("{id} has changed since it was published"),
                hint,
            ));
        }
    }
    Ok(())
}

fn display_of<'a>(run: &'a Run, open: &'a OpenTurn) -> Option<&'a Display> {
    open.display.as_ref().or(run.display.as_ref())
}

/// Without an Agent's name, the latest publication of the path.
fn find<'a>(artifacts: &'a [Artifact], item: &DisplayItem) -> Result<&'a Artifact, Fault> {
    let of_agent = || {
        artifacts
            .iter()
            .rev()
            .filter(|artifact| item.agent.as_ref().is_none_or(|agent| *agent == artifact.agent))
    };
    of_agent().find(|artifact| artifact.path == item.path).ok_or_else(|| {
        let by = item.agent.as_ref().map(|agent| format!(" by {agent}")).unwrap_or_default();
        let advice = suggest(&item.path, of_agent().map(|artifact| &*artifact.path));
        Fault::invalid(
            format!("{} has not been published{by}", item.path),
            format!("Publish it first. {advice}"),
        )
    })
}

/// The same decision in other words. A changed assignment or question is another decision.
fn is_equivalent(one: &Decision, other: &Decision) -> bool {
    match (one, other) {
        (Decision::Route(one), Decision::Route(other)) => {
            (&one.target, &one.assignment) == (&other.target, &other.assignment)
        }
        (Decision::Complete(_), Decision::Complete(_)) => true,
        (Decision::Ask(one), Decision::Ask(other)) => one.message == other.message,
        _ => one == other,
    }
}
