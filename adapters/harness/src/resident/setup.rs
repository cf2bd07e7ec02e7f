//! What every harness must be told, for a dialect to put in its own words.

use std::path::PathBuf;

use sar_actors::{
    project::ServerKind,
    session::{
        Seat, Turn,
        process::{Launch, RELAY_ADDRESS},
    },
};
use sar_protocols::{
    api::{DEFAULT_CONTEXT_TOKENS, Protocol},
    env,
};
use serde_json::{Value, json};

use crate::programs::Program;

/// The longest `sleep`, and a minute. The bridge also waits out a restart of the daemon.
pub const TOOL_SECONDS: u64 = 12 * 60 * 60 + 60;

#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub seat: &'a Seat,
    pub turn: &'a Turn,
}

pub struct ToolServer {
    pub name: String,
    pub reach: Reach,
}

pub enum Reach {
    /// `sarctl` with these arguments, and [`Setup::sarctl_env`].
    Sarctl(Vec<String>),
    /// With [`Setup::bearer`] as its authorisation.
    Url(String),
}

impl Setup<'_> {
    /// Absent only without a gateway, where the harness has a default of its own.
    pub fn model(&self) -> Option<&str> {
        self.seat.settings().model.as_deref()
    }

    pub fn effort(&self) -> Option<String> {
        json!(self.seat.settings().reasoning_effort).as_str().map(Into::into)
    }

    /// Absent when the Agent has no gateway.
    pub fn protocol(&self) -> Option<Protocol> {
        self.seat.binding().map(|binding| binding.protocol)
    }

    pub fn context_tokens(&self) -> u64 {
        self.seat.binding().and_then(|it| it.context_tokens).unwrap_or(DEFAULT_CONTEXT_TOKENS)
    }

    /// The model's own limit, or else `usual`, but never so much that no input would fit beside it.
    pub fn max_output_tokens(&self, usual: u64) -> u64 {
        let limit = self.seat.binding().and_then(|binding| binding.max_output_tokens);
        limit.unwrap_or(usual).min(self.context_tokens() / 4)
    }

    /// For any program that uses OpenAI's or Anthropic's own client.
    pub fn client_variables(&self, protocols: &[Protocol]) -> Vec<(String, String)> {
        let vendors = protocols.iter().flat_map(|protocol| {
            let vendor =
                if *protocol == Protocol::AnthropicMessages { "ANTHROPIC" } else { "OPENAI" };
            [
                (format!("{vendor}_BASE_URL"), proxy_url(Some(*protocol))),
                (format!("{vendor}_API_KEY"), self.turn.token.clone()),
            ]
        });
        vendors.chain(self.model().map(|model| ("SAR_MODEL".into(), model.into()))).collect()
    }

    pub fn model_url(&self) -> String {
        proxy_url(self.protocol())
    }

    /// The protocol's name in pi's model library, which DSH uses too.
    pub fn pi_api(&self) -> &'static str {
        match self.protocol() {
            Some(Protocol::Responses) => "openai-responses",
            Some(Protocol::AnthropicMessages) => "anthropic-messages",
            Some(Protocol::ChatCompletions) | None => "openai-completions",
        }
    }

    pub fn in_home(&self, path: &str) -> String {
        self.seat.home().join(path).to_string_lossy().into()
    }

    /// A UUID for a conversation that this turn opens.
    pub fn new_conversation(&self) -> String {
        format!("{:08x}-0000-4000-8000-{}", self.turn.inbox.turn.0 as u32, self.seat.run.id)
    }

    /// The one to resume, or else a new one, for harnesses that let their caller name it.
    pub fn conversation(&self) -> String {
        self.turn.checkpoint.native_id.clone().unwrap_or_else(|| self.new_conversation())
    }

    /// The control tools, then the Agent's own servers.
    pub fn tool_servers(&self) -> Vec<ToolServer> {
        let sarctl = |option: &str, value: &str| {
            Reach::Sarctl(vec!["mcp".into(), format!("--{option}={value}")])
        };
        let control = ToolServer {
            name: "sar".into(),
            reach: sarctl("ready-file", &self.ready_file().to_string_lossy()),
        };
        let own = self.seat.equipment().into_iter().flat_map(|equipment| &equipment.servers).map(
            |server| {
                let reach = match server.kind {
                    ServerKind::Url(_) => {
                        Reach::Url(format!("http://{RELAY_ADDRESS}/proxy/mcp/{}", server.name))
                    }
                    ServerKind::Program { .. } => sarctl("server", &server.name),
                };
                ToolServer { name: server.name.clone(), reach }
            },
        );
        [control].into_iter().chain(own).collect()
    }

    /// The servers as the `mcpServers` of most harnesses, each with `more` added.
    pub fn mcp_json(&self, more: &Value) -> String {
        let servers = self.tool_servers().into_iter().map(|ToolServer { name, reach }| {
            let mut server = match reach {
                Reach::Sarctl(args) => {
                    json!({"command": "sarctl", "args": args, "env": self.sarctl_env()})
                }
                Reach::Url(url) => {
                    json!({"type": "http", "url": url, "headers": {"Authorization": self.bearer()}})
                }
            };
            more.as_object()
                .into_iter()
                .flatten()
                .for_each(|(key, value)| server[key] = value.clone());
            (name, server)
        });
        json!({"mcpServers": servers.collect::<Value>()}).to_string()
    }

    pub fn sarctl_env(&self) -> Value {
        json!({env::TOKEN: self.turn.token, env::DATA_DIR: self.seat.data_dir.path()})
    }

    pub fn bearer(&self) -> String {
        format!("Bearer {}", self.turn.token)
    }

    /// The bridge creates it when the harness has listed the control tools.
    pub(super) fn ready_file(&self) -> PathBuf {
        self.seat.temporary_dir().join(format!(".sar-tools-{}", self.turn.inbox.turn))
    }

    pub(super) fn complete(&self, command: Vec<String>, mut launch: Launch) -> Launch {
        let login =
            Program::of(&self.seat.settings().harness).and_then(|program| program.login.as_ref());
        if let Some((login, profile)) = login.zip(self.seat.login()) {
            login.lead_to(profile, &self.seat.home(), &mut launch);
        }
        launch.argv.splice(..0, command);
        launch.env.push((env::TOKEN.into(), self.turn.token.clone()));
        Launch { relay: true, ..launch }
    }
}

/// The proxy's base, which Anthropic's clients want without its version.
fn proxy_url(protocol: Option<Protocol>) -> String {
    let version = if protocol == Some(Protocol::AnthropicMessages) { "" } else { "/v1" };
    format!("http://{RELAY_ADDRESS}/proxy{version}")
}
