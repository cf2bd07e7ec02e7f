//! Queries by place and by properties. Each names its matches as a set.

use geo::{BoundingRect, Geometry, Line, MultiPolygon, PreparedGeometry, Rect, Relate, Translate};
use sar_protocols::Fault;
use sar_runtime::funnel::Capability;

use super::{
    Feature, Features, Map,
    maths::{
        parts::{close, path_of, polygons},
        shape::{as_points, bounds, each_part, flaw},
        space::{Options, Space},
    },
    survey,
};
use crate::{
    Props,
    entities::{Bbox, Entity, Id},
    features::feature::MAX_ORDINATE,
    input, output,
    props::Condition,
    search::{Filter, Found, Logic, Searchable, ids_of, in_order, inverted_box, one_of},
};

const SAMPLES: usize = 10;

input! {
    struct Query {
        /// Ids that do not exist match nothing.
        ids: Option<Vec<Id>>,
        /// Properties that must have exactly these values.
        props_equals: Option<Props>,
        /// [minX, minY, maxX, maxY]: features whose shape meets this box.
        bbox: Option<Bbox>,
        /// Conditions on properties.
        #[serde(default)]
        r#where: Vec<Condition>,
        /// Whether all conditions of `where` must hold (and, the default) or one (or).
        logic: Option<Logic>,
        /// How many matches to skip before the samples.
        #[serde(default)]
        offset: usize,
        /// How many samples to give: 10 by default.
        #[schemars(range(max = 1000))]
        limit: Option<usize>,
    }

    struct Within {
        /// [minX, minY, maxX, maxY]
        bbox: Option<Bbox>,
        /// A polygon, instead of bbox.
        container_id: Option<Id>,
    }

    struct Region {
        /// The [x, y] of the area's corners.
        ring: Vec<[f64; 2]>,
        /// intersects (the default) takes all that meets the area, contains what is wholly in it.
        predicate: Option<Predicate>,
    }

    enum Predicate { Intersects, Contains }
}

output! {
    pub struct Matches {
        /// Stands for all matches in a `target`.
        set_id: String,
        count: usize,
        /// The first matches, in the order of their ids. document.get gives whole features.
        samples: Vec<Sample>,
        has_more: bool,
        crs: String,
    }

    pub struct Sample {
        id: Id,
        r#type: Option<&'static str>,
        bbox: Option<Bbox>,
        props: Props,
    }
}

pub fn capabilities() -> Vec<Capability> {
    let all = [
        survey(
            "features.query",
            "Finds the features that pass all given filters. Gives their count, a few samples, and \
             a setId by which other calls can act on all of them.",
            query,
        ),
        survey(
            "spatial.within",
            "Finds the features whose whole shape lies in a box or a polygon, its edge included and \
             its holes not. Gives a setId, their count and samples.",
            within,
        ),
        survey(
            "region.select",
            "Finds the features that meet an area, or lie wholly in it. Gives a setId, their count \
             and samples. The shared selection does not change.",
            region,
        ),
    ];
    all.map(|it| it.tagged(&["find", "search", "filter", "select"])).into()
}

impl Matches {
    pub fn of(map: &Map, found: &Found<Features>) -> Self {
        Self::page(map, found, 0, SAMPLES)
    }

    fn page(map: &Map, found: &Found<Features>, offset: usize, limit: usize) -> Self {
        let samples: Vec<_> =
            found.iter().skip(offset).take(limit).map(|it| Sample::of(it)).collect();
        Self {
            set_id: map.name_set(ids_of(found)),
            count: found.len(),
            has_more: found.len().saturating_sub(offset) > samples.len(),
            samples,
            crs: Options::of(map).crs(),
        }
    }
}

