//! The documents that a workflow grants its Agents.

use sar_protocols::{
    Code, Fault,
    api::{
        Invocation, Nothing,
        documents::{CreateDocument, DocumentInfo, Documents},
    },
    text::suggest,
    workflow::{Workflow, file::WorkflowFile},
};
use sar_runtime::funnel::Call;

/// Those that do not exist yet.
pub async fn check(
    call: &Call,
    file: &WorkflowFile,
    workflow: &Workflow,
) -> Result<Vec<CreateDocument>, Fault> {
    let mut missing = Vec::new();
    let grants: Vec<_> = file.agents.values().flat_map(|agent| &agent.documents).collect();
    if grants.is_empty() {
        return Ok(missing);
    }
    let mut known = existing(call).await?;
    for grant in grants {
        let (name, pack, packs) =
            (grant.name.clone(), grant.pack.clone(), || call.funnel().packs().map(|it| it.name()));
        match known.iter().find(|it| it.name == name) {
            Some(found) if found.pack == pack => {}
            Some(found) => {
                let message =
                    format!("the document `{name}` is of the pack {}, not {pack}", found.pack);
                return Err(Fault::invalid(
                    message,
                    "Correct the workflow's `pack`, or name another document.",
                ));
            }
            None if !packs().any(|known| known == pack) => {
                return Err(Fault::invalid(
                    format!("there is no pack `{pack}`"),
                    suggest(&pack, packs()),
                ));
            }
            None => {
                known.push(DocumentInfo {
                    name: name.clone(),
                    pack: pack.clone(),
                    ..Default::default()
                });
                missing.push(CreateDocument { name, pack, ..Default::default() });
            }
        }
    }
    let mut accesses = workflow.agents.values().flat_map(|agent| &agent.accesses);
    accesses.try_for_each(|access| call.funnel().check_access(access)).map(|()| missing)
}

pub async fn create(call: &Call, missing: Vec<CreateDocument>) -> Result<(), Fault> {
    for wanted in missing {
        let is_wanted = |it: &DocumentInfo| it.name == wanted.name && it.pack == wanted.pack;
        match call
            .invoke(Invocation::new("document.create", &wanted))
            .await
            .into_result::<DocumentInfo>()
        {
            // Another run of the same workflow has come first.
            Err(fault)
                if fault.code == Code::Conflict && existing(call).await?.iter().any(is_wanted) => {}
            created => drop(created?),
        }
    }
    Ok(())
}

async fn existing(call: &Call) -> Result<Vec<DocumentInfo>, Fault> {
    let listed = call.invoke(Invocation::new("document.list", Nothing {})).await;
    listed.into_result().map(|Documents { documents }| documents)
}
