//! One turn with one process.

use std::time::Duration;

use sar_actors::session::{
    Attempt, Checkpoint, Ending, Failure, FailureKind, Residence, TurnReport,
    process::{Frame, Process},
};
use sar_protocols::{Fault, TurnId};
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Dialect, Exchange, PROMPT, Setup};
use crate::output::{Lines, PENDING, Stderr};

/// After this long, a turn that was asked to stop is stopped by force.
const TIME_TO_INTERRUPT: Duration = Duration::from_secs(8);
const TIME_TO_ATTACH: Duration = Duration::from_secs(60);
const MAX_LINE_BYTES: usize = 64 << 20;

/// `None` if an earlier turn's process ended before this turn's prompt reached it.
pub async fn converse<D: Dialect>(
    mut process: Box<dyn Process>,
    launched_by: TurnId,
    prompt: &str,
    attempt: &mut Attempt<'_>,
) -> Result<Option<TurnReport>, Fault> {
    let Attempt { seat, turn, is_adopted, stop, trace, meter } = attempt;
    let (setup, is_new) = (Setup { seat, turn }, launched_by == turn.inbox.turn);
    let mut exchange = Exchange::new(setup, prompt, trace, *meter);
    let (mut dialect, mut lines, mut stderr) =
        (D::default(), Lines::new(MAX_LINE_BYTES), Stderr::new());
    if is_new {
        dialect.greet(&mut exchange)
    } else {
        dialect.prompt(&mut exchange)
    }

    let (mut was_prompted, mut is_alive, mut is_stopping) = (false, true, false);
    let (mut force_at, mut ready_by) = (None, Instant::now() + TIME_TO_ATTACH);
    let mut ending = loop {
        // Most harnesses would run the turn without the control tools, and say nothing.
        if let Some(prompt) = exchange.held_prompt.take_if(|_| {
            !stop.is_cancelled() && (!is_new || was_prompted || setup.ready_file().exists())
        }) {
            exchange.send(PROMPT, prompt);
        }
        for (key, message) in std::mem::take(&mut exchange.outbox) {
            process.send(&key, format!("{message}\n").as_bytes(), false).await;
        }
        let frame = tokio::select! {
            // What is in the spool has happened already, so it comes before any request to stop.
            biased;
            frame = process.next() => frame?,
            () = stop.cancelled(), if !is_stopping => {
                let is_asked = was_prompted && dialect.interrupt(&mut exchange);
                (is_stopping, force_at) = (true, Some(Instant::now() + TIME_TO_INTERRUPT * u32::from(is_asked)));
                continue;
            }
            () = sleep_until(ready_by), if is_new && !was_prompted && !is_stopping => {
                let problem = format!("{} has not started and attached its tool servers in {} s", D::NAME, TIME_TO_ATTACH.as_secs());
                break Ending::failed(FailureKind::Failed, problem);
            }
            () = sleep(Duration::from_millis(2)), if exchange.held_prompt.is_some() && !is_stopping => continue,
            () = sleep_until(force_at.unwrap_or_else(Instant::now)), if force_at.is_some() => {
                force_at = None;
                process.stop().await;
                continue;
            }
        };
        match frame {
            Frame::Pending => {
                exchange.trace.aside(PENDING);
                ready_by = Instant::now() + TIME_TO_ATTACH;
            }
            Frame::Dropped { bytes, had_stdout } => {
                exchange.trace.skip(bytes);
                if had_stdout {
                    lines = Lines::new(MAX_LINE_BYTES);
                }
            }
            Frame::Relaying(address) => exchange.relay_address = address,
            Frame::Input(key) => was_prompted |= key == exchange.key(PROMPT),
            Frame::Stderr(bytes) => stderr.push(&bytes, exchange.trace),
            Frame::Stdout(bytes) => {
                exchange.trace.touch();
                let lines = lines.push(&bytes);
                let mut messages =
                    lines.iter().filter_map(|line| serde_json::from_str::<Value>(line).ok());
                if let Some(ending) =
                    messages.find_map(|message| dialect.hear(&message, &mut exchange))
                {
                    break ending;
                }
            }
            Frame::Exit(_) if !is_new && !was_prompted => return Ok(None),
            Frame::Exit(exit) => {
                is_alive = false;
                break stderr.ending(D::NAME, exit, exchange.trace);
            }
        }
    };
    if let Ending::Failed(Failure { kind: kind @ FailureKind::Transient, .. }) = &mut ending
        && *is_adopted
    {
        // Most likely the daemon's absence cut the model's stream.
        *kind = FailureKind::CutOff;
    }

    // A process that nobody will prompt again must be dead before the next writer starts.
    // Between turns the proxy refuses a harness its model, but nothing stands between it and a login.
    let could_work_unseen = D::STARTS_OWN_TURNS && seat.login().is_some();
    let is_wanted =
        seat.settings().session_persistence && matches!(ending, Ending::Completed { .. });
    let stays = is_alive && is_wanted && !is_stopping && !could_work_unseen;
    let resident = stays.then(|| Residence { launched_by, offset: process.offset() });
    if is_alive && !stays {
        process.stop().await;
        while !matches!(process.next().await?, Frame::Exit(_)) {}
    }
    let Exchange { usage, native_id, resume_failure, .. } = exchange;
    Ok(Some(TurnReport {
        ending,
        usage,
        checkpoint: Checkpoint { native_id, resident },
        resume_failure,
    }))
}
