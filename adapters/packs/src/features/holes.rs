//! The holes of polygons.

use geo::{
    BooleanOps, Buffer, Contains, Coord, MapCoords, MultiPolygon, Polygon, Winding,
    buffer::{BufferStyle, LineJoin},
};
use sar_runtime::funnel::Capability;

use super::{
    Feature, Map, edit,
    maths::{
        buffer::buffer,
        earth,
        overlay::Originals,
        parts::{close, gap, lines, middle_of, path_of, polygons},
        shape::flaw,
        space::{Distance, Space},
    },
    replacing,
};
use crate::{
    editing::{Counted, Planned, change_each},
    entities::{Entity, Id},
    input, output,
    search::{Searchable, named},
};

/// Of the diagonal.
const CHANNEL: f64 = 0.005;

input! {
    struct Punch {
        id: Id,
        /// The [x, y] of its corners.
        hole: Vec<[f64; 2]>,
    }

    struct Fill {
        #[schemars(length(min = 1))]
        ids: Vec<Id>,
    }

    struct Open {
        id: Id,
        /// The [x, y] of a line from within the hole to outside the polygon.
        cut: Vec<[f64; 2]>,
        /// By default 0.5% of the diagonal of the feature's bounding box.
        width: Option<Distance>,
    }

    struct Close {
        id: Id,
        /// Of the widest mouth to seal. By default 1% of the diagonal of the feature's bounding box.
        width: Option<Distance>,
    }
}

output! {
    struct Holes {
        /// How many the feature has now.
        holes: usize,
    }
}

pub fn capabilities() -> Vec<Capability> {
    let all = [
        edit("features.punchHole", "Adds a hole, which must lie wholly within the polygon.", punch),
        edit("features.fillHole", "Takes all holes out of polygons.", fill),
        edit(
            "features.openHole",
            "Cuts a channel from a hole to the outside, so that the hole becomes a bay.",
            open,
        ),
        edit(
            "features.closeHole",
            "Seals each bay whose mouth is narrower than width, so that it becomes a hole.",
            seal,
        ),
    ];
    all.map(|it| it.tagged(&["polygon", "hole", "ring"])).into()
}

fn holes(area: &MultiPolygon) -> usize {
    area.iter().map(|it| it.interiors().len()).sum()
}

fn diagonal(feature: &Feature) -> f64 {
    let [left, bottom, right, top] = feature.extent().unwrap_or_default();
    gap((left, bottom).into(), (right, top).into())
}

fn punch(map: &Map, space: Space, Punch { id, hole }: Punch) -> Planned<Holes, Feature> {
    let feature = map.entities().require(&id)?;
    let mut all = space.editable_polygons(feature)?.to_vec();
    let originals = Originals::new(feature.parts().paths(), &[]);
    let mut ring = path_of(hole.iter().copied());
    close(&mut ring);
    let shape = space.given("hole", polygons(vec![vec![ring]]))?;
    let outside =
        || feature.fault("has no room for that hole", "Keep it clear of the edge and other holes.");
    let part = all.iter_mut().find(|it| space.polygon(it).contains(&shape)).ok_or_else(outside)?;
    let mut ring = hole.into_iter().map(|it| originals.lift(it.into())).collect();
    close(&mut ring);
    if space.line(&ring).is_ccw() == space.line(&part[0]).is_ccw() {
        ring.reverse();
    }
    part.push(ring);
    let area = space.polygons(&all);
    let holes = holes(&area);
    flaw(&area.into()).map_or(Ok(()), |_| Err(outside()))?;
    Ok((Holes { holes }, replacing(feature, polygons(all))))
}

fn fill(map: &Map, space: Space, Fill { ids }: Fill) -> Planned<Counted, Feature> {
    change_each(named(map, &ids)?, |feature| {
        let all = space.editable_polygons(feature)?;
        if all.iter().any(|rings| rings.len() > 1) {
            let shells: Vec<_> = all.iter().map(|rings| rings[..1].to_vec()).collect();
            let filled = space.polygons(&shells).0;
            // An island in a hole is swallowed with it.
            let is_island =
                |it: &Polygon| filled.iter().any(|other| other != it && other.contains(it));
            let kept = shells.into_iter().zip(&filled).filter(|(_, it)| !is_island(it));
            feature.set_shape(polygons(kept.map(|(rings, _)| rings).collect()));
        }
        Ok(())
    })
}

fn open(map: &Map, space: Space, Open { id, cut, width }: Open) -> Planned<Holes, Feature> {
    let feature = map.entities().require(&id)?;
    let area = space.polygons(space.editable_polygons(feature)?);
    let mut reach = space.size(width.unwrap_or(Distance::Local(diagonal(feature) * CHANNEL)))?;
    reach.value /= 2.0;
    let cut = path_of(cut);
    let opened = area.difference(&buffer(&space.given("cut", lines(vec![cut.clone()]))?, reach)?);
    if holes(&opened) >= holes(&area) || opened.0.len() != area.0.len() {
        let hint =
            "Let it run from within a hole to the outside, and not through the whole polygon.";
        return Err(feature.fault("is not opened by that cut", hint));
    }
    let originals = Originals::new(feature.parts().paths(), &cut);
    let shape = polygons(opened.iter().map(|it| originals.restore(it)).collect());
    Ok((Holes { holes: holes(&opened) }, replacing(feature, shape)))
}

fn seal(map: &Map, space: Space, Close { id, width }: Close) -> Planned<Holes, Feature> {
    let feature = map.entities().require(&id)?;
    let area = space.polygons(space.editable_polygons(feature)?);
    let width = space.size(width.unwrap_or(Distance::Local(diagonal(feature) * 2.0 * CHANNEL)))?;
    let (middle, nudge) = (middle_of(feature.extent().unwrap_or_default()), 1e-4);
    let metres = |x, y| earth::distance(middle, middle + Coord { x, y }) / nudge;
    let (wide, high) =
        if width.is_geodesic { (metres(nudge, 0.0), metres(0.0, nudge)) } else { (1.0, 1.0) };
    let scaled = area.map_coords(|it| Coord { x: it.x * wide, y: it.y * high });
    let sealed = plugged(scaled, width.value, diagonal(feature) * high * 1e-6);
    if holes(&sealed) <= holes(&area) {
        return Err(feature.fault(
            "has no bay with so narrow a mouth",
            "Give a width between that of the mouth and that of the bay.",
        ));
    }
    let sealed = sealed.map_coords(|it| Coord { x: it.x / wide, y: it.y / high });
    let originals = Originals::new(feature.parts().paths(), &[]);
    let shape = polygons(sealed.iter().map(|it| originals.restore(it)).collect());
    Ok((Holes { holes: holes(&sealed) }, replacing(feature, shape)))
}

/// Growing and shrinking back fills all narrow places. Only those fills stay that make a hole.
fn plugged(mut area: MultiPolygon, width: f64, sliver: f64) -> MultiPolygon {
    let grown = |area: &MultiPolygon, by: f64| {
        area.buffer_with_style(BufferStyle::new(by).line_join(LineJoin::Miter(0.1)))
    };
    let closed = grown(&grown(&area, width / 2.0), -width / 2.0);
    for core in grown(&closed.difference(&area), -sliver) {
        // It overlaps the shores, so that rounding leaves no gap.
        let plug = grown(&MultiPolygon(vec![core]), 2.0 * sliver).intersection(&closed);
        let with_plug = area.union(&plug);
        if holes(&with_plug) > holes(&area) && with_plug.0.len() == area.0.len() {
            area = with_plug;
        }
    }
    area
}
