//! Limits on what a caller may change, which are checked on the diff and not on the input.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use sar_protocols::{
    Code, Fault,
    api::{
        CapabilityKind, ExternalEffect, StateEffect,
        documents::Done,
        governance::{Guardrails, ResetGuardrail},
    },
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Call, Capability, Funnel, GOVERN, call::Target};
use crate::{
    documents::{Change, DiffAlgebra},
    journal::Batch,
};

/// The counts of writes that have been read from the journal, by their entry's key.
#[derive(Default)]
pub(super) struct Tallies(Mutex<HashMap<String, Arc<AtomicU64>>>);

#[derive(Clone)]
pub(super) struct Tally {
    entry: String,
    count: Arc<AtomicU64>,
}

#[derive(Serialize, Deserialize)]
struct StoredTally {
    entry: String,
    count: u64,
}

/// Writes that are given back unless the call succeeds.
#[derive(Default)]
pub(crate) struct Reservation {
    taken: Vec<Tally>,
    all: Vec<Tally>,
}

impl Tally {
    pub fn store(&self, batch: &mut Batch) {
        let stored = StoredTally { entry: self.entry.clone(), count: self.count.load(SeqCst) };
        batch.put(self.entry.clone(), &stored);
    }
}

impl Reservation {
    pub(super) fn tallies(&self) -> Vec<Tally> {
        self.all.clone()
    }

    pub fn keep(mut self) {
        self.taken.clear();
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        for tally in &self.taken {
            let _ = tally.count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        }
    }
}

impl Target {
    /// Each with what it belongs to.
    fn guardrails(&self) -> Vec<(&'static str, Guardrails)> {
        let of_document = self.document.as_ref().map(|it| it.info().guardrails.clone());
        let of_access = self.access.as_ref().map(|it| it.guardrails.clone());
        let both = [("grant", of_access), ("document", of_document)].into_iter();
        both.filter_map(|(owner, guardrails)| Some((owner, guardrails?))).collect()
    }
}

impl Funnel {
    pub(super) fn reserve_write(&self, call: &Call, target: &Target) -> Result<Reservation, Fault> {
        let (mut reservation, about) = (Reservation::default(), &target.capability.about);
        let who = call.caller().run.as_ref().unwrap_or(&call.caller().id);
        for (owner, guardrails) in target.guardrails() {
            let Some(limit) = guardrails.max_writes_per_run else { continue };
            // A token's limit is one over all that it does, and an Agent's is one for each document.
            let is_tokens = owner == "grant" && call.caller().token.is_some();
            let place = call.document_name().filter(|_| !is_tokens).unwrap_or_default();
            let tally = self.tally(format!("writes/{who}/{owner}/{place}"))?;
            reservation.all.push(tally.clone());
            // A macro's and a group's writes are counted one by one, so gathering them gains nothing.
            let writes = about.effects.state != StateEffect::None
                || about.effects.external == ExternalEffect::Write;
            if !writes || target.capability.is_composite {
                continue;
            } else if tally
                .count
                .fetch_update(SeqCst, SeqCst, |it| (it < limit).then_some(it + 1))
                .is_err()
            {
                return Err(refusal(
                    format!("the {owner}'s guardrail allows {limit} writes, and they are made"),
                    format!(
                        "The operator can: sarctl call guardrail.reset '{{\"of\": \"{who}\"}}'"
                    ),
                ));
            }
            reservation.taken.push(tally);
        }
        call.marks().tallies = reservation.tallies();
        Ok(reservation)
    }

    /// Adds to `batch` that the counts of `who` start again. Returns whether there were any.
    pub(super) fn reset_tallies(&self, who: &str, batch: &mut Batch) -> Result<bool, Fault> {
        let prefix = format!("writes/{who}/");
        let stored = self.journal().entries::<StoredTally>(&prefix)?;
        stored.iter().for_each(|tally| batch.remove(tally.entry.clone()));
        let loaded = self.0.tallies.0.lock();
        let own = loaded.iter().filter(|(entry, _)| entry.starts_with(&prefix));
        Ok(own.map(|(_, count)| count.swap(0, SeqCst)).sum::<u64>() > 0 || !stored.is_empty())
    }

