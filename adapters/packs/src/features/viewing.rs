//! The view and the selection, which all who look at a document share.

use sar_protocols::{Fault, api::Nothing};
use sar_runtime::funnel::Capability;

use super::{
    Features, Map,
    feature::MAX_ORDINATE,
    finding::Matches,
    maths::{
        parts::{both, middle_of},
        shape::{bounds, each_part, turns_between},
        space::Space,
    },
    survey,
};
use crate::{
    editing::CENTER,
    entities::{Bbox, Entity, Id},
    input, output,
    search::{Found, Searchable, chosen, ids_of, inverted_box, one_of},
    targeted,
};

/// The note that holds its width and height.
const SIZE: &str = "view.size";
const BASE: &str = "view.base";
const SNAP_GUIDE: &str = "view.snapGuide";
const SELECTION: &str = "selection";
const EQUATOR_METRES: f64 = 40_075_016.686;
const MIN_SIZE: f64 = 1e-12;

input! {
    struct Zoom {
        /// At 0 the view is as wide as the earth, and each level halves it.
        #[schemars(range(min = -20, max = 40))]
        level: Option<f64>,
        /// Levels to go in, or out if negative.
        #[schemars(range(min = -40, max = 40))]
        delta: Option<f64>,
    }

    struct SetBbox {
        /// [minX, minY, maxX, maxY]
        bbox: Bbox,
    }

    struct SetBase {
        #[schemars(length(min = 1, max = 64))]
        name: String,
    }

    struct SnapGuide {
        on: bool,
    }
}

targeted! {
    struct Select {}
}

output! {
    pub struct Viewport {
        pub bbox: Bbox,
        center: [f64; 2],
        zoom: f64,
        base: Option<String>,
        snap_guide: bool,
    }
}

pub fn capabilities() -> Vec<Capability> {
    let all = [
        survey(
            "view.bbox",
            "Tells what the shared view shows. Until it is set, that is all features.",
            |map, _, Nothing {}| Ok(Viewport::of(map)),
        ),
        Capability::annotate("view.setBbox", "Has the shared view show this box.", set_bbox),
        Capability::annotate("view.zoom", "Zooms the shared view to a level, or by a delta.", zoom),
        Capability::annotate(
            "view.setBase",
            "Names the base map that viewers should put behind the features.",
            |map: &Map, SetBase { name }| {
                map.set_note(BASE, &name);
                Ok(Viewport { base: Some(name), ..Viewport::of(map) })
            },
        ),
        Capability::annotate(
            "view.snapGuide",
            "Turns the snapping guides of viewers on or off.",
            |map: &Map, SnapGuide { on }| {
                map.set_note(SNAP_GUIDE, on);
                Ok(Viewport { snap_guide: on, ..Viewport::of(map) })
            },
        ),
        survey(
            "selection.get",
            "Gives the features that are selected in the shared view: a setId, a count and samples.",
            |map, _, Nothing {}| Ok(Matches::of(map, &selection(map))),
        ),
        Capability::annotate(
            "selection.set",
            "Selects features in the shared view, in place of those before. No ids clears it.",
            select,
        ),
    ];
    all.map(|it| it.tagged(&["view", "map"])).into()
}

impl Viewport {
    pub fn of(map: &Map) -> Self {
        let noted = (map.note::<[f64; 2]>(CENTER), map.note::<[f64; 2]>(SIZE));
        if let (Some(center), Some(size)) = noted {
            return Self::new(map, center, size);
        }
        let world =
            if Space::of(map) == Space::LonLat { [-180.0, -90.0, 180.0, 90.0] } else { [0.0; 4] };
        let all = map.entities().iter().filter_map(|it| it.extent()).reduce(both);
        let (bbox, margin) = all.map_or((world, 1.0), |bbox| (bbox, 1.1));
        let (width, height) = (bbox[2] - bbox[0], bbox[3] - bbox[1]);
        let least = Some(width.max(height) / 4.0).filter(|it| *it > 0.0).unwrap_or(1.0);
        let size = [width, height].map(|it| it.max(least) * margin);
        Self::new(map, noted.0.unwrap_or(middle_of(bbox).into()), noted.1.unwrap_or(size))
    }

