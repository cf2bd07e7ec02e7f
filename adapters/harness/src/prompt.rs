//! The Inbox as a model's prompt. It stays JSON, so that nothing in a handoff can pose as structure.

use sar_protocols::{TurnId, api::Inbox};

const OPENING: &str = "Your Inbox:\n";

/// So a prompt takes half of the window, at four bytes a token.
const BYTES_PER_TOKEN_OF_CONTEXT: usize = 2;

/// Drops the history index, then the end of the handoff, since both can be read through
/// `state_get`. Instructions and the user's words are never cut: what still overflows is an error.
pub fn render(inbox: &Inbox, context_tokens: u64) -> Result<String, String> {
    let max_bytes = context_tokens as usize * BYTES_PER_TOKEN_OF_CONTEXT;
    let mut inbox = inbox.clone();
    let report = inbox.history.last().map(|entry| entry.report);
    let mut kept_bytes = inbox.handoff.len();
    let whole = inbox.handoff.clone();
    loop {
        let prompt = format!("{OPENING}{:#}", serde_json::json!(inbox));
        let excess = prompt.len().saturating_sub(max_bytes);
        if excess == 0 {
            return Ok(prompt);
        } else if !inbox.history.is_empty() || !inbox.earlier_messages.is_empty() {
            (inbox.history, inbox.earlier_messages) = Default::default();
        } else if let Some(report) = report.filter(|_| kept_bytes > 0) {
            kept_bytes = whole.floor_char_boundary(kept_bytes.saturating_sub(excess + 200));
            inbox.handoff = format!(
                "{}\n[Cut to fit. state_get has all of it, as report {report}.]",
                &whole[..kept_bytes]
            )
            .into();
        } else {
            return Err(format!(
                "its Inbox takes {} KiB, and a prompt may take {}",
                prompt.len() >> 10,
                max_bytes >> 10
            ));
        }
    }
}

/// Whether `text` is what [`render`] made for this turn.
pub fn is_prompt_of(text: &str, turn: TurnId) -> bool {
    let inbox = text
        .strip_prefix(OPENING)
        .and_then(|inbox| serde_json::from_str::<serde_json::Value>(inbox).ok());
    inbox.is_some_and(|inbox| inbox["turn"] == turn.0)
}
