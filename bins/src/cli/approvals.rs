//! `sarctl approvals`, `approve` and `deny`.

use clap::Subcommand;
use sar_protocols::{
    Fault, Timestamp,
    api::governance::{Approval, Approvals, Decide, ListApprovals, WaitForApproval},
    text::clip,
};
use serde_json::Value;

use super::{
    Context, daemon,
    output::{Exit, Output, roughly},
};

/// Of each approval in a list: so many lines of its diff, and so much of each line.
const BRIEFLY: (usize, usize) = (12, 200);

#[derive(Subcommand)]
pub enum ApprovalCommand {
    /// Shows the calls that wait for approval, with what they would change
    Approvals {
        /// Shows this one in full
        id: Option<String>,
        /// The decided ones too
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
    /// Grants an approval, which makes its call
    Approve {
        id: String,
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Refuses an approval
    Deny {
        id: String,
        /// Its caller is told this
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

pub async fn execute(context: &Context, command: ApprovalCommand) -> Result<Exit, Fault> {
    let (capability, id, reason) = match command {
        ApprovalCommand::Approvals { id: Some(id), .. } => {
            let one: Approval = context
                .client()?
                .call("approval.wait", WaitForApproval { id, timeout_ms: 0 })
                .await?;
            return Ok(context.output.show(&one, |it| render(it, (usize::MAX, usize::MAX))));
        }
        ApprovalCommand::Approvals { all, .. } => {
            let Approvals { approvals } =
                context.client()?.call("approval.list", ListApprovals { all }).await?;
            return Ok(context.output.show(&approvals, |all| match all.is_empty() {
                true => "Nothing waits for approval.".into(),
                false => all.iter().map(|it| render(it, BRIEFLY)).collect::<Vec<_>>().join("\n\n"),
            }));
        }
        ApprovalCommand::Approve { id, reason } => ("approval.approve", id, reason),
        ApprovalCommand::Deny { id, reason } => ("approval.deny", id, reason),
    };
    let decided: Approval =
        daemon::ensure(context).await?.call(capability, Decide { id, reason }).await?;
    context.output.show(&decided, |it| format!("{} is {}.", it.capability_id, it.status));
    let failure = decided.outcome.and_then(|outcome| outcome.into_result::<Value>().err());
    Ok(failure.map_or(Exit::Done, |fault| Output { is_json: false }.fault(fault)))
}

fn render(approval: &Approval, (max_lines, max_chars): (usize, usize)) -> String {
    let Approval { id, status, capability_id, document, requested_by, decided_by, reason, .. } =
        approval;
    let age = roughly(Timestamp::now().since(approval.requested_at));
    let on = document.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
    let by = decided_by.as_ref().map(|who| format!(" by {who}")).unwrap_or_default();
    let mut lines = vec![format!("input: {}", approval.input)];
    lines.extend(reason.iter().map(|reason| format!("reason: {reason:?}")));
    lines.extend(approval.calls.iter().map(|call| format!("calls: {call}")));
    for (part, value) in approval.diff.iter().filter_map(Value::as_object).flatten() {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        lines.extend(items.iter().map(|item| format!("{part}: {item}")));
    }
    lines.extend(
        approval.diff.iter().filter(|diff| !diff.is_object()).map(|diff| format!("diff: {diff}")),
    );
    let is_cut = lines.len() > max_lines || lines.iter().any(|line| line.len() > max_chars);
    let shown = lines.iter().take(max_lines).map(|line| format!("\n  {}", clip(line, max_chars)));
    let rest =
        is_cut.then(|| format!("\n  For all {} lines in full: sarctl approvals {id}", lines.len()));
    let details: String = shown.chain(rest).collect();
    format!("{id}  {capability_id}{on}, asked by {requested_by} {age} ago: {status}{by}{details}")
}
