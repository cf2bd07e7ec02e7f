use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use sar_protocols::{
    Fault, Shape,
    api::{
        ApprovalNeed, CapabilityKind, Descriptor, Effects, ExternalEffect, Idempotency, StateEffect,
    },
};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Call, Permission};

type Handler = Arc<dyn Fn(Call, &Value) -> BoxFuture<'static, Result<Value, Fault>> + Send + Sync>;

/// One operation, declared once. Its schemas come from its handler's types.
#[derive(Clone)]
pub struct Capability {
    /// Without its schemas, which are made when they are first wanted.
    pub(crate) about: Descriptor,
    pub(crate) permission: Permission,
    pub(crate) input: Arc<Shape>,
    pub(crate) output: Arc<Shape>,
    pub(crate) handler: Handler,
    pub(crate) stores_outcome: bool,
    /// In a group it only adds to what the group will commit.
    pub(crate) is_staged: bool,
    /// It only brings about other calls, which answer for themselves.
    pub(crate) is_composite: bool,
    pub(crate) is_direct_only: bool,
}

macro_rules! constructor {
    ($($(#[$doc:meta])* $name:ident, $kind:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name<Context, Input, Output, Handled>(
            id: &str,
            description: &str,
            permission: Permission,
            context: Context,
            handler: impl Fn(Context, Call, Input) -> Handled + Send + Sync + 'static,
        ) -> Self
        where
            Context: Clone + Send + Sync + 'static,
            Input: DeserializeOwned + JsonSchema,
            Output: Serialize + JsonSchema,
            Handled: Future<Output = Result<Output, Fault>> + Send + 'static,
        {
            let handler = move |call, input| handler(context.clone(), call, input);
            Self::new(CapabilityKind::$kind, id, description, permission, handler)
        }
    )*};
}

impl Capability {
    constructor! {
        /// A capability that changes nothing.
        read, Read;
        /// A capability that takes effect once per key. Its handler commits [`Call::receipt`]
        /// together with its events.
        write, Write;
        /// A capability that does something other than change SAR's state.
        action, Action;
    }

    pub fn new<Input, Output, Handled>(
        kind: CapabilityKind,
        id: &str,
        description: &str,
        permission: Permission,
        handler: impl Fn(Call, Input) -> Handled + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema,
        Output: Serialize + JsonSchema,
        Handled: Future<Output = Result<Output, Fault>> + Send + 'static,
    {
        let handler: Handler = Arc::new(move |call, input| {
            let handled = Input::deserialize(input).map(|input| handler(call, input));
            let misfit =
                |error: serde_json::Error| Fault::invalid(error.to_string(), "Correct the input.");
            async move { Ok(json!(handled.map_err(misfit)?.await?)) }.boxed()
        });
        let effects = match kind {
            CapabilityKind::Read => Effects::NONE,
            CapabilityKind::Write => Effects {
                state: StateEffect::Irreversible,
                approval: ApprovalNeed::Policy,
                ..Effects::NONE
            },
            CapabilityKind::Action => Effects { idempotency: Idempotency::None, ..Effects::NONE },
        };
        let about = Descriptor {
            id: id.into(),
            title: id.replace(['.', '_'], " "),
            description: description.into(),
            category: id.split_once('.').map_or("agent", |(category, _)| category).into(),
            kind,
            effects,
            tags: Vec::new(),
            permission: permission.name.into(),
            on_document: false,
            undoable: false,
            previews: kind == CapabilityKind::Read,
            requires: Vec::new(),
            steps: Vec::new(),
            since: None,
            deprecated: false,
            replaced_by: None,
            input_json_schema: Value::Null,
            output_json_schema: Value::Null,
        };
        Self {
            about,
            permission,
            input: Arc::new(Shape::of::<Input>()),
            output: Arc::new(Shape::of::<Output>()),
            handler,
            stores_outcome: kind != CapabilityKind::Read,
            is_staged: false,
            is_composite: false,
            is_direct_only: false,
        }
    }

    pub fn id(&self) -> &str {
        &self.about.id
    }

    /// Changes what it says of itself: its title, category, tags, effects, required services or
    /// deprecation. The funnel goes by that.
    pub fn described(mut self, change: impl FnOnce(&mut Descriptor)) -> Self {
        change(&mut self.about);
        self
    }

    pub fn tagged(self, tags: &[&str]) -> Self {
        self.described(|about| about.tags.extend(tags.iter().map(|tag| tag.to_string())))
    }

    pub fn needing_approval(self, need: ApprovalNeed) -> Self {
        self.described(|about| about.effects.approval = need)
    }

    /// Its handler is called in a dry run too: it gives [`Call::propose`] what it would change, and
    /// stops there if [`Call::is_dry_run`].
    pub fn previewed(self) -> Self {
        self.described(|about| about.previews = true)
    }

    /// Its handler can be called again with the same key, so its output is never stored.
    pub fn repeatable(self) -> Self {
        Self { stores_outcome: false, ..self }
    }

    /// It is refused as a job and as a macro's step, where for one thing its output would be stored.
    pub fn direct_only(self) -> Self {
        Self { is_direct_only: true, ..self }
    }

    /// For a handler that takes a `Value`, whose schema is known only at run time.
    pub fn taking(self, input: Arc<Shape>) -> Self {
        Self { input, ..self }
    }

    pub fn descriptor(&self) -> Descriptor {
        let mut input = self.input.schema().clone();
        if !input["properties"].is_object() {
            input["properties"] = json!({});
        }
        let mut offer = |is_offered: bool, key: &str, kind: &str, description: &str| {
            if is_offered && !self.declares(key) {
                input["properties"][key] = json!({"type": kind, "description": description});
            }
        };
        let (changes, about) = (self.about.kind != CapabilityKind::Read, &self.about);
        let once = "Optional. A call repeated with the same callId takes effect once.";
        offer(changes, "callId", "string", once);
        offer(changes && about.previews, "dryRun", "boolean", "Only shows what would change.");
        offer(about.on_document, "txGroupId", "string", "Optional, from group.begin.");
        let output_json_schema = self.output.schema().clone();
        Descriptor { input_json_schema: input, output_json_schema, ..about.clone() }
    }

    /// `input` without the keys and tokens in it.
    pub(crate) fn shown(&self, mut input: Value) -> Value {
        for (key, value) in input.as_object_mut().into_iter().flatten() {
            if self.input.schema()["properties"][key]["writeOnly"] == true && !value.is_null() {
                *value = "(hidden)".into();
            }
        }
        input
    }

    /// Whether its own input has this key, which then is not the funnel's.
    pub(crate) fn declares(&self, key: &str) -> bool {
        self.input.schema()["properties"].get(key).is_some()
    }

    /// Cut off by a crash, it may or may not have happened, and must not be tried again.
    pub(crate) fn is_unrepeatable(&self) -> bool {
        let Effects { external, idempotency, .. } = self.about.effects;
        external == ExternalEffect::Write && idempotency == Idempotency::None && !self.is_composite
    }
}