    fn new(map: &Map, center: [f64; 2], size: [f64; 2]) -> Self {
        let center @ [x, y] = center.map(|it| it.clamp(-MAX_ORDINATE, MAX_ORDINATE));
        let [width, height] = size.map(|it| it.clamp(MIN_SIZE, MAX_ORDINATE));
        let world = if Space::of(map) == Space::LonLat { 360.0 } else { EQUATOR_METRES };
        Self {
            bbox: [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0],
            center,
            zoom: (world / width).log2(),
            base: map.note(BASE),
            snap_guide: map.note(SNAP_GUIDE).unwrap_or(false),
        }
    }

    fn set(map: &Map, center: [f64; 2], size: [f64; 2]) -> Self {
        map.set_note(CENTER, center);
        map.set_note(SIZE, size.map(|it| it.clamp(MIN_SIZE, MAX_ORDINATE)));
        Self::new(map, center, size)
    }
}

/// Of the box around them, which may span the antimeridian.
pub fn middle(space: Space, features: &Found<Features>) -> Result<[f64; 2], Fault> {
    let parts = features.iter().flat_map(|it| each_part(&space.shape(it)));
    let boxes: Vec<_> = parts.filter_map(|it| bounds(&it)).collect();
    let nowhere = || Fault::invalid("none of them has a geometry", "Choose others.");
    let plain = boxes.iter().copied().reduce(both).ok_or_else(nowhere)?;
    let turned = boxes.iter().map(|&[west, south, east, north]| {
        let turn = turns_between(west, 180.0);
        [west + turn, south, east + turn, north]
    });
    let is_narrower =
        |it: &Bbox| space == Space::LonLat && it[2] - it[0] < plain[2] - plain[0] - 1.0;
    Ok(match turned.reduce(both).filter(is_narrower).map(middle_of) {
        Some(middle) => [middle.x + turns_between(middle.x, 0.0), middle.y],
        None => middle_of(plain).into(),
    })
}

pub fn selection<'a>(map: &'a Map) -> Found<'a, Features> {
    let ids: Vec<Id> = map.note(SELECTION).unwrap_or_default();
    ids.iter().filter_map(|id| map.entities().get(id)).collect()
}

fn select(map: &Map, Select { ids, target }: Select) -> Result<Matches, Fault> {
    let clears = target.is_none() && ids.as_ref().is_none_or(Vec::is_empty);
    let found = if clears { Vec::new() } else { chosen(map, ids, target)? };
    map.set_note(SELECTION, ids_of(&found));
    Ok(Matches::of(map, &found))
}

fn set_bbox(map: &Map, SetBbox { mut bbox }: SetBbox) -> Result<Viewport, Fault> {
    if Space::of(map) == Space::LonLat && bbox[0] > bbox[2] {
        bbox[2] += 360.0;
    }
    match [bbox[2] - bbox[0], bbox[3] - bbox[1]] {
        size if size.iter().all(|it| *it > 0.0) => {
            Ok(Viewport::set(map, middle_of(bbox).into(), size))
        }
        _ => Err(Fault { message: "bbox must have a width and a height".into(), ..inverted_box() }),
    }
}

fn zoom(map: &Map, Zoom { level, delta }: Zoom) -> Result<Viewport, Fault> {
    let Viewport { bbox: [left, bottom, right, top], center, zoom, .. } = Viewport::of(map);
    let delta = match (level, delta) {
        (Some(level), None) => level - zoom,
        (None, Some(delta)) => delta,
        _ => return Err(one_of("level and delta")),
    };
    Ok(Viewport::set(map, center, [right - left, top - bottom].map(|it| it / delta.exp2())))
}
