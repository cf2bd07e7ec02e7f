//! Stored coordinates as shapes to compute with. Longitudes run on over the antimeridian.

use geo::{
    BoundingRect, Contains, Coord, CoordsIter, Geometry, Intersects, Line, LineString, LinesIter,
    MultiLineString, MultiPoint, MultiPolygon, Point, Polygon, Rect, Relate, RemoveRepeatedPoints,
    Translate, Validation,
};
use geojson::{GeometryValue, Position};
use rstar::{
    RTree, RTreeObject,
    primitives::{GeomWithData, Rectangle},
};
use sar_protocols::Fault;

use super::{
    parts::{Parts, Rings, xy},
    space::Space,
};
use crate::{
    Props,
    entities::{Bbox, Entity},
    features::Feature,
};

impl Space {
    /// A multi-point, multi-line or multi-polygon, which may be empty or invalid.
    pub fn shape(self, feature: &Feature) -> Geometry {
        match feature.parts() {
            Parts::Points(points) => MultiPoint::from_iter(points.iter().map(xy)).into(),
            Parts::Lines(lines) => {
                MultiLineString::from_iter(lines.iter().map(|it| self.line(it))).into()
            }
            Parts::Polygons(all) => self.polygons(all).into(),
        }
    }

    /// Refuses a feature that is malformed, empty or invalid.
    pub fn valid_shape(self, feature: &Feature) -> Result<Geometry, Fault> {
        let hint = "Correct its coordinates. features.validate lists all such features.";
        feature.check().map_err(|problem| feature.fault(&problem, "Correct it."))?;
        self.check(feature)?;
        let shape = self.shape(feature);
        match flaw(&shape) {
            Some(flaw) => Err(feature.fault(&format!("is not a valid shape: {flaw}"), hint)),
            None if shape.coords_count() == 0 => Err(feature.fault("has no geometry", hint)),
            None => Ok(shape),
        }
    }

    /// As [`Self::valid_shape`], for what a call's input has under `key`.
    pub fn given(self, key: &str, shape: GeometryValue) -> Result<Geometry, Fault> {
        self.valid_shape(&Feature::new(key.into(), shape, Props::default()))
    }

    /// A polygon feature that is to be cut or joined.
    pub fn editable_polygons(self, feature: &Feature) -> Result<&[Rings], Fault> {
        let Parts::Polygons(all) = feature.parts() else { return Err(feature.is_not("a polygon")) };
        self.require_flat(feature)?;
        self.valid_shape(feature).map(|_| all)
    }

    pub fn line(self, path: &[Position]) -> LineString {
        let (mut turned, mut last) = (0.0, None::<Coord>);
        let places = path.iter().map(xy).map(|place| {
            if let Some(last) = last.replace(place).filter(|last| self.jumps(*last, place)) {
                turned += turns_between(place.x, last.x);
            }
            Coord { x: place.x + turned, ..place }
        });
        places.collect::<LineString>().remove_repeated_points()
    }

    pub fn polygons(self, all: &[Rings]) -> MultiPolygon {
        all.iter().map(|rings| self.polygon(rings)).collect()
    }

    pub fn polygon(self, rings: &Rings) -> Polygon {
        let mut rings = rings.iter().map(|ring| self.ring(ring));
        let shell = rings.next().unwrap_or_else(LineString::empty);
        let middle = |ring: &LineString| ring.bounding_rect().map_or(0.0, |it| it.center().x);
        let around = middle(&shell);
        let holes = rings.map(|hole| match turns_between(middle(&hole), around) {
            turns if self == Self::LonLat && turns != 0.0 => hole.translate(turns, 0.0),
            _ => hole,
        });
        Polygon::new(shell, holes.collect())
    }

    /// One that goes round a pole is closed over it.
    fn ring(self, path: &[Position]) -> LineString {
        let mut ring = self.line(path);
        if let [first, .., last] = ring.0[..]
            && (first.x - last.x).abs() > 180.0
        {
            let y = 90f64.copysign(ring.coords().map(|it| it.y).sum());
            ring.0.extend([Coord { x: last.x, y }, Coord { x: first.x, y }, first]);
        }
        ring
    }

    /// By the even-odd rule, which gives an invalid polygon an inside too.
    pub fn encloses(self, shape: &Geometry, place: Coord) -> bool {
        let Geometry::MultiPolygon(all) = shape else { return false };
        self.turns().iter().any(|turn| {
            let is_crossed = |it: &Line| {
                (it.start.y > place.y) != (it.end.y > place.y)
                    && place.x + turn < it.start.x + (place.y - it.start.y) / it.dy() * it.dx()
            };
            all.iter().any(|it| it.lines_iter().filter(is_crossed).count() % 2 == 1)
        })
    }

    pub fn meet(self, a: &Geometry, b: &Geometry) -> bool {
        let (Some(box_a), Some(box_b)) = (a.bounding_rect(), b.bounding_rect()) else {
            return false;
        };
        self.turns().iter().any(|turn| {
            box_a.intersects(&box_b.translate(*turn, 0.0)) && a.intersects(&b.translate(*turn, 0.0))
        })
    }
}

/// The whole turns that bring the longitude `x` nearest to `near`.
pub fn turns_between(x: f64, near: f64) -> f64 {
    ((near - x) / 360.0).round() * 360.0
}

