//! Codex's settings. They go on its command line, since a file in its home would be the Agent's to change.

use sar_actors::session::{
    Seat, Turn,
    process::{Launch, RELAY_ADDRESS},
};
use sar_protocols::env;
use serde_json::json;

const TWELVE_HOURS: u64 = 12 * 60 * 60;

pub fn launch(program: String, seat: &Seat, turn: &Turn) -> Launch {
    let agent = seat.settings();
    // JSON's strings, numbers and lists are also TOML's.
    let settings = json!({
        "model": agent.model,
        "model_provider": "sar",
        "model_reasoning_effort": agent.reasoning_effort,
        "model_reasoning_summary": "auto",
        "web_search": if agent.web_search { "live" } else { "disabled" },
        "check_for_update_on_startup": false,
        "analytics.enabled": false,
        "feedback.enabled": false,
        // A login shell's profile would reset the PATH that the run was started with.
        "allow_login_shell": false,
        "shell_environment_policy.exclude": [env::TOKEN],
        "tools.experimental_request_user_input.enabled": false,
        "features.plugins": false,
        "features.apps": false,
        "features.multi_agent": false,
        "features.goals": false,
        "features.model_catalog_lookup": false,
        "features.omit_skill_descriptions": false,
        "model_providers.sar.name": "sar",
        "model_providers.sar.base_url": format!("http://{RELAY_ADDRESS}/proxy/v1"),
        "model_providers.sar.env_key": env::TOKEN,
        "model_providers.sar.wire_api": "responses",
        "mcp_servers.sar.command": "sarctl",
        "mcp_servers.sar.args": ["mcp"],
        "mcp_servers.sar.env_vars": [env::TOKEN, env::DATA_DIR],
        "mcp_servers.sar.required": true,
        // The bridge waits out a restart of the daemon, and Codex must wait with it.
        "mcp_servers.sar.startup_timeout_sec": TWELVE_HOURS,
        "mcp_servers.sar.tool_timeout_sec": TWELVE_HOURS,
        "mcp_servers.sar.default_tools_approval_mode": "approve",
        "mcp_servers.sar.omit_tools_from": ["deferred", "code_mode"],
    });
    let settings = settings.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let overrides = settings.flat_map(|(key, value)| ["-c".into(), format!("{key}={value}")]);

    Launch {
        argv: [program, "app-server".into()].into_iter().chain(overrides).collect(),
        env: vec![(env::TOKEN.into(), turn.token.clone())],
        relay: true,
    }
}