impl Sample {
    pub fn of(feature: &Feature) -> Self {
        let (id, props) = (feature.id.clone(), feature.props.clone());
        Self { id, r#type: feature.kind(), bbox: feature.extent(), props }
    }
}

/// A valid shape to search in.
pub struct Area {
    space: Space,
    shape: Geometry,
}

impl Area {
    /// On longitude and latitude, a box whose west is above its east spans the antimeridian.
    pub fn of_box(space: Space, bbox: Bbox) -> Result<Self, Fault> {
        let [mut left, bottom, mut right, top] =
            bbox.map(|it| it.clamp(-MAX_ORDINATE, MAX_ORDINATE));
        if space == Space::LonLat && left > right {
            right += 360.0;
        } else if space == Space::LonLat && right - left >= 360.0 {
            (left, right) = (-720.0, 720.0);
        }
        if left > right || bottom > top {
            return Err(inverted_box());
        }
        let (low, high) = ((left, bottom), (right, top));
        let is_thin = left == right || bottom == top;
        let shape = if is_thin { Line::new(low, high).into() } else { Rect::new(low, high).into() };
        Ok(Self { space, shape })
    }

    pub fn meeting<'a>(
        &self,
        map: &'a Map,
        among: Option<Found<'a, Features>>,
    ) -> Result<Found<'a, Features>, Fault> {
        let mut found = among.unwrap_or_else(|| self.candidates(map));
        found.retain(|it| self.space.meet(&self.shape, &self.space.shape(it)));
        map.call().check_cancelled().map(|()| found)
    }

    fn holding<'a>(&self, map: &'a Map) -> Found<'a, Features> {
        let [left, bottom, right, top] = bounds(&self.shape).unwrap_or_default();
        let is_box = !matches!(self.shape, Geometry::MultiPolygon(_));
        let prepared = (!is_box).then(|| PreparedGeometry::from(&self.shape));
        let holds = |part: Geometry| {
            bounds(&part).is_some_and(|it| {
                left <= it[0] && bottom <= it[1] && it[2] <= right && it[3] <= top
            }) && prepared.as_ref().is_none_or(|area| area.relate(&part).is_covers())
        };
        let mut found = self.candidates(map);
        found.retain(|feature| {
            let shape = self.space.shape(feature);
            // An invalid shape has no inside to speak of, so it goes by its positions.
            let shape = if is_box || flaw(&shape).is_none() { shape } else { as_points(&shape) };
            let is_held =
                |part: &Geometry| self.space.turns().iter().any(|x| holds(part.translate(*x, 0.0)));
            shape.bounding_rect().is_some() && each_part(&shape).iter().all(is_held)
        });
        found
    }

    fn candidates<'a>(&self, map: &'a Map) -> Found<'a, Features> {
        let [left, bottom, right, top] = bounds(&self.shape).unwrap_or_default();
        in_order(map.near(self.space.turns().iter().map(|x| [left + x, bottom, right + x, top])))
    }
}

fn query(map: &Map, _: Space, query: Query) -> Result<Matches, Fault> {
    let Query { ids, props_equals, bbox, r#where, logic, offset, limit } = query;
    let found = Filter { ids, props_equals, bbox, r#where, logic }.find(map)?;
    Ok(Matches::page(map, &found, offset, limit.unwrap_or(SAMPLES)))
}

fn within(
    map: &Map,
    space: Space,
    Within { bbox, container_id }: Within,
) -> Result<Matches, Fault> {
    let area = match (bbox, &container_id) {
        (Some(bbox), None) => Area::of_box(space, bbox)?,
        (None, Some(id)) => {
            let container = map.entities().require(id)?;
            let area = MultiPolygon::try_from(space.valid_shape(container)?);
            Area { space, shape: area.map_err(|_| container.is_not("a polygon"))?.into() }
        }
        _ => return Err(one_of("bbox and containerId")),
    };
    let mut found = area.holding(map);
    found.retain(|it| Some(&it.id) != container_id.as_ref());
    Ok(Matches::of(map, &found))
}

fn region(map: &Map, space: Space, Region { ring, predicate }: Region) -> Result<Matches, Fault> {
    let mut ring = path_of(ring);
    close(&mut ring);
    let ring = Feature::new("ring".into(), polygons(vec![vec![ring]]), Props::default());
    space.require_flat(&ring)?;
    let area = Area { space, shape: space.valid_shape(&ring)? };
    let found = match predicate {
        Some(Predicate::Contains) => area.holding(map),
        _ => area.meeting(map, None)?,
    };
    Ok(Matches::of(map, &found))
}