pub fn flaw(shape: &Geometry) -> Option<String> {
    let Geometry::MultiPolygon(all) = shape else {
        return shape.check_validation().err().map(|flaw| flaw.to_string());
    };
    if let Some(flaw) = all.iter().find_map(|it| without_plain_holes(it).check_validation().err()) {
        return Some(flaw.to_string());
    }
    // The library would relate every pair, which takes minutes for a country's islands.
    let boxes: Vec<_> = all.iter().filter_map(|it| Some((it.bounding_rect()?, it))).collect();
    let mut pairs =
        boxes.iter().enumerate().flat_map(|(at, a)| boxes[..at].iter().map(move |b| (a, b)));
    let overlap = pairs.any(|((box_a, a), (box_b, b))| {
        box_a.intersects(box_b)
            && !a.relate(*b).matches("F***F****").unwrap_or(false)
            && !a.relate(*b).matches("F***0****").unwrap_or(false)
    });
    overlap.then(|| "two of its parts overlap or share an edge".into())
}

/// The library would relate every pair of holes. So those that are valid, lie inside and touch
/// nothing are emptied, which makes it skip them and leaves the others their numbers.
fn without_plain_holes(polygon: &Polygon) -> Polygon {
    if polygon.interiors().len() < 2 {
        return polygon.clone();
    }
    let filled = |ring: &LineString| Polygon::new(ring.clone(), vec![]);
    let boxed = |it: Rect| Rectangle::from_corners(<[f64; 2]>::from(it.min()), it.max().into());
    let shell = filled(polygon.exterior());
    let holes: Vec<_> = polygon.interiors().iter().map(filled).collect();
    let rim = shell.exterior().lines().map(|it| GeomWithData::new(boxed(it.bounding_rect()), it));
    let places = holes.iter().enumerate();
    let places =
        places.filter_map(|(at, it)| Some(GeomWithData::new(boxed(it.bounding_rect()?), at)));
    let (rim, places) = (RTree::bulk_load(rim.collect()), RTree::bulk_load(places.collect()));
    let mut kept = polygon.interiors().to_vec();
    for place in places.iter() {
        let (hole, around) = (&holes[place.data], place.envelope());
        let mut others = places.locate_in_envelope_intersecting(around);
        if hole.is_valid()
            && shell.contains(&hole.exterior()[0])
            && !rim.locate_in_envelope_intersecting(around).any(|it| hole.intersects(&it.data))
            && !others.any(|it| it.data != place.data && hole.intersects(&holes[it.data]))
        {
            kept[place.data].0.clear();
        }
    }
    Polygon::new(polygon.exterior().clone(), kept)
}

pub fn bounds(shape: &Geometry) -> Option<Bbox> {
    shape.bounding_rect().map(|it| [it.min().x, it.min().y, it.max().x, it.max().y])
}

pub fn each_part(shape: &Geometry) -> Vec<Geometry> {
    match shape {
        Geometry::MultiPoint(all) => all.iter().copied().map(Into::into).collect(),
        Geometry::MultiLineString(all) => all.iter().cloned().map(Into::into).collect(),
        Geometry::MultiPolygon(all) => all.iter().cloned().map(Into::into).collect(),
        single => vec![single.clone()],
    }
}

/// A point is an edge of no length.
pub fn edges(shape: &Geometry) -> Vec<Line> {
    match shape {
        Geometry::MultiLineString(all) => all.lines_iter().collect(),
        Geometry::MultiPolygon(all) => all.lines_iter().collect(),
        points => points.coords_iter().map(|it| Line::new(it, it)).collect(),
    }
}

pub fn as_points(shape: &Geometry) -> Geometry {
    MultiPoint::from_iter(shape.coords_iter().map(Point::from)).into()
}

/// Its lines or rings, which can be measured to even where the shape is invalid.
pub fn as_lines(shape: &Geometry) -> Geometry {
    let mut paths: Vec<LineString> = match shape {
        Geometry::MultiLineString(all) => all.0.clone(),
        Geometry::MultiPolygon(all) => all.iter().flat_map(rings).cloned().collect(),
        points => return points.clone(),
    };
    paths.iter_mut().filter(|it| it.0.len() == 1).for_each(|it| it.0.push(it.0[0]));
    MultiLineString(paths).into()
}

fn rings(polygon: &Polygon) -> impl Iterator<Item = &LineString> {
    [polygon.exterior()].into_iter().chain(polygon.interiors())
}

pub fn map_paths<E>(
    shape: &Geometry,
    change: impl Fn(&LineString) -> Result<LineString, E>,
) -> Result<Geometry, E> {
    let polygon = |it: &Polygon| {
        let holes = it.interiors().iter().map(&change).collect::<Result<_, E>>()?;
        Ok(Polygon::new(change(it.exterior())?, holes))
    };
    Ok(match shape {
        Geometry::MultiLineString(all) => {
            MultiLineString(all.iter().map(&change).collect::<Result<_, E>>()?).into()
        }
        Geometry::MultiPolygon(all) => {
            MultiPolygon(all.iter().map(polygon).collect::<Result<_, E>>()?).into()
        }
        points => points.clone(),
    })
}
