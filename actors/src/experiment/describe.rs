//! An experiment's records as the events that users see.

use serde_json::{Value, json};

use super::{ExperimentEvent, ExperimentId, backend::Progress};

/// Its type, a sentence and its data.
pub fn describe(id: ExperimentId, event: &ExperimentEvent) -> (&'static str, String, Value) {
    use ExperimentEvent::*;
    let (kind, message, mut data) = match event {
        Submitted(entry) => (
            "experiment.submitted",
            format!("for {}: {}", entry.view.backend, entry.view.command.join(" ")),
            json!(entry.view),
        ),
        Progressed(Progress::Accepted { native_id }) => (
            "experiment.accepted",
            format!("is known as {native_id}"),
            json!({"native_id": native_id}),
        ),
        Progressed(Progress::Granted { gpus }) => {
            ("experiment.granted", "has its slots".into(), json!({"gpus": gpus}))
        }
        Progressed(Progress::Running) => ("experiment.started", "runs".into(), json!({})),
        Progressed(Progress::Outage(cause)) => {
            let message = cause
                .as_ref()
                .map_or("can be watched again".into(), |it| format!("cannot be watched: {it}"));
            ("experiment.outage", message, json!({"cause": cause}))
        }
        CancelRequested => ("experiment.cancelling", "is to be cancelled".into(), json!({})),
        Ended { outcome, metrics, .. } => (
            "experiment.ended",
            format!("has ended: {}", outcome.state),
            json!({"state": outcome.state, "exit_code": outcome.exit_code, "detail": outcome.detail, "metrics": metrics}),
        ),
        Shown => ("experiment.read", "has been read by its Agent".into(), json!({})),
        Released => ("experiment.released", "is no longer watched".into(), json!({})),
    };
    data["experiment_id"] = json!(id.to_string());
    (kind, format!("{id} {message}"), data)
}
