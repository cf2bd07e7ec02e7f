//! A picture of the view.

use base64::{Engine, prelude::BASE64_STANDARD};
use geo::{Coord, Geometry, LineString, MapCoords};
use sar_protocols::{Code, Fault, api::CapabilityKind};
use sar_runtime::{documents::Document, funnel::Capability};
use tiny_skia::{Color, FillRule, Paint, PathBuilder, Pixmap, Stroke, Transform};

use super::{
    Features, Map,
    finding::Area,
    maths::{parts::middle_of, shape::each_part, space::Space},
    viewing::{Viewport, selection},
};
use crate::{entities::Bbox, input, output};

const MAX_HEIGHT: f64 = 2048.0;
/// In pixels beyond the picture, where shapes are cut off.
const MARGIN: f64 = 16.0;
const PLAIN: [u8; 3] = [37, 99, 235];
const MARKED: [u8; 3] = [234, 88, 12];

input! {
    struct Capture {
        /// In pixels: 640 by default.
        #[schemars(range(min = 64, max = 2048))]
        max_width: Option<u16>,
    }
}

output! {
    struct Picture {
        mime_type: &'static str,
        /// In base64.
        data: String,
        width: u32,
        height: u32,
        /// What it shows.
        bbox: Bbox,
        /// Of the features in it.
        count: usize,
    }
}

pub fn capabilities() -> Vec<Capability> {
    let capture = Capability::on_document(
        CapabilityKind::Action,
        "view.capture",
        "Draws the shared view as a PNG, without a base map: features are blue, and selected or \
         highlighted ones orange.",
        async |document: Document<Features>, input| {
            document.survey(|map| capture(map, input)).await
        },
    );
    vec![capture.repeatable().tagged(&["view", "map", "image", "screenshot"])]
}

fn capture(map: &Map, Capture { max_width }: Capture) -> Result<Picture, Fault> {
    let (space, bbox @ [left, bottom, right, top]) = (Space::of(map), Viewport::of(map).bbox);
    let squeeze =
        if space == Space::LonLat { middle_of(bbox).y.to_radians().cos().max(0.01) } else { 1.0 };
    let aspect = (top - bottom) / ((right - left) * squeeze);
    let width = f64::from(max_width.unwrap_or(640)).min(MAX_HEIGHT / aspect).round().max(1.0);
    let size = Coord { x: width, y: (width * aspect).round().clamp(1.0, MAX_HEIGHT) };
    let failed =
        || Fault::new(Code::Conflict, "the view cannot be drawn", "Set it with view.setBbox.");
    let mut pixmap = Pixmap::new(size.x as u32, size.y as u32).ok_or_else(failed)?;
    pixmap.fill(Color::WHITE);

    let (features, selected) = (Area::of_box(space, bbox)?.meeting(map, None)?, selection(map));
    let mut parts = Vec::new();
    for feature in &features {
        let is_marked = feature.props.value("highlighted") == true
            || selected.binary_search_by(|it| it.id.cmp(&feature.id)).is_ok();
        parts.extend(each_part(&space.shape(feature)).into_iter().map(|part| (is_marked, part)));
    }
    parts.sort_by_key(|(is_marked, part)| (!matches!(part, Geometry::Polygon(_)), *is_marked));
    for (is_marked, part) in parts {
        map.call().check_cancelled()?;
        for turn in space.turns() {
            let in_pixels = part.map_coords(|it| Coord {
                x: (it.x + turn - left) / (right - left) * size.x,
                y: (top - it.y) / (top - bottom) * size.y,
            });
            draw(&mut pixmap, &in_pixels, size, if is_marked { MARKED } else { PLAIN });
        }
    }
    Ok(Picture {
        mime_type: "image/png",
        data: BASE64_STANDARD.encode(pixmap.encode_png().map_err(|_| failed())?),
        width: pixmap.width(),
        height: pixmap.height(),
        bbox,
        count: features.len(),
    })
}

fn draw(pixmap: &mut Pixmap, part: &Geometry, size: Coord, [red, green, blue]: [u8; 3]) {
    let mut path = PathBuilder::new();
    let mut trace = |line: &LineString| {
        for (index, it) in clipped(line.0.clone(), size).into_iter().enumerate() {
            let to = if index == 0 { PathBuilder::move_to } else { PathBuilder::line_to };
            to(&mut path, it.x as f32, it.y as f32);
        }
    };
    let opacity = match part {
        Geometry::Polygon(area) => {
            [area.exterior()].into_iter().chain(area.interiors()).for_each(trace);
            70
        }
        Geometry::LineString(line) => {
            trace(line);
            0
        }
        Geometry::Point(point) => {
            let seen = clipped(vec![point.0], size);
            seen.iter().for_each(|it| path.push_circle(it.x as f32, it.y as f32, 3.0));
            255
        }
        _ => 0,
    };
    let Some(path) = path.finish() else { return };
    let (mut paint, as_is) = (Paint::default(), Transform::identity());
    if opacity > 0 {
        paint.set_color_rgba8(red, green, blue, opacity);
        pixmap.fill_path(&path, &paint, FillRule::EvenOdd, as_is, None);
    }
    paint.set_color_rgba8(red, green, blue, 255);
    pixmap.stroke_path(&path, &paint, &Stroke { width: 1.5, ..Stroke::default() }, as_is, None);
}

/// What leaves the picture runs along its margin instead, since far pixels do not fit an `f32`.
fn clipped(mut path: Vec<Coord>, size: Coord) -> Vec<Coord> {
    for (x, y, limit) in
        [(-1.0, 0.0, 0.0), (0.0, -1.0, 0.0), (1.0, 0.0, size.x), (0.0, 1.0, size.y)]
    {
        let beyond = |it: Coord| it.x * x + it.y * y - limit - MARGIN;
        let mut kept = Vec::from_iter(path.first().copied().filter(|it| beyond(*it) <= 0.0));
        for (&a, &b) in path.iter().zip(path.iter().skip(1)) {
            if (beyond(a) <= 0.0) != (beyond(b) <= 0.0) {
                kept.push(a + (b - a) * (beyond(a) / (beyond(a) - beyond(b))));
            }
            kept.extend((beyond(b) <= 0.0).then_some(b));
        }
        if path.len() > 2 && path.first() == path.last() {
            kept.extend(kept.first().copied());
        }
        path = kept;
    }
    path
}
