//! What is known of a gateway's models.

use sar_protocols::{
    Fault,
    api::{Gateway, GatewayRef, MAX_CONTEXT_TOKENS, Model, SetModel},
};
use sar_runtime::funnel::Call;

use super::gateways::save;
use crate::Tree;

pub async fn set(tree: Tree, call: Call, input: SetModel) -> Result<Gateway, Fault> {
    save(&tree, call, move |settings| {
        let mut saved = settings.gateway(&input.gateway)?.clone();
        let models = &mut saved.gateway.models;
        let mut model = models.remove(&input.model).filter(|_| !input.reset).unwrap_or_default();
        model.context_tokens = input.context_tokens.or(model.context_tokens);
        model.max_output_tokens = input.max_output_tokens.or(model.max_output_tokens);
        model.prices = input.prices.or(model.prices);
        model.reasoning_options.extend(input.reasoning_options);
        if !input.reset || model != Model::default() {
            models.insert(input.model, model);
        }
        Ok(saved)
    })
    .await
}

/// What the operator has said wins over what the provider says.
pub async fn discover(
    tree: Tree,
    call: Call,
    GatewayRef { name }: GatewayRef,
) -> Result<Gateway, Fault> {
    let upstream = tree.services.upstream(tree.services.settings().gateway(&name)?)?;
    let listed = tree.services.ports.providers.models(&upstream).await?;
    save(&tree, call, move |settings| {
        let mut saved = settings.gateway(&name)?.clone();
        for (id, found) in listed {
            let model = saved.gateway.models.entry(id).or_default();
            let context = found.context_tokens.map(|tokens| tokens.min(MAX_CONTEXT_TOKENS));
            model.context_tokens = model.context_tokens.or(context);
            model.max_output_tokens = model.max_output_tokens.or(found.max_output_tokens);
            model.prices = model.prices.or(found.prices);
        }
        Ok(saved)
    })
    .await
}
