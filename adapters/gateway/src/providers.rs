//! SAR's own requests to a provider.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use axum::http::{HeaderMap, Method};
use futures_util::StreamExt;
use reqwest::RequestBuilder;
use sar_actors::traffic::{Providers, Upstream};
use sar_protocols::{
    Code, Fault,
    api::{Model, Prices, Protocol},
};
use serde_json::{Value, json};

use crate::{
    Outbound,
    inference::{feed, path_of},
    outbound,
    redact::{Redacted, Redactor},
    translate::{Destination, Incoming, Trouble},
};

const PATIENCE: Duration = Duration::from_secs(120);
const MAX_MODELS: usize = 10_000;
const MAX_PAGES: usize = 100;
const TEST_TOOL: &str = "report_ready";

#[async_trait]
impl Providers for Outbound {
    async fn models(&self, upstream: &Upstream) -> Result<BTreeMap<String, Model>, Fault> {
        self.list(upstream).await.map_err(|trouble| {
            let hint = "Check its URL and key, or describe its models with `sarctl gateway model`.";
            Fault::new(
                Code::HandlerError,
                format!("{} lists no models: {}", upstream.name, trouble.message),
                hint,
            )
        })
    }

    async fn test(&self, upstream: &Upstream, model: &str) -> Result<(), String> {
        self.try_a_call(upstream, model).await.map_err(|trouble| trouble.message)
    }
}

impl Outbound {
    async fn list(&self, upstream: &Upstream) -> Result<BTreeMap<String, Model>, Trouble> {
        let (mut models, mut path) = (BTreeMap::new(), "models".to_owned());
        for _ in 0..MAX_PAGES {
            let request = self.to_gateway(Method::GET, upstream, &path, HeaderMap::new())?;
            let page: Value =
                serde_json::from_slice(&fetch(request, upstream).await?.whole().await?)?;
            let listed = page.get("data").unwrap_or(&page).as_array();
            let listed = listed.ok_or_else(|| Trouble::outage("its answer holds no list"))?;
            models.extend(
                listed.iter().filter_map(|it| Some((it["id"].as_str()?.to_owned(), describe(it)))),
            );
            match page["last_id"].as_str().filter(|_| page["has_more"] == true) {
                _ if models.len() > MAX_MODELS => break,
                Some(last) => {
                    path = format!(
                        "models?after_id={}",
                        String::from_iter(url::form_urlencoded::byte_serialize(last.as_bytes()))
                    )
                }
                None => return Ok(models),
            }
        }
        Err(Trouble::outage(format!("it has more than {MAX_MODELS} models or {MAX_PAGES} pages")))
    }

    /// Always translated, so that all of the reply is understood and not merely passed on.
    async fn try_a_call(&self, upstream: &Upstream, model: &str) -> Result<(), Trouble> {
        let tool = json!({"name": TEST_TOOL, "description": "Reports that you are ready."});
        let request = json!({
            "stream": true, "max_tokens": 4096, "tools": [{"type": "function", "function": tool}],
            "messages": [{"role": "user", "content": format!("Call {TEST_TOOL} now.")}],
        });
        let to = Destination {
            gateway: &upstream.name,
            protocol: upstream.protocol,
            model,
            max_output_tokens: None,
            is_substitute: false,
            reasoning: None,
            keeps_effort: false,
        };
        let (body, mut relay) =
            Incoming::parse(Protocol::ChatCompletions, request.to_string().into())?
                .translate_for(&to)?;
        let request =
            self.to_gateway(Method::POST, upstream, path_of(upstream.protocol), HeaderMap::new())?;
        let mut chunks = fetch(request.body(body), upstream).await?;
        while relay.ending().is_none() {
            feed(&mut relay, chunks.next().await);
        }
        match relay.ending() {
            Some(Err(trouble)) => Err(trouble.clone()),
            _ if !relay.has_called(TEST_TOOL) => {
                Err(Trouble::outage("the model answered without calling its tool"))
            }
            _ if relay.usage().is_none() => {
                Err(Trouble::outage("it reports no usage, so budgets would rest on estimates"))
            }
            _ => Ok(()),
        }
    }
}

async fn fetch(request: RequestBuilder, upstream: &Upstream) -> Result<Redacted, Trouble> {
    let reply =
        request.timeout(PATIENCE).send().await.map_err(|error| outbound::unreachable(&error))?;
    let status = reply.status();
    let mut chunks = Redactor::new(upstream.key.as_ref()).apply(reply);
    if status.is_success() {
        return Ok(chunks);
    }
    let trouble = Trouble::of_refusal(status.as_u16(), &chunks.whole().await?);
    Err(Trouble { message: format!("{status}: {}", trouble.message), ..trouble })
}

/// Under the names of Anthropic, vLLM, OpenRouter and Groq. OpenAI says none of this.
fn describe(listed: &Value) -> Model {
    let first = |pointers: &[&str]| {
        pointers.iter().find_map(|at| listed.pointer(at)?.as_u64().filter(|it| *it > 0))
    };
    let price = |key: &str| {
        let per_token = listed["pricing"][key].as_str()?.parse::<f64>().ok();
        per_token.filter(|price| price.is_finite() && *price >= 0.0).map(|price| price * 1e6)
    };
    Model {
        context_tokens: first(&[
            "/max_input_tokens",
            "/max_model_len",
            "/context_length",
            "/context_window",
        ]),
        max_output_tokens: first(&[
            "/max_tokens",
            "/top_provider/max_completion_tokens",
            "/max_completion_tokens",
        ]),
        prices: price("prompt").zip(price("completion")).map(|(input, output)| Prices {
            input,
            output,
            cached: price("input_cache_read"),
            cache_write: price("input_cache_write"),
        }),
        ..Model::default()
    }
}
