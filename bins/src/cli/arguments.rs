use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand};
use sar_protocols::{
    Name,
    api::{BudgetChange, Limit, ModelChoice},
};

use super::{account::AccountAction, gateway::GatewayAction, results::Results};

/// Starts, watches and steers teams of AI agents.
#[derive(Parser)]
#[command(name = "sarctl", version, after_help = EXIT_CODES)]
pub struct Sarctl {
    /// Picks the daemon [default: $SAR_DATA_DIR, or ~/.local/state/sar]
    #[arg(long, global = true, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Prints only JSON to stdout
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

const EXIT_CODES: &str = "A RUN is an id or a unique prefix of one.

Exit codes: 0 done, 1 error, 2 bad usage or input, 3 the run needs you, 4 cancelled,
124 --timeout passed, 130 detached by Ctrl-C.";

#[derive(Subcommand)]
pub enum Command {
    /// Starts a run and follows it; Ctrl-C detaches
    Run(Box<RunArguments>),
    /// Checks a workflow, without a daemon
    Validate(WorkflowArguments),
    /// Prints the JSON Schema of a workflow
    Schema,
    /// Lists the runs, newest first
    List,
    /// Shows what a run is doing and what it needs
    Status { run: String },
    /// Shows the tokens and the cost of a run and its Agents
    Usage {
        run: String,
        /// Lists each turn too
        #[arg(long)]
        turns: bool,
    },
    /// Lists a run's experiments with their metrics
    Experiments(super::experiments::ExperimentArguments),
    /// Waits until a run has finished or needs you
    Wait {
        run: String,
        #[arg(long, value_name = "SECONDS", value_parser = seconds)]
        timeout: Option<Duration>,
    },
    /// Prints a run's events, one a line
    Events {
        run: String,
        #[arg(long, value_name = "SEQ", default_value_t = 0)]
        after: u64,
        /// Goes on until the run has finished
        #[arg(long, short)]
        follow: bool,
    },
    /// Prints what the Agents said and did
    Logs {
        run: String,
        agent: Option<String>,
        /// Goes on until the run has finished
        #[arg(long, short)]
        follow: bool,
    },
    #[command(flatten)]
    Steer(Steer),
    #[command(flatten)]
    Unattended(super::unattended::Unattended),
    #[command(flatten)]
    Results(Results),
    #[command(flatten)]
    Storage(super::storage::Storage),
    /// Manages GitHub and Gitea accounts
    #[command(subcommand)]
    Account(AccountAction),
    /// Manages model endpoints
    #[command(subcommand)]
    Gateway(GatewayAction),
    /// Manages the tokens of MCP servers
    #[command(subcommand)]
    Credential(CredentialAction),
    /// Brings in MCP servers, manifests and documents of another SAR
    #[command(subcommand)]
    Mount(super::mount::MountAction),
    /// Finds, installs and tries harnesses
    #[command(subcommand)]
    Harness(HarnessAction),
    /// Starts, stops or checks sard
    #[command(subcommand)]
    Daemon(DaemonAction),
    /// Manages documents: state that capabilities change, with preview and undo
    #[command(subcommand)]
    Document(super::document::DocumentAction),
    /// Manages tokens that may call only some capabilities
    #[command(subcommand)]
    Token(super::token::TokenAction),
    #[command(flatten)]
    Approval(super::approvals::ApprovalCommand),
    /// Prints the log of all calls, one a line
    Audit(super::audit::AuditFilter),
    /// Has systemd run sard
    #[command(subcommand)]
    Service(super::service::ServiceAction),
    #[command(flatten)]
    Manuals(super::manuals::Manuals),
    /// Lists the capabilities that you may call
    Catalog {
        /// Only those of this document
        #[arg(long, short, value_name = "NAME")]
        document: Option<String>,
    },
    /// Calls a capability
    Call(super::call::CallArguments),
    /// Prints the OpenAPI document of the HTTP API, with the capabilities that you may call
    Openapi {
        /// Only those of this document
        #[arg(long, short, value_name = "NAME")]
        document: Option<String>,
    },
    /// Serves the catalog over MCP on stdio
    Mcp {
        /// Only the tools of this document
        #[arg(long, short, value_name = "NAME")]
        document: Option<String>,
        /// Created once the tools have been listed
        #[arg(long, hide = true)]
        ready_file: Option<PathBuf>,
        /// Becomes this stdio server of the Agent instead
        #[arg(long, hide = true)]
        server: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum Steer {
    /// Sends Main a message; this reopens a completed run
    Send {
        run: String,
        #[arg(allow_hyphen_values = true, value_parser = prose)]
        text: String,
        /// Stops the running turn instead of waiting for its end
        #[arg(long)]
        interrupt: bool,
    },
    /// Answers Main's question
    Answer {
        run: String,
        #[arg(allow_hyphen_values = true, value_parser = prose)]
        text: String,
    },
    /// Pauses a run when its turn ends
    Pause {
        run: String,
        /// Stops the running turn, which is attempted again on resume
        #[arg(long)]
        now: bool,
    },
    /// Resumes a run that is paused or has stopped for a failure, or ends its wait for a rate limit
    Resume { run: String },
    /// Changes a run's budget; one that has paused for it goes on
    #[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
    Budget {
        run: String,
        /// The total for the run, or `unlimited`
        #[arg(long, value_name = "N", group = "limit")]
        tokens: Option<Limit<u64>>,
        #[arg(long, value_name = "N", group = "limit")]
        usd: Option<Limit<f64>>,
        #[arg(long, value_name = "N", group = "limit")]
        turns: Option<Limit<u64>>,
        #[arg(long, value_name = "N", group = "limit")]
        hours: Option<Limit<f64>>,
    },
    /// Ends a run and its experiments for good, and keeps its files
    Cancel {
        run: String,
        /// Lets its experiments run to their end
        #[arg(long)]
        keep_jobs: bool,
    },
}

#[derive(Args)]
pub struct WorkflowArguments {
    /// A JSON or YAML file, or a folder that holds one
    pub workflow: PathBuf,
    /// Picks one workflow from a library
    #[arg(long, value_name = "ID")]
    pub preset: Option<String>,
}

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub flow: WorkflowArguments,
    /// What the run is to achieve [default: requirement.md beside the workflow]
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true, value_parser = prose)]
    pub requirement: Option<String>,
    #[arg(long, value_name = "FILE", conflicts_with = "requirement")]
    pub requirement_file: Option<PathBuf>,
    #[arg(long)]
    pub title: Option<String>,
    /// Copies a file or folder to user_inputs/; may be repeated
    #[arg(long = "input", value_name = "PATH")]
    pub inputs: Vec<PathBuf>,
    /// Prints the run's id and returns
    #[arg(long)]
    pub detach: bool,
    /// Works in this folder; with Git, starts from its tracked files and writes the result back
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Starts from this folder's tracked files, and never writes to it
    #[arg(long, value_name = "DIR", conflicts_with = "workspace")]
    pub source: Option<PathBuf>,
    /// Takes only this file or folder of it, tracked or not; may be repeated
    #[arg(long = "select", value_name = "PATH")]
    pub selection: Vec<String>,
    /// Creates the run's repository at this account's forge too
    #[arg(long, value_name = "LOGIN")]
    pub account: Option<String>,
    /// Its name there [default: the workflow's, or sar-ID]
    #[arg(long, value_name = "NAME", requires = "account")]
    pub repository: Option<String>,
    /// Overrides the harness of every model-backed Agent
    #[arg(long)]
    pub harness: Option<String>,
    /// Overrides the model of every model-backed Agent
    #[arg(long)]
    pub model: Option<String>,
    /// Uses this gateway instead of the default one
    #[arg(long)]
    pub gateway: Option<String>,
    /// Gives one Agent or script a gateway and a model of its own; may be repeated
    #[arg(long = "bind", value_name = "AGENT=GATEWAY[/MODEL]", value_parser = binding)]
    pub bindings: Vec<(Name, ModelChoice)>,
    /// Pauses the run after this many input and output tokens
    #[arg(long, value_name = "N")]
    budget_tokens: Option<Limit<u64>>,
    /// Pauses the run after this many dollars
    #[arg(long, value_name = "N")]
    budget_usd: Option<Limit<f64>>,
    /// Pauses the run after this many turns
    #[arg(long, value_name = "N")]
    budget_turns: Option<Limit<u64>>,
    /// Pauses the run after this many hours of work
    #[arg(long, value_name = "N")]
    budget_hours: Option<Limit<f64>>,
    /// Lets every Agent do whatever you can
    #[arg(long)]
    pub unconfined: bool,
    /// Without Git, commits the workspace after each turn, so that the run can be forked
    #[arg(long)]
    pub checkpoints: bool,
}

