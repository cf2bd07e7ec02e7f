//! The options of `sard` for traces.

use clap::Args;
use sar_protocols::Fault;
use sar_telemetry::Otlp;

#[derive(Args)]
#[command(next_help_heading = "Traces")]
pub struct TraceArguments {
    /// Sends traces to this OTLP/HTTP receiver [default: $OTEL_EXPORTER_OTLP_ENDPOINT, or none]
    #[arg(long, value_name = "URL", env = "SAR_OTLP_ENDPOINT", value_parser = Otlp::at)]
    otlp_endpoint: Option<Otlp>,
    /// A header for it; may be repeated. One with a key belongs in sard.toml
    #[arg(long, value_name = "NAME=VALUE", env = "SAR_OTLP_HEADER", hide_env_values = true)]
    otlp_header: Vec<String>,
}

impl TraceArguments {
    pub fn receiver(self) -> Result<Option<Otlp>, Fault> {
        let receiver = self.otlp_endpoint.map_or_else(Otlp::from_environment, |it| Ok(Some(it)))?;
        // Not by clap, whose error would quote the key.
        let headers: Result<Vec<_>, _> =
            self.otlp_header.iter().map(|it| Otlp::header(it)).collect();
        let headers =
            headers.map_err(|cure| Fault::invalid("an otlp-header is malformed", cure))?;
        Ok(receiver.map(|receiver| receiver.with_headers(headers)))
    }
}
