use std::collections::BTreeMap;

use serde_json::Value;

use crate::api::governance::Guardrails;

words!(Permission { Workspace, Compute, Yolo, ReadOnly });
words!(Cluster { Slurm });
words!(DecisionBy { Main, Agent });
words!(ReasoningEffort { Low, Medium, High, Xhigh });

object! {
    AgentSettings {
        /// Without it, the gateway's default model.
        #[schemars(length(min = 1, max = 200))]
        pub model: Option<String>,
        /// What runs this Agent: `codex` by default, or `command` when there is a command.
        #[schemars(pattern(r"^[a-z0-9][a-z0-9._-]{0,63}$"))]
        pub harness: Option<String>,
        /// A program and its arguments, such as ["python3", "score.py"].
        #[schemars(length(min = 1))]
        pub command: Option<Vec<String>>,
        /// When blank, the template's prompt.
        #[schemars(length(max = 20_000))]
        pub instructions: String,
        /// Always loaded: `builtin:NAME`, `project:NAME` or a directory.
        #[schemars(inner(length(min = 1, max = 4096)))]
        pub skills: Option<Vec<String>>,
        /// Loaded when the model asks for them.
        #[schemars(inner(length(min = 1, max = 4096)))]
        pub auto_skills: Vec<String>,
        #[schemars(length(max = 32))]
        pub mcp_servers: Vec<McpServer>,
        pub permission: Option<Permission>,
        pub web_search: Option<bool>,
        /// Keeps one conversation over all of this Agent's tasks. Always true for `main`.
        pub session_persistence: bool,
        /// Who picks among this Agent's weak edges.
        pub decision_by: DecisionBy,
        /// Gives a Worker the experiment tools.
        pub experiment_mcp: bool,
        #[schemars(pattern(r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"))]
        pub gateway_reasoning_option: Option<String>,
        pub reasoning_effort: Option<ReasoningEffort>,
        pub idle_limits: IdleLimits,
        /// Where on a cluster this Agent runs.
        pub placement: Option<Placement>,
        /// The documents whose capabilities this Agent gets as tools.
        #[schemars(length(max = 64))]
        pub documents: Vec<DocumentGrant>,
        /// Accepted and ignored.
        pub proxy: Value,
    }
}

object! {
    /// A pack on a document, which the run creates if there is none of that name.
    DocumentGrant requires ["name", "pack"] {
        #[schemars(pattern(r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"))]
        pub name: String,
        #[schemars(length(min = 1, max = 64))]
        pub pack: String,
        /// Capabilities by id, or as in `records.*`. All of the pack's by default.
        #[schemars(length(max = 256), inner(length(min = 1, max = 128)))]
        pub allow: Vec<String>,
        pub read_only: bool,
        /// Each write waits for `sarctl approve`.
        pub approval: bool,
        pub guardrails: Guardrails,
    }
}

object! {
    /// The job that an Agent's harness runs in.
    Placement {
        pub backend: Cluster,
        #[schemars(range(min = 1, max = 100_000))]
        pub cpus: Option<u32>,
        #[schemars(range(max = 100_000))]
        pub gpus: Option<u32>,
        #[schemars(range(min = 1, max = 1_000_000))]
        pub memory_gb: Option<u32>,
        /// When it has passed, the turn goes on in a new job.
        #[schemars(range(min = 60, max = 31_536_000))]
        pub timeout_seconds: Option<u64>,
        pub partition: Option<String>,
        /// Slurm's account.
        pub project: Option<String>,
    }
}

object! {
    /// How long a turn may be silent before it is stopped and retried.
    IdleLimits {
        /// While waiting for the model; 1200 by default.
        #[schemars(range(min = 1, max = 31_536_000))]
        pub model_seconds: Option<u64>,
        /// While a tool runs; 7200 by default. A `command` Agent has no limit by default.
        #[schemars(range(min = 1, max = 31_536_000))]
        pub tool_seconds: Option<u64>,
    }
}

object! {
    /// A server at a `url`, or a `project` entry of `mcpDefinitions`.
    McpServer requires ["name"] {
        #[schemars(length(min = 1, max = 120))]
        pub name: String,
        pub url: Option<String>,
        pub project: Option<String>,
    }
}

object! {
    SkillBundle requires ["files"] {
        /// Text by relative path, with a `SKILL.md`.
        #[schemars(extend("maxProperties" = 100))]
        pub files: BTreeMap<String, String>,
    }
}

object! {
    McpBundle requires ["files", "entrypoint"] {
        /// Text by relative path.
        #[schemars(extend("maxProperties" = 100))]
        pub files: BTreeMap<String, String>,
        /// The one of `files` to start.
        pub entrypoint: String,
        /// `node` by default.
        #[schemars(length(min = 1, max = 4096))]
        pub command: Option<String>,
        #[schemars(length(max = 64), inner(length(max = 4096)))]
        pub args: Vec<String>,
        /// For each variable of the server, the host's variable to take it from.
        pub env_from: BTreeMap<String, String>,
    }
}
