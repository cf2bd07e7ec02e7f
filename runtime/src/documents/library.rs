//! The documents that there are. One costs nothing but its entry until it is first called.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::{Mutex, RwLock};
use sar_protocols::{
    Code, Fault,
    api::{
        FeedEvent,
        documents::{DocumentInfo, Macro},
    },
    text::suggest,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Pack, Transaction, groups::Groups, macros::Defined, manage::STREAM_BIT, sets::Sets};
use crate::{
    funnel::{Call, Capability, Funnel},
    journal::{Batch, Journal, LogRow, StreamId},
    supervisor::{self, ActorCell, Address, Supervised},
};

const DOCUMENTS: &str = "document/";

/// All that is known of a document without opening it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub info: Arc<DocumentInfo>,
    pub stream: u64,
    pub macros: Vec<Macro>,
}

pub(crate) struct Library {
    journal: Journal,
    packs: BTreeMap<String, Arc<Pack>>,
    shelf: RwLock<BTreeMap<String, Arc<Shelved>>>,
    /// Those whose entry may have changed in a commit that failed.
    doubtful: Mutex<BTreeSet<String>>,
    librarian: Address<()>,
    /// Held while an entry is read and written back.
    pub(super) changing: tokio::sync::Mutex<()>,
}

pub(crate) struct Shelved {
    name: String,
    pub(super) stream: StreamId,
    pub(super) pack: Arc<Pack>,
    info: RwLock<Arc<DocumentInfo>>,
    pub(super) macros: RwLock<Vec<Arc<Defined>>>,
    pub(super) open: RwLock<Option<(Arc<dyn Any + Send + Sync>, ActorCell)>>,
    /// Held while it is being opened or removed.
    pub(super) is_removed: tokio::sync::Mutex<bool>,
    pub groups: Groups,
    pub(super) sets: Sets,
}

/// The parent of the documents' actors. One that fails is loaded again by its next call.
struct Librarian;

impl Supervised for Librarian {
    const KIND: &'static str = "library";
    type Message = ();
    type Arguments = ();

    async fn start(_: Address<()>, (): ()) -> Result<Self, Fault> {
        Ok(Self)
    }

    async fn handle(&mut self, (): ()) -> Result<(), Fault> {
        Ok(())
    }
}

impl Library {
    pub async fn open(journal: Journal, packs: Vec<Pack>) -> Result<Self, Fault> {
        let mut by_name = BTreeMap::new();
        for mut pack in packs {
            pack.mistakes.pop().map_or(Ok(()), Err)?;
            if let Some(twin) = by_name.insert(pack.name().to_owned(), Arc::new(pack)) {
                return Err(Fault::conflict(
                    format!("two packs are named {}", twin.name()),
                    "Rename one.",
                ));
            }
        }
        let entries = journal.entries::<Entry>(DOCUMENTS)?;
        let (shelf, doubtful, changing) = Default::default();
        let librarian = supervisor::spawn::<Librarian>(None, ()).await?;
        let library = Self { journal, packs: by_name, shelf, doubtful, librarian, changing };
        entries.into_iter().try_for_each(|entry| library.shelve(entry))?;
        Ok(library)
    }

    pub fn close(&self) {
        self.librarian.stop();
    }

    pub fn packs(&self) -> impl Iterator<Item = &Arc<Pack>> {
        self.packs.values()
    }

    pub fn has_capability(&self, id: &str) -> bool {
        self.packs().any(|pack| pack.has(id))
    }

    pub fn all(&self) -> Vec<Arc<Shelved>> {
        self.dispel_doubts();
        self.shelf.read().values().cloned().collect()
    }

    pub fn of_stream(&self, stream: StreamId) -> Option<Arc<Shelved>> {
        let is_a_documents = stream.0 >> STREAM_BIT == 1;
        is_a_documents
            .then(|| self.shelf.read().values().find(|it| it.stream == stream).cloned())?
    }

    /// The error suggests only names that pass `may_be_named`.
    pub fn find(
        &self,
        name: &str,
        may_be_named: impl Fn(&str) -> bool,
    ) -> Result<Arc<Shelved>, Fault> {
        self.dispel_doubts();
        let shelf = self.shelf.read();
        shelf.get(name).cloned().ok_or_else(|| {
            let advice = match shelf.is_empty() {
                true => format!("sarctl document create {name} --pack PACK"),
                false => {
                    suggest(name, shelf.keys().map(String::as_str).filter(|it| may_be_named(it)))
                }
            };
            Fault::new(Code::NotFound, format!("there is no document `{name}`"), advice)
        })
    }

    pub(super) fn supervisor(&self) -> ActorCell {
        self.librarian.cell()
    }

