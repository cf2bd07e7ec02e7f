//! The gateways that the user's environment and harnesses are already set up with. All is only read.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use sar_protocols::{
    Fault, OrFault,
    api::{AddGateway, MAX_CONTEXT_TOKENS, Prices, Protocol, SetModel},
    text::{decode, suggest},
};
use serde_json::Value;

pub const SOURCES: [&str; 4] = ["env", "codex", "claude-code", "pi"];

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Each vendor's prefix in variables, its name, its default URL and its protocol.
const VENDORS: [(&str, &str, &str, Protocol); 3] = [
    ("OPENAI", "openai", "https://api.openai.com/v1", Protocol::Responses),
    ("ANTHROPIC", "anthropic", "https://api.anthropic.com", Protocol::AnthropicMessages),
    ("DEEPSEEK", "deepseek", "https://api.deepseek.com", Protocol::ChatCompletions),
];

pub struct Found {
    pub gateway: AddGateway,
    pub models: Vec<SetModel>,
    /// The variable that should hold its key, if that is not set.
    pub unset_variable: Option<String>,
}

impl From<AddGateway> for Found {
    fn from(gateway: AddGateway) -> Self {
        Self { gateway, models: Vec::new(), unset_variable: None }
    }
}

/// A model that the source does not name is left empty. Subscriptions are no gateways.
pub fn gateways(
    source: &str,
    profile: Option<PathBuf>,
    variables: Variables,
) -> Result<Vec<Found>, Fault> {
    let folder = |variable: &str, in_home: &str| {
        let usual = || Path::new(&variables("HOME").unwrap_or_default()).join(in_home);
        profile.clone().or_else(|| variables(variable).map(Into::into)).unwrap_or_else(usual)
    };
    match source {
        "env" => Ok(VENDORS
            .iter()
            .filter_map(|vendor| of_vendor(vendor, variables))
            .map(Found::from)
            .collect()),
        "codex" => codex(&folder("CODEX_HOME", ".codex"), variables),
        "claude-code" => claude_code(&folder("CLAUDE_CONFIG_DIR", ".claude"), variables),
        "pi" => pi(&folder("PI_CODING_AGENT_DIR", ".pi/agent"), variables),
        _ => Err(Fault::invalid(
            format!("nothing can be imported from `{source}`"),
            suggest(source, SOURCES),
        )),
    }
}

fn of_vendor(
    &(prefix, name, usual_url, protocol): &(&str, &str, &str, Protocol),
    variables: Variables,
) -> Option<AddGateway> {
    let get = |suffix: &str| variables(&format!("{prefix}_{suffix}"));
    let url = get("BASE_URL").unwrap_or(usual_url.into());
    // Of the servers that imitate OpenAI, all have Chat Completions and few have Responses.
    let is_imitation =
        protocol == Protocol::Responses && !url.starts_with("https://api.openai.com");
    Some(AddGateway {
        name: name.into(),
        protocol: if is_imitation { Protocol::ChatCompletions } else { protocol },
        url,
        model: get("MODEL").unwrap_or_default(),
        key: Some(get("API_KEY").or_else(|| get("AUTH_TOKEN"))?),
        ..AddGateway::default()
    })
}

fn codex(home: &Path, variables: Variables) -> Result<Vec<Found>, Fault> {
    let config = read(&home.join("config.toml"), |text| toml::from_str(text))?;
    let name = text(&config["model_provider"]).unwrap_or("openai".into());
    let provider = &config["model_providers"][&name];
    let key = match text(&provider["env_key"]) {
        Some(variable) => variables(&variable),
        None if provider.is_null() || provider["requires_openai_auth"] == true => text(
            &read(&home.join("auth.json"), |text| serde_json::from_str(text))?["OPENAI_API_KEY"],
        ),
        None => text(&provider["experimental_bearer_token"]),
    };
    let url = text(&provider["base_url"]).or(text(&config["openai_base_url"]));
    let url = url.or((name == "openai" && key.is_some()).then(|| VENDORS[0].2.into()));
    let protocol = if provider["wire_api"] == "chat" {
        Protocol::ChatCompletions
    } else {
        Protocol::Responses
    };
    let model = text(&config["model"]).unwrap_or_default();
    let unset_variable = text(&provider["env_key"]).filter(|_| key.is_none());
    let gateway =
        url.map(|url| AddGateway { name, url, protocol, model, key, ..AddGateway::default() });
    Ok(Vec::from_iter(gateway.map(|gateway| Found { unset_variable, ..gateway.into() })))
}

