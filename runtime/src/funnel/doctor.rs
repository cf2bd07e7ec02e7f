//! What is amiss with the way capabilities are declared.

use std::sync::Arc;

use sar_protocols::{
    Code, Fault, Shape,
    api::{
        CapabilityKind::{Read, Write},
        Descriptor, Diagnosis, Entry, ExternalEffect, Finding, Invocation,
        Level::{self, Error, Warning},
        Nothing, StateEffect,
        catalog::ExamineCatalog,
        documents::{Macro, UndoMode},
        governance::Tokens,
    },
    text::{join, suggest},
};

use super::{Call, Caller, Capability, Funnel, Grant, OPERATE, check_id};
use crate::blocking;

const SHORTEST_DESCRIPTION: usize = 15;

/// What [`diagnose`] looks at.
#[derive(Default)]
pub struct Inventory<'a> {
    pub capabilities: &'a [Descriptor],
    /// Others, which steps and `replacedBy` may name too.
    pub beside: Vec<&'a Descriptor>,
    pub macros: Vec<&'a Macro>,
    pub engine_flaws: Vec<String>,
    /// Those that the host provides.
    pub services: Vec<&'a str>,
}

/// A finding's id and level, and what to do about it.
struct Rule(&'static str, Level, &'static str);

const EMPTY: Rule = Rule("empty-catalog", Warning, "Declare a capability.");
const ENGINE: Rule = Rule("engine", Error, "Correct its StateEngine or its DiffAlgebra.");
const BAD_ID: Rule = Rule("bad-id", Error, "Use letters, digits, `.`, `-` and single `_`.");
const CLASH: Rule = Rule("tool-name-clash", Error, "Rename one.");
const SCHEMA: Rule = Rule("schema", Error, "Take a struct as input, and use no outside $ref.");
const SERVICE: Rule = Rule("missing-service", Error, "Add it to `Parts::services`.");
const ILLEGAL: Rule = Rule("illegal-effects", Error, "Correct its kind or its effects.");
const STEP_ID: Rule = Rule("duplicate-step", Error, "Give each step its own id.");
const STEP: Rule = Rule("unknown-step", Error, "Mount or declare it, or remove the macro.");
const SHORT: Rule = Rule("short-description", Warning, "Say what it does: models go by that.");
const UNDOABLE: Rule = Rule("undoable-non-write", Warning, "Make it a write, or not undoable.");
const IDLE_WRITE: Rule = Rule("write-without-state", Warning, "Make it an action.");
const DEPRECATED: Rule = Rule("deprecated", Warning, "Remove it once nobody calls it.");
const OLD_STEP: Rule = Rule("deprecated-step", Warning, "Call what replaces it.");
const DANGLING: Rule = Rule("dangling-replacement", Warning, "Correct `replacedBy`.");
const IDLE_MACRO: Rule = Rule("macro-without-write", Warning, "Set its `undo` to `none`.");
const HIDDEN: Rule = Rule("hidden", Warning, "If it needs them, make a token that allows them.");

impl Rule {
    fn broken(&self, message: impl Into<String>) -> Finding {
        Finding::new(self.0, self.1, message).with_hint(self.2)
    }
}

pub fn diagnose(inventory: &Inventory) -> Vec<Finding> {
    let empty = inventory.capabilities.is_empty().then(|| EMPTY.broken("there is no capability"));
    let flaws = inventory.engine_flaws.iter().map(|flaw| ENGINE.broken(flaw));
    let capabilities = inventory.capabilities.iter().flat_map(|it| {
        let all = [declaration(it, inventory), effects(it), references(it, inventory)];
        all.into_iter().flatten().map(|finding| finding.about(&it.id))
    });
    let macros = inventory
        .macros
        .iter()
        .flat_map(|it| definition(it, inventory).into_iter().map(|finding| finding.about(&it.id)));
    empty.into_iter().chain(flaws).chain(capabilities).chain(macros).collect()
}

impl Inventory<'_> {
    fn all(&self) -> impl Iterator<Item = &Descriptor> {
        self.capabilities.iter().chain(self.beside.iter().copied())
    }

    fn find(&self, id: &str) -> Option<&Descriptor> {
        self.all().find(|it| it.id == id)
    }
}

fn declaration(it: &Descriptor, inventory: &Inventory) -> Vec<Finding> {
    let mut found = Vec::from_iter(check_id(&it.id).err().map(|it| BAD_ID.broken(it.message)));
    let tool = |it: &Descriptor| it.id.replace('.', "__");
    let name = tool(it);
    if let Some(twin) = inventory.all().find(|other| other.id != it.id && tool(other) == name) {
        found.push(CLASH.broken(format!("as a tool it is named {name}, like {}", twin.id)));
    }
    for (side, schema) in [("input", &it.input_json_schema), ("output", &it.output_json_schema)] {
        if let Err(problem) = Shape::from_schema(schema.clone()) {
            found.push(SCHEMA.broken(format!("its {side} schema is not valid: {problem}")));
        }
    }
    if it.input_json_schema["type"] != "object" {
        found.push(SCHEMA.broken("its input is not an object"));
    }
    for service in it.requires.iter().filter(|name| !inventory.services.contains(&name.as_str())) {
        found.push(SERVICE.broken(format!("it needs the service `{service}`")));
    }
    if it.description.trim().chars().count() < SHORTEST_DESCRIPTION {
        let message = format!("its description has under {SHORTEST_DESCRIPTION} characters");
        found.push(SHORT.broken(message));
    }
    found.extend(it.deprecated.then(|| DEPRECATED.broken("it is deprecated")));
    found
}

