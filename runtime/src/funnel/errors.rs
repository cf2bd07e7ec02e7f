//! Counts of how calls fail, in memory. They show which schemas and descriptions mislead callers.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
};

use parking_lot::Mutex;
use sar_protocols::{
    Code, Fault, Timestamp,
    api::{
        CapabilityKind, Nothing,
        catalog::{ErrorCount, ErrorReport, FailedCall},
    },
    text::clip,
};
use serde_json::json;

use super::{Call, Capability, OPERATE};

const REPORTED: usize = 10;
const RECENT: usize = 50;
/// Callers choose ids and keys, so there is no end to the names.
const NAMES_KEPT: usize = 1000;
const PATHS_PER_CALL: usize = 10;
const MAX_CHARS: usize = 300;

#[derive(Default)]
pub(super) struct Monitor(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    total: u64,
    by_capability: Counts,
    by_code: Counts,
    by_path: Counts,
    recent: VecDeque<FailedCall>,
}

#[derive(Default)]
struct Counts(BTreeMap<String, u64>);

impl Monitor {
    pub fn note(&self, call: &Call, fault: &Fault) {
        if fault.code == Code::ApprovalRequired {
            return;
        }
        let paths: BTreeSet<_> = fault.issues.iter().map(|it| without_indexes(&it.path)).collect();
        let failed = FailedCall {
            at: Timestamp::now(),
            capability_id: call.capability_id().into(),
            caller_id: call.caller().id.clone(),
            trace_id: call.trace_id().into(),
            code: fault.code,
            message: clip(&fault.message, MAX_CHARS).into(),
            paths: paths.into_iter().filter(|it| !it.is_empty()).take(PATHS_PER_CALL).collect(),
        };
        let mut seen = self.0.lock();
        seen.total += 1;
        seen.by_capability.add(failed.capability_id.clone());
        seen.by_code.add(json!(fault.code).as_str().unwrap_or_default().into());
        for path in &failed.paths {
            seen.by_path.add(format!("{} {path}", failed.capability_id));
        }
        seen.recent.push_front(failed);
        seen.recent.truncate(RECENT);
    }

    fn report(&self) -> ErrorReport {
        let seen = self.0.lock();
        ErrorReport {
            total: seen.total,
            by_capability: seen.by_capability.most_frequent(REPORTED),
            by_code: seen.by_code.most_frequent(REPORTED),
            by_path: seen.by_path.most_frequent(REPORTED),
            recent: seen.recent.iter().cloned().collect(),
        }
    }
}

impl Counts {
    /// When it is full, it forgets the rarer half.
    fn add(&mut self, name: String) {
        if self.0.len() >= NAMES_KEPT {
            let kept = self.most_frequent(NAMES_KEPT / 2);
            self.0 = kept.into_iter().map(|it| (it.name, it.count)).collect();
        }
        *self.0.entry(name).or_default() += 1;
    }

    fn most_frequent(&self, limit: usize) -> Vec<ErrorCount> {
        let mut all: Vec<_> = self.0.iter().collect();
        all.sort_by_key(|(_, count)| Reverse(**count));
        let first = all.into_iter().take(limit);
        first.map(|(name, count)| ErrorCount { name: name.clone(), count: *count }).collect()
    }
}

/// `records[3].x` and `records[4].x` are the same mistake.
fn without_indexes(path: &str) -> String {
    let path = clip(path, MAX_CHARS);
    let parts = path.split('[').map(|part| {
        let rest = part.trim_start_matches(|it: char| it.is_ascii_digit());
        if rest.starts_with(']') { rest } else { part }
    });
    parts.collect::<Vec<_>>().join("[")
}

pub(super) fn capabilities() -> Vec<Capability> {
    let description = "Counts the failed calls since the start by capability, code and input path.";
    let report = async |call: Call, Nothing {}| Ok(call.funnel().0.errors.report());
    vec![Capability::new(CapabilityKind::Read, "errors.report", description, OPERATE, report)]
}
