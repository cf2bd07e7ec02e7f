use sar_protocols::{
    Fault,
    api::{AddCredential, AddGateway, Gateway, Gateways, Nothing},
};

use super::{
    Context,
    arguments::{CredentialAction, GatewayAction},
    daemon,
    output::{Exit, table},
};

pub async fn execute(context: &Context, action: GatewayAction) -> Result<Exit, Fault> {
    match action {
        GatewayAction::Add { name, url, protocol, model, key_env, allow_local, web_search } => {
            let key = key_in(&key_env)?;
            let add = AddGateway { name, url, protocol, model, key, allow_local, web_search };
            let gateway: Gateway = daemon::ensure(context).await?.call("gateway.add", add).await?;
            Ok(context.output.show(&gateway, |gateway| {
                format!("Gateway {} is saved, with its key sealed.", gateway.name)
            }))
        }
        GatewayAction::List => {
            let Gateways { gateways } = context.client()?.call("gateway.list", Nothing {}).await?;
            Ok(context.output.show(&gateways, |gateways| {
                let rows = gateways
                    .iter()
                    .cloned()
                    .map(|it| [it.name, it.protocol.to_string(), it.model, it.url]);
                table(
                    [["GATEWAY", "PROTOCOL", "MODEL", "URL"].map(String::from)]
                        .into_iter()
                        .chain(rows),
                )
            }))
        }
    }
}

pub async fn add_credential(
    context: &Context,
    CredentialAction::Add { url, key_env, allow_local }: CredentialAction,
) -> Result<Exit, Fault> {
    let add = AddCredential { url, key: key_in(&key_env)?, allow_local };
    let saved: Nothing = daemon::ensure(context).await?.call("credential.add", add).await?;
    Ok(context.output.show(&saved, |_| "The token is saved and sealed."))
}

fn key_in(variable: &str) -> Result<String, Fault> {
    // What was typed is not repeated: people paste the key itself here.
    std::env::var(variable).ok().filter(|key| !key.trim().is_empty()).ok_or_else(|| {
        Fault::invalid(
            "the variable that --key-env names is not set",
            "Export the key, and pass the variable's name without `$`, as in --key-env OPENAI_API_KEY.",
        )
    })
}
