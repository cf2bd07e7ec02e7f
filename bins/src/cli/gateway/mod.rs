mod arguments;
mod import;

use sar_protocols::{
    Fault,
    api::{
        AddCredential, AddGateway, EditGateway, Fallback, Gateway, GatewayRef, Gateways, Nothing,
        Prices, ProxyAccess, SetModel,
    },
    text::{join, suggest},
};
use serde::Serialize;

pub use self::arguments::GatewayAction;
use self::arguments::{Describe, Edit};
use super::{
    Context,
    arguments::CredentialAction,
    daemon,
    output::{Exit, table},
    probe,
};

pub async fn execute(context: &Context, action: GatewayAction) -> Result<Exit, Fault> {
    let saved = |gateway: &Gateway| format!("Gateway {} is saved.", gateway.name);
    match action {
        GatewayAction::Add { name, url, protocol, model, key_env, allow_local, web_search } => {
            let key = key_env.as_deref().map(key_in).transpose()?;
            let add = AddGateway { name, url, protocol, model, key, allow_local, web_search };
            change(context, "gateway.add", add, saved).await
        }
        GatewayAction::Import { source, profile, only, model, allow_local } => {
            import::import(context, &source, profile, only, model, allow_local).await
        }
        GatewayAction::Edit(edit) => {
            change(context, "gateway.edit", edit.into_input()?, saved).await
        }
        GatewayAction::Remove { name } => {
            let client = daemon::ensure(context).await?;
            let removed: Nothing = client.call("gateway.remove", GatewayRef { name }).await?;
            Ok(context.output.show(&removed, |_| "The gateway is removed."))
        }
        GatewayAction::Default { name } => {
            change(context, "gateway.default", GatewayRef { name }, |it| {
                format!("New runs use {}.", it.name)
            })
            .await
        }
        GatewayAction::List => {
            let Gateways { gateways } = context.client()?.call("gateway.list", Nothing {}).await?;
            Ok(context.output.show(&gateways, |all| list(all, all.first())))
        }
        GatewayAction::Models { name, discover: true } => {
            change(context, "gateway.discover", GatewayRef { name }, models).await
        }
        GatewayAction::Models { name, .. } => {
            Ok(context.output.show(&find(context, Some(&name)).await?, models))
        }
        GatewayAction::Model(model) => {
            change(context, "gateway.model", model.into_input(), saved).await
        }
        GatewayAction::Token { name } => {
            let client = daemon::ensure(context).await?;
            let access: ProxyAccess = client.call("gateway.token", GatewayRef { name }).await?;
            Ok(context.output.document(&access))
        }
        GatewayAction::Test { name, model } => probe::test(context, name, model).await,
        GatewayAction::Probe { name, harnesses, models } => {
            probe::matrix(context, name, harnesses, models).await
        }
        GatewayAction::Results => probe::results(context).await,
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

/// The one of that name, or else the default.
pub async fn find(context: &Context, name: Option<&str>) -> Result<Gateway, Fault> {
    let Gateways { gateways } = context.client()?.call("gateway.list", Nothing {}).await?;
    let found = gateways.iter().find(|gateway| name.is_none_or(|name| gateway.name == name));
    found.cloned().ok_or_else(|| {
        let name = name.unwrap_or_default();
        Fault::invalid(
            format!("there is no gateway `{name}`"),
            suggest(name, gateways.iter().map(|it| &*it.name)),
        )
    })
}

pub fn key_in(variable: &str) -> Result<String, Fault> {
    // What was typed is not repeated: people paste the key itself here.
    std::env::var(variable).ok().filter(|key| !key.trim().is_empty()).ok_or_else(|| {
        Fault::invalid(
            "the variable that should hold the key is not set",
            "Export the key, and pass the variable's name without `$`, as in --key-env OPENAI_API_KEY.",
        )
    })
}

async fn change(
    context: &Context,
    capability: &str,
    input: impl Serialize,
    render: impl FnOnce(&Gateway) -> String,
) -> Result<Exit, Fault> {
    let gateway = daemon::ensure(context).await?.call(capability, input).await?;
    Ok(context.output.show(&gateway, render))
}

fn list(gateways: &[Gateway], default: Option<&Gateway>) -> String {
    let rows = gateways.iter().map(|it| {
        let fallback = it.fallback.iter().flat_map(|to| to.gateway.iter().chain(&to.model));
        let notes = [
            (Some(it) == default).then(|| "default".to_owned()),
            it.max_concurrent.map(|cap| format!("{cap} at once")),
            it.fallback
                .as_ref()
                .map(|_| format!("falls back to {}", Vec::from_iter(fallback.cloned()).join("/"))),
        ];
        [
            it.name.clone(),
            it.protocol.to_string(),
            it.model.clone(),
            it.url.clone(),
            join(notes.into_iter().flatten()),
        ]
    });
    table([["GATEWAY", "PROTOCOL", "MODEL", "URL", ""].map(String::from)].into_iter().chain(rows))
}

fn models(gateway: &Gateway) -> String {
    let mut models = gateway.models.clone();
    models.entry(gateway.model.clone()).or_default();
    let rows = models.into_iter().map(|(name, model)| {
        let prices = model
            .prices
            .map_or("unknown".into(), |it| format!("{:.3} / {:.3}", it.input, it.output));
        [name, model.context().to_string(), prices, join(model.reasoning_options.keys())]
    });
    table(
        [["MODEL", "CONTEXT", "USD/M IN / OUT", "REASONING"].map(String::from)]
            .into_iter()
            .chain(rows),
    )
}

impl Edit {
    fn into_input(self) -> Result<EditGateway, Fault> {
        let fallback = Fallback { gateway: self.fallback, model: self.fallback_model };
        Ok(EditGateway {
            name: self.name,
            url: self.url,
            protocol: self.protocol,
            model: self.model,
            key: self.key_env.as_deref().map(key_in).transpose()?,
            allow_local: self.allow_local,
            web_search: self.web_search,
            max_concurrent: self.max_concurrent,
            fallback: (self.no_fallback || fallback != Fallback::default()).then_some(fallback),
            revoke_tokens: self.revoke_tokens,
        })
    }
}

impl Describe {
    fn into_input(self) -> SetModel {
        let (cached, cache_write) = (self.cached_price, self.cache_write_price);
        let prices = self.input_price.zip(self.output_price);
        SetModel {
            gateway: self.name,
            model: self.model,
            context_tokens: self.context,
            max_output_tokens: self.max_output,
            prices: prices.map(|(input, output)| Prices { input, output, cached, cache_write }),
            reasoning_options: self.reasoning.into_iter().collect(),
            reset: self.reset,
        }
    }
}
