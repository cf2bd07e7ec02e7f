//! The options of `sard` for notifications and the stall breaker.

use std::{sync::Arc, time::Duration};

use clap::Args;
use sar_gateway::Webhook;
use sar_process::NotifyCommand;
use sar_protocols::Fault;

use crate::Config;

#[derive(Args)]
#[command(next_help_heading = "When a run is completed, needs you or stalls")]
pub struct UnattendedArguments {
    /// Gets each notification by POST; other users can read arguments, so prefer the variable
    #[arg(long, value_name = "URL", env = "SAR_NOTIFY_WEBHOOK", hide_env_values = true)]
    notify_webhook: Option<String>,
    /// A line for sh, which gets each notification as JSON on its stdin
    #[arg(long, value_name = "COMMAND", env = "SAR_NOTIFY_COMMAND", hide_env_values = true)]
    notify_command: Option<String>,
    /// How long either may take [default: 30s]
    #[arg(long, value_name = "TIME", env = "SAR_NOTIFY_TIMEOUT", value_parser = humantime::parse_duration)]
    notify_timeout: Option<Duration>,
    /// Pauses a run after this many turns in a row that spend tokens and change nothing; 0 never does [default: 20]
    #[arg(long, value_name = "N", env = "SAR_STALL_TURNS")]
    stall_turns: Option<u32>,
}

impl UnattendedArguments {
    pub fn apply(self, Config { policy, notifiers, .. }: &mut Config) -> Result<(), Fault> {
        policy.notify_timeout = self.notify_timeout.unwrap_or(policy.notify_timeout);
        policy.stall_turns = self.stall_turns.unwrap_or(policy.stall_turns);
        let is_set = |value: &String| !value.trim().is_empty();
        if let Some(url) = self.notify_webhook.filter(is_set) {
            notifiers.push(Arc::new(Webhook::new(&url)?));
        }
        if let Some(command) = self.notify_command.filter(is_set) {
            notifiers.push(Arc::new(NotifyCommand(command)));
        }
        Ok(())
    }
}
