//! A macro's definition: checking it, keeping it, and what it is as a capability.

use std::sync::Arc;

use sar_protocols::{
    Code, Fault, Issue, Shape,
    api::{
        ApprovalNeed, CapabilityKind, Effects, Nothing, StateEffect,
        documents::{Macro, MacroRef, Macros, UndoMode},
    },
    text::suggest,
};
use serde_json::{Value, json};

use super::references::references;
use crate::{
    documents::{Document, Shelved, StateEngine, View},
    funnel::{Capability, Funnel, READ_DOCUMENTS, WRITE_DOCUMENTS, check_id},
};

const MAX_MACROS: usize = 1000;
/// With those of the macros that it calls.
const MAX_STEPS: usize = 10_000;

pub(in crate::documents) struct Defined {
    pub definition: Macro,
    input: Arc<Shape>,
}

impl Defined {
    /// Checks all that does not depend on the catalog.
    pub fn new(definition: Macro) -> Result<Self, Fault> {
        check_id(&definition.id)?;
        let mut schema = Value::Object(definition.input_schema.clone().unwrap_or_default());
        let mut issues = Vec::new();
        if schema.get("type").is_some_and(|kind| kind != "object") {
            issues.push(Issue::new("inputSchema.type", "must be `object`"));
        }
        schema["type"] = "object".into();
        // So that a misspelt key is refused, and not passed over.
        if schema.get("additionalProperties").is_none() {
            schema["additionalProperties"] = false.into();
        }
        let mut earlier = Vec::new();
        for (index, step) in definition.steps.iter().enumerate() {
            let place = format!("steps[{index}]");
            issues.extend(unresolved(&json!([step.input, step.when]), &schema, &earlier, &place));
            if earlier.contains(&step.id.as_str()) {
                issues.push(Issue::new(
                    format!("{place}.id"),
                    format!("`{}` is taken by an earlier step", step.id),
                ));
            }
            earlier.push(&step.id);
        }
        issues.extend(unresolved(&definition.output, &schema, &earlier, "output"));
        match Shape::from_schema(schema) {
            Ok(input) if issues.is_empty() => {
                return Ok(Self { input: Arc::new(input), definition });
            }
            Ok(_) => {}
            Err(problem) => issues.push(Issue::new("inputSchema", problem)),
        }
        Err(Fault::with_issues(&format!("the macro {}", definition.id), issues))
    }

    /// Its effects are those of its steps together.
    pub fn capability(self: Arc<Self>, funnel: &Funnel, shelved: &Shelved) -> Capability {
        let Macro { id, title, description, undo, .. } = self.definition.clone();
        let steps: Vec<_> =
            self.plain_steps(shelved).iter().map(|id| find(funnel, shelved, id)).collect();
        let steps: Vec<_> = steps.into_iter().flatten().collect();
        let effects = steps.iter().fold(Effects::NONE, |all, step| all.and(step.about.effects));
        let kind = match undo {
            _ if steps.iter().all(|step| step.about.kind == CapabilityKind::Read) => {
                CapabilityKind::Read
            }
            UndoMode::None => CapabilityKind::Action,
            _ => CapabilityKind::Write,
        };
        let permission =
            if kind == CapabilityKind::Read { READ_DOCUMENTS } else { WRITE_DOCUMENTS };
        let (run, input, defined) = (shelved.pack.run_macro, self.input.clone(), self.clone());
        let mut capability =
            Capability::new(kind, &id, &description, permission, move |call, input| {
                run(call, defined.clone(), input)
            });
        (capability.is_staged, capability.is_composite) = (true, true);
        capability.taking(input).previewed().described(|about| {
            about.title = title.unwrap_or(id);
            (about.category, about.on_document, about.effects) = ("macro".into(), true, effects);
            about.undoable =
                kind == CapabilityKind::Write && effects.state == StateEffect::Reversible;
            about.steps =
                self.definition.steps.iter().map(|step| step.capability.clone()).collect();
        })
    }

    pub(super) fn with_defaults(&self, mut input: Value) -> Value {
        for (key, rule) in self.input.schema()["properties"].as_object().into_iter().flatten() {
            if let (None, Some(default)) = (input.get(key), rule.get("default")) {
                input[key] = default.clone();
            }
        }
        input
    }

    /// The capabilities that it comes down to, with macros opened up: one more than the limit at most.
    fn plain_steps(&self, shelved: &Shelved) -> Vec<String> {
        let macros = shelved.all_macros();
        let (mut plain, mut opened) = (Vec::new(), 0);
        let mut waiting: Vec<_> = self.definition.steps.iter().collect();
        while let Some(step) = waiting.pop().filter(|_| plain.len() <= MAX_STEPS) {
            match macros.iter().find(|it| it.definition.id == step.capability) {
                Some(inner) if opened < MAX_STEPS => {
                    opened += 1;
                    waiting.extend(&inner.definition.steps);
                }
                _ => plain.push(step.capability.clone()),
            }
        }
        plain
    }
}

