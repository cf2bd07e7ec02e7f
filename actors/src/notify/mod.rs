//! Notifications. Each is put in an outbox by the commit that gives rise to it, once for each target,
//! and stays there until that target has taken it.

mod courier;
mod outbox;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use sar_protocols::{
    Fault, Timestamp,
    api::{Deliveries, Delivery, Nothing, Notification, RunSummary, Status, Usage},
    text::clip,
};
use sar_runtime::funnel::{Call, Capability, OPERATE};

pub(crate) use self::{
    courier::{Courier, CourierMessage},
    outbox::post,
};
use crate::{Tree, declare, services::Services};

const REASON_CHARS: usize = 4000;
const TEXT_CHARS: usize = 600;

/// The port to where the operator wants to be told.
#[async_trait]
pub trait Notifier: Send + Sync {
    /// Names its part of the outbox, so it is unique and stays the same across restarts.
    fn name(&self) -> &str;

    /// The future is dropped at the time limit. The error is logged and shown, so it holds no secret.
    async fn send(&self, notification: &Notification) -> Result<(), String>;
}

pub(crate) fn capabilities(tree: &Tree) -> Vec<Capability> {
    declare! { tree;
        write "notify.test", OPERATE, test,
            "Sends each target of notifications a test, once, and tells how that went.";
    }
}

/// For a run that needs its user, or else has been completed for this `rationale`.
pub(crate) fn about(
    id: String,
    run: RunSummary,
    rationale: &str,
    usage: Option<Usage>,
) -> Notification {
    let needs_user = run.needs_user.is_some();
    let (reason, hint, state) = match run.needs_user {
        Some(need) => (need.reason, need.hint, "needs you"),
        None => (rationale.into(), format!("sarctl status {}", run.id), "is completed"),
    };
    let used = usage.filter(|it| !it.is_nothing()).map(|it| format!(" ({it})")).unwrap_or_default();
    let (title, said) = (&run.title, clip(&reason, TEXT_CHARS));
    Notification {
        text: as_text(&format!("Run {} \"{title}\" {state}{used}: {said} | {hint}", run.id)),
        id,
        run: Some(run.id),
        title: run.title,
        status: run.status,
        reason: clip(&reason, REASON_CHARS).into(),
        hint,
        needs_user,
        usage,
        at: Timestamp::now(),
    }
}

/// One line in which a chat finds no mention and no disguised link.
fn as_text(text: &str) -> String {
    const MARKUP: [(&str, &str); 5] =
        [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("@", "@\u{200b}"), ("](", "]\u{200b}(")];
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let line = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
    MARKUP.iter().fold(line, |line, (mark, plain)| line.replace(mark, plain))
}

async fn send(
    services: Arc<Services>,
    target: Arc<dyn Notifier>,
    notification: Notification,
) -> Result<(), String> {
    let limit = services.policy.notify_timeout;
    let sent = tokio::time::timeout(limit, target.send(&notification)).await;
    sent.unwrap_or_else(|_| Err(format!("it took longer than {limit:?}")))
}

async fn test(tree: Tree, call: Call, Nothing {}: Nothing) -> Result<Deliveries, Fault> {
    let targets = &tree.services.ports.notifiers;
    if targets.is_empty() {
        return Err(Fault::invalid(
            "this daemon has nowhere to send notifications",
            outbox::SET_UP,
        ));
    }
    let notification = Notification {
        id: format!("test:{}", hex::encode(call.key())),
        run: None,
        title: "Test".into(),
        status: Status::Completed,
        reason: "This is a test.".into(),
        hint: "sarctl digest".into(),
        needs_user: false,
        usage: Some(Usage::default()),
        at: Timestamp::now(),
        text: "This is a test of SAR's notifications.".into(),
    };
    let sending =
        targets.iter().map(|it| send(tree.services.clone(), it.clone(), notification.clone()));
    let outcomes = join_all(Vec::from_iter(sending)).await;
    let deliveries = targets.iter().zip(outcomes);
    let deliveries =
        deliveries.map(|(it, sent)| Delivery { target: it.name().into(), problem: sent.err() });
    Ok(Deliveries { deliveries: deliveries.collect() })
}
