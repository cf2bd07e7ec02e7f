//! A parallel line, as one side of the line's buffer: so it has no loops in tight bends.

use geo::{
    Coord, Geometry, Line, LineString, MapCoords, MultiLineString, Orient, orient::Direction,
};
use rstar::{
    RTree,
    primitives::{self, GeomWithData},
};
use sar_protocols::Fault;

use super::{
    buffer::{TOLERANCE, flat, require_clear_of_poles, require_coarse},
    earth::{Chart, Tracer},
    parts::{gap, middle_of, share_along},
    shape::bounds,
    space::Reach,
};

/// At this distance from its middle, a chart is 1 in 1000 off.
const CHART_METRES: f64 = 500e3;
/// Of the distance.
const ROUNDING: f64 = 1e-5;

/// Of a valid line, to its left if the distance is positive. It may fall apart, or come to nothing.
pub fn offset(line: &LineString, reach: Reach) -> Result<Vec<LineString>, Fault> {
    let shape = Geometry::from(MultiLineString(vec![line.clone()]));
    require_coarse(&shape, reach)?;
    if !reach.is_geodesic {
        return Ok(side(line, reach.value));
    }
    require_clear_of_poles(&shape, reach.value.abs())?;
    let tracer = Tracer::within(reach.value.abs() * TOLERANCE);
    let chart = Chart { center: middle_of(bounds(&shape).unwrap_or_default()) };
    let line = tracer.line(line)?.map_coords(|it| chart.project(it));
    if line.coords().any(|it| it.x.hypot(it.y) > CHART_METRES) {
        return Err(Fault::invalid(
            "the line reaches over 500 km from its middle",
            "Split it first.",
        ));
    }
    let parts = side(&line, reach.value).into_iter();
    parts.map(|part| tracer.line(&part.map_coords(|it| chart.unproject(it)))).collect()
}

fn side(line: &LineString, distance: f64) -> Vec<LineString> {
    let edges: Vec<_> = line.lines().filter(|it| it.start != it.end).collect();
    let entries = edges.iter().enumerate().map(|(index, it)| {
        GeomWithData::new(primitives::Line::<[f64; 2]>::new(it.start.into(), it.end.into()), index)
    });
    let tree = RTree::bulk_load(entries.collect());
    let heading = |index: usize| edges[index].delta() / gap(edges[index].start, edges[index].end);
    // The buffer lies to the left of its rings, so they run against the line on the line's left.
    let is_on_side = |piece: &Line| {
        let middle = (piece.start + piece.end) / 2.0;
        let index = tree.nearest_neighbor(middle.into())?.data;
        let (count, is_closed) = (edges.len(), line.is_closed());
        let neighbour = match share_along(edges[index].start, edges[index].end, middle) {
            0.0 => (index > 0 || is_closed).then(|| (index + count - 1) % count)?,
            1.0 => (index + 1 < count || is_closed).then(|| (index + 1) % count)?,
            _ => index,
        };
        let along = heading(index) + heading(neighbour);
        Some((along.x * piece.dx() + along.y * piece.dy()) * distance < 0.0)
    };
    // The buffer is rounded, which would show in a parallel to round numbers.
    let exact = |place: Coord| {
        let mut near = tree.nearest_neighbor_iter(place.into()).take(2).flat_map(|edge| {
            let aside = Coord { x: -heading(edge.data).y, y: heading(edge.data).x } * distance;
            [edges[edge.data].start + aside, edges[edge.data].end + aside]
        });
        near.find(|it| gap(*it, place) < distance.abs() * ROUNDING).unwrap_or(place)
    };
    let band = flat(&MultiLineString(vec![line.clone()]).into(), distance.abs());
    let mut parts = Vec::new();
    for polygon in band.orient(Direction::Default) {
        for ring in [polygon.exterior()].into_iter().chain(polygon.interiors()) {
            let mut pieces: Vec<_> =
                ring.lines().map(|it| (it, is_on_side(&it) == Some(true))).collect();
            let start = pieces.iter().position(|(_, is_kept)| !is_kept).unwrap_or(0);
            pieces.rotate_left(start);
            for run in pieces.split(|(_, is_kept)| !is_kept).filter(|run| !run.is_empty()) {
                let ends = run.iter().map(|(piece, _)| piece.end);
                let mut part: Vec<Coord> =
                    [run[0].0.start].into_iter().chain(ends).map(exact).collect();
                if distance > 0.0 {
                    part.reverse();
                }
                parts.push(LineString(part));
            }
        }
    }
    parts
}
