//! Three-way merging, with the geometry and each property as one field.

use std::sync::Arc;

use crate::{Props, features::Feature, props::same};

pub type State = Option<Arc<Feature>>;

/// Fails with what both sides have changed in different ways.
pub fn merge(base: &State, mine: &State, theirs: &State) -> Result<State, Vec<String>> {
    if let Some(whole) = pick(base, mine, theirs, PartialEq::eq) {
        return Ok(whole.clone());
    }
    let (base, mine, theirs) = match (base, mine, theirs) {
        (Some(base), Some(mine), Some(theirs)) => (base, mine, theirs),
        (None, ..) => return Err(vec!["added on both sides".into()]),
        (_, None, _) => return Err(vec!["deleted here, changed at the source".into()]),
        _ => return Err(vec!["changed here, deleted at the source".into()]),
    };
    let (mut props, mut clashes) = (Props::default(), Vec::new());
    let own_keys = mine.props.0.keys().filter(|key| !theirs.props.0.contains_key(*key));
    for key in theirs.props.0.keys().chain(own_keys) {
        let [base, mine, theirs] = [base, mine, theirs].map(|it| it.props.0.get(key));
        match pick(&base, &mine, &theirs, |a, b| a.zip(*b).map_or(a == b, |(a, b)| same(a, b))) {
            Some(value) => props.0.extend(value.map(|it| (key.clone(), it.clone()))),
            None => clashes.push(format!("props.{key}")),
        }
    }
    let [base, ours, others] = [base, mine, theirs].map(|it| (&it.geometry, &it.imported));
    match pick(&base, &ours, &others, PartialEq::eq) {
        Some(&(geometry, imported)) if clashes.is_empty() => {
            let (id, geometry, imported) = (mine.id.clone(), geometry.clone(), imported.clone());
            Ok(Some(Arc::new(Feature { id, geometry, props, imported })))
        }
        Some(_) => Err(clashes),
        None => Err([vec!["geometry".into()], clashes].concat()),
    }
}

fn pick<'a, T>(
    base: &T,
    mine: &'a T,
    theirs: &'a T,
    equal: impl Fn(&T, &T) -> bool,
) -> Option<&'a T> {
    if equal(mine, base) || equal(mine, theirs) {
        Some(theirs)
    } else {
        equal(theirs, base).then_some(mine)
    }
}
