//! What is known of a gateway's models.

use std::collections::BTreeMap;

use sar_protocols::{
    Fault,
    api::{Gateway, GatewayRef, MAX_CONTEXT_TOKENS, Model, Prices, SetModel},
};
use sar_runtime::funnel::Call;
use serde::{Deserialize, Serialize};

use super::{SealedGateway, gateways::save};
use crate::Tree;

/// What a gateway's `models` are made of. Kept apart, so that a discovery can replace its own values.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ModelSources {
    stated: BTreeMap<String, Model>,
    discovered: BTreeMap<String, Model>,
}

pub async fn set(tree: Tree, call: Call, input: SetModel) -> Result<Gateway, Fault> {
    let SetModel {
        gateway,
        model,
        context_tokens,
        max_output_tokens,
        prices,
        reasoning_options,
        reset,
    } = input;
    let given = Model { context_tokens, max_output_tokens, prices, reasoning_options };
    save(&tree, call, move |settings| {
        Ok(revised(settings.gateway(&gateway)?, |sources| {
            if reset {
                sources.discovered.remove(&model);
            }
            let earlier = sources.stated.remove(&model).filter(|_| !reset);
            if !reset || given != Model::default() {
                sources.stated.insert(model, overlay(given, earlier));
            }
        }))
    })
    .await
}

pub async fn discover(
    tree: Tree,
    call: Call,
    GatewayRef { name }: GatewayRef,
) -> Result<Gateway, Fault> {
    let upstream = tree.services.upstream(tree.services.settings().gateway(&name)?)?;
    let mut listed = tree.services.ports.providers.models(&upstream).await?;
    for model in listed.values_mut() {
        model.context_tokens = model.context_tokens.map(|tokens| tokens.min(MAX_CONTEXT_TOKENS));
    }
    save(&tree, call, move |settings| {
        Ok(revised(settings.gateway(&name)?, |sources| sources.discovered.extend(listed)))
    })
    .await
}

/// What the operator has said wins over what the provider says.
fn revised(saved: &SealedGateway, change: impl FnOnce(&mut ModelSources)) -> SealedGateway {
    let mut saved = saved.clone();
    let (sources, models) = (&mut saved.sources, &mut saved.gateway.models);
    // Values that were stored without their source may be the operator's.
    if sources.discovered.is_empty() {
        sources.stated = std::mem::take(models);
    }
    change(sources);
    *models = sources.discovered.clone();
    for (name, stated) in &sources.stated {
        let found = models.remove(name);
        models.insert(name.clone(), overlay(stated.clone(), found));
    }
    saved
}

fn overlay(upper: Model, lower: Option<Model>) -> Model {
    let mut lower = lower.unwrap_or_default();
    lower.reasoning_options.extend(upper.reasoning_options);
    let under = lower.prices.unwrap_or_default();
    let prices = upper.prices.map(|prices| Prices {
        cached: prices.cached.or(under.cached),
        cache_write: prices.cache_write.or(under.cache_write),
        ..prices
    });
    Model {
        context_tokens: upper.context_tokens.or(lower.context_tokens),
        max_output_tokens: upper.max_output_tokens.or(lower.max_output_tokens),
        prices: prices.or(lower.prices),
        reasoning_options: lower.reasoning_options,
    }
}
