//! Cutting and joining polygons rounds them to a grid, and drops heights and straight corners.
//! This gives all that back.

use geo::{
    Coord, Line, LineIntersection, LineString, MultiPolygon, Orient, Polygon,
    line_intersection::line_intersection, orient::Direction,
};
use geojson::Position;
use rstar::{
    AABB, RTree,
    primitives::{self, GeomWithData},
};

use super::{
    parts::{Path, Rings, between, extent_of, gap, rings_of, share_along, xy},
    shape::flaw,
    space::Space,
};

/// Of the size of what is overlaid: how far that may move a position, with room to spare.
pub const GRID: f64 = 2e-8;

type Edge<'a> = GeomWithData<primitives::Line<[f64; 2]>, &'a [Position]>;

/// What went into an overlay.
pub struct Originals<'a> {
    own: RTree<Edge<'a>>,
    cutter: RTree<Edge<'a>>,
    tolerance: f64,
}

impl<'a> Originals<'a> {
    pub fn new(own: impl Iterator<Item = &'a Path>, cutter: &'a [Position]) -> Self {
        let own: Vec<_> = own.map(Vec::as_slice).collect();
        let all = own.iter().copied().flatten().chain(cutter);
        let [left, bottom, right, top] = extent_of(all).unwrap_or_default();
        let tolerance = (right - left).max(top - bottom) * GRID;
        Self { own: tree(&own), cutter: tree(&[cutter]), tolerance }
    }

    pub fn restore(&self, polygon: &Polygon) -> Rings {
        let polygon = polygon.orient(Direction::Default);
        let rings = [polygon.exterior()].into_iter().chain(polygon.interiors());
        let exact: Rings = rings.map(|ring| self.ring(ring)).collect();
        let shape = MultiPolygon(vec![Space::Local.polygon(&exact)]);
        if exact.iter().all(|ring| ring.len() >= 4) && flaw(&shape.into()).is_none() {
            return exact;
        }
        // Details finer than the grid have got in each other's way.
        let rounded = rings_of(&polygon).into_iter();
        rounded.map(|ring| ring.iter().map(|it| self.lift(xy(it))).collect()).collect()
    }

    /// With the further ordinates of the nearest edge.
    pub fn lift(&self, place: Coord) -> Position {
        match self.own.nearest_neighbor(place.into()).map(|edge| edge.data) {
            Some([a, b]) => between(place, a, b, share_along(xy(a), xy(b), place)),
            _ => [place.x, place.y].into(),
        }
    }

    fn ring(&self, ring: &LineString) -> Path {
        let mut path = Path::new();
        for Line { start, end } in ring.lines() {
            path.push(self.corner(start));
            let reach = AABB::from_corners(
                [start.x.min(end.x) - self.tolerance, start.y.min(end.y) - self.tolerance],
                [start.x.max(end.x) + self.tolerance, start.y.max(end.y) + self.tolerance],
            );
            let near = self.own.locate_in_envelope_intersecting(reach).map(|edge| &edge.data[0]);
            let mut passed: Vec<_> = near.map(|it| (share_along(start, end, xy(it)), it)).collect();
            passed.retain(|(share, it)| {
                let is_at = |place| gap(place, xy(it)) <= self.tolerance;
                is_at(start + (end - start) * *share) && !is_at(start) && !is_at(end)
            });
            passed.sort_by(|a, b| a.0.total_cmp(&b.0));
            path.extend(passed.into_iter().map(|(_, it)| it.clone()));
        }
        path.extend(path.first().cloned());
        path.dedup_by(|a, b| xy(a) == xy(b));
        path
    }

    fn corner(&self, place: Coord) -> Position {
        let near = |tree: &RTree<Edge<'a>>| -> Vec<&'a [Position]> {
            let edges = tree.locate_within_distance(place.into(), self.tolerance.powi(2));
            edges.map(|edge| edge.data).collect()
        };
        let (own, cutter) = (near(&self.own), near(&self.cutter));
        let is_here = |other: &Coord| gap(*other, place) <= self.tolerance;
        if let Some(original) = own.iter().copied().flatten().find(|it| is_here(&xy(it))) {
            return original.clone();
        }
        let lines = || own.iter().chain(&cutter).map(|it| Line::new(xy(&it[0]), xy(&it[1])));
        let crossings = lines().flat_map(|a| {
            lines().filter_map(move |b| match line_intersection(a, b)? {
                LineIntersection::SinglePoint { intersection, .. } => Some(intersection),
                LineIntersection::Collinear { .. } => None,
            })
        });
        let exact = cutter.iter().copied().flatten().map(xy).chain(crossings).find(is_here);
        self.lift(exact.unwrap_or(place))
    }
}

fn tree<'a>(paths: &[&'a [Position]]) -> RTree<Edge<'a>> {
    let edges =
        paths.iter().flat_map(|&path| path.windows(2)).filter(|it| xy(&it[0]) != xy(&it[1]));
    let entry = |it: &'a [Position]| {
        Edge::new(primitives::Line::new(xy(&it[0]).into(), xy(&it[1]).into()), it)
    };
    RTree::bulk_load(edges.map(entry).collect())
}
