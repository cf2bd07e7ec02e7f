//! New features.

use std::f64::consts::TAU;

use geo::{Coord, MultiPolygon, Polygon};
use geojson::{Geometry, GeometryValue};
use sar_protocols::Fault;
use sar_runtime::funnel::Capability;
use serde_json::{Value, json};

use super::{
    Feature, Map, edit,
    maths::{
        buffer::{buffer, require_clear_of_poles},
        earth::{require_measurable, step, wrapped},
        offset::offset,
        parts::{close, lines, path_of, polygons, rings_of},
        space::{Distance, Reach, Space, Unit},
    },
    source::untagged,
};
use crate::{
    Props,
    editing::{Created, Planned, create},
    entities::Id,
    input, output,
    records::NewPoint,
    search::Searchable,
};

input! {
    struct Add {
        #[schemars(length(min = 1))]
        features: Vec<NewPoint>,
    }

    struct Draw {
        #[schemars(length(min = 1))]
        features: Vec<Drawn>,
    }

    struct Drawn {
        /// One is made if you give none.
        id: Option<Id>,
        r#type: Kind,
        /// As in GeoJSON. A Polygon without holes may be just its list of [x, y].
        #[schemars(length(min = 1))]
        coordinates: Vec<Value>,
        #[serde(default)]
        props: Props,
    }

    struct DrawRect {
        id: Option<Id>,
        /// A corner, as [x, y].
        a: [f64; 2],
        /// The opposite corner.
        b: [f64; 2],
        #[serde(default)]
        props: Props,
    }

    struct DrawCircle {
        id: Option<Id>,
        center: [f64; 2],
        radius: Distance,
        /// 64 by default.
        #[schemars(range(min = 8, max = 256))]
        segments: Option<u16>,
        #[serde(default)]
        props: Props,
    }

    struct Buffer {
        #[schemars(length(min = 1))]
        ids: Vec<Id>,
        distance: Distance,
    }

    struct Offset {
        id: Id,
        distance: Distance,
    }
}

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
enum Kind {
    Point,
    MultiPoint,
    LineString,
    MultiLineString,
    Polygon,
    MultiPolygon,
}

output! {
    struct Constructed {
        /// Of what was made, in order.
        ids: Vec<Id>,
        /// The distance as it was understood.
        distance: f64,
        unit: Unit,
    }
}

pub fn capabilities() -> Vec<Capability> {
    vec![
        edit("features.add", "Creates points, and gives their ids. On a map, x is the longitude.", add)
            .tagged(&["create", "point"]),
        edit(
            "features.draw",
            "Creates lines, polygons or other geometries, and gives their ids. Open rings are \
             closed. An invalid shape, such as a ring that crosses itself, is refused.",
            draw,
        )
        .tagged(&["create", "line", "polygon"]),
        edit("features.drawRect", "Creates the upright rectangle between two corners.", rectangle)
            .tagged(&["create", "rectangle", "box"]),
        edit("features.drawCircle", "Creates a polygon whose corners lie on a circle.", circle)
            .tagged(&["create", "circle", "radius"]),
        edit(
            "features.buffer",
            "For each feature, creates a polygon of all within a distance of it, with a copy of its \
             properties. A negative distance gives a shrunken copy of a polygon. Originals stay.",
            buffers,
        )
        .tagged(&["create", "buffer", "zone", "grow", "shrink"]),
        edit(
            "features.offset",
            "Creates a parallel to a line, with a copy of its properties: on its left for a positive \
             distance, on its right for a negative one. Outer bends are round. The original stays.",
            parallel,
        )
        .tagged(&["create", "parallel", "line"]),
    ]
}

pub fn new_id(map: &Map, given: Option<Id>) -> Id {
    given.unwrap_or_else(|| map.new_id("feat").into())
}

fn valid(space: Space, feature: Feature) -> Result<Feature, Fault> {
    space.valid_shape(&feature).map(|_| feature)
}

fn add(map: &Map, _: Space, Add { features }: Add) -> Planned<Created, Feature> {
    create(features.into_iter().map(|NewPoint { id, x, y, props }| {
        Ok(Feature::new(new_id(map, id), GeometryValue::new_point([x, y]), props))
    }))
}

