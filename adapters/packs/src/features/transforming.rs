//! Moving, turning, scaling and mirroring, in the plane of the coordinates.

use geo::Coord;
use sar_protocols::Fault;
use sar_runtime::funnel::Capability;

use super::{
    Feature, Features, Map, edit,
    maths::{
        parts::{Parts, both, each_path, middle_of, xy},
        shape::flaw,
        space::Space,
    },
};
use crate::{
    editing::{Counted, Planned, change_each},
    entities::Entity,
    search::{Found, chosen},
    targeted,
};

targeted! {
    struct Translate {
        dx: f64,
        dy: f64,
    }

    struct Rotate {
        /// In degrees, anticlockwise.
        angle: f64,
        /// [x, y]. By default the middle of the box around all the chosen features.
        origin: Option<[f64; 2]>,
    }

    struct Scale {
        /// Not 0. A negative one flips.
        factor: f64,
        /// By default the same as factor.
        factor_y: Option<f64>,
        /// [x, y]. By default the middle of the box around all the chosen features.
        origin: Option<[f64; 2]>,
    }

    struct Mirror {
        /// A point of the axis, as [x, y].
        a: [f64; 2],
        /// Another.
        b: [f64; 2],
    }
}

pub fn capabilities() -> Vec<Capability> {
    let flat = |what: &str| {
        format!(
            "{what} It works on the coordinates as they are, so in degrees on a map. Heights stay."
        )
    };
    vec![
        edit("features.translate", &flat("Moves features by dx and dy."), translate)
            .tagged(&["move"]),
        edit("features.rotate", &flat("Turns features about a point."), rotate).tagged(&["turn"]),
        edit("features.scale", &flat("Stretches features from a point."), scale)
            .tagged(&["resize"]),
        edit("features.mirror", &flat("Reflects features in the line through a and b."), mirror)
            .tagged(&["flip", "reflect"]),
    ]
}

fn translate(map: &Map, _: Space, input: Translate) -> Planned<Counted, Feature> {
    let by = Coord { x: input.dx, y: input.dy };
    change_each(chosen(map, input.ids, input.target)?, |feature| {
        remap(feature, false, |place| place + by);
        Ok(())
    })
}

fn rotate(map: &Map, space: Space, input: Rotate) -> Planned<Counted, Feature> {
    let (sin, cos) = (input.angle % 360.0).to_radians().sin_cos();
    // So that a right angle leaves round numbers round.
    let (sin, cos) =
        if input.angle % 90.0 == 0.0 { (sin.round(), cos.round()) } else { (sin, cos) };
    linear(space, chosen(map, input.ids, input.target)?, input.origin, [cos, -sin, sin, cos])
}

fn scale(map: &Map, space: Space, input: Scale) -> Planned<Counted, Feature> {
    let (x, y) = (input.factor, input.factor_y.unwrap_or(input.factor));
    if x == 0.0 || y == 0.0 {
        return Err(Fault::invalid("a factor cannot be 0", "Give 1 to leave an axis as it is."));
    }
    linear(space, chosen(map, input.ids, input.target)?, input.origin, [x, 0.0, 0.0, y])
}

fn mirror(map: &Map, space: Space, input: Mirror) -> Planned<Counted, Feature> {
    let Coord { x, y } = Coord::from(input.b) - Coord::from(input.a);
    let squared = x * x + y * y;
    if !squared.is_normal() {
        return Err(Fault::invalid("a and b make no line", "Give two different points."));
    }
    let (cos, sin) = ((x * x - y * y) / squared, 2.0 * x * y / squared);
    linear(space, chosen(map, input.ids, input.target)?, Some(input.a), [cos, sin, sin, -cos])
}

fn linear(
    space: Space,
    features: Found<Features>,
    origin: Option<[f64; 2]>,
    [xx, xy, yx, yy]: [f64; 4],
) -> Planned<Counted, Feature> {
    let extent = features.iter().filter_map(|it| it.extent()).reduce(both);
    let origin = origin.map_or(middle_of(extent.unwrap_or_default()), Coord::from);
    change_each(features, |feature| {
        space.require_flat(feature)?;
        space.require_uncut(feature)?;
        let was_valid = flaw(&space.shape(feature)).is_none();
        remap(feature, xx * yy < xy * yx, |place| {
            let Coord { x, y } = place - origin;
            // An axis that is left alone keeps its numbers to the last digit.
            Coord {
                x: if (xx, xy) == (1.0, 0.0) { place.x } else { origin.x + (xx * x + xy * y) },
                y: if (yx, yy) == (0.0, 1.0) { place.y } else { origin.y + (yx * x + yy * y) },
            }
        });
        if was_valid && feature.extent().is_some() {
            space.valid_shape(feature)?;
        }
        space.require_flat(feature)
    })
}

fn remap(feature: &mut Feature, flips: bool, to: impl Fn(Coord) -> Coord) {
    let Some(mut shape) = feature.geometry.as_ref().map(|it| it.value.clone()) else { return };
    let keeps_winding = flips && matches!(feature.parts(), Parts::Polygons(_));
    each_path(&mut shape, |path| {
        for position in path.iter_mut() {
            (position[0], position[1]) = to(xy(position)).x_y();
        }
        if keeps_winding {
            path.reverse();
        }
    });
    feature.set_shape(shape);
}
