//! Metres on the WGS 84 ellipsoid, where an edge is the shortest way between its ends, except in
//! an [`Outline`].

use std::cell::Cell;

use geo::{
    Bearing, BooleanOps, BoundingRect, ChamberlainDuquetteArea, Coord, CoordsIter, Destination,
    Distance, Geodesic, GeodesicArea, Geometry, Line, LineString, MultiPolygon, Point, Polygon,
    Rect, Translate,
};
use rstar::{
    RTree,
    primitives::{GeomWithData, Rectangle},
};
use sar_protocols::Fault;

use super::{
    parts::{Path, gap, middle_of, xy},
    shape::{edges, map_paths, turns_between},
    space::{SLACK, Space},
};
use crate::{entities::Bbox, features::Feature};

const EQUATOR_RADIUS: f64 = 6_378_137.0;
const ECCENTRICITY_SQUARED: f64 = 0.006_694_379_990_141_316;
/// The greatest and the least radius of curvature.
const FLATTEST: f64 = 6_399_594.0;
const ROUNDEST: f64 = 6_335_439.0;
const SURFACE: f64 = 5.100_656_217_240_886e14;
const LONGEST_PIECE: f64 = 100e3;
const WIDEST_PIECE_DEGREES: f64 = 0.5;
const MAX_ADDED_POSITIONS: usize = 1_000_000;

fn point(place: Coord) -> Point {
    Point::new(place.x, place.y.clamp(-90.0, 90.0))
}

pub fn distance(a: Coord, b: Coord) -> f64 {
    Geodesic.distance(point(a), point(b))
}

fn bearing(from: Coord, to: Coord) -> f64 {
    Geodesic.bearing(point(from), point(to))
}

/// Its longitude is the one nearest to that of `from`.
pub fn step(from: Coord, bearing: f64, metres: f64) -> Coord {
    let to = Geodesic.destination(point(from), bearing, metres).0;
    Coord { x: to.x + turns_between(to.x, from.x), ..to }
}

/// An edge half way round has no one shortest way, and one all the way round would have no length.
pub fn require_measurable(feature: &Feature) -> Result<(), Fault> {
    let mut edges = feature.parts().paths().flat_map(|path| path.windows(2));
    let is_vague = |a: Coord, b: Coord| {
        let (width, is_at_pole) = ((a.x - b.x).abs(), a.y.abs().max(b.y.abs()) >= 90.0 - SLACK);
        let is_antipodal = (width - 180.0).abs() <= SLACK && (a.y + b.y).abs() <= SLACK;
        !is_at_pole && (is_antipodal || (width - 360.0).abs() <= SLACK)
    };
    match edges.any(|edge| is_vague(xy(&edge[0]), xy(&edge[1]))) {
        true => Err(feature.fault(
            "has an edge that goes half or all the way round the earth",
            "Add positions along that edge.",
        )),
        false => Ok(()),
    }
}

pub fn ring_area(ring: &Path) -> f64 {
    let written = Polygon::new(ring.iter().map(|it| point(xy(it))).collect(), vec![]);
    let smaller = written.geodesic_area_signed().abs();
    // A ring has two sides, and its winding is not to be trusted.
    let rough = Space::LonLat.polygon(&vec![ring.clone()]).chamberlain_duquette_unsigned_area();
    if rough > SURFACE / 2.0 { SURFACE - smaller } else { smaller }
}

/// A plane around `center`, in metres, where distances and directions from it are true.
#[derive(Clone, Copy)]
pub struct Chart {
    pub center: Coord,
}

impl Chart {
    pub fn project(self, place: Coord) -> Coord {
        let (sin, cos) = bearing(self.center, place).to_radians().sin_cos();
        Coord { x: sin, y: cos } * distance(self.center, place)
    }

    pub fn unproject(self, Coord { x, y }: Coord) -> Coord {
        step(self.center, x.atan2(y).to_degrees(), x.hypot(y))
    }
}

/// Adds positions to edges until straight lines in degrees and geodesics are the same.
pub struct Tracer {
    tolerance_metres: f64,
    /// Whether the new positions lie on the straight line, and not on the geodesic.
    is_straight: bool,
    added: Cell<usize>,
}

impl Tracer {
    pub fn within(tolerance_metres: f64) -> Self {
        Self { tolerance_metres, is_straight: false, added: Cell::new(0) }
    }

    pub fn shape(&self, shape: &Geometry) -> Result<Geometry, Fault> {
        map_paths(shape, |line| self.line(line))
    }

    pub fn line(&self, line: &LineString) -> Result<LineString, Fault> {
        let mut traced = Vec::from_iter(line.0.first().copied());
        for Line { start, end } in line.lines() {
            self.edge(start, end, &mut traced)?;
        }
        Ok(LineString(traced))
    }

    fn edge(&self, a: Coord, b: Coord, traced: &mut Vec<Coord>) -> Result<(), Fault> {
        let Some(middle) = self.halving(a, b) else {
            traced.push(b);
            return Ok(());
        };
        if self.added.replace(self.added.get() + 1) > MAX_ADDED_POSITIONS {
            let message = format!("that takes over {MAX_ADDED_POSITIONS} new positions");
            return Err(Fault::invalid(message, "Split the feature, or go further from it."));
        }
        self.edge(a, middle, traced)?;
        self.edge(middle, b, traced)
    }

    /// The position that the edge needs in its middle, if any.
    fn halving(&self, a: Coord, b: Coord) -> Option<Coord> {
        let straight = (a + b) / 2.0;
        if self.is_straight && gap(a, b) > WIDEST_PIECE_DEGREES {
            return Some(straight);
        }
        let length = Some(distance(a, b)).filter(|it| *it > self.tolerance_metres)?;
        let geodesic = step(a, bearing(a, b), length / 2.0);
        (length > LONGEST_PIECE || distance(geodesic, straight) > self.tolerance_metres)
            .then_some(if self.is_straight { straight } else { geodesic })
    }
}

