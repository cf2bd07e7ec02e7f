use std::{os::unix::process::CommandExt, path::Path};

use sar_protocols::{
    Fault, OrFault,
    api::{
        Invocation, Nothing,
        control::{ServerLaunch, ServerRef},
    },
    env::TOKEN,
    workflow::{Syntax, parse},
};
use sar_runtime::entry::Api;
use serde_json::Value;

use super::{
    Context,
    output::{Exit, Output, table},
    source::read_text,
};

#[derive(clap::Args)]
pub struct CallArguments {
    capability: String,
    /// Its input, or - to read that from stdin
    #[arg(value_name = "JSON")]
    input: Option<String>,
    /// The document that it acts on
    #[arg(long, short, value_name = "NAME")]
    document: Option<String>,
    /// Shows what it would change, and performs nothing
    #[arg(long)]
    dry_run: bool,
    /// Adds it to a group from group.begin
    #[arg(long, value_name = "ID")]
    group: Option<String>,
    /// A call repeated with the same key takes effect once
    #[arg(long)]
    key: Option<String>,
}

pub async fn catalog(context: &Context, document: Option<String>) -> Result<Exit, Fault> {
    let (client, list) = (context.client()?, Invocation::new("catalog.list", Nothing {}));
    let catalog = match document {
        Some(document) => client.send(list.on(document)).await.into_result()?,
        None => client.catalog().await?,
    };
    Ok(context.output.show(&catalog, |catalog| {
        table(catalog.iter().map(|entry| [entry.id.clone(), entry.description.clone()]))
    }))
}

pub async fn call(context: &Context, arguments: CallArguments) -> Result<Exit, Fault> {
    let CallArguments { capability: id, input, document, dry_run, group: tx_group_id, key } =
        arguments;
    let text = match input.as_deref() {
        Some("-") => read_text(Path::new("/dev/stdin"))?,
        _ => input.unwrap_or_default(),
    };
    let input =
        if text.trim().is_empty() { Ok(Value::Null) } else { parse(text.as_bytes(), Syntax::Json) };
    let input = input.map_err(|fault| {
        Fault::invalid(
            format!("the input is not JSON: {fault}"),
            r#"Quote it for the shell, as in '{"rationale": "done"}'."#,
        )
    })?;

    let invocation =
        Invocation { id, input, key, document, dry_run, tx_group_id, ..Invocation::default() };
    let outcome = context.client()?.send(invocation).await;
    context.output.show(&outcome, |outcome| serde_json::json!(outcome));
    Ok(outcome
        .into_result::<Value>()
        .map_or_else(|fault| Output { is_json: false }.fault(fault), |_| Exit::Done))
}

pub async fn become_server(context: &Context, name: String) -> Result<Exit, Fault> {
    let ServerLaunch { argv, env } =
        context.client()?.call("server.launch", ServerRef { name }).await?;
    let error =
        std::process::Command::new(&argv[0]).args(&argv[1..]).env_remove(TOKEN).envs(env).exec();
    Err(error).or_fault(format_args!("start {}", argv[0]))
}