fn effects(Descriptor { kind, effects, undoable, .. }: &Descriptor) -> Vec<Finding> {
    let (changes, writes_out) =
        (effects.state != StateEffect::None, effects.external == ExternalEffect::Write);
    let is_irreversible = effects.state == StateEffect::Irreversible;
    let cases = [
        (*kind == Read && changes, ILLEGAL, "it is a read, yet changes state"),
        (*kind == Read && writes_out, ILLEGAL, "it is a read, yet writes outside"),
        (*undoable && is_irreversible, ILLEGAL, "it is undoable, yet irreversible"),
        (*undoable && *kind != Write, UNDOABLE, "it is undoable, yet no write"),
        (*kind == Write && !changes, IDLE_WRITE, "it is a write, yet changes no state"),
    ];
    cases.into_iter().filter(|case| case.0).map(|(_, rule, message)| rule.broken(message)).collect()
}

fn references(it: &Descriptor, inventory: &Inventory) -> Vec<Finding> {
    let steps = it.steps.iter().filter_map(|id| match inventory.find(id) {
        None => Some(STEP.broken(format!("it calls {id}, which does not exist"))),
        Some(step) if step.deprecated => {
            Some(OLD_STEP.broken(format!("it calls {id}, which is deprecated")))
        }
        Some(_) => None,
    });
    let dangling = it.replaced_by.iter().filter(|id| inventory.find(id).is_none());
    let dangling =
        dangling.map(|id| DANGLING.broken(format!("it is replaced by {id}, which does not exist")));
    steps.chain(dangling).collect()
}

fn definition(Macro { steps, undo, .. }: &Macro, inventory: &Inventory) -> Vec<Finding> {
    let repeated =
        (0..steps.len()).filter(|at| steps[..*at].iter().any(|it| it.id == steps[*at].id));
    let mut found: Vec<_> = repeated
        .map(|at| STEP_ID.broken(format!("two steps are named {}", steps[at].id)))
        .collect();
    let is_idle = |id| inventory.find(id).is_some_and(|it| it.effects.state == StateEffect::None);
    if *undo == UndoMode::Macro && steps.iter().all(|step| is_idle(&step.capability)) {
        found.push(IDLE_MACRO.broken("none of its steps changes anything to undo"));
    }
    found
}

impl Funnel {
    /// Of its own capabilities, its packs, and its documents' macros. A target in a pack or a
    /// document starts with that one's name and a `/`.
    pub fn diagnose(&self) -> Vec<Finding> {
        let describe =
            |all: Vec<Arc<Capability>>| Vec::from_iter(all.iter().map(|it| it.descriptor()));
        let global = self.0.capabilities.read().values().cloned().collect();
        let global = describe(global);
        let packs = self.0.library.packs();
        let packs: Vec<_> = packs.map(|it| (it, describe(it.blank().capabilities(self)))).collect();
        let inventory = |capabilities, beside| Inventory {
            capabilities,
            beside,
            services: self.0.services.keys().map(String::as_str).collect(),
            ..Inventory::default()
        };
        let mut found = diagnose(&inventory(&global, packs.iter().flat_map(|it| &it.1).collect()));
        let documents = self.0.library.all();
        for (pack, declared) in &packs {
            let (macros, engine_flaws) = (pack.macros().collect(), pack.engine_flaws());
            let whole =
                Inventory { macros, engine_flaws, ..inventory(declared, global.iter().collect()) };
            found.extend(within(pack.name(), diagnose(&whole)));
            for document in documents.iter().filter(|it| it.info().pack == pack.name()) {
                let mut own = document.capabilities(self);
                own.retain(|it| !declared.iter().any(|known| known.id == it.id()));
                if let own @ [_, ..] = &describe(own)[..] {
                    let beside = global.iter().chain(declared).collect();
                    let own = Inventory { capabilities: own, ..inventory(&[], beside) };
                    found.extend(within(document.name(), diagnose(&own)));
                }
            }
        }
        found
    }
}

fn within(place: &str, findings: Vec<Finding>) -> impl Iterator<Item = Finding> {
    findings.into_iter().map(move |finding| {
        let target = format!("{place}/{}", finding.target.as_deref().unwrap_or_default());
        finding.about(target)
    })
}

pub(super) fn capabilities() -> Vec<Capability> {
    let description = "Checks how all capabilities, packs and macros are declared.";
    vec![Capability::new(Read, "catalog.doctor", description, OPERATE, examine)]
}

async fn examine(call: Call, ExamineCatalog { token }: ExamineCatalog) -> Result<Diagnosis, Fault> {
    let hidden = match token {
        Some(name) => hidden_from(&call, &name).await?,
        None => None,
    };
    let mut findings = blocking(move || call.funnel().diagnose()).await;
    findings.extend(hidden);
    Ok(Diagnosis { findings })
}

async fn hidden_from(call: &Call, name: &str) -> Result<Option<Finding>, Fault> {
    let listed = call.invoke(Invocation::new("token.list", Nothing {})).await;
    let Tokens { tokens } = listed.into_result()?;
    let Some(token) = tokens.iter().find(|it| it.name == name) else {
        let advice = suggest(name, tokens.iter().map(|it| it.name.as_str()));
        return Err(Fault::new(Code::NotFound, format!("there is no token `{name}`"), advice));
    };
    let grant = Grant::default().with_access([Arc::new(token.access.clone())]);
    let (funnel, operator) = (call.funnel(), Caller::operator(Entry::Program));
    let (shown, mut hidden) = (funnel.catalog(&grant), funnel.catalog(&operator.grant));
    hidden.retain(|it| !shown.iter().any(|seen| seen.id == it.id));
    let ids = join(hidden.iter().map(|it| &it.id));
    let finding = HIDDEN.broken(format!("{} capabilities are hidden from it: {ids}", hidden.len()));
    Ok((!hidden.is_empty()).then(|| finding.about(format!("token {name}"))))
}
