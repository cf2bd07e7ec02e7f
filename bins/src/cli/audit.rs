//! `sarctl audit`.

use sar_protocols::{
    Fault,
    api::{
        Entry,
        governance::{AuditPage, AuditRecord, ReadAudit},
    },
};
use serde_json::json;

use super::{
    Context,
    output::{Exit, one_line},
};

#[derive(clap::Args)]
pub struct AuditFilter {
    /// A capability, or a pattern such as 'run.*'
    #[arg(long, value_name = "PATTERN")]
    capability: Option<String>,
    #[arg(long, short, value_name = "NAME")]
    document: Option<String>,
    /// Such as 'the operator' or 'token NAME'
    #[arg(long, value_name = "WHO")]
    caller: Option<String>,
    /// program, cli, http, mcp or ui
    #[arg(long)]
    entry: Option<Entry>,
    /// A run's whole id
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    #[arg(long, value_name = "ID")]
    trace: Option<String>,
    /// Only the calls that were refused or have failed
    #[arg(long)]
    failed: bool,
    #[arg(long, value_name = "SEQ", default_value_t = 0)]
    after: u64,
}

pub async fn execute(context: &Context, filter: AuditFilter) -> Result<Exit, Fault> {
    let AuditFilter {
        capability: capability_id,
        document,
        caller: caller_id,
        entry,
        run: run_id,
        trace: trace_id,
        failed,
        after,
    } = filter;
    let ok = failed.then_some(false);
    let mut query = ReadAudit {
        after,
        limit: None,
        capability_id,
        document,
        caller_id,
        entry,
        ok,
        trace_id,
        run_id,
    };
    let client = context.client()?;
    loop {
        let AuditPage { records, next, has_more } = client.call("audit.read", &query).await?;
        context.output.show_each(&records, line);
        if !has_more {
            return Ok(Exit::Done);
        }
        query.after = next;
    }
}

fn line(record: &AuditRecord) -> String {
    let AuditRecord { seq, at, entry, caller_id, count, .. } = record;
    let on = record.document.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
    let result = match record.error_code {
        Some(code) => json!(code).as_str().unwrap_or_default().into(),
        None if record.dry_run => "dry run".into(),
        None if *count > 1 => format!("ok, {count} times"),
        None => "ok".to_owned(),
    };
    let what = one_line(&format!("{}{on}", record.capability_id), 200);
    format!("{seq:>6} {at} {what} by {caller_id} ({entry}): {result}")
}
