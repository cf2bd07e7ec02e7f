//! All that lies within a distance of a shape.

use std::f64::consts::PI;

use geo::{
    BooleanOps, Buffer, Coord, Geometry, Line, LineString, MapCoords, MultiLineString,
    MultiPolygon, Orient, Polygon,
    buffer::{BufferStyle, LineCap, LineJoin},
    orient::Direction,
    unary_union,
};
use sar_protocols::Fault;

use super::{
    earth::{Chart, Outline, Tracer, distance, wrapped},
    parts::gap,
    shape::{bounds, edges},
    space::{Reach, SLACK},
};

/// 64 to a circle.
const ARC_STEP: f64 = PI / 32.0;
/// What lies this near to the middle of a chart is distorted by less than 1 in 10,000.
const CHART_METRES: f64 = 100e3;
const MAX_METRES: f64 = 5000e3;
/// Of the distance: how far an edge may stray from its geodesic.
pub const TOLERANCE: f64 = 5e-4;
/// Of the shape's size: a finer distance is lost in the rounding of the overlay.
const FINEST: f64 = 1e-7;

/// Of a valid shape. It may be empty.
pub fn buffer(shape: &Geometry, reach: Reach) -> Result<MultiPolygon, Fault> {
    require_coarse(shape, reach)?;
    if !reach.is_geodesic {
        return Ok(flat(shape, reach.value));
    }
    let metres = reach.value.abs();
    require_clear_of_poles(shape, metres)?;
    let tracer = Tracer::within(metres * TOLERANCE);
    let traced = tracer.shape(shape)?;
    let mut band = Vec::new();
    for run in runs(&traced) {
        let chart = Chart { center: run.0[0] };
        let line = MultiLineString(vec![run.map_coords(|it| chart.project(it))]);
        let piece = flat(&line.into(), metres).map_coords(|it| chart.unproject(it));
        if let Geometry::MultiPolygon(piece) = tracer.shape(&piece.into())? {
            band.extend(wrapped(piece));
        }
    }
    let inside = match traced {
        Geometry::MultiPolygon(area) => wrapped(area),
        _ => Vec::new(),
    };
    Ok(match reach.value > 0.0 {
        true => union([band, inside].concat()),
        false => union(inside).difference(&union(band)),
    })
}

pub fn flat(shape: &Geometry, distance: f64) -> MultiPolygon {
    let style = BufferStyle::new(distance).line_cap(LineCap::Round(ARC_STEP));
    shape.buffer_with_style(style.line_join(LineJoin::Round(ARC_STEP)))
}

pub fn union(polygons: Vec<Polygon>) -> MultiPolygon {
    match polygons.len() {
        1 => MultiPolygon(polygons).orient(Direction::Default),
        _ => unary_union(&MultiPolygon(polygons).orient(Direction::Default)),
    }
}

pub fn require_coarse(shape: &Geometry, reach: Reach) -> Result<(), Fault> {
    let [left, bottom, right, top] = bounds(shape).unwrap_or_default();
    let size = gap((left, bottom).into(), (right, top).into());
    let size = if reach.is_geodesic { size * 111e3 } else { size };
    match reach.value.abs() < size * FINEST {
        true => Err(Fault::invalid(
            "the distance is less than a ten-millionth of the feature's size",
            "Give a greater one, or split the feature.",
        )),
        false => Ok(()),
    }
}

pub fn require_clear_of_poles(shape: &Geometry, metres: f64) -> Result<(), Fault> {
    let poles = Outline::of(&geo::MultiPoint::from(vec![(0.0, 90.0), (0.0, -90.0)]).into())?;
    let geodesics = Tracer::within(0.1).shape(shape)?;
    match metres > MAX_METRES || Outline::of(&geodesics)?.distance(&poles) <= metres * 1.01 {
        true => Err(Fault::invalid(
            "the distance is over 5000 km, or reaches a pole",
            "Give a smaller one, or use a document in a polar projection.",
        )),
        false => Ok(()),
    }
}

/// Its points and edges, in stretches that each fit a chart.
fn runs(shape: &Geometry) -> Vec<LineString> {
    let is_on_seam = |it: Coord| (it.x.abs() - 180.0).abs() <= SLACK;
    let [west, _, east, _] = bounds(shape).unwrap_or_default();
    let is_cut = matches!(shape, Geometry::MultiPolygon(_)) && east - west >= 360.0 - SLACK;
    let mut runs: Vec<LineString> = Vec::new();
    for Line { start, end } in edges(shape) {
        match runs.last_mut() {
            // Where an area is cut at the antimeridian, it does not end.
            _ if is_cut && is_on_seam(start) && is_on_seam(end) => {}
            Some(run) if run.0.last() == Some(&start) && distance(run.0[0], end) < CHART_METRES => {
                run.0.push(end)
            }
            _ => runs.push(LineString(vec![start, end])),
        }
    }
    runs
}
