//! Finding capabilities by words.

use std::{cmp::Reverse, collections::BTreeSet};

use sar_protocols::{
    Fault,
    api::{
        CapabilityKind, Descriptor,
        catalog::{Match, Matches, SearchCatalog},
    },
    text::{join, near_miss, suggest},
};

use super::{BASIC, Call, Capability};

/// How many tools a model is best given at once.
pub const TOOLS_PER_GOAL: usize = 40;
const ALWAYS_SELECTED: &str = "runtime";
const MAX_WORDS: usize = 500;
const SUGGESTED: usize = 3;
const FILLERS: &str =
    "a an and are as at be by for from in is it its of on or that the this to with";
/// Puts the one whose id was typed before all others.
const WHOLE_ID: u32 = 1000;

/// The `limit` capabilities that best fit `goal`. Those of the category `runtime` always stay.
pub fn select_tools(catalog: Vec<Descriptor>, goal: &str, limit: usize) -> Vec<Descriptor> {
    let ranked = rank(catalog, goal).into_iter().map(|(_, descriptor)| descriptor);
    let (mut selected, others): (Vec<_>, Vec<_>) =
        ranked.partition(|it| it.category == ALWAYS_SELECTED);
    let room = limit.saturating_sub(selected.len());
    selected.extend(others.into_iter().take(room));
    selected
}

/// A sentence that names up to three ids which `typed` may stand for.
pub(super) fn suggest_ids(typed: &str, known: Vec<Descriptor>) -> String {
    let ranked = rank(known, typed);
    let ids = || ranked.iter().map(|(_, it)| it.id.as_str());
    let mut similar = Vec::new();
    while similar.len() < SUGGESTED
        && let Some(id) = near_miss(typed, ids().filter(|id| !similar.contains(id)))
    {
        similar.push(id);
    }
    if similar.is_empty() {
        // A word in the description alone says little about an id.
        let fitting = ranked.iter().take(SUGGESTED).filter(|(score, _)| *score > 1);
        similar.extend(fitting.map(|(_, it)| it.id.as_str()));
    }
    let quoted: Vec<_> = similar.iter().map(|id| format!("`{id}`")).collect();
    match &quoted[..] {
        [] => suggest(typed, ids()),
        [only] => format!("Did you mean {only}?"),
        [first @ .., last] => format!("Did you mean {} or {last}?", join(first)),
    }
}

/// All of `catalog` with its scores, the best first and equals in the catalog's order.
fn rank(catalog: Vec<Descriptor>, query: &str) -> Vec<(u32, Descriptor)> {
    let lowered = query.to_lowercase();
    let telling = words(&lowered).filter(|word| !words(FILLERS).any(|filler| filler == *word));
    let wanted: BTreeSet<_> = telling.take(MAX_WORDS).map(singular).collect();
    let score = |it: &Descriptor| {
        let tags = it.tags.join(" ");
        let fields = [(3, &tags), (2, &it.title), (1, &it.id), (1, &it.description)];
        let by_field = fields.map(|(weight, text)| {
            let text = text.to_lowercase();
            weight * wanted.iter().filter(|word| mentions(&text, word)).count() as u32
        });
        let is_named = it.id.eq_ignore_ascii_case(query.trim());
        by_field.iter().sum::<u32>() + if is_named { WHOLE_ID } else { 0 }
    };
    let mut ranked: Vec<_> = catalog.into_iter().map(|it| (score(&it), it)).collect();
    ranked.sort_by_key(|(score, _)| Reverse(*score));
    ranked
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty())
}

fn singular(word: &str) -> &str {
    word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word)
}

/// One or two letters would be found within nearly any text.
fn mentions(text: &str, word: &str) -> bool {
    if word.len() > 2 { text.contains(word) } else { words(text).any(|it| it == word) }
}

pub(super) fn capabilities() -> Vec<Capability> {
    let description = "Finds capabilities that you may call by words, the best fit first.";
    let search = Capability::new(CapabilityKind::Read, "catalog.search", description, BASIC, find);
    vec![search.described(|about| about.category = ALWAYS_SELECTED.into())]
}

async fn find(call: Call, input: SearchCatalog) -> Result<Matches, Fault> {
    let SearchCatalog { query, document, category, kind, limit } = input;
    let (funnel, grant) = (call.funnel(), &call.caller().grant);
    let mut catalog = match document.as_deref().or(call.document_name()) {
        Some(document) => funnel.catalog_of(grant, document)?,
        None => funnel.catalog(grant),
    };
    catalog.retain(|it| {
        kind.is_none_or(|kind| kind == it.kind)
            && category.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(&it.category))
    });
    let mut ranked = rank(catalog, &query);
    ranked.retain(|(score, _)| *score > 0 || query.trim().is_empty());
    let total = ranked.len();
    let matches = ranked.into_iter().take(limit.unwrap_or(10)).map(|(score, it)| {
        let Descriptor { id, title, description, category, kind, input_json_schema, .. } = it;
        Match { id, title, description, category, kind, score, input_json_schema }
    });
    Ok(Matches { matches: matches.collect(), total })
}
