//! A pack of one's own: how many there are of each article.
//!
//!     cargo run --example stock -- DATA_DIR

use std::{collections::BTreeMap, path::PathBuf};

use sar::{
    Config, Fault, Runtime,
    api::{Entry, Invocation},
    documents::{Change, DiffAlgebra, Pack, StateEngine, View},
    funnel::{Caller, Capability},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// An article that is used up has no entry. `imbl` makes a clone free.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Stock(imbl::OrdMap<String, u32>);

/// Each article's count before and after.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Recount(BTreeMap<String, [u32; 2]>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Book {
    #[schemars(length(min = 1, max = 100))]
    article: String,
    /// How many have come in. Below zero, how many have gone out.
    change: i32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Ask {
    article: String,
}

#[derive(Serialize, JsonSchema)]
struct Count {
    count: u32,
}

pub fn pack() -> Pack {
    let count = |stock: &View<Stock>, Ask { article }| Ok(Count { count: stock.of(&article) });
    let capabilities = [
        Capability::query("stock.count", "Tells how many of an article are in stock.", count),
        Capability::edit("stock.book", "Books articles in or out of stock.", book)
            .tagged(&["receive", "ship"]),
    ];
    Pack::new::<Stock>("stock", capabilities)
}

/// Only plans. SAR previews, checks, approves, commits and undoes the diff.
fn book(stock: &View<Stock>, Book { article, change }: Book) -> Result<(Count, Recount), Fault> {
    let before = stock.of(&article);
    let count = before.checked_add_signed(change).ok_or_else(|| {
        Fault::conflict(format!("there are {before} of {article}"), "Book a smaller change.")
    })?;
    Ok((Count { count }, Recount([(article, [before, count])].into())))
}

impl Stock {
    fn of(&self, article: &str) -> u32 {
        self.0.get(article).copied().unwrap_or(0)
    }
}

impl StateEngine for Stock {
    type Diff = Recount;

    fn check(&self, diff: &Recount) -> Result<(), Fault> {
        match diff.0.iter().find(|(article, [before, _])| self.of(article) != *before) {
            Some((article, _)) => {
                Err(Fault::conflict(format!("{article} has changed"), "Count it again."))
            }
            None => Ok(()),
        }
    }

    fn apply(&mut self, diff: &Recount) {
        for (article, [_, after]) in &diff.0 {
            match after {
                0 => self.0.remove(article),
                _ => self.0.insert(article.clone(), *after),
            };
        }
    }

    fn entity_count(&self) -> usize {
        self.0.len()
    }

    fn ids(&self) -> impl Iterator<Item = impl AsRef<str>> {
        self.0.keys()
    }

    fn entity(&self, id: &str) -> Option<Value> {
        entity(id, self.of(id))
    }
}

impl DiffAlgebra for Recount {
    fn merge(&mut self, later: Self) {
        for (article, [before, after]) in later.0 {
            self.0.entry(article).or_insert([before, after])[1] = after;
        }
    }

    fn invert(&self) -> Self {
        Self(self.0.iter().map(|(id, [before, after])| (id.clone(), [*after, *before])).collect())
    }

    fn is_empty(&self) -> bool {
        self.0.values().all(|[before, after]| before == after)
    }

    fn changes(&self) -> Vec<Change> {
        let changes = self.0.iter().map(|(id, [before, after])| Change {
            id: id.clone(),
            before: entity(id, *before),
            after: entity(id, *after),
            extents: Vec::new(),
        });
        changes.collect()
    }
}

fn entity(id: &str, count: u32) -> Option<Value> {
    (count > 0).then(|| json!({"id": id, "count": count}))
}

/// Takes ten bolts in and three out, undoes the last, and gives what is in stock then.
pub async fn run(data_dir: PathBuf) -> Result<Value, Fault> {
    let mut config = Config::new(data_dir);
    config.parts.packs.push(pack());
    let runtime = Runtime::start(config).await?;
    let create = Invocation::new("document.create", json!({"name": "shop", "pack": "stock"}));
    let on_shop = |id, input| Invocation::new(id, input).on("shop");
    let calls = [
        // Under its key, it takes effect only in the first run of this program.
        create.keyed("create the shop"),
        on_shop("stock.book", json!({"article": "bolt", "change": 10})),
        on_shop("stock.book", json!({"article": "bolt", "change": -3})),
        on_shop("history.undo", json!({})),
        on_shop("stock.count", json!({"article": "bolt"})),
    ];
    let (caller, mut output) = (Caller::operator(Entry::Program), Value::Null);
    for call in calls {
        output = runtime.funnel().invoke(&caller, call).await.into_result()?;
    }
    runtime.close().await;
    Ok(output)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let data_dir = std::env::args_os().nth(1).ok_or("name a data directory")?;
    println!("{}", tokio::runtime::Runtime::new()?.block_on(run(data_dir.into()))?);
    Ok(())
}
