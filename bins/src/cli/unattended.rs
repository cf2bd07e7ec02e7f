//! The commands for runs that are left alone.

use std::time::{Duration, UNIX_EPOCH};

use clap::Subcommand;
use sar_protocols::{
    Fault, Timestamp,
    api::{Deliveries, Nothing},
};

use super::{
    Context, daemon, doctor,
    fork::{self, ForkArguments},
    output::{Exit, table},
    overview, top,
};

#[derive(Subcommand)]
pub enum Unattended {
    /// Shows all that a run waits for, since when, and what ends each wait
    Why { run: String },
    /// Shows which runs need you, are stuck, have finished or go on, and what they cost
    Digest {
        /// A time ago such as 3d, or a UTC date or time such as "2027-01-08 17:00:00"
        #[arg(long, value_name = "TIME", default_value = "7d", value_parser = moment)]
        since: Timestamp,
    },
    /// Shows the running, recovering and queued turns of all runs until Ctrl-C
    Top {
        /// Prints one frame, as it does anywhere but on a terminal
        #[arg(long)]
        once: bool,
    },
    /// Checks this installation, and exits 1 if it finds an error
    Doctor,
    /// Starts a new run from a turn of another
    Fork(ForkArguments),
    /// Tries the daemon's notifications
    #[command(subcommand)]
    Notify(NotifyAction),
}

#[derive(Subcommand)]
pub enum NotifyAction {
    /// Sends a test to the webhook and the command
    Test,
}

pub async fn execute(context: &Context, command: Unattended) -> Result<Exit, Fault> {
    match command {
        Unattended::Why { run } => overview::why(context, run).await,
        Unattended::Digest { since } => overview::digest(context, since).await,
        Unattended::Top { once } => top::execute(context, once).await,
        Unattended::Doctor => doctor::execute(context).await,
        Unattended::Fork(arguments) => fork::execute(context, arguments).await,
        Unattended::Notify(NotifyAction::Test) => test_notifications(context).await,
    }
}

async fn test_notifications(context: &Context) -> Result<Exit, Fault> {
    let client = daemon::ensure(context).await?;
    let Deliveries { deliveries } = client.call("notify.test", Nothing {}).await?;
    context.output.show(&deliveries, |deliveries| {
        table(deliveries.iter().map(|it| {
            let failure = it.problem.as_ref().map(|problem| format!("failed: {problem}"));
            [it.target.clone(), failure.unwrap_or("delivered".into())]
        }))
    });
    Ok(if deliveries.iter().any(|it| it.problem.is_some()) { Exit::Error } else { Exit::Done })
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago =
        |ago: Duration| Timestamp(0) + Timestamp::now().since(Timestamp(0)).saturating_sub(ago);
    let at = ["", ":00", " 00:00:00"].iter().find_map(|rest| {
        humantime::parse_rfc3339_weak(&format!("{text}{rest}"))
            .ok()?
            .duration_since(UNIX_EPOCH)
            .ok()
    });
    at.map(|at| Timestamp(0) + at)
        .or_else(|| humantime::parse_duration(text).ok().map(ago))
        .ok_or("write it as 3d, 12h, 2027-01-08 or 2027-01-08T17:00:00Z")
}
