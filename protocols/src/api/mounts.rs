//! What the operator brings in from outside: MCP servers, manifests, and documents of another SAR.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{ApprovalNeed, ExternalEffect, Idempotency, StateEffect, choice, input, output};
use crate::Timestamp;

/// It can stand between the dots of a capability's id.
const NAME: &str = "^[A-Za-z0-9]+([_-][A-Za-z0-9]+)*$";

input! {
    pub struct MountMcp {
        /// Its tools become `mcp.NAME.TOOL`.
        #[schemars(pattern(NAME), length(max = 32))]
        pub name: String,
        /// Of a streamable HTTP server. Give either this or `command`.
        #[schemars(length(max = 4096))]
        pub url: Option<String>,
        /// The bearer token for `url`.
        #[schemars(length(min = 1, max = 8192), extend("writeOnly" = true))]
        pub key: Option<String>,
        /// Allows a loopback address or plain HTTP.
        #[serde(default)]
        pub allow_local: bool,
        /// A stdio server and its arguments. It runs as the operator, unconfined.
        #[serde(default)]
        pub command: Vec<String>,
        /// Where the command starts.
        pub directory: Option<String>,
        /// Variables for the command.
        #[serde(default)]
        pub env: BTreeMap<String, String>,
        /// Variables for the command that hold secrets.
        #[serde(default)]
        #[schemars(extend("writeOnly" = true))]
        pub secret_env: BTreeMap<String, String>,
        /// How long one call may take. 300 by default.
        #[schemars(range(min = 1, max = 86_400))]
        pub timeout_seconds: Option<u64>,
        /// By the server's names for its tools.
        #[serde(default)]
        pub effects: BTreeMap<String, ToolEffects>,
    }

    /// In place of none, write, policy and none.
    pub struct ToolEffects {
        /// Makes it a read, which dry runs and read-only tokens call too.
        #[serde(default)]
        pub read_only: bool,
        pub state: Option<StateEffect>,
        pub external: Option<ExternalEffect>,
        pub approval: Option<ApprovalNeed>,
        pub idempotency: Option<Idempotency>,
    }

    pub struct MountManifest {
        #[schemars(pattern(NAME), length(max = 32))]
        pub name: String,
        pub manifest: Manifest,
        /// Sent where the manifest says `{$key}`, or else as a bearer token.
        #[schemars(length(min = 1, max = 8192), extend("writeOnly" = true))]
        pub key: Option<String>,
        /// Allows a loopback address or plain HTTP.
        #[serde(default)]
        pub allow_local: bool,
    }

    pub struct Manifest {
        #[schemars(length(min = 1, max = 1000))]
        pub capabilities: Vec<ManifestRead>,
    }

    /// A GET request as a capability.
    pub struct ManifestRead {
        #[schemars(pattern(r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"))]
        pub id: String,
        #[schemars(length(max = 200))]
        pub title: Option<String>,
        #[schemars(length(min = 1, max = 4000))]
        pub description: String,
        #[serde(default)]
        pub tags: Vec<String>,
        /// In its path and query, `{name}` stands for that parameter.
        #[schemars(length(max = 4096))]
        pub url: String,
        /// Those that the URL does not name are added to its query.
        #[serde(default)]
        pub params: BTreeMap<String, Parameter>,
        #[serde(default)]
        pub headers: BTreeMap<String, String>,
        /// The part of the answer to give, as in `data.items.0`.
        pub output_pick: Option<String>,
    }

    pub struct Parameter {
        #[serde(default, rename = "type")]
        pub kind: ParameterKind,
        pub description: Option<String>,
        /// One that the URL names is required unless it has a default.
        #[serde(default)]
        pub required: bool,
        pub default: Option<Value>,
        #[serde(rename = "enum")]
        pub choices: Option<Vec<Value>>,
    }

    pub struct MountDocument {
        /// The name of the resource here.
        #[schemars(pattern(NAME), length(max = 32))]
        pub name: String,
        /// The other daemon's address, as in `https://sar.example.org`.
        #[schemars(length(max = 4096))]
        pub url: String,
        /// Its name there, if that is another.
        #[schemars(length(max = 64))]
        pub document: Option<String>,
        /// A token of the other daemon.
        #[schemars(length(min = 1, max = 8192), extend("writeOnly" = true))]
        pub key: String,
        /// Allows a loopback address or plain HTTP.
        #[serde(default)]
        pub allow_local: bool,
    }
}

choice! {
    pub enum MountKind { Mcp, Manifest, Document }

    #[derive(Default)]
    pub enum ParameterKind { #[default] String, Number, Integer, Boolean }
}

output! {
    pub struct Mount {
        pub name: String,
        pub kind: MountKind,
        /// The host or the program. The rest of a URL or a command may hold a secret.
        pub source: String,
        pub capabilities: Vec<String>,
        pub mounted_at: Timestamp,
        /// Why it could not be registered when the daemon started.
        pub problem: Option<String>,
    }

    pub struct Mounts {
        pub mounts: Vec<Mount>,
    }

    pub struct ToolOutput {
        /// The text blocks, joined by line ends.
        pub content: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub structured_content: Option<Value>,
        /// The other blocks, such as images, as MCP has them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub attachments: Vec<Map<String, Value>>,
    }

    pub struct Fetched {
        /// The answer's JSON, or else its text.
        pub data: Value,
    }
}
