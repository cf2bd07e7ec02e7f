//! Overviews of a whole document.

use std::collections::BTreeMap;

use sar_protocols::{Fault, api::Nothing};
use sar_runtime::{documents::StateEngine, funnel::Capability};
use serde_json::Value;

use super::{
    Map,
    finding::Matches,
    maths::{
        parts::{both, middle_of},
        shape::flaw,
        space::Space,
    },
    survey,
};
use crate::{
    entities::{Bbox, Entity, Id},
    input, output,
    search::{Found, Searchable},
};

const MAX_PROBLEMS: usize = 100;
const JUMP: &str = "has an edge over more than 180 degrees of longitude, which crosses the \
    antimeridian here and goes the long way in RFC 7946: cut it there, or add positions along it";

input! {
    struct Summarise {
        /// Cells along each side: 4 by default.
        #[schemars(range(min = 2, max = 16))]
        grid: Option<usize>,
        /// A cell whose features you want as a set.
        cell: Option<Place>,
    }

    /// Counted from 0, from the least y and the least x.
    struct Place {
        row: usize,
        col: usize,
    }
}

output! {
    struct Fields {
        /// Of the document's features.
        count: usize,
        fields: Vec<Field>,
    }

    struct Field {
        name: String,
        /// The commonest type besides null.
        r#type: &'static str,
        /// How many features have each type.
        types: BTreeMap<&'static str, usize>,
    }

    struct Validity {
        valid: bool,
        /// Of all problems.
        count: usize,
        /// The first 100.
        issues: Vec<Problem>,
    }

    struct Problem {
        id: Id,
        /// Absent when it is about the geometry.
        #[serde(skip_serializing_if = "Option::is_none")]
        field: Option<String>,
        message: String,
    }

    struct Summary {
        bbox: Option<Bbox>,
        grid: usize,
        /// Of the features that have a geometry.
        count: usize,
        /// Those that are not empty.
        cells: Vec<Cell>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cell: Option<Matches>,
    }

    struct Cell {
        row: usize,
        col: usize,
        count: usize,
        bbox: Bbox,
    }
}

pub fn capabilities() -> Vec<Capability> {
    vec![
        survey(
            "props.schema",
            "Lists the properties that features have, with their types.",
            schema,
        )
        .tagged(&["fields", "attributes", "columns"]),
        survey(
            "features.validate",
            "Lists invalid geometries, edges that jump over the antimeridian, and properties whose \
             type is not the commonest for their name.",
            validate,
        )
        .tagged(&["check", "quality"]),
        survey(
            "spatial.summary",
            "Lays a grid over all features and counts them by the cell that holds the middle of \
             their bounding box. With cell, also gives that cell's features as a set.",
            summary,
        )
        .tagged(&["overview", "density", "grid"]),
    ]
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn fields(map: &Map) -> Vec<Field> {
    let mut counts = BTreeMap::<&String, BTreeMap<_, usize>>::new();
    for (name, value) in map.entities().iter().flat_map(|it| &it.props.0) {
        *counts.entry(name).or_default().entry(type_of(value)).or_default() += 1;
    }
    let fields = counts.into_iter().map(|(name, types)| {
        let commonest = types.iter().rev().max_by_key(|(kind, count)| (**kind != "null", **count));
        Field { name: name.clone(), r#type: commonest.map_or("null", |it| *it.0), types }
    });
    fields.collect()
}

fn schema(map: &Map, _: Space, Nothing {}: Nothing) -> Result<Fields, Fault> {
    Ok(Fields { count: map.entity_count(), fields: fields(map) })
}

fn validate(map: &Map, space: Space, Nothing {}: Nothing) -> Result<Validity, Fault> {
    let usual: BTreeMap<_, _> = fields(map).into_iter().map(|it| (it.name, it.r#type)).collect();
    let mut issues = Vec::new();
    for feature in map.entities().iter() {
        map.call().check_cancelled()?;
        let problem = |field, message| Problem { id: feature.id.clone(), field, message };
        let misplaced = space.check(feature).err().map(|fault| fault.message);
        issues
            .extend(misplaced.or_else(|| flaw(&space.shape(feature))).map(|it| problem(None, it)));
        issues.extend(space.has_jump(feature).then(|| problem(None, JUMP.into())));
        let odd = feature
            .props
            .0
            .iter()
            .filter(|(name, it)| !it.is_null() && type_of(it) != usual[*name]);
        issues.extend(odd.map(|(name, value)| {
            problem(
                Some(name.clone()),
                format!("has the type {}, and mostly {}", type_of(value), usual[name]),
            )
        }));
    }
    let count = issues.len();
    issues.truncate(MAX_PROBLEMS);
    Ok(Validity { valid: count == 0, count, issues })
}

fn summary(map: &Map, _: Space, Summarise { grid, cell }: Summarise) -> Result<Summary, Fault> {
    let grid = grid.unwrap_or(4);
    if cell.as_ref().is_some_and(|it| it.row.max(it.col) >= grid) {
        return Err(Fault::invalid(
            "the cell is outside the grid",
            "Count rows and columns from 0.",
        ));
    }
    let placed: Vec<_> = map.entities().iter().filter_map(|it| Some((it.extent()?, it))).collect();
    let bbox = placed.iter().map(|(extent, _)| *extent).reduce(both);
    let [left, bottom, right, top] = bbox.unwrap_or_default();
    let (width, height) = ((right - left) / grid as f64, (top - bottom) / grid as f64);
    let mut filled = BTreeMap::<_, Found<super::Features>>::new();
    for (extent, feature) in &placed {
        let middle = middle_of(*extent);
        let place = [(middle.y - bottom) / height, (middle.x - left) / width];
        filled.entry(place.map(|it| (it as usize).min(grid - 1))).or_default().push(*feature);
    }
    let cells = filled.iter().map(|(&[row, col], features)| {
        let (x, y) = (left + col as f64 * width, bottom + row as f64 * height);
        Cell { row, col, count: features.len(), bbox: [x, y, x + width, y + height] }
    });
    let cell =
        cell.map(|it| Matches::of(map, filled.get(&[it.row, it.col]).unwrap_or(&Vec::new())));
    Ok(Summary { bbox, grid, count: placed.len(), cells: cells.collect(), cell })
}