/// Cuts at the antimeridian, as RFC 7946 asks. The pieces may overlap.
pub fn wrapped(area: MultiPolygon) -> Vec<Polygon> {
    if area.bounding_rect().is_none_or(|it| it.min().x >= -180.0 && it.max().x <= 180.0) {
        return area.0;
    }
    let piece = |turn: f64| {
        let reach = area.bounding_rect().expect("it is not empty");
        let (west, east) = (reach.min().x.max(turn - 180.0), reach.max().x.min(turn + 180.0));
        let strip = Rect::new((west, reach.min().y), (east, reach.max().y)).to_polygon();
        let piece = if west < east { area.intersection(&strip) } else { MultiPolygon::empty() };
        let grid = reach.width().max(reach.height()) * super::overlay::GRID;
        let snap = |it: Coord| match 180.0 - it.x.abs() < grid {
            true => Coord { x: 180f64.copysign(it.x), ..it },
            false => it,
        };
        geo::MapCoords::map_coords(&piece.translate(-turn, 0.0), snap)
    };
    [-720.0, -360.0, 0.0, 360.0, 720.0].into_iter().flat_map(piece).collect()
}

/// A valid shape, ready for distances to it. Its edges are straight in degrees, as for searches.
pub struct Outline {
    shape: Geometry,
    traced: Geometry,
    edges: RTree<GeomWithData<Rectangle<[f64; 3]>, Line>>,
}

impl Outline {
    pub fn of(shape: &Geometry) -> Result<Self, Fault> {
        let traced = Tracer { is_straight: true, ..Tracer::within(0.1) }.shape(shape)?;
        let boxes = edges(&traced).into_iter().map(|edge| {
            let (a, b) = (in_space(edge.start), in_space(edge.end));
            let bulge = chord(a, b).powi(2) / (7.0 * ROUNDEST);
            let low = [0, 1, 2].map(|axis| a[axis].min(b[axis]) - bulge);
            let high = [0, 1, 2].map(|axis| a[axis].max(b[axis]) + bulge);
            GeomWithData::new(Rectangle::from_corners(low, high), edge)
        });
        Ok(Self { edges: RTree::bulk_load(boxes.collect()), shape: shape.clone(), traced })
    }

    pub fn distance(&self, other: &Self) -> f64 {
        if Space::LonLat.meet(&self.shape, &other.shape) {
            return 0.0;
        }
        // Shapes that are apart come nearest at a corner of one of them.
        let mut corners = Vec::new();
        for (from, to) in [(self, other), (other, self)] {
            corners.extend(
                from.traced
                    .coords_iter()
                    .filter_map(|corner| Some((to.by_nearness(corner).next()?.0, corner, to))),
            );
        }
        corners.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut best = f64::INFINITY;
        for (_, corner, to) in corners {
            for (at_least, edge) in to.by_nearness(corner) {
                if at_least >= best {
                    break;
                }
                best = best.min(to_edge(corner, edge));
            }
        }
        best
    }

    /// Each with a distance that it has at least.
    fn by_nearness(&self, place: Coord) -> impl Iterator<Item = (f64, Line)> {
        let edges = self.edges.nearest_neighbor_iter_with_distance_2(in_space(place));
        edges.map(|(edge, squared)| {
            (2.0 * FLATTEST * (squared.sqrt() / (2.0 * FLATTEST)).asin(), edge.data)
        })
    }
}

/// What lies in these boxes is at least this far apart.
pub fn least_distance(a: Bbox, b: Bbox) -> f64 {
    // Twice the way to the middle of an edge, so that edges which bulge are within it too.
    let radius = |[west, south, east, north]: Bbox| match east - west {
        width if width > 90.0 => f64::INFINITY,
        width => (width + north - south).to_radians() * FLATTEST,
    };
    chord(in_space(middle_of(a)), in_space(middle_of(b))) - radius(a) - radius(b)
}

fn to_edge(place: Coord, Line { start, end }: Line) -> f64 {
    let (length, heading) = (distance(start, end), bearing(start, end));
    let (mut best, mut along) = (distance(place, end), 0.0);
    let ahead = step(start, heading, length + 1000.0);
    // Each round goes to where the foot of the perpendicular would be on a sphere.
    for _ in 0..if length > 0.0 { 8 } else { 0 } {
        let here = step(start, heading, along);
        let away = distance(here, place);
        best = best.min(away);
        let angle = (bearing(here, place) - bearing(here, ahead)).to_radians();
        let (sin, cos) = (away / EQUATOR_RADIUS).sin_cos();
        let next = (along + EQUATOR_RADIUS * (sin * angle.cos()).atan2(cos)).clamp(0.0, length);
        if (std::mem::replace(&mut along, next) - next).abs() < 1e-4 {
            break;
        }
    }
    best
}

fn in_space(place: Coord) -> [f64; 3] {
    let ((sin, cos), (east, front)) =
        (place.y.to_radians().sin_cos(), place.x.to_radians().sin_cos());
    let radius = EQUATOR_RADIUS / (1.0 - ECCENTRICITY_SQUARED * sin * sin).sqrt();
    [radius * cos * front, radius * cos * east, radius * (1.0 - ECCENTRICITY_SQUARED) * sin]
}

fn chord(a: [f64; 3], b: [f64; 3]) -> f64 {
    (a[0] - b[0]).hypot(a[1] - b[1]).hypot(a[2] - b[2])
}
