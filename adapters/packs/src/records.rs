//! The records pack: points with properties.

use std::sync::Arc;

use sar_protocols::{Fault, api::CapabilityKind};
use sar_runtime::{
    documents::{Document, Pack, View},
    funnel::Capability,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Props,
    editing::{self, Counted, Created, Planned, change_each, create},
    entities::{Bbox, Entities, Entity, Id},
    input, output,
    props::check_depth,
    search::{Filter, Found, Searchable, chosen, ids_of, inverted_box},
    targeted,
};

const PAGE: usize = 1000;
/// A query for more ids than this goes to a thread, as a scan does.
const MAX_INLINE_IDS: usize = 100;

pub type Records = Entities<Record>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub id: Id,
    pub x: f64,
    pub y: f64,
    #[serde(default)]
    pub props: Props,
}

input! {
    struct Query {
        /// Ids that do not exist match nothing.
        ids: Option<Vec<Id>>,
        /// Properties that must have exactly these values.
        props_equals: Option<Props>,
        /// [minX, minY, maxX, maxY], with its edges.
        bbox: Option<Bbox>,
        /// How many matches to skip.
        #[serde(default)]
        offset: usize,
        /// How many to give: 1000 by default.
        #[schemars(range(max = 10_000))]
        limit: Option<usize>,
    }

    struct Add {
        #[schemars(length(min = 1))]
        records: Vec<NewPoint>,
    }

    pub(crate) struct NewPoint {
        /// One is made if you give none.
        pub id: Option<Id>,
        pub x: f64,
        pub y: f64,
        #[serde(default)]
        pub props: Props,
    }
}

targeted! {
    struct Translate {
        dx: f64,
        dy: f64,
    }
}

output! {
    struct Matches {
        records: Vec<Arc<Record>>,
        /// Of all matches, on this page or not.
        count: usize,
        has_more: bool,
        /// Stands for all matches in a `target`. Absent when you gave ids.
        #[serde(skip_serializing_if = "Option::is_none")]
        set_id: Option<String>,
    }
}

pub fn pack() -> Pack {
    let own = [
        Capability::on_document(
            CapabilityKind::Read,
            "records.query",
            "Finds the records that pass all given filters, in the order of their ids. Gives their \
             count and one page of them: while hasMore is true, ask again with a higher offset.",
            query,
        )
        .tagged(&["find", "search", "filter", "list"]),
        Capability::edit("records.add", "Creates records, and gives their ids.", add)
            .tagged(&["edit", "create", "insert"]),
        Capability::edit("records.translate", "Moves records by dx and dy.", translate)
            .tagged(&["edit", "move"]),
    ];
    let shared = editing::capabilities::<Records>("records", |_, records| {
        // Divided first, as the sum may overflow.
        let mean = |of: fn(&Record) -> f64| {
            records.iter().map(|it| of(it) / records.len() as f64).sum::<f64>()
        };
        Ok([mean(|it| it.x), mean(|it| it.y)])
    });
    Pack::new::<Records>("records", own.into_iter().chain(shared))
        .with_macro(editing::highlight_and_nudge("records"))
}

async fn query(document: Document<Records>, query: Query) -> Result<Matches, Fault> {
    let Query { ids, props_equals, bbox, offset, limit } = query;
    let is_quick = ids.as_ref().is_some_and(|ids| ids.len() <= MAX_INLINE_IDS);
    let filter = Filter { ids, props_equals, bbox, ..Filter::default() };
    let read = move |view: &View<Records>| {
        let found = filter.find(view)?;
        let page = found.iter().skip(offset).take(limit.unwrap_or(PAGE));
        let records: Vec<_> = page.copied().cloned().collect();
        Ok(Matches {
            count: found.len(),
            has_more: found.len().saturating_sub(offset) > records.len(),
            set_id: filter.ids.is_none().then(|| view.name_set(ids_of(&found))),
            records,
        })
    };
    if is_quick { document.look(read) } else { Box::pin(document.survey(read)).await }
}

fn add(view: &View<Records>, Add { records }: Add) -> Planned<Created, Record> {
    create(records.into_iter().map(|NewPoint { id, x, y, props }| {
        Ok(Record { id: id.unwrap_or_else(|| view.new_id("rec").into()), x, y, props })
    }))
}

fn translate(view: &View<Records>, input: Translate) -> Planned<Counted, Record> {
    change_each(chosen(view, input.ids, input.target)?, |record| {
        (record.x, record.y) = (record.x + input.dx, record.y + input.dy);
        Ok(())
    })
}

impl Entity for Record {
    fn id(&self) -> &Id {
        &self.id
    }

    fn check(&self) -> Result<(), String> {
        match self.x.is_finite() && self.y.is_finite() {
            true => check_depth(&self.props.0),
            false => Err("would lie beyond the range of numbers".into()),
        }
    }

    fn extent(&self) -> Option<Bbox> {
        Some([self.x, self.y, self.x, self.y])
    }
}

impl Searchable for Records {
    type Item = Record;

    fn entities(&self) -> &Records {
        self
    }

    fn props(record: &Record) -> &Props {
        &record.props
    }

    fn props_mut(record: &mut Record) -> &mut Props {
        &mut record.props
    }

    fn meeting<'a>(
        view: &'a View<Self>,
        [left, bottom, right, top]: Bbox,
        among: Option<Found<'a, Self>>,
    ) -> Result<Found<'a, Self>, Fault> {
        if left > right || bottom > top {
            return Err(inverted_box());
        }
        let mut found = among.unwrap_or_else(|| view.iter().collect());
        found.retain(|it| (left..=right).contains(&it.x) && (bottom..=top).contains(&it.y));
        Ok(found)
    }
}
