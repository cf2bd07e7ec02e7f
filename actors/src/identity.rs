//! From a token to a caller. A session's token names only its conversation; what it may do is
//! read from the run at each call, and is nothing between turns.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use sar_protocols::{
    Code, Fault, Name, RunId, TaskId, TurnId,
    api::{Entry, Snapshot, groups::GroupDecision},
};
use sar_runtime::{
    Secrets,
    funnel::{Authenticator, Caller, Grant, Permission},
};

use crate::{
    Tree,
    agent::Role,
    lease::Fence,
    project::{Run, RunSpec, of_worker},
};

pub const WORK: Permission =
    Permission::new("work", "Control tools work only for an Agent, during its turn.");
pub const ROUTE: Permission = Permission::new(
    "route",
    "This turn has no routeCandidates. End it, and the run follows its edges.",
);
pub const COMPLETE: Permission = Permission::new(
    "complete",
    "canComplete is false in this turn. The run must first pass through the termination Agent.",
);
pub const ASK: Permission =
    Permission::new("ask", "canRequestUser is false in this turn. Decide without the user.");
pub const DISPLAY: Permission = Permission::new(
    "display",
    "Only Main, or a Worker that may complete the run, selects the display.",
);

/// For the bridge and not for the model, so it is in a turn's grant but in no role's tools.
pub const EQUIP: Permission = Permission { name: "equip", ..WORK };

const NOT_ITS_DECISION: &str = "It is not this turn's `capabilities.groupDecision`.";
pub const PLAN: Permission = Permission::new("plan", NOT_ITS_DECISION);
pub const INTEGRATE: Permission = Permission::new("integrate", NOT_ITS_DECISION);
pub const CONCLUDE: Permission = Permission::new("conclude", NOT_ITS_DECISION);
pub const COORDINATE: Permission = Permission::new("coordinate", NOT_ITS_DECISION);
pub const REFER: Permission =
    Permission::new("refer", "Only a Leader other than Main turns to Main.");
pub const READ_GIT: Permission = Permission::new("read-git", "It takes a turn in a run with Git.");
pub const RECONCILE: Permission = Permission::new("reconcile", "Only Main can, in a run with Git.");
pub const DELIVER: Permission =
    Permission::new("deliver", "It takes a turn whose Inbox has a `git.target`.");

pub const EXPERIMENT: Permission =
    Permission::new("experiment", "It takes a Worker with `experimentMcp`, in a task of its own.");

pub const BORROW_MODEL: Permission = Permission {
    is_also_operators: true,
    ..Permission::new(
        "borrow-model",
        "Only the operator can, and a `command` Agent during its turn.",
    )
};

/// The turn that a caller acts as.
#[derive(Clone)]
pub struct ActingTurn {
    pub run: RunId,
    pub turn: TurnId,
    pub fence: Fence,
    pub agent: Name,
    pub task: TaskId,
    pub conversation: TurnId,
    pub spec: Arc<RunSpec>,
}

impl ActingTurn {
    pub fn of(caller: &Caller) -> Result<Self, Fault> {
        let turn = caller.subject.as_ref().and_then(|subject| subject.downcast_ref::<Self>());
        turn.cloned().ok_or_else(|| {
            Fault::new(
                Code::PermissionDenied,
                format!("{} is not in a turn", caller.id),
                WORK.when_missing,
            )
        })
    }
}

pub fn session_token(secrets: &Secrets, run: RunId, conversation: TurnId) -> String {
    secrets.sign(&format!("{run}.{conversation}"))
}

impl Authenticator for Tree {
    fn identify<'a>(
        &'a self,
        token: &'a str,
        entry: Entry,
    ) -> BoxFuture<'a, Result<Caller, Fault>> {
        async move {
            let secrets = &self.services.secrets;
            self.identify_session(secrets.verify(token).unwrap_or_default(), entry).await
        }
        .boxed()
    }
}

impl Tree {
    /// `subject` is what a session's token has proved.
    pub(crate) async fn identify_session(
        &self,
        subject: &str,
        entry: Entry,
    ) -> Result<Caller, Fault> {
        let session = subject.split_once('.').and_then(|(run, conversation)| {
            Some((RunId::try_from(run.to_owned()).ok()?, TurnId(conversation.parse().ok()?)))
        });
        let (run, conversation) = session.ok_or_else(|| {
            let hint =
                "Send the one in private/token, or to the proxy that of `sarctl gateway token`.";
            Fault::new(Code::Unauthorized, "the token is missing or not valid", hint)
        })?;
        self.inspect(run, move |run, _| session_caller(run, conversation, entry)).await
    }
}

