//! Named lists of ids, so that a model can act on a query's result without being sent it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use sar_protocols::{Fault, text::clip};
use sha2::{Digest, Sha256};

const MAX_SETS: usize = 10_000;
const MAX_IDS: usize = 5_000_000;

type Ids = Arc<[Arc<str>]>;

/// Only in memory, where those named longest ago give way. A name comes from its ids, so one that
/// has outlived a restart never stands for others.
#[derive(Default)]
pub(super) struct Sets(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    by_name: HashMap<String, (u64, Ids)>,
    by_age: BTreeMap<u64, String>,
    named: u64,
    ids: usize,
}

impl Sets {
    pub fn name(&self, ids: Vec<Arc<str>>) -> String {
        let hash = ids.iter().fold(Sha256::new(), |hash, id| {
            hash.chain_update((id.len() as u64).to_le_bytes()).chain_update(id.as_bytes())
        });
        let name = format!("set_{}", hex::encode(&hash.finalize()[..8]));
        let mut kept = self.0.lock();
        kept.forget(&name);
        while (kept.by_name.len() >= MAX_SETS || kept.ids + ids.len() > MAX_IDS)
            && let Some((_, oldest)) = kept.by_age.pop_first()
        {
            kept.forget(&oldest);
        }
        let age = kept.named + 1;
        (kept.named, kept.ids) = (age, kept.ids + ids.len());
        kept.by_age.insert(age, name.clone());
        kept.by_name.insert(name.clone(), (age, ids.into()));
        name
    }

    pub fn find(&self, name: &str) -> Result<Ids, Fault> {
        self.0.lock().by_name.get(name).map(|(_, ids)| ids.clone()).ok_or_else(|| {
            let hint = "Make the query again: sets do not outlast a restart.";
            Fault::invalid(format!("there is no set `{}`", clip(name, 80)), hint)
        })
    }
}

impl Kept {
    fn forget(&mut self, name: &str) {
        if let Some((age, ids)) = self.by_name.remove(name) {
            self.by_age.remove(&age);
            self.ids -= ids.len();
        }
    }
}
