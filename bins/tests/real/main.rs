//! Tests against real programs. `.ci/real` installs those and runs these in a sealed environment.
#![allow(clippy::unwrap_used)]

mod clusters;
mod collaboration;
mod conformance;
mod devices;
mod entries;
mod experiments;
mod forges;
mod full_disk;
mod geo;
mod logins;
mod samples;
mod systemd;
mod teams;
mod translation;

use sar_testkit::{
    KEY, World,
    model::{Reply, ScriptedModel},
};
use serde_json::{Value, json};

/// DSH's acp profile, as an ACP agent that takes its model from the variables that SAR sets.
const DSH_AS_ACP: &str = r#"
model='{"api": "openai-completions", "baseURL": "'$OPENAI_BASE_URL'", "apiKeyEnv": "OPENAI_API_KEY",
  "models": [{"id": "'$SAR_MODEL'", "contextWindow": 256000, "maxTokens": 16384}]}'
echo '[{"id": "llm-pi-ai", "config": {"providers": {"sar": '$model'}}},
  {"id": "acp", "config": {"provider": "sar", "model": "'$SAR_MODEL'"}}]' > ~/patch.yml
DSH_HOME=~/.dsh DSH_TELEMETRY_DISABLED=1 DSH_PERMISSION_MODE=danger-full-access exec dsh --profile acp --patch ~/patch.yml
"#;

/// A harness under test.
struct Subject(String);

impl Subject {
    fn named(name: &str) -> Self {
        Self(name.replace('_', "-"))
    }

    fn is_acp(&self) -> bool {
        self.0 == "acp"
    }

    fn is_slow_to_start(&self) -> bool {
        self.is_acp() || self.0 == "dsh"
    }

    /// With a daemon, and `model` as its gateway.
    fn world(&self, model: &ScriptedModel, env: &[(&str, &str)]) -> World {
        let mut world = world();
        env.iter().for_each(|(name, value)| world.set_env(name, value));
        world.start_daemon();
        world.add_gateway("g", model, self.own_protocol().unwrap_or("chat-completions"));
        world
    }

    /// The others speak all three.
    fn own_protocol(&self) -> Option<&'static str> {
        match &*self.0 {
            "codex" => Some("responses"),
            "claude-code" => Some("anthropic-messages"),
            _ => None,
        }
    }

    fn main_alone(&self) -> Value {
        let command = self.is_acp().then_some(["bash", "-c", DSH_AS_ACP]);
        json!({"agents": {"main": {"harness": self.0, "command": command, "skills": []}}, "orchestration": {
            "agents": [],
            "input": {"source": "input", "target": "main"},
            "termination": {"agent": "main", "condition": "Done.", "decisionBy": "main", "automatic": false},
        }})
    }
}

fn world() -> World {
    sar_testkit::assert_offline();
    World::new(env!("CARGO_BIN_EXE_sarctl"))
}

fn shell(command: &str) -> Reply {
    Reply::Shell(command.into())
}

fn say() -> Reply {
    Reply::Say("That is all.".into())
}

fn complete() -> Reply {
    Reply::Control("complete_project", json!({"rationale": "Done."}))
}

fn ask() -> Reply {
    Reply::Control("request_user", json!({"message": "Go on?"}))
}
