//! What operators and Agents can do with a run.

mod control;
mod experiments;
mod git;
mod groups;
mod objects;
mod observe;
mod overview;
mod results;
mod servers;
mod sleep;
mod spending;
mod start;
mod steer;

use sar_runtime::funnel::{Capability, OPERATE};

use crate::{
    Tree, declare,
    identity::{
        ASK, COMPLETE, CONCLUDE, COORDINATE, DISPLAY, EQUIP, INTEGRATE, PLAN, REFER, ROUTE, WORK,
    },
};

/// Those whose handlers tell in a dry run what they would do.
const PREVIEWED: [&str; 7] =
    ["run.start", "run.send", "run.answer", "run.pause", "run.resume", "run.budget", "run.cancel"];

pub fn capabilities(tree: &Tree) -> Vec<Capability> {
    let own = declare! { tree;
        write "run.start", OPERATE, start::start,
            "Validates a workflow, prepares a workspace and starts a run in it.";
        write "run.fork", OPERATE, start::fork::fork,
            "Starts a new run from the files and the state that another had after one of its turns.";
        read "run.fork_points", OPERATE, start::fork::points,
            "Lists the turns after which a run can be forked.";
        write "run.send", OPERATE, steer::send,
            "Sends Main a message. A completed run is reopened by it.";
        write "run.answer", OPERATE, steer::answer,
            "Answers the question that Main has asked.";
        write "run.pause", OPERATE, steer::pause,
            "Pauses a run when its turn ends, or at once.";
        write "run.resume", OPERATE, steer::resume,
            "Resumes a run that is paused or has stopped for a failure, and ends its waits.";
        write "run.budget", OPERATE, spending::set_budget,
            "Changes a run's budget. One that has paused for its budget goes on.";
        write "run.cancel", OPERATE, steer::cancel,
            "Ends a run for good, with its experiments unless told to keep them. Its files stay.";
        read "run.list", OPERATE, observe::list,
            "Lists all runs, newest first.";
        read "run.status", OPERATE, observe::status,
            "Tells what a run is doing, what it has used and what it needs.";
        read "run.why", OPERATE, overview::why,
            "Tells all that a run waits for, since when, and the command that ends each wait.";
        read "run.digest", OPERATE, overview::digest,
            "Tells which runs need the user, are stuck, have finished or go on, and what they cost.";
        read "run.top", OPERATE, overview::top,
            "Lists the running, recovering, queued and waiting turns of all runs, and the slots.";
        read "run.wait", OPERATE, observe::wait,
            "Gives a run's status once it has finished or needs the user, or when the time is up.";
        read "run.usage", OPERATE, spending::usage,
            "Tells the tokens and the cost of a run, of each Agent and of each turn.";
        read "run.events", OPERATE, observe::events,
            "Reads a page of a run's events after a seq, waiting for one if asked to.";
        read "run.logs", OPERATE, observe::logs,
            "Reads a page of what a run's Agents said and did.";
        write "run.export", OPERATE, results::export,
            "Copies a run's files to a new folder: with Git those of main, and else the workspace.";
        write "run.sync", OPERATE, results::sync,
            "Writes what a run has merged into main back to its workspace.";
        read "run.diff", OPERATE, results::diff,
            "Tells what a run has merged into main, without SAR's own files.";
        read "run.pulls", OPERATE, results::pulls,
            "Lists a run's pull requests.";
        read "run.artifact", OPERATE, observe::artifact,
            "Reads part of a published text file, after checking its size and hash.";

        write "route_to_agent", ROUTE, control::route_to_agent,
            "Decides who works next. It is this turn's one decision, and takes effect when the turn ends.";
        write "complete_project", COMPLETE, control::complete_project,
            "Decides that the run is done. If anything is published, call select_display first.";
        write "request_user", ASK, control::request_user,
            "Decides to ask the user a question. The run waits for the answer once the turn ends.";
        write "publish_artifact", WORK, control::publish_artifact,
            "Offers a finished workspace file to the user. Publish it again whenever you change it.";
        write "select_display", DISPLAY, control::select_display,
            "Chooses the published files that the user is shown as the run's result.";
        write "finish_task", WORK, control::finish_task,
            "Leaves a receipt for this task, and optionally a note in Memory.md. It routes nothing.";
        write "scienceevolve_append_file", WORK, control::append_file,
            "Appends text to a workspace file, such as Memory.md, exactly once.";
        read "scienceevolve_read_published_artifact", WORK, control::read_artifact,
            "Reads part of a published text file, after checking its size and hash.";
        write "sleep", WORK, sleep::sleep,
            "Waits without spending anything. It returns early if the user writes or pauses the run.";
        read "server.launch", EQUIP, servers::launch,
            "Tells how to start one of this Agent's stdio MCP servers.";
        read "state_list", WORK, objects::list,
            "Lists the run's objects of one kind, newest first. A report is a turn's whole handoff.";
        read "state_get", WORK, objects::get,
            "Reads one of the run's objects, with its notes and latest events.";
        write "state_patch", WORK, objects::patch,
            "Changes the free-form notes on an object. It never changes what the run does.";

        write "assign_group_tasks", PLAN, groups::assign,
            "Decides what each node of your group is to do. Its paths start when your turn ends.";
        write "request_group_integration", INTEGRATE, groups::integrate,
            "Decides which member delivers the group's branch to its target.";
        write "complete_group", CONCLUDE, groups::complete,
            "Decides that the group is done, and gives its handoff.";
        write "coordinate_group_task", COORDINATE, groups::coordinate,
            "Decides what becomes of the failed task in `wake.incident`.";
        write "coordinate_agent_receipt", COORDINATE, groups::coordinate_receipt,
            "The same as coordinate_group_task, with the incident's id as `incidentId`.";
        write "state_request_main", REFER, groups::refer,
            "Decides to hand this turn's matter straight to Main, past the Leaders between.";
    };
    let own =
        own.into_iter().map(|it| if PREVIEWED.contains(&it.id()) { it.previewed() } else { it });
    let own = own.into_iter().chain(super::storage::capabilities(tree));
    own.chain(git::capabilities(tree)).chain(experiments::capabilities(tree)).collect()
}
