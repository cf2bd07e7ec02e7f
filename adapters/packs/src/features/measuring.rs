//! Lengths, areas and distances.

use geo::{Area, CoordsIter, Distance, Euclidean, Geometry};
use geojson::GeometryValue;
use sar_protocols::Fault;
use sar_runtime::funnel::Capability;

use super::{
    Feature, Map,
    finding::Sample,
    maths::{
        earth::{self, Outline, require_measurable, ring_area},
        parts::{Parts, Rings, gap, xy},
        shape::{as_lines, bounds, each_part, flaw},
        space::{Space, Unit},
    },
    survey,
};
use crate::{
    Props,
    entities::{Bbox, Entity, Id},
    input, output,
    search::{Filter, Searchable, one_of},
};

input! {
    struct One {
        id: Id,
    }

    struct Between {
        a: Place,
        b: Place,
    }

    /// A feature's id, or [x, y].
    #[serde(untagged)]
    enum Place { Feature(Id), Point([f64; 2]) }

    struct Nearest {
        /// The feature to measure from, which is left out of the result.
        id: Option<Id>,
        /// [x, y], instead of id.
        point: Option<[f64; 2]>,
        /// How many to give: 1 by default.
        #[schemars(range(min = 1, max = 1000))]
        k: Option<usize>,
        /// Properties that they must have.
        props_equals: Option<Props>,
    }
}

output! {
    struct Length {
        length: f64,
        unit: Unit,
    }

    struct Surface {
        area: f64,
        /// m2, or local2 for the square of the coordinates' unit.
        unit: &'static str,
    }

    struct Apart {
        distance: f64,
        unit: Unit,
    }

    struct Neighbours {
        /// The nearest first.
        features: Vec<Neighbour>,
        unit: Unit,
    }

    struct Neighbour {
        #[serde(flatten)]
        feature: Sample,
        distance: f64,
    }
}

pub fn capabilities() -> Vec<Capability> {
    let metric =
        |what: &str| format!("{what} On longitude and latitude it is geodesic, in metres.");
    let all = [
        survey(
            "measure.length",
            &metric("Gives a line's length, or a polygon's perimeter with that of its holes."),
            length,
        ),
        survey(
            "measure.area",
            "Gives a polygon's area less its holes; other shapes have 0. On longitude and latitude \
             it is geodesic, in square metres.",
            area,
        ),
        survey(
            "spatial.distance",
            &metric("Gives the shortest distance between two shapes, which is 0 if they meet."),
            distance,
        ),
        survey(
            "spatial.nearest",
            &metric("Finds the k features with the shortest distance to a feature or a point."),
            nearest,
        ),
    ];
    all.map(|it| it.tagged(&["measure"])).into()
}

fn measurable(space: Space, feature: &Feature) -> Result<Geometry, Fault> {
    if space == Space::LonLat {
        require_measurable(feature)?;
    }
    space.valid_shape(feature)
}

fn length(map: &Map, space: Space, One { id }: One) -> Result<Length, Fault> {
    let feature = map.entities().require(&id)?;
    measurable(space, feature)?;
    let measure = if space == Space::LonLat { earth::distance } else { gap };
    let edges = feature.parts().paths().flat_map(|path| path.windows(2));
    let length = edges.fold(0.0, |sum, edge| sum + measure(xy(&edge[0]), xy(&edge[1])));
    Ok(Length { length, unit: space.unit() })
}

fn area(map: &Map, space: Space, One { id }: One) -> Result<Surface, Fault> {
    let feature = map.entities().require(&id)?;
    let shape = measurable(space, feature)?;
    let geodesic =
        |rings: &Rings| ring_area(&rings[0]) - rings[1..].iter().map(ring_area).sum::<f64>();
    let area = match feature.parts() {
        Parts::Polygons(all) if space == Space::LonLat => all.iter().map(geodesic).sum(),
        _ => shape.unsigned_area(),
    };
    Ok(Surface { area, unit: if space == Space::Local { "local2" } else { "m2" } })
}

fn shape_of(map: &Map, space: Space, place: &Place) -> Result<Geometry, Fault> {
    match place {
        Place::Feature(id) => measurable(space, map.entities().require(id)?),
        Place::Point(point) => space.given("point", GeometryValue::new_point(*point)),
    }
}

/// Measures from one shape to any number of others.
enum Ruler {
    Flat(Geometry),
    Round(Outline),
}

impl Ruler {
    fn new(space: Space, from: Geometry) -> Result<Self, Fault> {
        Ok(if space == Space::LonLat { Self::Round(Outline::of(&from)?) } else { Self::Flat(from) })
    }

    fn to(&self, shape: &Geometry) -> Result<f64, Fault> {
        match self {
            Self::Flat(from) => Ok(Euclidean.distance(from, shape)),
            Self::Round(from) => Ok(from.distance(&Outline::of(shape)?)),
        }
    }

    fn at_least(&self, a: Bbox, b: Bbox) -> f64 {
        let apart = |axis: usize| (a[axis] - b[axis + 2]).max(b[axis] - a[axis + 2]).max(0.0);
        match self {
            Self::Flat(_) => apart(0).hypot(apart(1)),
            Self::Round(_) => earth::least_distance(a, b),
        }
    }
}

fn distance(map: &Map, space: Space, Between { a, b }: Between) -> Result<Apart, Fault> {
    let distance = Ruler::new(space, shape_of(map, space, &a)?)?.to(&shape_of(map, space, &b)?)?;
    Ok(Apart { distance, unit: space.unit() })
}

fn nearest(map: &Map, space: Space, input: Nearest) -> Result<Neighbours, Fault> {
    let from = match (&input.id, input.point) {
        (Some(id), None) => shape_of(map, space, &Place::Feature(id.clone()))?,
        (None, Some(point)) => shape_of(map, space, &Place::Point(point))?,
        _ => return Err(one_of("id and point")),
    };
    let starts: Vec<_> = each_part(&from).iter().filter_map(|it| it.coords_iter().next()).collect();
    let (around, ruler) = (bounds(&from).unwrap_or_default(), Ruler::new(space, from)?);
    let found = Filter { props_equals: input.props_equals, ..Filter::default() }.find(map)?;
    let others = found.into_iter().filter(|it| Some(&it.id) != input.id.as_ref());
    let mut others: Vec<_> =
        others.filter_map(|it| Some((ruler.at_least(around, it.extent()?), it))).collect();
    others.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (k, mut best) = (input.k.unwrap_or(1), Vec::<(f64, &Feature)>::new());
    for (at_least, feature) in others {
        if best.len() == k && best[k - 1].0 < at_least {
            break;
        }
        map.call().check_cancelled()?;
        space.check(feature)?;
        let shape = space.shape(feature);
        // One invalid shape must not stop the search, so it goes by its edges.
        let distance = match flaw(&shape) {
            None => ruler.to(&shape)?,
            Some(_) if starts.iter().any(|it| space.encloses(&shape, *it)) => 0.0,
            Some(_) => ruler.to(&as_lines(&shape))?,
        };
        let place = best.partition_point(|(other, it)| (*other, &it.id) < (distance, &feature.id));
        best.insert(place, (distance, feature));
        best.truncate(k);
    }
    let features =
        best.into_iter().map(|(distance, it)| Neighbour { feature: Sample::of(it), distance });
    Ok(Neighbours { features: features.collect(), unit: space.unit() })
}
