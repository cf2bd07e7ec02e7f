//! The options of `sard` for who may reach its port.

use clap::Args;
use sar_server::Allowed;

#[derive(Args)]
#[command(next_help_heading = "HTTP")]
pub struct HttpArguments {
    /// Names by which clients reach the port, besides localhost and IP addresses
    #[arg(long, value_name = "NAME", env = "SAR_ALLOW_HOST", value_delimiter = ',', value_parser = Allowed::host)]
    allow_host: Vec<String>,
    /// Web pages that may call the API, such as https://app.example.org
    #[arg(long, value_name = "URL", env = "SAR_ALLOW_ORIGIN", value_delimiter = ',', value_parser = Allowed::origin)]
    allow_origin: Vec<String>,
}

impl From<HttpArguments> for Allowed {
    fn from(given: HttpArguments) -> Self {
        Self { hosts: given.allow_host, origins: given.allow_origin }
    }
}
