//! Writes that are gathered and then committed as one. A group holds no lock: when another write
//! changes what it has changed too, the group is refused.

use std::{
    any::Any,
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sar_protocols::{Code, Fault, text::clip};
use serde_json::Value;

use super::{
    DiffAlgebra, StateEngine,
    document::Planned,
    state::{DocumentState, Notes},
};
use crate::funnel::Reservation;

pub(super) const GROUP_HINT: &str =
    "Call group.begin. A group ends with its commit, a restart, or a day without use.";
const IDLE_LIFE: Duration = Duration::from_secs(24 * 3600);
const MAX_OF_ONE_CALLER: usize = 100;

/// A document's open groups, by id. They are in memory only, as nothing of them is acknowledged as done.
#[derive(Default)]
pub(crate) struct Groups(Mutex<HashMap<String, Entry>>);

struct Entry {
    owner: String,
    /// The key of the call that began it.
    key: [u8; 16],
    used: Instant,
    group: Arc<Group>,
}

pub(crate) struct Group {
    /// It belongs to a dry run, and will never be committed.
    pub is_rehearsal: bool,
    /// A [`Staging`] of the document's engine, or else why the group has ended.
    staging: Mutex<Result<Box<dyn Any + Send>, Fault>>,
    /// By key, so that a step which is sent again is staged once.
    outcomes: Mutex<HashMap<[u8; 16], Staged>>,
    /// What its writes count against guardrails, unless it is dropped uncommitted.
    reserved: Mutex<Vec<Reservation>>,
}

/// A staged call's fingerprint and output.
type Staged = ([u8; 16], Value);

#[derive(Clone, Default)]
pub(super) struct Staging<E: StateEngine> {
    pub diff: E::Diff,
    pub notes: Notes,
    /// The document with both applied, as of its own `seq`.
    state: Option<DocumentState<E>>,
}

impl Groups {
    /// Its id is random, so that after a restart no id stands for a group that has lost its writes.
    pub(super) fn add(&self, key: [u8; 16], owner: &str, group: Group) -> Result<String, Fault> {
        let mut groups = self.0.lock();
        groups.retain(|_, entry| entry.used.elapsed() < IDLE_LIFE);
        if let Some((id, _)) = groups.iter().find(|(_, entry)| entry.key == key) {
            return Ok(id.clone());
        } else if groups.values().filter(|entry| entry.owner == owner).count() >= MAX_OF_ONE_CALLER
        {
            let message = format!("you have {MAX_OF_ONE_CALLER} open groups");
            return Err(Fault::conflict(message, "Commit or abort some."));
        }
        let id = format!("group_{}", &crate::random_hex()[..16]);
        groups.insert(
            id.clone(),
            Entry { owner: owner.into(), key, used: Instant::now(), group: Arc::new(group) },
        );
        Ok(id)
    }

    pub fn find(&self, id: &str, owner: &str) -> Result<Arc<Group>, Fault> {
        let mut groups = self.0.lock();
        let entry =
            groups.get_mut(id).filter(|entry| entry.owner == owner).ok_or_else(|| not_found(id))?;
        entry.used = Instant::now();
        Ok(entry.group.clone())
    }

    pub(super) fn remove(&self, group: &Arc<Group>) {
        self.0.lock().retain(|_, entry| !Arc::ptr_eq(&entry.group, group));
    }
}

impl Group {
    pub(super) fn new<E: StateEngine>(staging: Staging<E>, is_rehearsal: bool) -> Self {
        Self {
            is_rehearsal,
            staging: Mutex::new(Ok(Box::new(staging))),
            outcomes: Mutex::default(),
            reserved: Mutex::default(),
        }
    }

    pub fn outcome_of(&self, key: [u8; 16]) -> Option<Staged> {
        self.outcomes.lock().get(&key).cloned()
    }

    pub fn remember(&self, key: [u8; 16], staged: Staged, reserved: Reservation) {
        self.outcomes.lock().insert(key, staged);
        self.reserved.lock().push(reserved);
    }

    pub(super) fn mark_committed(&self) {
        self.reserved.lock().drain(..).for_each(Reservation::keep);
    }

    /// Ends it, so that a caller who has overlooked `cause` cannot commit a part of its work.
    pub fn spoil(&self, cause: &Fault) {
        let mut staging = self.staging.lock();
        if staging.is_ok() {
            self.reserved.lock().clear();
            let message = format!("the group was aborted, because {cause}");
            *staging = Err(Fault::new(Code::TxGroupNotFound, message, "Begin a new one."));
        }
    }

    pub(super) fn staged<E: StateEngine>(&self) -> Result<Staging<E>, Fault> {
        self.with(|staging| Ok(staging.clone()))
    }

    pub(super) fn state<E: StateEngine>(
        &self,
        head: &DocumentState<E>,
    ) -> Result<Arc<DocumentState<E>>, Fault> {
        self.with(|staging| Ok(Arc::new(staging.upon(head)?.clone())))
    }

    /// Adds what `plan` comes to, if it `keeps` that.
    pub(super) fn stage<E: StateEngine, Output>(
        &self,
        head: &DocumentState<E>,
        keeps: bool,
        plan: impl FnOnce(&DocumentState<E>) -> Result<Planned<Output, E::Diff>, Fault>,
    ) -> Result<Output, Fault> {
        self.with(|staging: &mut Staging<E>| {
            let state = staging.upon(head)?;
            let Planned { output, diff, notes } = plan(state)?;
            if keeps {
                state.engine.apply(&diff);
                state.take_notes(&notes);
                staging.diff.merge(diff);
                staging.notes.extend(notes);
            }
            Ok(output)
        })
    }

    fn with<E: StateEngine, T>(
        &self,
        work: impl FnOnce(&mut Staging<E>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut staging = self.staging.lock();
        let staging = staging.as_mut().map_err(|fault| fault.clone())?;
        work(staging.downcast_mut().expect("a group stays with its document"))
    }
}

impl<E: StateEngine> Staging<E> {
    pub fn check(&self, engine: &E) -> Result<(), Fault> {
        engine.check(&self.diff).map_err(|fault| {
            let message = format!("another write has come between: {fault}");
            Fault::new(
                Code::InterleavedWrite,
                message,
                "Nothing of the group is written. Begin it again.",
            )
        })
    }

    fn upon(&mut self, head: &DocumentState<E>) -> Result<&mut DocumentState<E>, Fault> {
        let state = match self.state.take() {
            Some(state) if state.seq >= head.seq => state,
            _ => {
                self.check(&head.engine)?;
                let mut state = head.clone();
                state.engine.apply(&self.diff);
                state.take_notes(&self.notes);
                state
            }
        };
        Ok(self.state.insert(state))
    }
}

fn not_found(id: &str) -> Fault {
    Fault::new(
        Code::TxGroupNotFound,
        format!("you have no open group `{}`", clip(id, 80)),
        GROUP_HINT,
    )
}
