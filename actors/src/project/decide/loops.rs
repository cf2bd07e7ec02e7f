//! A path's Loop counters.

use sar_protocols::{Name, api::LoopCounters, workflow::Loop};
use sar_runtime::Draft;

use crate::project::{Event, PathId, Run, event::LoopStep};

/// Counts the round, if any, that a token starts by moving from `from` to `to`.
pub fn count_arrival(run: &mut Draft<Run>, path: PathId, from: Option<&Name>, to: &Name) {
    let Some(cycle) = run.scope(path).loops.iter().find(|cycle| cycle.to == *to) else { return };
    let was = run.paths[&path].loops[&cycle.id];
    let total_iterations = was.total_iterations + 1;
    // A token that entered in mid-round has made one uncounted pass, and now opens the first batch.
    let (step, counters) = if from == Some(&cycle.from) && was.iterations > 0 {
        (
            LoopStep::Iteration,
            LoopCounters { iterations: was.iterations + 1, total_iterations, ..was },
        )
    } else {
        (
            LoopStep::BatchStarted,
            LoopCounters { iterations: 1, batch: was.batch + 1, total_iterations, ..was },
        )
    };
    run.emit(Event::LoopAdvanced { path, id: cycle.id.clone(), step, counters });
}

/// At the end of a round: whether the batch is over.
pub fn exhaust(run: &mut Draft<Run>, path: PathId, cycle: &Loop) -> bool {
    let counters = run.paths[&path].loops[&cycle.id];
    let is_over = counters.iterations >= cycle.max_iterations;
    if is_over {
        run.emit(Event::LoopAdvanced {
            path,
            id: cycle.id.clone(),
            step: LoopStep::Exhausted,
            counters,
        });
    }
    is_over
}
