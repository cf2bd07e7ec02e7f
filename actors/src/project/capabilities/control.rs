use std::path::PathBuf;

use sar_protocols::{
    Fault, Name,
    api::{
        Artifact,
        control::{
            Accepted, AppendFile, ArtifactSlice, CompleteProject, Display, FinishTask,
            PublishArtifact, ReadArtifact, RequestUser, RouteToAgent,
        },
    },
};
use sar_runtime::{blocking, funnel::Call};

use super::observe;
use crate::{
    Tree,
    identity::ActingTurn,
    lease::{MEMORY_FILE, Workspace, normalise},
    project::{Action, Command, Decision, ProjectMessage},
    repository::notes_of,
};

const DECIDED: &str = "Decided. It takes effect when your turn ends, so finish with your handoff.";

pub async fn route_to_agent(
    tree: Tree,
    call: Call,
    route: RouteToAgent,
) -> Result<Accepted, Fault> {
    decide(tree, call, Decision::Route(route)).await
}

pub async fn complete_project(
    tree: Tree,
    call: Call,
    complete: CompleteProject,
) -> Result<Accepted, Fault> {
    decide(tree, call, Decision::Complete(complete)).await
}

pub async fn request_user(tree: Tree, call: Call, request: RequestUser) -> Result<Accepted, Fault> {
    decide(tree, call, Decision::Ask(request)).await
}

pub async fn publish_artifact(
    tree: Tree,
    call: Call,
    input: PublishArtifact,
) -> Result<Accepted, Fault> {
    let (by, root) = turn_and_workspace(&tree, &call)?;
    let path = normalise(&root, &input.path)?;
    let facts = blocking({
        let path = path.clone();
        move || Workspace::open(&root)?.secure(&path)
    })
    .await?;
    let message =
        format!("{path} is published when your turn ends, unless it changes before then.");
    let artifact = Artifact {
        // Staging fills in these two, from the turn.
        id: String::new(),
        agent: Name::default(),
        turn: by.turn,
        title: input.title.unwrap_or_else(|| path.clone()),
        kind: input.kind.unwrap_or_else(|| "file".into()),
        description: input.description.unwrap_or_default(),
        size: facts.size,
        media_type: mime_guess::from_path(&path).first_or_octet_stream().to_string(),
        modified_at: facts.modified_at,
        sha256: facts.sha256,
        commit: None,
        path,
    };
    stage(tree, call, Action::Publish(artifact), message).await
}

pub async fn select_display(
    tree: Tree,
    call: Call,
    mut display: Display,
) -> Result<Accepted, Fault> {
    let (_, root) = turn_and_workspace(&tree, &call)?;
    for item in [&mut display.primary].into_iter().chain(&mut display.items) {
        item.path = normalise(&root, &item.path)?;
    }
    stage(tree, call, Action::Display(display), "Selected, from the end of your turn.".into()).await
}

pub async fn finish_task(tree: Tree, call: Call, receipt: FinishTask) -> Result<Accepted, Fault> {
    let by = ActingTurn::of(call.caller())?;
    let note = receipt
        .memory
        .as_deref()
        .map(str::trim)
        // With Git, a note now would be a change that is not delivered.
        .filter(|note| !note.is_empty() && by.spec.git.is_none())
        .map(|note| format!("{note}\n"));
    let command = Command::FinishTask { turn: by.turn, fence: by.fence, receipt };
    let accepted = Accepted { message: "Recorded. Finish with your handoff.".into() };
    match note {
        Some(content) => {
            append(
                tree,
                call,
                AppendFile { path: MEMORY_FILE.into(), content },
                Some(command),
                accepted,
            )
            .await
        }
        None => tree.command(by.run, call, command, |_| accepted).await,
    }
}

pub async fn append_file(tree: Tree, call: Call, input: AppendFile) -> Result<Accepted, Fault> {
    append(tree, call, input, None, Accepted { message: "Appended.".into() }).await
}

pub async fn read_artifact(
    tree: Tree,
    call: Call,
    input: ReadArtifact,
) -> Result<ArtifactSlice, Fault> {
    observe::read_artifact(&tree, ActingTurn::of(call.caller())?.run, input).await
}

async fn append(
    tree: Tree,
    call: Call,
    input: AppendFile,
    then: Option<Command>,
    accepted: Accepted,
) -> Result<Accepted, Fault> {
    let (by, root) = turn_and_workspace(&tree, &call)?;
    let (path, content, then) = (normalise(&root, &input.path)?, input.content, then.map(Box::new));
    let path =
        if path == MEMORY_FILE && by.spec.git.is_some() { notes_of(&by.agent) } else { path };
    tree.request(
        by.run,
        call,
        |_| accepted,
        |request| ProjectMessage::Append { by, path, content, then, request },
    )
    .await
}

pub async fn decide(tree: Tree, call: Call, decision: Decision) -> Result<Accepted, Fault> {
    stage(tree, call, Action::Decide(decision), DECIDED.into()).await
}

async fn stage(tree: Tree, call: Call, action: Action, message: String) -> Result<Accepted, Fault> {
    let ActingTurn { run, turn, fence, .. } = ActingTurn::of(call.caller())?;
    tree.command(run, call, Command::Stage { turn, fence, action, altered: Vec::new() }, |_| {
        Accepted { message }
    })
    .await
}

fn turn_and_workspace(tree: &Tree, call: &Call) -> Result<(ActingTurn, PathBuf), Fault> {
    let by = ActingTurn::of(call.caller())?;
    let root = by.spec.workspace_of(&by.agent, &tree.services.dir);
    Ok((by, root))
}
