//! What the backends share whose jobs run under a keeper.

use std::time::Duration;

use sar_actors::{
    experiment::backend::{Job, Outcome, Plan, Work},
    session::{
        Seat,
        process::{Exit, Launch, Processes},
    },
};
use sar_protocols::{Code, Fault, api::experiments::ExperimentState, workflow::Permission};

pub fn admit(seat: &Seat, plan: &Plan) -> Result<(), Fault> {
    if plan.resources.image.is_some() || plan.completion_file.is_some() {
        return Err(Fault::invalid(
            "`image` and `completion_file` are only for Inspire",
            "Leave them out.",
        ));
    } else if plan.resources.gpus > Some(0)
        && seat.is_confined()
        && seat.permission() != Permission::Compute
    {
        let message =
            format!("a job is confined like its Agent, and {} may not use a GPU", seat.name);
        return Err(Fault::new(
            Code::PermissionDenied,
            message,
            "The workflow must give it `permission: compute`.",
        ));
    }
    Ok(())
}

pub fn launch(job: &Job) -> Launch {
    let argv = if let Work::Command(argv) = &job.plan.work { argv.clone() } else { Vec::new() };
    Launch {
        argv,
        env: job.variables(),
        log: Some(job.log()),
        time_limit: job.plan.resources.timeout_seconds.map(Duration::from_secs),
        ..Launch::default()
    }
}

pub fn outcome(exit: Exit) -> Outcome {
    use ExperimentState::*;
    match exit {
        Exit::Code(code) => Outcome::exited(code),
        Exit::Signal(signal) => Outcome::because(Killed, format!("by signal {signal}")),
        Exit::Evicted => Outcome::because(Killed, "its cluster ended it"),
        Exit::Overdue => Outcome::because(TimedOut, "it ran for its timeout_seconds"),
        Exit::Stopped => Outcome::because(Cancelled, "on request"),
        Exit::NeverStarted(why) => Outcome::because(Failed, why),
        Exit::Lost | Exit::Abandoned => {
            Outcome::because(Lost, "its keeper died, or its machine did")
        }
    }
}

pub async fn forget(processes: &dyn Processes, job: &Job) {
    // What stays is a few small files.
    if processes.release(&job.seat, &[]).await.is_ok() {
        let _ = std::fs::remove_dir(job.seat.keepers_dir());
    }
}
