use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::desk::Desk;

fn square(x: f64, y: f64, side: f64) -> Value {
    json!([[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]])
}

async fn draw(desk: &Desk, id: &str, kind: &str, coordinates: Value) {
    let feature = json!({"id": id, "type": kind, "coordinates": coordinates, "props": {"of": id}});
    desk.call("features.draw", json!({"features": [feature]})).await;
}

/// A lot with a hole, a point in that hole, and a road around the lot's corner.
async fn site() -> Desk {
    let desk = Desk::new("geo", json!({"localUnit": "m"})).await;
    draw(&desk, "lot", "Polygon", json!([square(0.0, 0.0, 10.0), square(4.0, 4.0, 2.0)])).await;
    draw(&desk, "well", "Point", json!([5, 5])).await;
    draw(&desk, "road", "LineString", json!([[0, 20, 100], [20, 20, 200], [20, 0, 300]])).await;
    desk
}

async fn coordinates(desk: &Desk, id: &Value) -> Value {
    desk.get(id.as_str().unwrap()).await["geometry"]["coordinates"].take()
}

async fn area(desk: &Desk, id: &str) -> f64 {
    desk.call("measure.area", json!({"id": id})).await["area"].as_f64().unwrap()
}

async fn found(desk: &Desk, id: &str, input: Value) -> Vec<String> {
    let samples = desk.call(id, input).await["samples"].take();
    samples.as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn searches_go_by_shapes_and_not_by_their_boxes() {
    let desk = site().await;
    assert_eq!(
        found(&desk, "features.query", json!({"bbox": [4.5, 4.5, 5.5, 5.5]})).await,
        ["well"]
    );
    assert!(found(&desk, "spatial.within", json!({"containerId": "lot"})).await.is_empty());
    assert_eq!(
        found(&desk, "spatial.within", json!({"bbox": [0, 0, 10, 10]})).await,
        ["lot", "well"]
    );
    let ring = json!([[-1, -1], [14, -1], [-1, 14]]);
    assert_eq!(found(&desk, "region.select", json!({"ring": ring})).await, ["lot", "well"]);
    assert_eq!(
        found(&desk, "region.select", json!({"ring": ring, "predicate": "contains"})).await,
        ["well"]
    );
    let apart = desk.call("spatial.distance", json!({"a": "well", "b": "lot"})).await;
    assert_eq!(apart, json!({"distance": 1.0, "unit": "m"}));
    let nearest = desk.call("spatial.nearest", json!({"point": [19, 5]})).await;
    assert_eq!(nearest["features"][0]["id"], "road");
    let summary =
        desk.call("spatial.summary", json!({"grid": 2, "cell": {"row": 0, "col": 0}})).await;
    assert_eq!((&summary["count"], &summary["cell"]["count"]), (&json!(3), &json!(2)));
}

#[tokio::test]
async fn the_index_follows_edits_and_conditions_filter_properties() {
    let desk = Desk::new("geo", json!({"crs": "local-planar"})).await;
    let points =
        (0..300).map(|n| json!({"id": format!("p{n}"), "x": n, "y": 0, "props": {"n": n}}));
    desk.call("features.add", json!({"features": Vec::from_iter(points)})).await;
    let in_box = || found(&desk, "features.query", json!({"bbox": [6.5, -1, 8, 1]}));
    assert_eq!(in_box().await, ["p7", "p8"]);
    desk.call("features.translate", json!({"ids": ["p6", "p8"], "dx": 1, "dy": 0})).await;
    assert_eq!(in_box().await, ["p6", "p7"]);
    desk.call("history.undo", json!({})).await;
    assert_eq!(in_box().await, ["p7", "p8"]);

    desk.call("features.setProps", json!({"ids": ["p0"], "props": {"n": "zero"}})).await;
    for (op, value, count) in [
        ("eq", json!(7.0), 1),
        ("neq", json!(7), 299),
        ("gt", json!(297), 2),
        ("lt", json!(3), 2),
        ("range", json!([5, 7]), 3),
        ("oneOf", json!([1, "zero"]), 2),
        ("contains", json!("er"), 1),
    ] {
        let query = json!({"where": [{"field": "n", "op": op, "value": value}]});
        assert_eq!(desk.call("features.query", query).await["count"], count, "{op}");
    }
    assert_eq!(desk.call("props.schema", json!({})).await["fields"][0]["type"], "number");
    assert_eq!(desk.call("features.validate", json!({})).await["issues"][0]["id"], "p0");
}

#[tokio::test]
async fn lines_keep_their_heights_through_edits() {
    let (desk, road) = (site().await, json!("road"));
    let ids = desk.call("features.split", json!({"id": "road", "at": [5, 21]})).await["ids"].take();
    assert_eq!(coordinates(&desk, &road).await, json!([[0.0, 20.0, 100.0], [5.0, 20.0, 125.0]]));
    desk.call("features.merge", json!({"ids": ids})).await;
    assert_eq!(desk.call("measure.length", json!({"id": "road"})).await["length"], 40.0);
    let parallel = desk.call("features.offset", json!({"id": "road", "distance": -2})).await;
    assert_eq!(
        coordinates(&desk, &parallel["ids"][0]).await,
        json!([[0.0, 18.0], [18.0, 18.0], [18.0, 0.0]])
    );

    desk.call("features.rotate", json!({"ids": [road], "angle": 90, "origin": [0, 0]})).await;
    desk.call("features.mirror", json!({"ids": [road], "a": [1, 0], "b": [1, 1]})).await;
    desk.call("features.scale", json!({"ids": [road], "factor": 2, "origin": [0, 0]})).await;
    assert_eq!(coordinates(&desk, &road).await[1], json!([44.0, 10.0, 125.0]));
}

#[tokio::test]
async fn cutting_and_joining_polygons_keeps_their_corners_exactly() {
    let desk = Desk::new("geo", json!({})).await;
    let corners = json!([
        [0.1, 0.1, 1.0],
        [0.3, 0.1, 9.0],
        [0.7, 0.1, 2.0],
        [0.7, 0.9, 3.0],
        [0.1, 0.9, 4.0]
    ]);
    draw(&desk, "field", "Polygon", corners.clone()).await;
    let cut =
        desk.call("features.split", json!({"id": "field", "line": [[0, 0.5], [1, 0.5]]})).await;
    desk.call("features.merge", json!({"ids": cut["ids"]})).await;
    let ring = coordinates(&desk, &json!("field")).await[0].as_array().unwrap().clone();
    assert!(corners.as_array().unwrap().iter().all(|it| ring.contains(it)), "{ring:?}");
    assert!(ring.contains(&json!([0.7, 0.5, 2.5])) && ring.len() == 8, "{ring:?}");
}

#[tokio::test]
async fn holes_are_opened_closed_punched_and_filled() {
    let desk = site().await;
    let cut = json!({"id": "lot", "cut": [[5, 5], [5, 11]]});
    assert_eq!(desk.call("features.openHole", cut).await["holes"], 0);
    assert!((area(&desk, "lot").await - (96.0 - 4.0 * 0.005 * 200f64.sqrt())).abs() < 1e-6);
    assert_eq!(desk.call("features.closeHole", json!({"id": "lot"})).await["holes"], 1);
    assert!((area(&desk, "lot").await - 96.0).abs() < 1e-6);
    desk.call("features.punchHole", json!({"id": "lot", "hole": [[1, 1], [3, 1], [1, 2]]})).await;
    assert!((area(&desk, "lot").await - 95.0).abs() < 1e-6);
    desk.call("features.fillHole", json!({"ids": ["lot"]})).await;
    assert!((area(&desk, "lot").await - 100.0).abs() < 1e-6);
}

#[tokio::test]
async fn degenerate_input_is_refused_with_its_cause() {
    let desk = site().await;
    let polygon = |ring| json!({"features": [{"type": "Polygon", "coordinates": ring}]});
    for (id, input, words) in [
        ("draw", polygon(json!([[0, 0], [1, 1], [1, 0], [0, 1]])), "self-intersection"),
        ("draw", polygon(json!([[0, 0], [1, 1], [2, 2]])), "not a valid shape"),
        ("draw", polygon(json!([[0], [1]])), "2 to 4 numbers"),
        ("drawRect", json!({"a": [1, 1], "b": [1, 5]}), "not a valid shape"),
        ("drawCircle", json!({"center": [0, 0], "radius": -1}), "above 0"),
        ("translate", json!({"ids": ["lot"], "dx": 1e308, "dy": 0}), "within 1e15"),
        ("scale", json!({"ids": ["lot"], "factor": 1e308}), "within 1e15"),
        ("scale", json!({"ids": ["lot"], "factor": 1e-300}), "not a valid shape"),
        ("mirror", json!({"ids": ["lot"], "a": [1, 1], "b": [1, 1]}), "make no line"),
        ("buffer", json!({"ids": ["lot"], "distance": -5}), "comes to nothing"),
        (
            "buffer",
            json!({"ids": ["lot"], "distance": {"value": 1, "unit": "deg"}}),
            "does not fit",
        ),
        ("offset", json!({"id": "lot", "distance": 1}), "is not a line"),
        ("split", json!({"id": "road", "at": [-5, 20]}), "at its end"),
        ("split", json!({"id": "lot", "line": [[-1, 1], [5, 1]]}), "not cut in two"),
        ("merge", json!({"ids": ["lot", "road"]}), "is not a polygon"),
        ("punchHole", json!({"id": "lot", "hole": square(3.0, 3.0, 2.0)}), "no room"),
        ("openHole", json!({"id": "lot", "cut": [[1, 1], [1, 11]]}), "not opened"),
        ("closeHole", json!({"id": "lot"}), "no bay"),
    ] {
        desk.refuses(&format!("features.{id}"), input, words).await;
    }
}

#[tokio::test]
async fn metres_are_geodesic_over_the_antimeridian_and_around_a_pole() {
    let desk = Desk::new("geo", json!({})).await;
    draw(&desk, "ferry", "LineString", json!([[179.5, 0], [-179.5, 0]])).await;
    let length = desk.call("measure.length", json!({"id": "ferry"})).await;
    assert!((length["length"].as_f64().unwrap() - 111_319.490_793).abs() < 1e-5, "{length}");
    assert_eq!(
        found(&desk, "features.query", json!({"bbox": [179.9, -1, -179.9, 1]})).await,
        ["ferry"]
    );
    assert!(found(&desk, "features.query", json!({"bbox": [-1, -1, 1, 1]})).await.is_empty());
    desk.refuses("features.rotate", json!({"ids": ["ferry"], "angle": 5}), "antimeridian").await;

    let circle =
        |center| json!({"id": "zone", "center": center, "radius": {"value": 10, "unit": "km"}});
    desk.refuses("features.drawCircle", circle([0.0, 89.95]), "reaches a pole").await;
    desk.call("features.drawCircle", circle([179.99, 80.0])).await;
    assert_eq!(desk.get("zone").await["geometry"]["type"], "MultiPolygon");
    assert!((area(&desk, "zone").await / 3.136_548e8 - 1.0).abs() < 1e-4);

    draw(&desk, "cap", "Polygon", json!([[0, -80], [90, -80], [180, -80], [-90, -80]])).await;
    assert_eq!(
        desk.call("spatial.distance", json!({"a": "cap", "b": [-33, -89]})).await["distance"],
        0.0
    );
    desk.call("features.drawRect", json!({"id": "world", "a": [-180, -90], "b": [180, 90]})).await;
    assert!((area(&desk, "world").await / 5.100_656e14 - 1.0).abs() < 1e-6);
}

#[tokio::test]
async fn the_view_is_shared_drawn_and_left_alone_by_undo() {
    let mut desk = site().await;
    desk.call("view.setBbox", json!({"bbox": [0, 0, 40, 40]})).await;
    desk.call("view.focus", json!({"ids": ["road"]})).await;
    desk.call("view.zoom", json!({"delta": 1})).await;
    desk.call("selection.set", json!({"ids": ["lot"]})).await;
    desk.call("history.undo", json!({})).await;
    desk.restart().await;
    assert_eq!(desk.call("view.bbox", json!({})).await["bbox"], json!([0.0, 0.0, 20.0, 20.0]));
    assert_eq!(found(&desk, "selection.get", json!({})).await, ["lot"]);

    let picture = desk.call("view.capture", json!({"maxWidth": 200})).await;
    let png = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
    let pixmap = tiny_skia::Pixmap::decode_png(&png).unwrap();
    let warmth = |x, y| pixmap.pixel(x, y).map(|it| it.red().cmp(&it.blue()) as i8).unwrap();
    let (selected, hole, point, outside) = ((20, 180), (44, 156), (50, 150), (150, 50));
    assert_eq!([selected, hole, point, outside].map(|(x, y)| warmth(x, y)), [1, 0, -1, 0]);
}

#[tokio::test]
async fn a_deleted_feature_is_rolled_back_to_any_version() {
    let desk = site().await;
    desk.call("features.translate", json!({"ids": ["well"], "dx": 1, "dy": 0})).await;
    desk.call("features.remove", json!({"ids": ["well"]})).await;
    let versions = desk.call("history.list", json!({"featureId": "well"})).await["versions"].take();
    assert_eq!(
        [0, 1, 2].map(|at| versions[at]["change"].clone()),
        ["removed", "modified", "added"]
    );
    desk.call("history.rollback", json!({"featureId": "well", "version": versions[2]["version"]}))
        .await;
    assert_eq!(coordinates(&desk, &json!("well")).await, json!([5.0, 5.0]));
    desk.refuses("history.rollback", json!({"featureId": "well", "version": 1}), "no version 1")
        .await;
}

#[tokio::test]
async fn what_is_cut_or_jumps_at_the_antimeridian_is_not_taken_for_the_other_side() {
    let desk = Desk::new("geo", json!({})).await;
    let circle = json!({"id": "zone", "center": [180, 0], "radius": {"value": 10, "unit": "km"}});
    desk.call("features.drawCircle", circle).await;
    let halve = |id| json!({"ids": [id], "factor": 0.5});
    desk.refuses("features.scale", halve("zone"), "is cut at the antimeridian").await;
    desk.call("features.drawRect", json!({"id": "band", "a": [-180, -9], "b": [180, 9]})).await;
    desk.call("features.scale", halve("band")).await;

    let ring = json!([[-170, -60], [170, -60], [170, 70], [-170, 70]]);
    desk.refuses("region.select", json!({"ring": ring}), "add positions").await;
    draw(&desk, "ferry", "LineString", json!([[-170, 0], [170, 0]])).await;
    let validity = desk.call("features.validate", json!({})).await;
    assert_eq!((&validity["count"], &validity["issues"][0]["id"]), (&json!(1), &json!("ferry")));
}

#[tokio::test]
async fn a_fence_sees_an_edge_go_over_the_antimeridian_but_not_on_a_plane() {
    let earth = Desk::new("geo", json!({})).await;
    let plane = earth.create("plane", "geo", json!({"localUnit": "m"})).await;
    let fence = json!({"bboxFence": [-175, -10, 175, 10]});
    let line = |x: i32| json!({"features": [{"id": "l", "type": "LineString", "coordinates": [[-x, 0], [x, 0]]}]});

    assert!(!earth.allows(&fence, "features.draw", line(170)).await);
    assert!(earth.allows(&fence, "features.draw", line(80)).await);
    assert!(plane.allows(&fence, "features.draw", line(170)).await);
    assert!(plane.allows(&fence, "features.remove", json!({"ids": ["l"]})).await);
}

#[tokio::test]
async fn thousands_of_holes_are_checked_and_one_bad_one_is_found() {
    let desk = Desk::new("geo", json!({"localUnit": "m"})).await;
    let sieve = |count: i32, more: &[Value]| {
        let holes =
            (0..count).map(|n| square(f64::from(n % 60 * 3 + 1), f64::from(n / 60 * 3 + 1), 1.0));
        json!([&[square(0.0, 0.0, 200.0)], &Vec::from_iter(holes)[..], more].concat())
    };
    draw(&desk, "sieve", "Polygon", sieve(3000, &[])).await;
    assert_eq!(area(&desk, "sieve").await, 37_000.0);

    for (hole, words) in [
        (square(1.5, 1.5, 1.0), "intersect on an area"),
        (square(1.2, 1.2, 0.5), "intersect on an area"),
        (square(300.0, 0.0, 1.0), "index 9 is not contained"),
        (square(199.5, 50.0, 1.0), "not contained"),
        (json!([[50, 50], [51, 51], [51, 50], [50, 51], [50, 50]]), "self-intersection"),
        (json!([[0, 100], [100, 90], [200, 100], [100, 110], [0, 100]]), "disconnects"),
    ] {
        let polygon = json!({"type": "Polygon", "coordinates": sieve(9, &[hole])});
        desk.refuses("features.draw", json!({"features": [polygon]}), words).await;
    }
}

#[tokio::test]
async fn an_invalid_polygon_is_as_near_as_its_edges_and_has_an_inside() {
    let ring = json!([[0, 0], [4, 0], [4, 4], [4, 5], [4, 4], [0, 4], [0, 0]]);
    for (options, one) in [(json!({}), 110_574.4), (json!({"localUnit": "m"}), 1.0)] {
        let desk = Desk::new("geo", options).await;
        let spiked = json!({"type": "Polygon", "coordinates": [ring]});
        desk.call("features.import", json!({"geojson": spiked})).await;
        for (point, expected) in [([2, 2], 0.0), ([2, -1], one)] {
            let found = desk.call("spatial.nearest", json!({"point": point})).await;
            let distance = found["features"][0]["distance"].as_f64().unwrap();
            assert!((distance - expected).abs() <= expected * 1e-5, "{found}");
        }
    }
}

#[tokio::test]
async fn a_distance_is_nothing_exactly_where_a_search_finds_the_shape() {
    let desk = Desk::new("geo", json!({})).await;
    desk.call("features.drawRect", json!({"id": "r", "a": [-120, 30], "b": [-70, 49]})).await;
    // The meridian from 49° to 50° is 111,219.4 m long.
    for (y, expected) in [(31, 0.0), (30, 0.0), (49, 0.0), (50, 111_219.4)] {
        let apart = desk.call("spatial.distance", json!({"a": "r", "b": [-95, y]})).await;
        let distance = apart["distance"].as_f64().unwrap();
        assert!((distance - expected).abs() <= expected * 1e-5, "{y}: {apart}");
    }
}