fn claude_code(home: &Path, variables: Variables) -> Result<Vec<Found>, Fault> {
    let settings = read(&home.join("settings.json"), |text| serde_json::from_str(text))?;
    let gateway =
        of_vendor(&VENDORS[1], &|name| text(&settings["env"][name]).or_else(|| variables(name)));
    // Its own short names, such as `opus`, mean nothing to an API.
    let named = text(&settings["model"]).filter(|model| model.contains('-')).unwrap_or_default();
    let with_model =
        |it: AddGateway| if it.model.is_empty() { AddGateway { model: named, ..it } } else { it };
    Ok(Vec::from_iter(gateway.map(with_model).map(Found::from)))
}

fn pi(home: &Path, variables: Variables) -> Result<Vec<Found>, Fault> {
    let [models, auth] = ["models.json", "auth.json"]
        .map(|file| read(&home.join(file), |text| serde_json::from_str(text)));
    let (models, auth) = (models?, auth?);
    let providers = models["providers"].as_object().into_iter().flatten();
    let gateways = providers.filter_map(|(name, provider)| {
        let protocol = match provider["api"].as_str()? {
            "openai-completions" => Protocol::ChatCompletions,
            "openai-responses" => Protocol::Responses,
            "anthropic-messages" => Protocol::AnthropicMessages,
            _ => return None,
        };
        // One that starts with `!` is a command, and importing runs nothing.
        let key = text(&provider["apiKey"])
            .or(text(&auth[name]["key"]))
            .filter(|key| !key.starts_with('!'));
        let variable = key.as_deref().and_then(|key| key.strip_prefix('$'));
        let variable = variable.map(|name| name.trim_matches(['{', '}']).to_owned());
        let key = variable.as_deref().map_or(key, variables);
        let (url, model) =
            (text(&provider["baseUrl"])?, text(&provider["models"][0]["id"]).unwrap_or_default());
        let listed = provider["models"].as_array().into_iter().flatten();
        Some(Found {
            models: listed.filter_map(|model| pi_model(name, model)).collect(),
            unset_variable: variable.filter(|_| key.is_none()),
            gateway: AddGateway {
                name: name.clone(),
                url,
                protocol,
                model,
                key,
                ..AddGateway::default()
            },
        })
    });
    Ok(gateways.collect())
}

fn pi_model(gateway: &str, model: &Value) -> Option<SetModel> {
    let tokens = |key: &str| model[key].as_u64().map(|tokens| tokens.min(MAX_CONTEXT_TOKENS));
    let price = |key: &str| model["cost"][key].as_f64();
    Some(SetModel {
        gateway: gateway.into(),
        model: text(&model["id"])?,
        context_tokens: tokens("contextWindow"),
        max_output_tokens: tokens("maxTokens"),
        prices: price("input").zip(price("output")).map(|(input, output)| Prices {
            input,
            output,
            cached: price("cacheRead"),
            cache_write: price("cacheWrite"),
        }),
        ..SetModel::default()
    })
}

/// A file that is absent reads as null.
fn read<E>(path: &Path, parse: impl FnOnce(&str) -> Result<Value, E>) -> Result<Value, Fault> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Value::Null),
        // The parser's message is left out, since it may quote a line with a key.
        bytes => parse(&decode(&bytes.or_fault(format_args!("read {}", path.display()))?)?)
            .map_err(|_| {
                Fault::invalid(
                    format!("{} is not valid", path.display()),
                    "Correct it, or use `sarctl gateway add`.",
                )
            }),
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(Into::into)
}
