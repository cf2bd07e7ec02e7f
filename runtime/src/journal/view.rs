//! The whole journal at one moment, for copying and examining it.

use std::{
    fs::File,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use redb::{
    Database, Key, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, Value,
    backends::FileBackend,
};
use sar_protocols::{FORMAT_VERSION, Fault, OrFault};
use serde::de::DeserializeOwned;

use super::{
    Journal,
    cut::CUTS,
    damaged,
    disk::HeldBack,
    row,
    store::{CACHE_BYTES, ENTRIES, FORMAT, INDEX, LOG, META, Trouble},
};
use crate::data_dir::newer_format;

/// While it lives, the journal cannot reuse the pages that it sees.
pub struct View {
    read: ReadTransaction,
    /// What redb's own check of a file has found.
    pub(super) damage: Option<Fault>,
    _file: Option<Database>,
}

impl Journal {
    pub fn view(&self) -> Result<View, Fault> {
        Ok(View { read: self.store()?.begin_read()?, damage: None, _file: None })
    }
}

impl View {
    /// Of a journal that no daemon has open, however damaged. The file is only read.
    pub fn of_file(path: &Path) -> Result<Self, Fault> {
        let open = |checks_pages| {
            let file = File::open(path).or_fault(format_args!("open {}", path.display()))?;
            if file.metadata().is_ok_and(|it| it.len() == 0) {
                return Err(damaged("the file is empty"));
            }
            guarded(|| {
                let db = Database::builder()
                    .set_cache_size(CACHE_BYTES)
                    .set_check_integrity_on_open(checks_pages)
                    .create_with_backend(HeldBack::for_good(Box::new(FileBackend::new(file))))?;
                Ok(Self { read: db.begin_read()?, damage: None, _file: Some(db) })
            })
        };
        let view = open(true)
            .or_else(|damage| open(false).map(|view| Self { damage: Some(damage), ..view }))?;
        match view.with(|read| Ok(read.open_table(META)?.get(FORMAT)?.map(|it| it.value())))? {
            Some(newer) if newer > FORMAT_VERSION => Err(newer_format(path, newer)),
            _ => Ok(view),
        }
    }

    /// Shows `visit` each entry whose key starts with `prefix`.
    pub fn scan<T: DeserializeOwned>(
        &self,
        prefix: &str,
        mut visit: impl FnMut(&str, T),
    ) -> Result<(), Fault> {
        self.with(|read| {
            let (table, end) = (read.open_table(ENTRIES)?, format!("{prefix}{}", char::MAX));
            for stored in table.range(prefix..&end)? {
                let (key, bytes) = stored?;
                visit(key.value(), row::decode_entry(bytes.value()).map_err(Trouble::Ours)?);
            }
            Ok(())
        })
    }

    /// Makes the empty `file` a journal of the same content, without the space that this one has spare.
    pub fn copy_to(&self, file: File) -> Result<(), Fault> {
        self.with(|read| {
            let db = Database::builder()
                .set_cache_size(CACHE_BYTES)
                .create_with_backend(FileBackend::new(file))?;
            let write = db.begin_write()?;
            copy(read, &write, META)?;
            copy(read, &write, LOG)?;
            copy(read, &write, INDEX)?;
            copy(read, &write, ENTRIES)?;
            copy(read, &write, CUTS)?;
            write.commit()?;
            Ok(db.close()?)
        })
    }

    pub(super) fn with<T>(
        &self,
        work: impl FnOnce(&ReadTransaction) -> Result<T, Trouble>,
    ) -> Result<T, Fault> {
        guarded(|| work(&self.read))
    }
}

fn guarded<T>(work: impl FnOnce() -> Result<T, Trouble>) -> Result<T, Fault> {
    Ok(catch_unwind(AssertUnwindSafe(work)).map_err(|_| damaged("its pages cannot be read"))??)
}

fn copy<K: Key + 'static, V: Value + 'static>(
    read: &ReadTransaction,
    write: &redb::WriteTransaction,
    table: TableDefinition<K, V>,
) -> Result<(), Trouble> {
    let (from, mut to) = (read.open_table(table)?, write.open_table(table)?);
    for stored in from.range(..)? {
        let (key, value) = stored?;
        to.insert(key.value(), value.value())?;
    }
    Ok(())
}
