//! Stored coordinates, with every ordinate that they came with.

use std::slice::{from_mut, from_ref};

use geo::Coord;
use geojson::{GeometryValue, Position};

use crate::entities::Bbox;

pub type Path = Vec<Position>;
pub type Rings = Vec<Path>;

/// A single geometry is a multi-geometry of one part.
#[derive(Clone, Copy)]
pub enum Parts<'a> {
    Points(&'a [Position]),
    Lines(&'a [Path]),
    Polygons(&'a [Rings]),
}

impl<'a> Parts<'a> {
    pub fn of(shape: &'a GeometryValue) -> Self {
        use GeometryValue::*;
        match shape {
            Point { coordinates } => Self::Points(from_ref(coordinates)),
            MultiPoint { coordinates } => Self::Points(coordinates),
            LineString { coordinates } if !coordinates.is_empty() => {
                Self::Lines(from_ref(coordinates))
            }
            MultiLineString { coordinates } => Self::Lines(coordinates),
            Polygon { coordinates } if !coordinates.is_empty() => {
                Self::Polygons(from_ref(coordinates))
            }
            MultiPolygon { coordinates } => Self::Polygons(coordinates),
            _ => Self::Points(&[]),
        }
    }

    /// Its lines or rings.
    pub fn paths(self) -> impl Iterator<Item = &'a Path> {
        let (lines, polygons): (&[Path], &[Rings]) = match self {
            Self::Points(_) => (&[], &[]),
            Self::Lines(lines) => (lines, &[]),
            Self::Polygons(polygons) => (&[], polygons),
        };
        lines.iter().chain(polygons.iter().flatten())
    }
}

pub fn positions(parts: Parts<'_>) -> impl Iterator<Item = &Position> {
    let points = if let Parts::Points(points) = parts { points } else { &[] };
    points.iter().chain(parts.paths().flatten())
}

pub fn each_path(shape: &mut GeometryValue, mut change: impl FnMut(&mut [Position])) {
    use GeometryValue::*;
    match shape {
        Point { coordinates } => change(from_mut(coordinates)),
        MultiPoint { coordinates } | LineString { coordinates } => change(coordinates),
        MultiLineString { coordinates } | Polygon { coordinates } => {
            coordinates.iter_mut().for_each(|path| change(path))
        }
        MultiPolygon { coordinates } => coordinates.iter_mut().flatten().for_each(|it| change(it)),
        GeometryCollection { .. } => {}
    }
}

pub fn lines(mut parts: Vec<Path>) -> GeometryValue {
    match parts.len() {
        1 => GeometryValue::LineString { coordinates: parts.remove(0) },
        _ => GeometryValue::MultiLineString { coordinates: parts },
    }
}

pub fn polygons(mut parts: Vec<Rings>) -> GeometryValue {
    match parts.len() {
        1 => GeometryValue::Polygon { coordinates: parts.remove(0) },
        _ => GeometryValue::MultiPolygon { coordinates: parts },
    }
}

pub fn xy(position: &Position) -> Coord {
    Coord { x: position[0], y: position[1] }
}

pub fn path_of(coords: impl IntoIterator<Item = impl Into<[f64; 2]>>) -> Path {
    coords.into_iter().map(|it| Position::from(it.into())).collect()
}

pub fn rings_of(polygon: &geo::Polygon) -> Rings {
    let rings = [polygon.exterior()].into_iter().chain(polygon.interiors());
    rings.map(|ring| path_of(ring.coords().copied())).collect()
}

pub fn close(ring: &mut Path) {
    if let [first, .., last] = &ring[..]
        && first.as_slice().get(..2) != last.as_slice().get(..2)
    {
        ring.push(first.clone());
    }
}

/// The position at `place`, with the further ordinates that hold `share` of the way from `a` to `b`.
pub fn between(place: Coord, a: &Position, b: &Position, share: f64) -> Position {
    let further = a.as_slice().iter().zip(b.as_slice()).skip(2).map(|(a, b)| a + (b - a) * share);
    Position::from([place.x, place.y].into_iter().chain(further).collect::<Vec<_>>())
}

/// How far along from `a` to `b` the point nearest to `point` lies: from 0 to 1.
pub fn share_along(a: Coord, b: Coord, point: Coord) -> f64 {
    let (along, to) = (b - a, point - a);
    let share = (along.x * to.x + along.y * to.y) / (along.x * along.x + along.y * along.y);
    if share.is_nan() { 0.0 } else { share.clamp(0.0, 1.0) }
}

pub fn gap(a: Coord, b: Coord) -> f64 {
    (a.x - b.x).hypot(a.y - b.y)
}

pub fn extent_of<'a>(positions: impl Iterator<Item = &'a Position>) -> Option<Bbox> {
    positions.map(|it| [it[0], it[1], it[0], it[1]]).reduce(both)
}

pub fn both(a: Bbox, b: Bbox) -> Bbox {
    [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])]
}

pub fn middle_of([left, bottom, right, top]: Bbox) -> Coord {
    Coord { x: left.midpoint(right), y: bottom.midpoint(top) }
}

/// A GeoJSON `bbox` in the place of one that had `len` numbers.
pub fn refit<'a>(len: usize, positions: impl Iterator<Item = &'a Position>) -> Option<Vec<f64>> {
    let mut ranges = vec![(f64::INFINITY, f64::NEG_INFINITY); (len / 2).clamp(2, 4)];
    for position in positions {
        let ordinates = ranges.iter_mut().zip(position.as_slice());
        ordinates.for_each(|(range, it)| *range = (range.0.min(*it), range.1.max(*it)));
    }
    let (min, max): (Vec<_>, Vec<_>) = ranges.into_iter().filter(|it| it.0 <= it.1).unzip();
    (!min.is_empty()).then(|| [min, max].concat())
}
