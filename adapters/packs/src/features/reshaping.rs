//! Splitting and merging.

use std::{collections::HashSet, sync::Arc};

use geo::{Area, Coord, Polygon};
use geojson::GeometryValue;
use i_overlay::{core::fill_rule::FillRule, float::slice::FloatSlice};
use sar_protocols::Fault;
use sar_runtime::funnel::Capability;

use super::{
    Feature, Map,
    drawing::new_id,
    edit,
    maths::{
        buffer::union,
        overlay::Originals,
        parts::{Parts, Path, between, gap, lines, path_of, polygons, share_along, xy},
        space::Space,
    },
    replacing,
};
use crate::{
    editing::Planned,
    entities::Id,
    input, output,
    search::{Searchable, one_of},
};

input! {
    struct Split {
        id: Id,
        /// For a line: [x, y]. It is cut at its point nearest to this.
        at: Option<[f64; 2]>,
        /// For a polygon: the [x, y] of a line that runs right through it.
        line: Option<Vec<[f64; 2]>>,
    }

    struct Merge {
        #[schemars(length(min = 2, max = 10_000))]
        ids: Vec<Id>,
    }
}

output! {
    struct Reshaped {
        /// Of the features that result.
        ids: Vec<Id>,
    }
}

pub fn capabilities() -> Vec<Capability> {
    vec![
        edit(
            "features.split",
            "Cuts a line at a point, or a polygon along a line. The start of the line or the largest \
             piece keeps the id and any uncut parts; the other pieces become new features with a \
             copy of the properties.",
            split,
        )
        .tagged(&["cut", "divide"]),
        edit(
            "features.merge",
            "Joins lines whose ends coincide into one line, or unites polygons (into a MultiPolygon \
             if they are apart). The first keeps its id and properties; the others are deleted.",
            merge,
        )
        .tagged(&["join", "union", "dissolve"]),
    ]
}

fn split(map: &Map, space: Space, Split { id, at, line }: Split) -> Planned<Reshaped, Feature> {
    let feature = map.entities().require(&id)?;
    let (kept, others) = match (at, line) {
        (Some(at), None) => split_line(space, feature, at)?,
        (None, Some(line)) => split_polygon(space, feature, line)?,
        _ => return Err(one_of("at and line")),
    };
    let (mut ids, mut diff) = (vec![id], replacing(feature, kept));
    for shape in others {
        let piece = Feature::new(new_id(map, None), shape, feature.props.clone());
        ids.push(piece.id.clone());
        diff.add(piece)?;
    }
    Ok((Reshaped { ids }, diff))
}

type Pieces = (GeometryValue, Vec<GeometryValue>);

fn editable_lines(space: Space, feature: &Feature) -> Result<&[Path], Fault> {
    let Parts::Lines(all) = feature.parts() else { return Err(feature.is_not("a line")) };
    space.valid_shape(feature).map(|_| all)
}

fn split_line(space: Space, feature: &Feature, at: [f64; 2]) -> Result<Pieces, Fault> {
    let mut all = editable_lines(space, feature)?.to_vec();
    space.require_flat(feature)?;
    space.given("at", GeometryValue::new_point(at))?;
    let squeeze = if space == Space::LonLat { at[1].to_radians().cos() } else { 1.0 };
    let true_to_scale = |it: Coord| Coord { x: it.x * squeeze, ..it };
    let feet = all.iter().enumerate().flat_map(|(part, path)| {
        path.windows(2).enumerate().map(move |(edge, ends)| {
            let [a, b, at] = [xy(&ends[0]), xy(&ends[1]), at.into()].map(true_to_scale);
            let share = share_along(a, b, at);
            (gap(a + (b - a) * share, at), part, edge, share)
        })
    });
    let (_, part, edge, share) =
        feet.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a line has an edge");
    let mut rest = all[part].split_off(edge + 1);
    let (a, b) = (all[part][edge].clone(), rest[0].clone());
    let foot = xy(&a) + (xy(&b) - xy(&a)) * share;
    let is_on_line = gap(foot, at.into()) <= gap(xy(&a), xy(&b)) * 1e-12;
    match share {
        0.0 => rest.insert(0, a),
        1.0 => all[part].push(b),
        _ => {
            let cut = between(if is_on_line { at.into() } else { foot }, &a, &b, share);
            rest.insert(0, cut.clone());
            all[part].push(cut);
        }
    }
    if [&all[part], &rest].iter().any(|path| space.line(path).0.len() < 2) {
        return Err(feature.fault("would be cut at its end", "Give a point further along it."));
    }
    Ok((lines(all), vec![lines(vec![rest])]))
}

