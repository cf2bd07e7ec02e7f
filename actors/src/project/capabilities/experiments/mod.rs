//! The experiment tools, under their own names and ScienceEvolve's, and the operator's view.

mod read;
mod submit;

use sar_runtime::funnel::{Capability, OPERATE};

use crate::{Tree, declare, identity::EXPERIMENT};

pub fn capabilities(tree: &Tree) -> Vec<Capability> {
    declare! { tree;
        read "run.experiments", OPERATE, read::list, "Lists a run's experiments, with their metrics.";
        read "run.experiment_log", OPERATE, read::log_of_run, "Reads part of an experiment's log.";
        write "run.cancel_experiment", OPERATE, read::cancel_of_run, "Cancels one experiment. Its Agent is told.";

        write "experiment_submit", EXPERIMENT, submit::submit,
            "Starts a job that outlasts your turn. It may write its figures to $SAR_EXPERIMENT_DIR/metrics.json. Then call experiment_defer.";
        write "experiment_submit_batch", EXPERIMENT, submit::submit_batch, "Starts up to 100 jobs, with an outcome for each.";
        write "experiment_register", EXPERIMENT, submit::register, "Watches a job that is on a cluster already.";
        write "experiment_defer", EXPERIMENT, submit::defer,
            "Decides to wait, at no cost, until these experiments have ended. End your turn after it.";
        read "experiment_get", EXPERIMENT, read::get, "Tells an experiment's state, exit code, metrics and the end of its log.";
        read "experiment_logs", EXPERIMENT, read::log, "Reads part of an experiment's log.";
        write "experiment_cancel", EXPERIMENT, read::cancel, "Ends one of your experiments.";

        write "sii_submit_experiment", EXPERIMENT, submit::submit_to_inspire, "Starts a job by the arguments of `inspire`.";
        write "sii_submit_batch", EXPERIMENT, submit::submit_batch_to_inspire, "Starts up to 100 of those.";
        write "sii_register_experiment", EXPERIMENT, submit::register_at_inspire, "experiment_register, for Inspire.";
        write "sii_defer_task", EXPERIMENT, submit::defer, "The same as experiment_defer.";
        read "sii_get_experiment", EXPERIMENT, read::get, "The same as experiment_get.";
        read "sii_get_task_context", EXPERIMENT, read::task_context, "Reads the context that you deferred with, or your handoff.";
        read "sii_command", EXPERIMENT, read::ask_inspire, "Runs an `inspire` command that only reads.";
        read "sii_read_knowledge", EXPERIMENT, read::knowledge, "Reads the guide to Inspire.";
    }
}

const INSPIRE: &str = "inspire";