impl RunArguments {
    pub fn budget(&self) -> BudgetChange {
        let (tokens, usd) = (self.budget_tokens, self.budget_usd);
        BudgetChange { tokens, usd, turns: self.budget_turns, hours: self.budget_hours }
    }
}

#[derive(Subcommand)]
pub enum CredentialAction {
    /// Seals the bearer token for the MCP server at exactly this URL
    Add {
        url: String,
        /// The environment variable that holds the token
        #[arg(long, value_name = "VAR")]
        key_env: String,
        /// Allows a loopback address or plain HTTP
        #[arg(long)]
        allow_local: bool,
    },
}

#[derive(Subcommand)]
pub enum HarnessAction {
    /// Shows which are found, and whether their versions are the tested ones
    List,
    /// Installs the tested version into the data directory
    Install { harness: String },
    /// Signs in to a subscription, which that harness's Agents then use instead of a gateway
    Login {
        harness: String,
        /// Registers this folder, where the harness is signed in already
        #[arg(long, value_name = "DIR")]
        profile: Option<PathBuf>,
        /// For the harness's own login command
        #[arg(last = true, conflicts_with = "profile")]
        arguments: Vec<String>,
    },
    /// Has a harness's new runs use gateways again; the credentials are kept
    Logout { harness: String },
    /// Runs one real turn that must use a shell and a control tool
    Probe {
        harness: String,
        #[arg(long)]
        model: Option<String>,
        #[arg(long)]
        gateway: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum DaemonAction {
    /// Starts sard in the background, unless it is running
    Start,
    /// Stops sard; running turns go on, and are adopted at its next start
    Stop,
    /// Exits 0 only when sard is ready
    Status,
}

fn binding(text: &str) -> Result<(Name, ModelChoice), &'static str> {
    let (agent, choice) = text.split_once('=').ok_or("write it as in main=openai/gpt-5")?;
    let (gateway, model) = choice.split_once('/').unwrap_or((choice, ""));
    let given = |word: &str| (!word.is_empty()).then(|| word.to_owned());
    Ok((
        agent.into(),
        ModelChoice { gateway: given(gateway), model: given(model), reasoning_option: None },
    ))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("give a number of seconds, such as 90 or 0.5")
}

/// Text may start with a hyphen, as a list does, but a lone `--word` is a mistyped option.
fn prose(text: &str) -> Result<String, &'static str> {
    let is_option = text.starts_with("--") && !text.contains(char::is_whitespace);
    if is_option { Err("this looks like an option, not like text") } else { Ok(text.into()) }
}