    fn tally(&self, entry: String) -> Result<Tally, Fault> {
        let mut loaded = self.0.tallies.0.lock();
        if !loaded.contains_key(&entry) {
            let count = self.journal().entry::<StoredTally>(&entry)?.map_or(0, |it| it.count);
            loaded.insert(entry.clone(), Arc::new(count.into()));
        }
        Ok(Tally { count: loaded[&entry].clone(), entry })
    }
}

impl Call {
    pub(crate) fn check_guardrails(&self, diff: &impl DiffAlgebra) -> Result<(), Fault> {
        let mut all = self.target().map(Target::guardrails).unwrap_or_default();
        all.retain(|(_, it)| it.bbox_fence.is_some() || !it.protected_fields.is_empty());
        let changes = if all.is_empty() { Vec::new() } else { diff.changes() };
        for (owner, guardrails) in &all {
            if let Some((id, breach)) =
                changes.iter().find_map(|it| Some((&it.id, breach(guardrails, it)?)))
            {
                let message =
                    format!("the {owner}'s guardrail refuses the change of `{id}`: {breach}");
                return Err(refusal(message, "Leave that out, or ask the operator.".into()));
            }
        }
        Ok(())
    }
}

fn breach(guardrails: &Guardrails, change: &Change) -> Option<String> {
    if let Some(fence @ [west, south, east, north]) = guardrails.bbox_fence {
        let is_within =
            |it: &[f64; 4]| west <= it[0] && south <= it[1] && it[2] <= east && it[3] <= north;
        if !change.extents.iter().all(is_within) {
            return Some(format!("it reaches outside {fence:?}"));
        }
    }
    let (before, after) = (change.before.as_ref(), change.after.as_ref());
    let field = touched(before, after, &guardrails.protected_fields)?;
    Some(format!("`{field}` is protected"))
}

/// The first of `keys` that has another value in `after` than in `before`, at any depth.
fn touched<'a>(
    before: Option<&Value>,
    after: Option<&Value>,
    keys: &'a [String],
) -> Option<&'a str> {
    fn at(value: Option<&Value>, index: impl serde_json::value::Index) -> Option<&Value> {
        value?.get(index)
    }
    if keys.is_empty() || before == after {
        return None;
    } else if let Some(key) = keys.iter().find(|key| at(before, key) != at(after, key)) {
        return Some(key);
    }
    let sides = || before.into_iter().chain(after);
    let fields: BTreeSet<_> =
        sides().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
    let items = sides().filter_map(Value::as_array).map(Vec::len).max().unwrap_or(0);
    let in_fields = fields.into_iter().map(|key| (at(before, key), at(after, key)));
    let in_items = (0..items).map(|index| (at(before, index), at(after, index)));
    in_fields.chain(in_items).find_map(|(before, after)| touched(before, after, keys))
}

pub(crate) fn check_fence(guardrails: &Guardrails) -> Result<(), Fault> {
    match guardrails.bbox_fence {
        Some([west, south, east, north]) if west > east || south > north => {
            Err(Fault::invalid("the fence is inside out", "Give it as [minX, minY, maxX, maxY]."))
        }
        _ => Ok(()),
    }
}

fn refusal(message: String, hint: String) -> Fault {
    Fault::new(Code::PermissionDenied, message, hint)
}

pub(super) fn capabilities() -> Vec<Capability> {
    let description = "Starts the count of a token's or a run's writes again.";
    let reset = async |call: Call, ResetGuardrail { of }| {
        let mut batch = Batch::default();
        let done = call.funnel().reset_tallies(&of, &mut batch)?;
        call.commit(batch, Done { done }).await
    };
    vec![Capability::new(CapabilityKind::Write, "guardrail.reset", description, GOVERN, reset)]
}
