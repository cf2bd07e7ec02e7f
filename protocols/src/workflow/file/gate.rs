use serde_json::Value;

use crate::Name;

words!(VerifierKind { Code, Agent });
words!(Interpreter { Python3, Node, Bash });
words!(VerifierOutput { Json, Text });
words!(Operator { Eq, Ne, Lt, Lte, Gt, Gte, In, Contains });

object! {
    /// A node that checks the work before it and narrows the edges after it.
    Gate requires ["id", "name", "verifier"] {
        pub id: Name,
        #[schemars(length(min = 1, max = 160))]
        pub name: String,
        pub group_id: Option<Name>,
        pub verifier: Verifier,
        pub decision_agent_id: Option<Name>,
        #[schemars(length(min = 1, max = 100))]
        pub rules: Option<Vec<GateRule>>,
    }
}

object! {
    /// Code (`interpreter`, `code`, `output`) or an Agent (`agentId`, `instructions`).
    Verifier requires ["kind"] {
        pub kind: VerifierKind,
        pub interpreter: Option<Interpreter>,
        #[schemars(length(min = 1, max = 64_000))]
        pub code: Option<String>,
        pub output: Option<VerifierOutput>,
        pub agent_id: Option<Name>,
        #[schemars(length(max = 16_000))]
        pub instructions: Option<String>,
    }
}

object! {
    GateRule requires ["target", "all"] {
        pub target: Name,
        #[schemars(length(min = 1, max = 20))]
        pub all: Vec<Condition>,
    }
}

object! {
    Condition requires ["path", "operator", "value"] {
        /// Keys and indexes into the verifier's result.
        #[schemars(length(max = 20), extend("items" = {"type": ["string", "integer"]}))]
        pub path: Vec<Value>,
        pub operator: Operator,
        pub value: Value,
    }
}
