//! The command lines of `sard` and `sarctl`. They parse, call and print; nothing is decided here.

mod account;
mod approvals;
mod arguments;
mod audit;
mod call;
mod config_file;
mod daemon;
mod doctor;
mod document;
mod experiments;
mod follow;
mod fork;
mod gateway;
mod harness;
mod inspect;
mod journal;
mod login;
mod manuals;
mod mount;
mod output;
mod overview;
mod probe;
mod results;
mod sard;
mod sard_backends;
mod sard_disk;
mod sard_http;
mod sard_traces;
mod sard_unattended;
mod serve;
mod service;
mod source;
mod start;
mod steer;
mod storage;
mod story;
mod token;
mod top;
mod unattended;

use std::path::PathBuf;

use clap::Parser;
use sar_client::Client;
use sar_protocols::{Fault, OrFault, api::Entry, env};
use sar_runtime::DataDir;

pub use self::sard::sard;
use self::{
    arguments::{Command, Sarctl},
    output::{Exit, Output},
};

/// Runs `sarctl` with this process's arguments, and returns its exit code.
pub fn sarctl() -> u8 {
    let Sarctl { data_dir, json, command } = match Sarctl::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() && std::env::args_os().any(|word| word == "--json") => {
            let fault = Fault::invalid(usage_problem(&error), "See `sarctl --help`.");
            return Output { is_json: true }.fault(fault) as u8;
        }
        Err(error) => error.exit(),
    };
    let output = Output { is_json: json };
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().or_fault("start");
    let outcome = runtime.and_then(|runtime| {
        let outcome = runtime.block_on(execute(&Context { data_dir, output }, command));
        // A read of stdin that is still waiting must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|fault| output.fault(fault)) as u8
}

async fn execute(context: &Context, command: Command) -> Result<Exit, Fault> {
    match command {
        Command::Daemon(action) => daemon::execute(context, action).await,
        Command::Service(action) => service::execute(context, action).await,
        Command::Manuals(command) => manuals::execute(context, command),
        Command::Validate(workflow) => source::validate(context, &workflow),
        Command::Schema => Ok(context.output.document(sar_protocols::workflow::schema())),
        Command::Run(arguments) => start::run(context, *arguments).await,
        Command::List => inspect::list(context).await,
        Command::Status { run } => inspect::status(context, run).await,
        Command::Usage { run, turns } => inspect::usage(context, run, turns).await,
        Command::Wait { run, timeout } => follow::wait(context, run, timeout).await,
        Command::Events { run, after, follow } => {
            inspect::events(context, run, after, follow).await
        }
        Command::Logs { run, agent, follow } => inspect::logs(context, run, agent, follow).await,
        Command::Experiments(arguments) => experiments::execute(context, arguments).await,
        Command::Steer(command) => steer::execute(context, command).await,
        Command::Unattended(command) => unattended::execute(context, command).await,
        Command::Gateway(action) => gateway::execute(context, action).await,
        Command::Results(command) => results::execute(context, command).await,
        Command::Storage(command) => storage::execute(context, command).await,
        Command::Account(action) => account::execute(context, action).await,
        Command::Document(action) => document::execute(context, action).await,
        Command::Token(action) => token::execute(context, action).await,
        Command::Approval(command) => approvals::execute(context, command).await,
        Command::Audit(filter) => audit::execute(context, filter).await,
        Command::Catalog { document } => call::catalog(context, document).await,
        Command::Call(arguments) => call::call(context, arguments).await,
        Command::Mount(action) => mount::execute(context, action).await,
        Command::Mcp { server: Some(name), .. } => call::become_server(context, name).await,
        Command::Mcp { document, ready_file, .. } => {
            serve::mcp(context, document, ready_file).await
        }
        Command::Openapi { document } => serve::openapi(context, document).await,
        Command::Credential(action) => gateway::add_credential(context, action).await,
        Command::Harness(action) => harness::execute(context, action).await,
    }
}

fn usage_problem(error: &clap::Error) -> String {
    let text = error.to_string();
    text.split("\n\nUsage:").next().unwrap_or_default().trim_start_matches("error: ").trim().into()
}

struct Context {
    data_dir: Option<PathBuf>,
    output: Output,
}

impl Context {
    fn dir(&self) -> Result<DataDir, Fault> {
        data_dir(self.data_dir.clone())
    }

    fn client(&self) -> Result<Client, Fault> {
        self.client_for(Entry::Cli)
    }

    fn client_for(&self, entry: Entry) -> Result<Client, Fault> {
        Ok(match session_token() {
            Some(token) if token.starts_with(env::SCOPED_TOKEN) => {
                Client::operator(self.dir()?, entry).with_token(token)
            }
            Some(token) => Client::of_turn(self.dir()?, token, entry),
            None => Client::operator(self.dir()?, entry).on_long_wait(|fault| {
                Output { is_json: false }
                    .note(format_args!("Waiting, because {fault}. {}", fault.hint))
            }),
        })
    }
}

fn session_token() -> Option<String> {
    std::env::var(env::TOKEN).ok().filter(|token| !token.is_empty())
}

/// The one that was chosen, or else the XDG state directory.
fn data_dir(chosen: Option<PathBuf>) -> Result<DataDir, Fault> {
    let named =
        || std::env::var_os(env::DATA_DIR).filter(|value| !value.is_empty()).map(PathBuf::from);
    let path = chosen.or_else(named).or_else(|| Some(DataDir::standard()?.path().into()));
    let path =
        path.ok_or_else(|| Fault::invalid("there is no home to keep data in", "Pass --data-dir."))?;
    Ok(DataDir::new(absolute(&path)?))
}

fn absolute(path: &std::path::Path) -> Result<PathBuf, Fault> {
    std::path::absolute(path).or_fault(format_args!("find {}", path.display()))
}
