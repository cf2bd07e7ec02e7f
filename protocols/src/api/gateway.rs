use super::{choice, input, output};

choice! {
    #[derive(Default)]
    pub enum Protocol { #[default] Responses, ChatCompletions, AnthropicMessages }
}

input! {
    pub struct AddGateway {
        #[schemars(pattern(r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"))]
        pub name: String,
        /// The base URL, such as https://api.openai.com/v1.
        #[schemars(length(min = 1, max = 2000))]
        pub url: String,
        pub protocol: Protocol,
        /// The model of Agents that name none.
        #[schemars(length(min = 1, max = 200))]
        pub model: String,
        #[schemars(length(min = 1, max = 8192))]
        pub key: String,
        /// Allows a loopback address or plain HTTP.
        #[serde(default)]
        pub allow_local: bool,
        /// Whether the endpoint offers hosted web search.
        #[serde(default)]
        pub web_search: bool,
    }

    pub struct SetLogin {
        #[schemars(length(min = 1, max = 64))]
        pub harness: String,
        /// The absolute folder with its credentials. Without it, the harness goes back to gateways.
        pub profile: Option<std::path::PathBuf>,
    }

    pub struct AddCredential {
        #[schemars(length(min = 1, max = 2000))]
        pub url: String,
        #[schemars(length(min = 1, max = 8192))]
        pub key: String,
        /// Allows a loopback address or plain HTTP.
        #[serde(default)]
        pub allow_local: bool,
    }
}

output! {
    pub struct Gateway {
        pub name: String,
        pub url: String,
        pub protocol: Protocol,
        pub model: String,
        pub allow_local: bool,
        pub web_search: bool,
    }

    pub struct Gateways {
        /// The first is the default.
        pub gateways: Vec<Gateway>,
    }
}