fn draw(map: &Map, space: Space, Draw { features }: Draw) -> Planned<Created, Feature> {
    create(features.into_iter().enumerate().map(
        |(index, Drawn { id, r#type, coordinates, props })| {
            let is_bare = matches!(r#type, Kind::Polygon) && coordinates[0][0].is_number();
            let coordinates = if is_bare { json!([coordinates]) } else { coordinates.into() };
            let geometry = serde_json::from_value::<Geometry>(
                json!({"type": r#type, "coordinates": coordinates}),
            );
            let misfit = |error| {
                Fault::invalid(
                    format!("features[{index}].coordinates: {error}"),
                    "Nest them as in GeoJSON.",
                )
            };
            let mut shape = geometry.map_err(misfit)?.value;
            match &mut shape {
                GeometryValue::Polygon { coordinates } => coordinates.iter_mut().for_each(close),
                GeometryValue::MultiPolygon { coordinates } => {
                    coordinates.iter_mut().flatten().for_each(close)
                }
                _ => {}
            }
            valid(space, Feature::new(new_id(map, id), shape, props))
        },
    ))
}

fn rectangle(
    map: &Map,
    space: Space,
    DrawRect { id, a, b, props }: DrawRect,
) -> Planned<Created, Feature> {
    let (left, bottom, right, top) =
        (a[0].min(b[0]), a[1].min(b[1]), a[0].max(b[0]), a[1].max(b[1]));
    // One edge of that width would be read as going round the other way.
    let is_wide = space == Space::LonLat && right - left >= 180.0;
    let between = [0.25, 0.5, 0.75].map(|share| left + (right - left) * share);
    let along = [&[left][..], if is_wide { &between } else { &[] }, &[right]].concat();
    let (out, back) = (along.iter().map(|x| [*x, bottom]), along.iter().rev().map(|x| [*x, top]));
    let ring = path_of(out.chain(back).chain([[left, bottom]]));
    create([valid(space, Feature::new(new_id(map, id), polygons(vec![vec![ring]]), props))])
}

fn circle(map: &Map, space: Space, input: DrawCircle) -> Planned<Constructed, Feature> {
    let (radius, segments) = (space.size(input.radius)?, input.segments.unwrap_or(64));
    let point = space.given("center", GeometryValue::new_point(input.center))?;
    let corners = (0..segments).map(|index| {
        let angle = TAU * f64::from(index) / f64::from(segments);
        match radius.is_geodesic {
            true => step(input.center.into(), 90.0 - angle.to_degrees(), radius.value),
            false => {
                Coord::from(input.center) + Coord { x: angle.cos(), y: angle.sin() } * radius.value
            }
        }
    });
    let mut parts = vec![Polygon::new(corners.collect(), vec![])];
    if radius.is_geodesic {
        require_clear_of_poles(&point, radius.value)?;
        parts = wrapped(MultiPolygon(parts));
    }
    let shape = polygons(parts.iter().map(rings_of).collect());
    constructed(radius, [valid(space, Feature::new(new_id(map, input.id), shape, input.props))])
}

fn buffers(
    map: &Map,
    space: Space,
    Buffer { ids, distance }: Buffer,
) -> Planned<Constructed, Feature> {
    let reach = space.reach(distance)?;
    let made = ids.iter().map(|id| {
        map.call().check_cancelled()?;
        let (feature, shape) = original(map, space, id, reach)?;
        let area = buffer(&shape, reach).map_err(|fault| about(feature, fault))?;
        derived(map, feature, area.0.is_empty(), polygons(area.iter().map(rings_of).collect()))
    });
    constructed(reach, made)
}

fn parallel(
    map: &Map,
    space: Space,
    Offset { id, distance }: Offset,
) -> Planned<Constructed, Feature> {
    let reach = space.reach(distance)?;
    let (feature, shape) = original(map, space, &id, reach)?;
    let geo::Geometry::MultiLineString(all) = shape else { return Err(feature.is_not("a line")) };
    let mut parts = Vec::new();
    for line in &all {
        parts.extend(
            offset(line, reach)
                .map_err(|fault| about(feature, fault))?
                .into_iter()
                .map(|it| path_of(it.0)),
        );
    }
    constructed(reach, [derived(map, feature, parts.is_empty(), lines(parts))])
}

fn original<'a>(
    map: &'a Map,
    space: Space,
    id: &str,
    reach: Reach,
) -> Result<(&'a Feature, geo::Geometry), Fault> {
    let feature = map.entities().require(id)?;
    if reach.is_geodesic {
        require_measurable(feature)?;
    }
    Ok((feature, space.valid_shape(feature)?))
}

fn about(feature: &Feature, fault: Fault) -> Fault {
    feature.fault(&format!("cannot be taken: {fault}"), &fault.hint)
}

fn derived(
    map: &Map,
    from: &Feature,
    is_empty: bool,
    shape: GeometryValue,
) -> Result<Feature, Fault> {
    match is_empty {
        true => Err(from.fault("comes to nothing at that distance", "Give another distance.")),
        false => Ok(Feature::new(new_id(map, None), shape, untagged(&from.props))),
    }
}

fn constructed(
    Reach { value, unit, .. }: Reach,
    features: impl IntoIterator<Item = Result<Feature, Fault>>,
) -> Planned<Constructed, Feature> {
    create(features)
        .map(|(Created { ids }, diff)| (Constructed { ids, distance: value, unit }, diff))
}
