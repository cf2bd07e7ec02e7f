use std::path::PathBuf;

use sar_harness::profiles::{self, Found};
use sar_protocols::{
    Code, Fault,
    api::{AddGateway, Gateway, Gateways, Nothing},
};

use crate::cli::{Context, daemon, output::Exit};

/// One that cannot be imported does not keep the others out.
pub async fn import(
    context: &Context,
    source: &str,
    profile: Option<PathBuf>,
    only: Option<String>,
    model: Option<String>,
    allow_local: bool,
) -> Result<Exit, Fault> {
    let variables = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let mut found = profiles::gateways(source, profile, &variables)?;
    found.retain(|it| only.as_ref().is_none_or(|only| *only == it.gateway.name));
    if found.is_empty() {
        let hint = "Use `sarctl gateway add`, or for a subscription `sarctl harness login`.";
        return Err(Fault::new(
            Code::NotFound,
            format!("{source} has no such endpoint with a key"),
            hint,
        ));
    }
    let client = daemon::ensure(context).await?;
    let Gateways { gateways: known } = client.call("gateway.list", Nothing {}).await?;
    let (mut imported, mut faults) = (Vec::<Gateway>::new(), Vec::new());
    for Found { gateway, models, unset_variable } in found {
        let name = gateway.name.clone();
        if let Some(variable) = unset_variable {
            context.output.note(format_args!(
                "warning: {name} takes its key from {variable}, which is not set."
            ));
        }
        let model = Some(gateway.model.clone()).filter(|model| !model.is_empty()).or(model.clone());
        let added = match model {
            _ if known.iter().any(|known| known.name == name) => {
                Err(Fault::invalid("it exists already", "Change it with `sarctl gateway edit`."))
            }
            Some(model) => {
                client.call("gateway.add", AddGateway { model, allow_local, ..gateway }).await
            }
            None => Err(Fault::invalid(
                "it names no model",
                format!("Pass --only {name} --model MODEL."),
            )),
        };
        match added {
            Ok(mut gateway) => {
                for model in models {
                    let left_out = format!("the model {} of {name} is not imported", model.model);
                    match client.call("gateway.model", model).await {
                        Ok(described) => gateway = described,
                        Err(fault) => {
                            faults.push(Fault { message: format!("{left_out}: {fault}"), ..fault })
                        }
                    }
                }
                imported.push(gateway)
            }
            Err(fault) => {
                faults.push(Fault { message: format!("{name} is not imported: {fault}"), ..fault })
            }
        }
    }
    let failure = faults.pop_if(|_| imported.is_empty());
    faults
        .iter()
        .for_each(|fault| context.output.note(format_args!("warning: {fault}. {}", fault.hint)));
    failure.map_or_else(|| Ok(context.output.show(&imported, |it| super::list(it, None))), Err)
}
