//! How an application declares a kind of document.

use std::{any::TypeId, collections::BTreeMap, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use sar_protocols::{
    Fault, Shape,
    api::{ApprovalNeed, CapabilityKind, Descriptor, Nothing, StateEffect, documents::Macro},
};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{
    DiffAlgebra, Document, StateEngine, View, common,
    macros::{self, Defined},
};
use crate::funnel::{Call, Capability, READ_DOCUMENTS, WRITE_DOCUMENTS, check_id};

type RunMacro = fn(Call, Arc<Defined>, Value) -> BoxFuture<'static, Result<Value, Fault>>;
type CheckOptions =
    Box<dyn Fn(Map<String, Value>) -> Result<Map<String, Value>, Fault> + Send + Sync>;

/// A state engine with its capabilities. Undo, groups, macros and the like come with every pack.
pub struct Pack {
    name: String,
    pub(super) capabilities: BTreeMap<String, Arc<Capability>>,
    pub(super) macros: Vec<Arc<Defined>>,
    pub(super) run_macro: RunMacro,
    pub(super) check_options: CheckOptions,
    engine: TypeId,
    engine_flaws: fn() -> Vec<String>,
    /// It is refused when the funnel opens.
    pub(super) mistakes: Vec<Fault>,
}

impl Pack {
    pub fn new<E: StateEngine>(
        name: &str,
        capabilities: impl IntoIterator<Item = Capability>,
    ) -> Self {
        let mut pack = Self {
            name: name.into(),
            capabilities: BTreeMap::new(),
            macros: Vec::new(),
            run_macro: |call, defined, input| macros::run::<E>(call, defined, input).boxed(),
            check_options: options_as(|_: &Nothing| Ok(())),
            engine: TypeId::of::<E>(),
            engine_flaws: engine_flaws::<E>,
            mistakes: Vec::new(),
        };
        for capability in common::capabilities::<E>().into_iter().chain(capabilities) {
            let id = capability.id().to_owned();
            pack.mistakes.extend(check_id(&id).err());
            if pack.capabilities.insert(id.clone(), Arc::new(capability)).is_some() {
                pack.mistakes.push(Fault::conflict(
                    format!("{name} has two capabilities named {id}"),
                    "Rename one.",
                ));
            }
        }
        pack
    }

    /// The options that its documents are created with, and what else they must satisfy.
    pub fn with_options<T: DeserializeOwned + JsonSchema + 'static>(
        self,
        check: fn(&T) -> Result<(), Fault>,
    ) -> Self {
        Self { check_options: options_as(check), ..self }
    }

    /// A macro that all of its documents have.
    pub fn with_macro(mut self, definition: Macro) -> Self {
        match Defined::new(definition) {
            Ok(defined) => self.macros.push(Arc::new(defined)),
            Err(fault) => self.mistakes.push(fault),
        }
        self
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Without its macros, whose effects depend on the funnel that it is in.
    pub fn descriptors(&self) -> Vec<Descriptor> {
        self.capabilities.values().map(|capability| capability.descriptor()).collect()
    }

    pub fn macros(&self) -> impl Iterator<Item = &Macro> {
        self.macros.iter().map(|defined| &defined.definition)
    }

    /// What shows to be wrong with its engine even while that is empty.
    pub fn engine_flaws(&self) -> Vec<String> {
        std::panic::catch_unwind(self.engine_flaws)
            .unwrap_or_else(|_| vec!["the engine panics".into()])
    }

    pub(super) fn is_for<E: StateEngine>(&self) -> bool {
        self.engine == TypeId::of::<E>()
    }

    pub(super) fn has(&self, id: &str) -> bool {
        self.capabilities.contains_key(id) || self.macros().any(|it| it.id == id)
    }
}

impl Capability {
    /// A quick read of a document.
    pub fn query<E: StateEngine, Input, Output>(
        id: &str,
        description: &str,
        read: impl Fn(&View<E>, Input) -> Result<Output, Fault> + Copy + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema + Send + 'static,
        Output: Serialize + JsonSchema,
    {
        Self::on_document(
            CapabilityKind::Read,
            id,
            description,
            move |document: Document<E>, input| async move { document.look(|view| read(view, input)) },
        )
    }

    /// A read whose time grows with the document. It runs on a thread of its own.
    pub fn survey<E: StateEngine, Input, Output>(
        id: &str,
        description: &str,
        read: impl Fn(&View<E>, Input) -> Result<Output, Fault> + Copy + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema + Send + 'static,
        Output: Serialize + JsonSchema + Send + 'static,
    {
        Self::on_document(
            CapabilityKind::Read,
            id,
            description,
            move |document: Document<E>, input| async move {
                document.survey(move |view| read(view, input)).await
            },
        )
    }

    /// A write: `plan` gives its output and its diff, and SAR does the rest.
    pub fn edit<E: StateEngine, Input, Output>(
        id: &str,
        description: &str,
        plan: impl Fn(&View<E>, Input) -> Result<(Output, E::Diff), Fault>
        + Copy
        + Send
        + Sync
        + 'static,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema + Send + 'static,
        Output: Serialize + JsonSchema + Send + 'static,
    {
        Self::on_document(
            CapabilityKind::Write,
            id,
            description,
            move |document: Document<E>, input| async move {
                document.edit(move |view| plan(view, input)).await
            },
        )
    }

    /// An action that only sets notes, such as the viewport.
    pub fn annotate<E: StateEngine, Input, Output>(
        id: &str,
        description: &str,
        note: impl Fn(&View<E>, Input) -> Result<Output, Fault> + Copy + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema + Send + 'static,
        Output: Serialize + JsonSchema + Send + 'static,
    {
        let plan = move |view: &View<E>, input| Ok((note(view, input)?, E::Diff::default()));
        Self::edit(id, description, plan).described(|about| {
            (about.kind, about.undoable) = (CapabilityKind::Action, false);
            (about.effects.state, about.effects.approval) =
                (StateEffect::None, ApprovalNeed::Never);
        })
    }

    /// For a handler that has to wait for something. A read or a write must change nothing except
    /// through [`Document::edit`], since it is called in dry runs too.
    pub fn on_document<E: StateEngine, Input, Output, Handled>(
        kind: CapabilityKind,
        id: &str,
        description: &str,
        handler: impl Fn(Document<E>, Input) -> Handled + Clone + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema + Send + 'static,
        Output: Serialize + JsonSchema,
        Handled: Future<Output = Result<Output, Fault>> + Send + 'static,
    {
        let permission =
            if kind == CapabilityKind::Read { READ_DOCUMENTS } else { WRITE_DOCUMENTS };
        let mut capability = Self::new(kind, id, description, permission, move |call, input| {
            let handler = handler.clone();
            async move { handler(Document::of(call).await?, input).await }
        });
        capability.is_staged = kind == CapabilityKind::Write;
        capability.described(|about| {
            about.on_document = true;
            if kind == CapabilityKind::Write {
                (about.effects.state, about.undoable, about.previews) =
                    (StateEffect::Reversible, true, true);
            }
        })
    }
}

fn options_as<T: DeserializeOwned + JsonSchema + 'static>(
    check: fn(&T) -> Result<(), Fault>,
) -> CheckOptions {
    Box::new(move |options| {
        let mut options = Value::Object(options);
        let issues = Shape::of::<T>().check(&mut options);
        match T::deserialize(&options).ok().filter(|_| issues.is_empty()) {
            Some(typed) => check(&typed).map(|()| options.as_object().cloned().unwrap_or_default()),
            None => Err(Fault::with_issues("the pack's options", issues)),
        }
    })
}

fn engine_flaws<E: StateEngine>() -> Vec<String> {
    let (engine, mut empty) = (E::default(), E::Diff::default());
    empty.merge(E::Diff::default().invert());
    let snapshot = rmp_serde::to_vec_named(&engine).ok();
    let flaws = [
        (
            snapshot.and_then(|it| rmp_serde::from_slice::<E>(&it).ok()).is_none(),
            "its snapshot does not read back",
        ),
        (!empty.is_empty(), "merging empty diffs gives one that is not empty"),
        (engine.check(&empty).is_err(), "it refuses an empty diff"),
    ];
    flaws.into_iter().filter(|(is_there, _)| *is_there).map(|(_, flaw)| flaw.into()).collect()
}
