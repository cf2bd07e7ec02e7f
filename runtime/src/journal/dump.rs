//! Records of any type as JSON. Secrets are stored only sealed, as bytes, and no bytes are shown.

use std::fmt;

use redb::ReadableTable;
use sar_protocols::{
    Fault,
    api::storage::{DumpPage, DumpedRecord},
};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

use super::{Record, StreamId, View, cut, row::Row, store::LOG, verify::cause};

const PAGE_BYTES: usize = 1 << 20;
const HIDDEN: &str = "[hidden]";

impl View {
    /// A page of the records from `position` on, of one stream or of all.
    pub fn dump(&self, only: Option<StreamId>, position: u64) -> Result<DumpPage, Fault> {
        self.with(|read| {
            let (log, cuts, mut size) = (read.open_table(LOG)?, cut::load(read)?, 0);
            let mut page = DumpPage { records: Vec::new(), problems: Vec::new(), next: None };
            for stored in log.range(position..)? {
                let (position, bytes) = stored?;
                let position = position.value();
                if size >= PAGE_BYTES {
                    page.next = Some(position);
                    break;
                }
                let dumped = Row::decode(bytes.value()).and_then(|row| {
                    if only.is_some_and(|only| only != row.stream) {
                        return Ok(());
                    }
                    size += bytes.value().len();
                    for record in row.records() {
                        let Record { seq, epoch, at, event: Shown(record) } = record?;
                        let (stream, run) = (format!("{:x}", row.stream.0), None);
                        let record = DumpedRecord { position, epoch, stream, run, seq, at, record };
                        page.records
                            .extend((seq > cut::floor(&cuts, row.stream)).then_some(record));
                    }
                    Ok(())
                });
                page.problems
                    .extend(dumped.err().map(|it| format!("row {position}: {}", cause(&it))));
            }
            Ok(page)
        })
    }
}

struct Shown(Value);

impl<'de> Deserialize<'de> for Shown {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Showing).map(Self)
    }
}

struct Showing;

macro_rules! as_they_are {
    ($($method:ident $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for Showing {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a stored value")
    }

    as_they_are!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bytes<E>(self, _: &[u8]) -> Result<Value, E> {
        Ok(HIDDEN.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .map(|item| item.map(|Shown(item)| item))
            .collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some((Shown(key), Shown(value))) = fields.next_entry()? {
            let key = key.as_str().map_or_else(|| key.to_string(), Into::into);
            let is_secret = key.starts_with("sealed") || key.ends_with("_salt");
            map.insert(key, if is_secret && !value.is_null() { HIDDEN.into() } else { value });
        }
        Ok(map.into())
    }
}
