use futures_util::{FutureExt, future::BoxFuture};
use sar_protocols::{
    Fault, Shape,
    api::{CapabilityKind, Descriptor},
};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Call, Permission};

type Erased = Box<dyn Fn(Call, Value) -> BoxFuture<'static, Result<Value, Fault>> + Send + Sync>;

/// One operation, declared once. Its schemas come from its handler's types.
pub struct Capability {
    pub(super) id: &'static str,
    description: &'static str,
    pub(super) kind: CapabilityKind,
    pub(super) permission: Permission,
    pub(super) input: Shape,
    output: Shape,
    pub(super) handler: Erased,
}

macro_rules! constructor {
    ($(#[$doc:meta])* $name:ident, $kind:ident) => {
        $(#[$doc])*
        pub fn $name<Context, Input, Output, Handled>(
            id: &'static str,
            description: &'static str,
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
            let handler = Box::new(move |call, input| {
                let handled = serde_json::from_value(input).map(|input| handler(context.clone(), call, input));
                async move {
                    let handled = handled.map_err(|error| Fault::invalid(error.to_string(), "Correct the input."));
                    Ok(json!(handled?.await?))
                }
                .boxed()
            });
            let (input, output) = (Shape::of::<Input>(), Shape::of::<Output>());
            Self { id, description, kind: CapabilityKind::$kind, permission, input, output, handler }
        }
    };
}

impl Capability {
    constructor! {
        /// A capability that changes nothing.
        read, Read
    }

    constructor! {
        /// A capability that takes effect once per key. Its handler commits [`Call::receipt`]
        /// together with its events.
        write, Write
    }

    pub(super) fn descriptor(&self) -> Descriptor {
        let mut input = self.input.schema().clone();
        if !input["properties"].is_object() {
            input["properties"] = json!({});
        }
        if self.kind == CapabilityKind::Write {
            let description = "Optional. A call repeated with the same callId takes effect once.";
            input["properties"]["callId"] = json!({"type": "string", "description": description});
        }
        Descriptor {
            id: self.id.into(),
            description: self.description.into(),
            kind: self.kind,
            permission: self.permission.name.into(),
            input_json_schema: input,
            output_json_schema: self.output.schema().clone(),
        }
    }
}
