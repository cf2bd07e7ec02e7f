use std::{
    cell::{Cell, RefCell},
    ops::Deref,
    sync::Arc,
};

use sar_protocols::{Fault, api::documents::DocumentInfo};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    Shelved, StateEngine,
    state::{DocumentState, Notes},
};
use crate::funnel::Call;

/// A document as one call sees it: its engine, with the writes of the call's group.
pub struct View<'a, E> {
    pub(super) state: &'a DocumentState<E>,
    pub(super) shelved: &'a Shelved,
    call: &'a Call,
    ids_made: Cell<u64>,
    pub(super) new_notes: RefCell<Notes>,
}

impl<'a, E: StateEngine> View<'a, E> {
    pub(super) fn new(state: &'a DocumentState<E>, shelved: &'a Shelved, call: &'a Call) -> Self {
        Self { state, shelved, call, ids_made: Cell::new(0), new_notes: RefCell::default() }
    }

    pub fn call(&self) -> &Call {
        self.call
    }

    /// Its name and the options that it was created with.
    pub fn info(&self) -> Arc<DocumentInfo> {
        self.shelved.info()
    }

    /// An id that no other call makes, and that the same call makes again, as after its preview.
    pub fn new_id(&self, prefix: &str) -> String {
        self.ids_made.set(self.ids_made.get() + 1);
        format!("{prefix}-{}-{}", hex::encode(&self.call.key()[..8]), self.ids_made.get())
    }

    /// Keeps these ids under a name, which is the same for the same ids.
    pub fn name_set(&self, ids: Vec<Arc<str>>) -> String {
        self.shelved.sets.name(ids)
    }

    pub fn set(&self, name: &str) -> Result<Arc<[Arc<str>]>, Fault> {
        self.shelved.sets.find(name)
    }

    /// State beside the entities, such as the viewport, which undo leaves alone.
    pub fn note<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        T::deserialize(&**self.state.notes.get(key)?).ok()
    }

    /// In an edit, has the note committed with the diff. A null takes it away.
    pub fn set_note(&self, key: &str, value: impl Serialize) {
        self.new_notes.borrow_mut().insert(key.into(), Arc::new(json!(value)));
    }
}

impl<E> Deref for View<'_, E> {
    type Target = E;

    fn deref(&self) -> &E {
        &self.state.engine
    }
}