fn split_polygon(space: Space, feature: &Feature, line: Vec<[f64; 2]>) -> Result<Pieces, Fault> {
    let (all, cutter) = (space.editable_polygons(feature)?, path_of(line.iter().copied()));
    Space::Local.given("line", lines(vec![cutter.clone()]))?;
    let originals = Originals::new(feature.parts().paths(), &cutter);
    let (mut kept, mut pieces) = (Vec::new(), Vec::new());
    for rings in all {
        let open = |ring: &Path| ring[1..].iter().map(|it| [it[0], it[1]]).collect();
        let contours: Vec<Vec<[f64; 2]>> = rings.iter().map(open).collect();
        match contours.slice_by_as::<i64>(&line, FillRule::EvenOdd) {
            cut if cut.len() < 2 => kept.push(rings.clone()),
            cut => pieces.extend(cut.into_iter().map(|mut contours| {
                Polygon::new(
                    contours.remove(0).into(),
                    contours.into_iter().map(Into::into).collect(),
                )
            })),
        }
    }
    pieces.sort_by(|a, b| b.unsigned_area().total_cmp(&a.unsigned_area()));
    let mut pieces = pieces.iter().map(|piece| originals.restore(piece));
    let missed =
        || feature.fault("is not cut in two by that line", "Let it start and end outside.");
    kept.insert(0, pieces.next().ok_or_else(missed)?);
    Ok((polygons(kept), pieces.map(|rings| polygons(vec![rings])).collect()))
}

fn merge(map: &Map, space: Space, Merge { ids }: Merge) -> Planned<Reshaped, Feature> {
    let features: Vec<_> =
        ids.iter().map(|id| map.entities().require(id)).collect::<Result<_, _>>()?;
    if ids.iter().collect::<HashSet<_>>().len() < ids.len() {
        return Err(Fault::invalid("an id is given twice", "Name each feature once."));
    }
    let shape = match features[0].parts() {
        Parts::Lines(_) => join_lines(space, &features)?,
        Parts::Polygons(_) => {
            let mut all = Vec::new();
            for feature in &features {
                all.extend(space.polygons(space.editable_polygons(feature)?));
            }
            let originals = Originals::new(features.iter().flat_map(|it| it.parts().paths()), &[]);
            polygons(union(all).iter().map(|it| originals.restore(it)).collect())
        }
        Parts::Points(_) => return Err(features[0].is_not("a line or a polygon")),
    };
    let mut diff = replacing(features[0], shape);
    features[1..].iter().for_each(|it| diff.remove(it));
    Ok((Reshaped { ids: ids[..1].to_vec() }, diff))
}

/// The first keeps its direction.
fn join_lines(space: Space, features: &[&Arc<Feature>]) -> Result<GeometryValue, Fault> {
    let mut loose = Vec::new();
    for feature in features {
        loose.extend(editable_lines(space, feature)?.iter().map(|path| (feature, path.clone())));
    }
    let (_, mut line) = loose.remove(0);
    let ends = |path: &Path| [xy(&path[0]), xy(&path[path.len() - 1])];
    for _ in ["forward", "back"] {
        while let Some(next) = loose.iter().position(|(_, it)| ends(it).contains(&ends(&line)[1])) {
            let (_, mut path) = loose.remove(next);
            if ends(&path)[0] != ends(&line)[1] {
                path.reverse();
            }
            line.extend(path.drain(1..));
        }
        line.reverse();
    }
    match loose.first() {
        Some((feature, _)) => Err(feature.fault(
            "does not continue the other lines",
            "Their ends must be the very same positions, with no branches.",
        )),
        None => Ok(lines(vec![line])),
    }
}
