//! Model endpoints, and the other ways in which an Agent reaches a model or a tool.

use std::{collections::BTreeMap, path::PathBuf};

use super::{Prices, choice, input, output};
use crate::Timestamp;

pub const DEFAULT_CONTEXT_TOKENS: u64 = 256_000;
pub const MAX_CONTEXT_TOKENS: u64 = 1_000_000;

choice! {
    #[derive(Default)]
    pub enum Protocol { #[default] Responses, ChatCompletions, AnthropicMessages }

    #[derive(Default)]
    pub enum ReasoningPath {
        #[default]
        #[serde(rename = "reasoning_effort")]
        Flat,
        #[serde(rename = "reasoning.effort")]
        Nested,
        #[serde(rename = "chat_template_kwargs.reasoning_effort")]
        Template,
        #[serde(rename = "thinking.effort")]
        Thinking,
    }
}

input! {
    pub struct AddGateway {
        #[schemars(pattern(r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"))]
        pub name: String,
        /// The base URL, such as https://api.openai.com/v1.
        #[schemars(length(min = 1, max = 2000))]
        pub url: String,
        pub protocol: Protocol,
        /// The model of Agents that name none.
        #[schemars(length(min = 1, max = 200))]
        pub model: String,
        /// Only a local server may do without one.
        #[schemars(length(min = 1, max = 8192))]
        #[schemars(extend("writeOnly" = true))]
        pub key: Option<String>,
        /// Allows a loopback address or plain HTTP.
        #[serde(default)]
        pub allow_local: bool,
        /// Whether the endpoint offers hosted web search.
        #[serde(default)]
        pub web_search: bool,
    }

    /// What is left out stays as it is.
    pub struct EditGateway {
        pub name: String,
        /// Another host needs its `key` too.
        #[schemars(length(min = 1, max = 2000))]
        pub url: Option<String>,
        pub protocol: Option<Protocol>,
        #[schemars(length(min = 1, max = 200))]
        pub model: Option<String>,
        /// Live runs use it from their next request on.
        #[schemars(length(min = 1, max = 8192))]
        #[schemars(extend("writeOnly" = true))]
        pub key: Option<String>,
        pub allow_local: Option<bool>,
        pub web_search: Option<bool>,
        /// How many requests may be in flight; 0 for any number.
        #[schemars(range(max = 100_000))]
        pub max_concurrent: Option<u32>,
        /// An empty one takes it away. Any other changes only the fields that it has.
        pub fallback: Option<Fallback>,
        /// Voids the tokens that `gateway.token` has given the operator.
        #[serde(default)]
        pub revoke_tokens: bool,
    }

    /// What takes a gateway's requests while it is limited or down.
    pub struct Fallback {
        /// By default the same one.
        pub gateway: Option<String>,
        /// By default that gateway's own.
        #[schemars(length(min = 1, max = 200))]
        pub model: Option<String>,
    }

    pub struct GatewayRef {
        pub name: String,
    }

    /// What is left out stays as it is.
    pub struct SetModel {
        pub gateway: String,
        #[schemars(length(min = 1, max = 200))]
        pub model: String,
        #[schemars(range(min = 1024, max = 1_000_000))]
        pub context_tokens: Option<u64>,
        #[schemars(range(min = 16, max = 1_000_000))]
        pub max_output_tokens: Option<u64>,
        pub prices: Option<Prices>,
        /// By the name that an Agent's `gatewayReasoningOption` gives.
        #[serde(default)]
        #[schemars(extend("maxProperties" = 100))]
        pub reasoning_options: BTreeMap<String, ReasoningOption>,
        /// Forgets all that was set before.
        #[serde(default)]
        pub reset: bool,
    }

    /// A value that the proxy puts in each request.
    pub struct ReasoningOption {
        pub path: ReasoningPath,
        #[schemars(length(min = 1, max = 64))]
        pub value: String,
    }

    pub struct TestGateway {
        pub name: String,
        #[schemars(length(min = 1, max = 200))]
        pub model: Option<String>,
    }

    /// The outcome of a harness's probe.
    pub struct RecordProbe {
        pub gateway: String,
        #[schemars(length(min = 1, max = 200))]
        pub model: String,
        #[schemars(length(min = 1, max = 64))]
        pub harness: String,
        #[schemars(length(max = 10_000))]
        pub problem: Option<String>,
        /// The `PATH` on which the harness was found.
        pub search_path: Option<String>,
    }

    pub struct ListProbes {
        /// The `PATH` on which to look for harnesses.
        pub search_path: Option<String>,
    }

    /// One Agent's model, in place of the run's.
    pub struct ModelChoice {
        pub gateway: Option<String>,
        #[schemars(length(min = 1, max = 200))]
        pub model: Option<String>,
        pub reasoning_option: Option<String>,
    }

    pub struct SetLogin {
        #[schemars(length(min = 1, max = 64))]
        pub harness: String,
        /// The absolute folder with its credentials. Without it, the harness goes back to gateways.
        pub profile: Option<PathBuf>,
    }

    pub struct AddCredential {
        #[schemars(length(min = 1, max = 2000))]
        pub url: String,
        #[schemars(length(min = 1, max = 8192))]
        #[schemars(extend("writeOnly" = true))]
        pub key: String,
        /// Allows a loopback address or plain HTTP.
        #[serde(default)]
        pub allow_local: bool,
    }
}

output! {
    #[derive(Default)]
    #[serde(default)]
    pub struct Gateway {
        pub name: String,
        pub url: String,
        pub protocol: Protocol,
        pub model: String,
        pub allow_local: bool,
        pub web_search: bool,
        pub max_concurrent: Option<u32>,
        pub fallback: Option<Fallback>,
        /// Those that were discovered or described. Any other name can be used too.
        pub models: BTreeMap<String, Model>,
    }

    #[derive(Default)]
    pub struct Model {
        /// 256,000 where it is not known.
        pub context_tokens: Option<u64>,
        pub max_output_tokens: Option<u64>,
        pub prices: Option<Prices>,
        pub reasoning_options: BTreeMap<String, ReasoningOption>,
    }

    pub struct Gateways {
        /// The first is the default.
        pub gateways: Vec<Gateway>,
    }

    /// The proxy, as the base URL and the key of any OpenAI or Anthropic client.
    pub struct ProxyAccess {
        pub url: String,
        pub token: String,
    }

    /// Advice only: no run is refused because of it.
    pub struct Probe {
        pub gateway: String,
        pub model: String,
        /// Absent for a test of the gateway alone.
        pub harness: Option<String>,
        pub problem: Option<String>,
        pub at: Timestamp,
        /// The gateway, SAR or the harness's program has changed since.
        pub stale: bool,
    }

    pub struct Probes {
        pub probes: Vec<Probe>,
    }
}

impl Model {
    pub fn context(&self) -> u64 {
        self.context_tokens.unwrap_or(DEFAULT_CONTEXT_TOKENS)
    }
}

impl Gateway {
    pub fn described(&self, model: &str) -> Model {
        self.models.get(model).cloned().unwrap_or_default()
    }
}
