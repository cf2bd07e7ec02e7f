use std::{os::unix::process::CommandExt, path::Path};

use sar_protocols::{
    Fault, OrFault,
    api::control::{ServerLaunch, ServerRef},
    env::TOKEN,
    workflow::{Syntax, parse},
};
use serde_json::Value;

use super::{
    Context,
    output::{Exit, Output, table},
    source::read_text,
};

pub async fn catalog(context: &Context) -> Result<Exit, Fault> {
    let catalog = context.client()?.catalog().await?;
    Ok(context.output.show(&catalog, |catalog| {
        table(catalog.iter().map(|entry| [entry.id.clone(), entry.description.clone()]))
    }))
}

pub async fn call(
    context: &Context,
    capability: &str,
    input: Option<String>,
) -> Result<Exit, Fault> {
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

    let outcome = context.client()?.invoke(capability, input).await;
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
