use std::path::PathBuf;

use clap::{Args, Subcommand};
use sar_protocols::api::{Protocol, ReasoningOption};

#[derive(Subcommand)]
pub enum GatewayAction {
    /// Adds a model endpoint, or replaces the one of this name; the first is the default
    Add {
        name: String,
        /// The API's base, such as https://api.openai.com/v1
        #[arg(long)]
        url: String,
        /// responses, chat-completions or anthropic-messages
        #[arg(long)]
        protocol: Protocol,
        /// The model of Agents that name none
        #[arg(long)]
        model: String,
        /// The environment variable that holds the key; a local server may have none
        #[arg(long, value_name = "VAR", required_unless_present = "allow_local")]
        key_env: Option<String>,
        /// Allows a loopback address or plain HTTP
        #[arg(long)]
        allow_local: bool,
        /// Declares that the endpoint has hosted web search
        #[arg(long)]
        web_search: bool,
    },
    /// Copies the endpoints that the environment or a harness is set up with
    Import {
        /// env, codex, claude-code or pi
        #[arg(default_value = "env")]
        source: String,
        /// The harness's folder [default: its usual one]
        #[arg(long, value_name = "DIR")]
        profile: Option<PathBuf>,
        /// Imports only the one of this name
        #[arg(long, value_name = "NAME")]
        only: Option<String>,
        /// The default model, where the source names none
        #[arg(long)]
        model: Option<String>,
        /// Allows a loopback address or plain HTTP
        #[arg(long)]
        allow_local: bool,
    },
    /// Changes a gateway, or rotates its key, also under live runs
    Edit(Edit),
    /// Removes a gateway that no unfinished run uses
    Remove { name: String },
    /// Makes a gateway the one that new runs use
    Default { name: String },
    /// Lists the gateways
    List,
    /// Lists what is known of a gateway's models
    Models {
        name: String,
        /// Asks the gateway for its list first
        #[arg(long)]
        discover: bool,
    },
    /// Describes a model: its context, prices and reasoning options
    Model(Describe),
    /// Prints the proxy's URL and a token, for any OpenAI or Anthropic client
    Token { name: String },
    /// Sends one small request that must lead to a tool call
    Test {
        name: String,
        #[arg(long)]
        model: Option<String>,
    },
    /// Runs one real turn for each harness and model
    Probe {
        name: String,
        /// [default: all that are found]
        #[arg(long = "harness", value_name = "HARNESS", value_delimiter = ',')]
        harnesses: Vec<String>,
        /// [default: the gateway's own]
        #[arg(long = "model", value_name = "MODEL", value_delimiter = ',')]
        models: Vec<String>,
    },
    /// Lists the results of tests and probes, and whether they still apply
    Results,
}

#[derive(Args)]
pub struct Edit {
    pub name: String,
    #[arg(long)]
    pub url: Option<String>,
    #[arg(long)]
    pub protocol: Option<Protocol>,
    #[arg(long)]
    pub model: Option<String>,
    /// The environment variable that holds the new key
    #[arg(long, value_name = "VAR")]
    pub key_env: Option<String>,
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub allow_local: Option<bool>,
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub web_search: Option<bool>,
    /// How many requests may be in flight; 0 for any number
    #[arg(long, value_name = "N")]
    pub max_concurrent: Option<u32>,
    /// The gateway that takes over while this one is limited or down
    #[arg(long, value_name = "GATEWAY")]
    pub fallback: Option<String>,
    /// The model that takes over, at that gateway or this one
    #[arg(long, value_name = "MODEL")]
    pub fallback_model: Option<String>,
    #[arg(long, conflicts_with_all = ["fallback", "fallback_model"])]
    pub no_fallback: bool,
    /// Voids the tokens that `gateway token` has printed
    #[arg(long)]
    pub revoke_tokens: bool,
}

#[derive(Args)]
pub struct Describe {
    pub name: String,
    pub model: String,
    /// Its context length, up to 1000000 [default: 256000]
    #[arg(long, value_name = "TOKENS")]
    pub context: Option<u64>,
    #[arg(long, value_name = "TOKENS")]
    pub max_output: Option<u64>,
    /// For a million tokens, like the other prices
    #[arg(long, value_name = "USD", requires = "output_price", value_parser = price)]
    pub input_price: Option<f64>,
    #[arg(long, value_name = "USD", requires = "input_price", value_parser = price)]
    pub output_price: Option<f64>,
    /// For input read from the cache [default: the input's]
    #[arg(long, value_name = "USD", requires = "input_price", value_parser = price)]
    pub cached_price: Option<f64>,
    /// For input written to the cache [default: the input's]
    #[arg(long, value_name = "USD", requires = "input_price", value_parser = price)]
    pub cache_write_price: Option<f64>,
    /// An option for `gatewayReasoningOption`, such as deep=reasoning_effort:high; may be repeated
    #[arg(long, value_name = "NAME=PATH:VALUE", value_parser = reasoning_option)]
    pub reasoning: Vec<(String, ReasoningOption)>,
    /// Forgets all that was said of the model before
    #[arg(long)]
    pub reset: bool,
}

fn price(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|price: &f64| price.is_finite()).ok_or("give a number, such as 2.5")
}

fn reasoning_option(text: &str) -> Result<(String, ReasoningOption), String> {
    let parts = text.split_once('=').and_then(|(name, rest)| Some((name, rest.split_once(':')?)));
    let (name, (path, value)) = parts.ok_or("write it as in deep=reasoning_effort:high")?;
    let path = path.parse().map_err(|error| format!("{error}"))?;
    Ok((name.into(), ReasoningOption { path, value: value.into() }))
}
