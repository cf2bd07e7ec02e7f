//! `sarctl mount`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use clap::{Args, Subcommand};
use sar_protocols::{
    Fault,
    api::{
        Nothing,
        governance::Named,
        mounts::{Mount, MountDocument, MountMcp, Mounts, ToolEffects},
    },
    env::belongs_to_a_run,
    text::join,
    workflow::{Syntax, parse},
};
use serde_json::json;

use super::{
    Context, absolute, daemon,
    gateway::key_in,
    output::{Exit, table},
    source::{in_file, read_text},
};

#[derive(Subcommand)]
pub enum MountAction {
    /// Makes an MCP server's tools the capabilities mcp.NAME.TOOL, or reads them again
    Mcp(Box<Mcp>),
    /// Makes the GET requests of a JSON or YAML file capabilities
    Manifest {
        name: String,
        file: PathBuf,
        /// The environment variable that holds the key
        #[arg(long, value_name = "VAR")]
        key_env: Option<String>,
        /// Allows a loopback address or plain HTTP
        #[arg(long)]
        allow_local: bool,
    },
    /// Makes a document of another SAR a resource here
    Document {
        name: String,
        /// The other daemon's address
        #[arg(long)]
        url: String,
        /// Its name there [default: NAME]
        #[arg(long, value_name = "NAME")]
        document: Option<String>,
        /// The environment variable that holds a token of the other daemon
        #[arg(long, value_name = "VAR")]
        key_env: String,
        /// Allows a loopback address or plain HTTP
        #[arg(long)]
        allow_local: bool,
    },
    /// Lists what is mounted
    List,
    /// Takes a mount away, with its capabilities and its keys
    Remove { name: String },
}

#[derive(Args)]
pub struct Mcp {
    name: String,
    /// A streamable HTTP server
    #[arg(long, required_unless_present = "command", conflicts_with = "command")]
    url: Option<String>,
    /// The variable that holds the bearer token. A command gets it by that name, and may have several
    #[arg(long, value_name = "VAR")]
    key_env: Vec<String>,
    /// Allows a loopback address or plain HTTP
    #[arg(long, conflicts_with = "command")]
    allow_local: bool,
    /// Gives the command a variable that is no secret; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable, conflicts_with = "url")]
    env: Vec<(String, String)>,
    /// How long one call may take [default: 300]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// Declares that this tool only reads; may be repeated
    #[arg(long, value_name = "TOOL")]
    read: Vec<String>,
    /// Sets a tool's state, external, approval or idempotency; may be repeated
    #[arg(long, value_name = "TOOL:EFFECT=VALUE", value_parser = effect)]
    effect: Vec<(String, ToolEffects)>,
    /// A stdio server. It runs as you, unconfined, in this folder
    #[arg(last = true)]
    command: Vec<String>,
}

pub async fn execute(context: &Context, action: MountAction) -> Result<Exit, Fault> {
    let (capability, input) = match action {
        MountAction::Mcp(arguments) => ("mount.mcp", json!(arguments.into_input()?)),
        MountAction::Manifest { name, file, key_env, allow_local } => {
            let manifest = parse(read_text(&file)?.as_bytes(), Syntax::of(&file))
                .map_err(|fault| in_file(&file, fault))?;
            let key = key_env.as_deref().map(key_in).transpose()?;
            let input =
                json!({"name": name, "manifest": manifest, "key": key, "allowLocal": allow_local});
            ("mount.manifest", input)
        }
        MountAction::Document { name, url, document, key_env, allow_local } => {
            let key = key_in(&key_env)?;
            ("mount.document", json!(MountDocument { name, url, document, key, allow_local }))
        }
        MountAction::List => {
            let mounts = context.client()?.call("mount.list", Nothing {}).await?;
            return Ok(context.output.show(&mounts, list));
        }
        MountAction::Remove { name } => {
            let mount = daemon::ensure(context).await?.call("mount.remove", Named { name }).await?;
            return Ok(context
                .output
                .show(&mount, |it: &Mount| format!("{} is removed.", it.name)));
        }
    };
    let mount = daemon::ensure(context).await?.call(capability, input).await?;
    Ok(context.output.show(&mount, |it: &Mount| match &it.capabilities[..] {
        [] => format!("{} is mounted as a resource.", it.name),
        ids => format!("{} is mounted: {}.", it.name, join(ids)),
    }))
}

fn list(Mounts { mounts }: &Mounts) -> String {
    let rows = mounts.iter().cloned().map(|it| {
        let count = it.capabilities.len().to_string();
        [it.name, it.kind.to_string(), it.source, count, it.problem.unwrap_or_default()]
    });
    table(
        [["MOUNT", "KIND", "SOURCE", "CAPABILITIES", ""].map(String::from)].into_iter().chain(rows),
    )
}

impl Mcp {
    fn into_input(self) -> Result<MountMcp, Fault> {
        let Self { name, url, key_env, allow_local, env, timeout, read, effect, command } = self;
        let mut effects = BTreeMap::<_, ToolEffects>::new();
        read.into_iter().for_each(|tool| effects.entry(tool).or_default().read_only = true);
        for (tool, set) in effect {
            let all = effects.entry(tool).or_default();
            (all.state, all.external) = (set.state.or(all.state), set.external.or(all.external));
            all.approval = set.approval.or(all.approval);
            all.idempotency = set.idempotency.or(all.idempotency);
        }
        let keys = key_env.into_iter().map(|name| key_in(&name).map(|key| (name, key)));
        let mut keys = keys.collect::<Result<BTreeMap<_, _>, _>>()?;
        let mut input = MountMcp {
            name,
            url,
            allow_local,
            command,
            effects,
            timeout_seconds: timeout,
            ..Default::default()
        };
        if input.url.is_none() {
            // As for a run: the server is found as it would be in this shell.
            let own = std::env::vars_os()
                .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
            input.env = own.filter(|(name, _)| belongs_to_a_run(name)).chain(env).collect();
            input.directory = Some(absolute(Path::new("."))?.to_string_lossy().into());
            input.secret_env = keys;
        } else if keys.len() > 1 {
            return Err(Fault::invalid("a server at a URL takes one key", "Pass --key-env once."));
        } else {
            input.key = keys.pop_first().map(|(_, key)| key);
        }
        Ok(input)
    }
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as in LOG=debug")?;
    Ok((name.into(), value.into()))
}

fn effect(text: &str) -> Result<(String, ToolEffects), String> {
    let parts = text.rsplit_once(':').and_then(|(tool, set)| Some((tool, set.split_once('=')?)));
    let (tool, (effect, value)) = parts.ok_or("write it as in delete_file:approval=always")?;
    let effects = serde_json::from_value(json!({effect: value})).map_err(|it| it.to_string())?;
    Ok((tool.into(), effects))
}