fn find(funnel: &Funnel, shelved: &Shelved, id: &str) -> Option<Arc<Capability>> {
    funnel.global(id).or_else(|| shelved.pack.capabilities.get(id).cloned())
}

fn unresolved(template: &Value, schema: &Value, steps: &[&str], place: &str) -> Vec<Issue> {
    let inputs: Vec<_> = schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(|it| it.keys())
        .map(String::as_str)
        .collect();
    let problems = references(template).into_iter().filter_map(|path| {
        let mut parts = path.split('.');
        let advice = match (parts.next(), parts.next()) {
            (Some("input" | "steps"), None) => return None,
            (Some("input"), Some(key))
                if inputs.contains(&key) || schema["additionalProperties"] != false =>
            {
                return None;
            }
            (Some("steps"), Some(id)) if steps.contains(&id) => return None,
            (Some("input"), Some(key)) => {
                format!("is not in inputSchema. {}", suggest(key, inputs.iter().copied()))
            }
            (Some("steps"), Some(id)) => {
                format!("is no earlier step. {}", suggest(id, steps.iter().copied()))
            }
            _ => "starts with neither $input nor $steps. Write $$ for a plain $.".into(),
        };
        Some(Issue::new(place, format!("`${path}` {advice}")))
    });
    problems.collect()
}

pub(in crate::documents) fn capabilities<E: StateEngine>() -> Vec<Capability> {
    let keeping = |it: Capability| {
        it.needing_approval(ApprovalNeed::Policy)
            .described(|about| about.effects.state = StateEffect::Irreversible)
    };
    let defines = "Adds a macro to the document: calls in a row that become one capability.";
    let list = |view: &View<E>, Nothing {}| {
        Ok(Macros {
            macros: view.shelved.all_macros().iter().map(|it| it.definition.clone()).collect(),
        })
    };
    vec![
        keeping(Capability::on_document(
            CapabilityKind::Action,
            "macro.define",
            defines,
            define::<E>,
        ))
        .previewed(),
        keeping(Capability::on_document(
            CapabilityKind::Action,
            "macro.remove",
            "Takes a macro from the document.",
            remove::<E>,
        )),
        Capability::query("macro.list", "Gives the definitions of the document's macros.", list),
    ]
}

async fn define<E: StateEngine>(
    document: Document<E>,
    definition: Macro,
) -> Result<MacroRef, Fault> {
    let (call, shelved, id) = (document.call(), &document.shelved, definition.id.clone());
    let (funnel, defined) = (call.funnel(), Defined::new(definition)?);
    let _changing = funnel.library().changing.lock().await;
    let catalog = funnel.catalog(&call.caller().grant);
    let here =
        catalog.iter().filter(|it| !it.on_document || shelved.capability(funnel, &it.id).is_some());
    let usable: Vec<_> = here.map(|it| it.id.as_str()).collect();
    let unknown = defined
        .definition
        .steps
        .iter()
        .enumerate()
        .filter(|(_, it)| !usable.contains(&&*it.capability));
    let issues: Vec<_> = unknown
        .map(|(index, step)| {
            let advice = suggest(&step.capability, usable.iter().copied());
            Issue::new(
                format!("steps[{index}].capability"),
                format!("is none that you may call. {advice}"),
            )
        })
        .collect();
    let mut entry = shelved.entry();
    if !issues.is_empty() {
        return Err(Fault::with_issues(&format!("the macro {id}"), issues));
    } else if funnel.global(&id).or_else(|| shelved.capability(funnel, &id)).is_some() {
        return Err(Fault::conflict(
            format!("{id} exists already"),
            "Choose another id, or call macro.remove first.",
        ));
    } else if entry.macros.len() >= MAX_MACROS || defined.plain_steps(shelved).len() > MAX_STEPS {
        let message =
            format!("a document may have {MAX_MACROS} macros, each of {MAX_STEPS} steps in all");
        return Err(Fault::invalid(message, "Remove some, or give a step more to do."));
    } else if call.is_dry_run() {
        return Ok(MacroRef { id });
    }
    entry.macros.push(defined.definition);
    funnel.library().store(call, shelved.name(), Some(entry), MacroRef { id }).await
}

async fn remove<E: StateEngine>(
    document: Document<E>,
    MacroRef { id }: MacroRef,
) -> Result<MacroRef, Fault> {
    let (call, library) = (document.call(), document.call().funnel().library());
    let _changing = library.changing.lock().await;
    let mut entry = document.shelved.entry();
    if let Some(user) =
        entry.macros.iter().find(|it| it.steps.iter().any(|step| step.capability == id))
    {
        return Err(Fault::conflict(
            format!("the macro {} calls {id}", user.id),
            "Remove that one first.",
        ));
    }
    let Some(index) = entry.macros.iter().position(|it| it.id == id) else {
        let advice = suggest(&id, entry.macros.iter().map(|it| it.id.as_str()));
        return Err(Fault::new(
            Code::NotFound,
            format!("the document has no macro `{id}` of its own"),
            advice,
        ));
    };
    entry.macros.remove(index);
    library.store(call, document.shelved.name(), Some(entry), MacroRef { id }).await
}
