//! Which capabilities there are, and for whom.

use std::{collections::BTreeMap, sync::Arc};

use sar_protocols::{
    Code, Fault,
    api::{CapabilityKind, Descriptor, Nothing},
    text::{join, suggest},
};
use serde_json::{Value, json};

use super::{Call, Capability, Funnel, Grant};
use crate::documents::Shelved;

/// In place of a document's name: one that does not exist yet, which only `*` covers.
const ANY_DOCUMENT: &str = "*";

impl Funnel {
    pub fn register(&self, capability: Capability) -> Result<(), Fault> {
        let id = capability.id().to_owned();
        check_id(&id)?;
        let mut capabilities = self.0.capabilities.write();
        if capabilities.contains_key(&id) || self.0.library.has_capability(&id) {
            return Err(Fault::conflict(format!("two capabilities are named {id}"), "Rename one."));
        }
        capabilities.insert(id, Arc::new(capability));
        Ok(())
    }

    pub fn unregister(&self, id: &str) {
        self.0.capabilities.write().remove(id);
    }

    /// All that `grant` allows. A capability of a pack takes its `document` in its input.
    pub fn catalog(&self, grant: &Grant) -> Vec<Descriptor> {
        let mut on_documents = BTreeMap::<_, (Arc<Capability>, Vec<String>)>::new();
        let of_packs = self.0.library.packs().map(|pack| (pack.blank(), ANY_DOCUMENT.to_owned()));
        let documents = self.0.library.all().into_iter().map(|it| (it.clone(), it.name().into()));
        for (document, name) in documents.chain(of_packs) {
            for capability in document.capabilities(self) {
                if grant.right_to(&capability, &name).is_some() {
                    let entry = on_documents.entry(capability.id().to_owned());
                    entry.or_insert((capability, Vec::new())).1.push(name.clone());
                }
            }
        }
        let on_documents = on_documents.into_values().map(|(capability, names)| {
            let mut descriptor = capability.descriptor();
            ask_for_document(&mut descriptor.input_json_schema, &names);
            descriptor
        });
        self.granted(grant).iter().map(|it| it.descriptor()).chain(on_documents).collect()
    }

    /// What `grant` allows on one document, with the capabilities that serve every caller.
    pub fn catalog_of(&self, grant: &Grant, document: &str) -> Result<Vec<Descriptor>, Fault> {
        let mut capabilities = self.document_for(grant, document)?.capabilities(self);
        capabilities.retain(|it| grant.right_to(it, document).is_some());
        let basic = self.granted(grant).into_iter().filter(|it| it.permission == super::BASIC);
        Ok(basic.chain(capabilities).map(|it| it.descriptor()).collect())
    }

    pub(crate) fn global(&self, id: &str) -> Option<Arc<Capability>> {
        self.0.capabilities.read().get(id).cloned()
    }

    pub(crate) fn allows(&self, grant: &Grant, id: &str) -> bool {
        self.global(id).is_some_and(|capability| grant.right_to(&capability, "").is_some())
    }

    /// One that is out of reach is refused alike whether or not it exists.
    pub(crate) fn document_for(&self, grant: &Grant, name: &str) -> Result<Arc<Shelved>, Fault> {
        if !grant.reaches(name, false) {
            let message = format!("you have no access to a document `{name}`");
            let advice = suggest(name, grant.named_documents());
            return Err(Fault::new(Code::PermissionDenied, message, advice));
        }
        self.0.library.find(name, |other| grant.reaches(other, false))
    }

    /// The document of a call that names none: the only one that its caller was given for it.
    pub(super) fn implied_document(&self, grant: &Grant, id: &str) -> Result<Arc<Shelved>, Fault> {
        let mut fitting = self.0.library.all();
        fitting.retain(|it| grant.reaches(it.name(), false) && it.capability(self, id).is_some());
        let is_given = |name| grant.named_documents().any(|given| given == name);
        match &fitting[..] {
            [only] if is_given(only.name()) => Ok(only.clone()),
            [] if !self.0.library.has_capability(id) => Err(self.unknown(id, self.catalog(grant))),
            [] if grant.reaches(ANY_DOCUMENT, false) => Err(Fault::invalid(
                format!("{id} acts on a document, and there is none that has it"),
                "sarctl document create NAME --pack PACK",
            )),
            [] => {
                let message = format!("you have no access to a document that has {id}");
                Err(Fault::new(Code::PermissionDenied, message, super::OPERATE.when_missing))
            }
            several => Err(Fault::invalid(
                format!("{id} acts on a document, and the call names none"),
                format!(
                    "Give --document, or `document`: {}.",
                    join(several.iter().map(|it| it.name()))
                ),
            )),
        }
    }

    pub(super) fn unknown(&self, id: &str, known: Vec<Descriptor>) -> Fault {
        let advice = super::search::suggest_ids(id, known);
        Fault::new(Code::CapabilityNotFound, format!("there is no capability `{id}`"), advice)
    }

    fn granted(&self, grant: &Grant) -> Vec<Arc<Capability>> {
        let all = self.0.capabilities.read();
        all.values().filter(|it| grant.right_to(it, "").is_some()).cloned().collect()
    }
}

fn ask_for_document(schema: &mut Value, names: &[String]) {
    let is_open = names.iter().any(|name| name == ANY_DOCUMENT);
    schema["properties"]["document"] = match is_open {
        true => json!({"type": "string", "description": "The name of the document to act on."}),
        false => json!({"type": "string", "enum": names}),
    };
    if is_open || names.len() > 1 {
        let required = schema["required"].as_array().into_iter().flatten().cloned();
        schema["required"] = required.chain([json!("document")]).collect();
    }
}

/// A tool's name is its id with `__` for each dot, so an id must read back from that.
pub(crate) fn check_id(id: &str) -> Result<(), Fault> {
    let is_plain = id.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
    if is_plain && !id.is_empty() && id.replace('.', "__").replace("__", ".") == id {
        return Ok(());
    }
    let hint = "Use letters, digits, `.`, `-` and `_`, with no `_` before another `_` or a dot.";
    Err(Fault::invalid(format!("`{id}` cannot be the id of a capability"), hint))
}

pub(super) fn capabilities() -> Vec<Capability> {
    let list = async |call: Call, Nothing {}| match call.document_name() {
        Some(document) => call.funnel().catalog_of(&call.caller().grant, document),
        None => Ok(call.funnel().catalog(&call.caller().grant)),
    };
    let description = "Lists the capabilities that you may call, with their schemas.";
    vec![Capability::new(CapabilityKind::Read, "catalog.list", description, super::BASIC, list)]
}
