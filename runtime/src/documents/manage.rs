//! Creating, configuring and removing documents.

use std::sync::Arc;

use sar_protocols::{
    Fault, Timestamp,
    api::{
        CapabilityKind::{Read, Write},
        Nothing,
        documents::{ConfigureDocument, CreateDocument, DocumentInfo, Documents},
        governance::Named,
    },
};

use super::library::Entry;
use crate::funnel::{BASIC, Call, Capability, GOVERN, OPERATE, check_fence};

/// Sets a document's stream apart from a run's.
pub(super) const STREAM_BIT: u32 = 49;

pub(crate) fn capabilities() -> Vec<Capability> {
    let configures = "Sets a document's guardrails, and whether writes to it wait for approval.";
    let removes = "Deletes a document with its history, for good.";
    vec![
        Capability::new(
            Write,
            "document.create",
            "Creates an empty document of a pack.",
            OPERATE,
            create,
        ),
        Capability::new(Write, "document.configure", configures, GOVERN, configure),
        Capability::new(Write, "document.remove", removes, GOVERN, remove),
        Capability::new(
            Read,
            "document.list",
            "Lists the documents that you may read.",
            BASIC,
            list,
        ),
    ]
}

async fn create(
    call: Call,
    CreateDocument { name, pack, options }: CreateDocument,
) -> Result<DocumentInfo, Fault> {
    let library = call.funnel().library();
    let options = (library.pack(&pack)?.check_options)(options)?;
    let _changing = library.changing.lock().await;
    call.funnel().require_free_name(&name)?;
    let info =
        DocumentInfo { name, pack, options, created_at: Timestamp::now(), ..Default::default() };
    let stream = 1 << STREAM_BIT | fastrand::u64(..1 << STREAM_BIT);
    let entry = Entry { info: Arc::new(info.clone()), stream, macros: Vec::new() };
    library.store(&call, &info.name, Some(entry), info.clone()).await
}

async fn configure(call: Call, input: ConfigureDocument) -> Result<DocumentInfo, Fault> {
    let (ConfigureDocument { name, approval, guardrails }, library) =
        (input, call.funnel().library());
    guardrails.iter().try_for_each(check_fence)?;
    let _changing = library.changing.lock().await;
    let mut entry = call.funnel().document_for(&call.caller().grant, &name)?.entry();
    let info = Arc::make_mut(&mut entry.info);
    info.approval = approval.unwrap_or(info.approval);
    info.guardrails = guardrails.unwrap_or(info.guardrails.clone());
    let info = info.clone();
    library.store(&call, &name, Some(entry), info).await
}

async fn remove(call: Call, Named { name }: Named) -> Result<DocumentInfo, Fault> {
    let library = call.funnel().library();
    let _changing = library.changing.lock().await;
    let shelved = call.funnel().document_for(&call.caller().grant, &name)?;
    let mut is_removed = shelved.is_removed.lock().await;
    let open = shelved.open.write().take();
    if let Some((_, actor)) = open {
        // One that has ended already is as good.
        let _ = actor.stop_and_wait(None, None).await;
    }
    let info = library.store(&call, &name, None, DocumentInfo::clone(&shelved.info())).await?;
    *is_removed = true;
    Ok(info)
}

async fn list(call: Call, Nothing {}: Nothing) -> Result<Documents, Fault> {
    let all = call.funnel().library().all().into_iter();
    let readable = all.filter(|it| call.caller().grant.reaches(it.name(), false));
    Ok(Documents { documents: readable.map(|it| DocumentInfo::clone(&it.info())).collect() })
}