fn session_caller(run: &Run, conversation: TurnId, entry: Entry) -> Caller {
    let id = run.spec.id;
    let idle = |id, role| Caller { role, ..Caller::new(id, entry, Grant::default()) };
    let Some(agent) = run.sessions.owner(conversation) else {
        return idle(format!("an ended session of run {id}"), Grant::default());
    };
    let accesses = || run.spec.workflow.agents[agent].accesses.clone();
    let role = role(agent, &run.spec).with_access(accesses());
    match run.agents[agent]
        .working()
        .filter(|(_, task)| run.sessions.of(agent, Some(task.id)).is_some())
    {
        Some((turn, task)) => Caller {
            id: format!("{agent} in turn {turn} of run {id}"),
            entry,
            grant: permissions(agent, &task.snapshot())
                .chain([EQUIP])
                .chain(with_git(
                    agent,
                    &run.spec,
                    matches!(task.role, Role::Usual | Role::Integrate),
                ))
                .chain((task.role == Role::Manage && !agent.is_main()).then_some(REFER))
                .chain(experiments(agent, &run.spec).filter(|_| task.wake.is_none()))
                .chain((!run.spec.is_modelled(agent)).then_some(BORROW_MODEL))
                .collect::<Grant>()
                .with_access(accesses()),
            role,
            run: Some(id.to_string()),
            token: None,
            subject: Some(Arc::new(ActingTurn {
                run: id,
                turn,
                fence: run.lease.fence_of(turn),
                task: task.id,
                agent: agent.clone(),
                conversation,
                spec: run.spec.clone(),
            })),
        },
        None => idle(format!("{agent} between turns of run {id}"), role),
    }
}

fn permissions(agent: &Name, snapshot: &Snapshot) -> impl Iterator<Item = Permission> + use<> {
    let decides = |decision| snapshot.group_decision == Some(decision);
    let held = [
        (WORK, true),
        (ROUTE, !snapshot.route_candidates.is_empty()),
        (COMPLETE, snapshot.can_complete),
        (ASK, snapshot.can_request_user),
        (PLAN, decides(GroupDecision::Plan)),
        (INTEGRATE, decides(GroupDecision::Integrate)),
        (CONCLUDE, decides(GroupDecision::Complete)),
        (COORDINATE, decides(GroupDecision::Coordinate)),
        (DISPLAY, snapshot.can_complete || agent.is_main()),
    ];
    held.into_iter().filter_map(|(permission, is_held)| is_held.then_some(permission))
}

fn with_git(
    agent: &Name,
    spec: &RunSpec,
    delivers: bool,
) -> impl Iterator<Item = Permission> + use<> {
    let (has_git, held) =
        (spec.git.is_some(), [(READ_GIT, true), (DELIVER, delivers), (RECONCILE, agent.is_main())]);
    held.into_iter()
        .filter_map(move |(permission, is_held)| (has_git && is_held).then_some(permission))
}

fn experiments(agent: &Name, spec: &RunSpec) -> Option<Permission> {
    spec.workflow.agents[agent].has_experiments.then_some(EXPERIMENT)
}

fn role(agent: &Name, spec: &RunSpec) -> Grant {
    let workflow = &spec.workflow;
    let scopes = [&workflow.root].into_iter().chain(workflow.groups.values());
    let nodes =
        scopes.flat_map(|scope| scope.nodes.iter().map(move |(id, node)| (scope, id, node)));
    let own: Vec<_> = nodes.filter(|(_, _, node)| node.agent() == Some(agent)).collect();
    let mut held = vec![WORK];
    held.extend(experiments(agent, spec));
    held.extend(with_git(agent, spec, !own.is_empty()));
    if workflow.leads(agent) {
        held.extend([ROUTE, PLAN, CONCLUDE, COORDINATE]);
        held.extend(spec.git.as_ref().map(|_| INTEGRATE));
        held.extend((!agent.is_main()).then_some(REFER));
    }
    if agent.is_main() {
        held.extend([ROUTE, COMPLETE, DISPLAY]);
        held.extend(workflow.allow_user_intervention.then_some(ASK));
        held.extend((!workflow.groups.is_empty()).then_some(COORDINATE));
    }
    let snapshots = own.into_iter().filter_map(|(scope, id, _)| of_worker(workflow, scope, id));
    held.into_iter().chain(snapshots.flat_map(|snapshot| permissions(agent, &snapshot))).collect()
}