    pub(super) fn pack(&self, name: &str) -> Result<&Arc<Pack>, Fault> {
        self.packs.get(name).ok_or_else(|| {
            let advice = suggest(name, self.packs.keys().map(String::as_str));
            Fault::new(Code::NotFound, format!("there is no pack `{name}`"), advice)
        })
    }

    /// Commits a document's entry, or its removal, with the call's receipt.
    pub(super) async fn store<T: Serialize>(
        &self,
        call: &Call,
        name: &str,
        entry: Option<Entry>,
        output: T,
    ) -> Result<T, Fault> {
        let (mut batch, key) = (Batch::default(), format!("{DOCUMENTS}{name}"));
        call.receipt(&output, &mut batch);
        let committed = match entry {
            Some(entry) => {
                batch.put(key, &entry);
                self.journal.commit(batch).await
            }
            None => {
                batch.remove(key);
                let stream = self.find(name, |_| false)?.stream;
                self.journal.forget(stream, batch).await
            }
        };
        self.doubtful.lock().insert(name.into());
        self.dispel_doubts();
        committed.map(|()| output)
    }

    fn dispel_doubts(&self) {
        self.doubtful.lock().retain(|name| {
            match self.journal.entry(&format!("{DOCUMENTS}{name}")) {
                Ok(Some(entry)) => self.shelve(entry).is_err(),
                Ok(None) => {
                    self.shelf.write().remove(name);
                    false
                }
                Err(_) => true,
            }
        });
    }

    /// A document whose pack this program lacks stays in the journal, unlisted.
    fn shelve(&self, Entry { info, stream, macros }: Entry) -> Result<(), Fault> {
        let Some(pack) = self.packs.get(&info.pack) else {
            tracing::warn!("the document {} needs the pack {}", info.name, info.pack);
            return Ok(());
        };
        let macros = macros
            .into_iter()
            .map(|it| Defined::new(it).map(Arc::new))
            .collect::<Result<_, _>>()?;
        let mut shelf = self.shelf.write();
        let new = || Arc::new(Shelved::new(pack.clone(), StreamId(stream), info.clone()));
        let shelved = shelf.entry(info.name.clone()).or_insert_with(new);
        (*shelved.info.write(), *shelved.macros.write()) = (info, macros);
        Ok(())
    }

    pub fn is_taken(&self, name: &str) -> Result<bool, Fault> {
        Ok(self.journal.entry::<Entry>(&format!("{DOCUMENTS}{name}"))?.is_some())
    }
}

impl Pack {
    /// What any document of it would be, for the catalog.
    pub(crate) fn blank(self: &Arc<Self>) -> Arc<Shelved> {
        Arc::new(Shelved::new(self.clone(), StreamId(0), Arc::default()))
    }
}

impl Shelved {
    fn new(pack: Arc<Pack>, stream: StreamId, info: Arc<DocumentInfo>) -> Self {
        let (macros, open, is_removed, groups, sets) = Default::default();
        Self {
            name: info.name.clone(),
            stream,
            pack,
            info: RwLock::new(info),
            macros,
            open,
            is_removed,
            groups,
            sets,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn info(&self) -> Arc<DocumentInfo> {
        self.info.read().clone()
    }

    pub fn capability(&self, funnel: &Funnel, id: &str) -> Option<Arc<Capability>> {
        self.pack.capabilities.get(id).cloned().or_else(|| {
            let defined = self.all_macros().into_iter().find(|it| it.definition.id == id)?;
            Some(Arc::new(defined.capability(funnel, self)))
        })
    }

    pub fn capabilities(&self, funnel: &Funnel) -> Vec<Arc<Capability>> {
        let macros = self.all_macros().into_iter().map(|it| Arc::new(it.capability(funnel, self)));
        self.pack.capabilities.values().cloned().chain(macros).collect()
    }

    pub fn events(&self, row: &LogRow) -> Result<Vec<FeedEvent>, Fault> {
        let events = row.records::<Transaction<Value>>()?.into_iter().map(|record| {
            let (run, mut data) = (record.event.run_id.clone(), json!(record.event));
            data["seq"] = record.seq.into();
            let (kind, document) = ("document.transaction".into(), Some(self.name.clone()));
            FeedEvent { kind, at: record.at, run, document, data, ..FeedEvent::default() }
        });
        Ok(events.collect())
    }

    pub(super) fn all_macros(&self) -> Vec<Arc<Defined>> {
        self.pack.macros.iter().chain(&*self.macros.read()).cloned().collect()
    }

    pub(super) fn entry(&self) -> Entry {
        let macros = self.macros.read().iter().map(|it| it.definition.clone()).collect();
        Entry { info: self.info(), stream: self.stream.0, macros }
    }
}
