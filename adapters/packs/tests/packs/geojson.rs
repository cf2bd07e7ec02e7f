use serde_json::{Value, json};

use crate::desk::Desk;

/// As ogr2ogr and an editor on Windows leave it.
const SAVED: &str = concat!(
    "\u{feff}",
    r#"{"type": "FeatureCollection", "name": "北京 parcels", "bbox": [-1, -1, 120, 50],
"crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}},
"features": [
{"type": "Feature", "id": 10, "properties": {"big": 9007199254740993, "none": null, "in": {"a": [1.0]}},
 "geometry": {"type": "Point", "coordinates": [116.39139999999999, 39.907500000000006, 43.5]}},
{"type": "Feature", "id": 2, "properties": null, "geometry": null},
{"type": "Feature", "id": "way/7", "title": "foreign", "bbox": [0.0, 0.0, 2.0, 1.0], "properties": {},
 "geometry": {"type": "LineString", "coordinates": [[0.0, 0.0, 5.0, 0.0], [2.0, 1.0, 7.0, 9.0]], "by": "gps"}},
{"type": "Feature", "id": "bow tie", "properties": {},
 "geometry": {"type": "Polygon", "coordinates": [[[0.0, 0.0], [1.0, 1.0], [1.0, 0.0], [0.0, 1.0], [0.0, 0.0]]]}},
{"type": "Feature", "id": "empty", "properties": {}, "geometry": {"type": "MultiPolygon", "coordinates": []}}
]}"#,
    "\r\n"
);

#[tokio::test]
async fn a_file_comes_back_as_it_was_from_the_log_and_from_a_snapshot() {
    let (mut desk, file) = (Desk::new("geo", json!({})).await, &SAVED[3..]);
    let file: Value = serde_json::from_str(file).unwrap();
    assert_eq!(desk.call("features.import", json!({"geojson": SAVED})).await["count"], 5);
    for _ in ["log", "snapshot"] {
        desk.restart().await;
        assert_eq!(desk.call("features.export", json!({})).await, file);
        desk.call("runtime.checkpoint", json!({})).await;
    }

    desk.call("features.translate", json!({"ids": ["way/7"], "dx": -3, "dy": 0})).await;
    let moved = desk.call("features.export", json!({"ids": ["way/7"]})).await;
    let (bbox, line) = (json!([-3.0, 0.0, -1.0, 1.0]), &moved["features"][0]);
    assert_eq!((&moved["bbox"], &line["bbox"]), (&bbox, &bbox));
    assert_eq!(line["geometry"]["coordinates"][1], json!([-1.0, 1.0, 7.0, 9.0]));

    assert_eq!(desk.call("features.validate", json!({})).await["issues"][0]["id"], "bow tie");
    desk.refuses("measure.area", json!({"id": "bow tie"}), "self-intersection").await;
    desk.refuses("features.buffer", json!({"ids": ["2"], "distance": 1}), "has no geometry").await;
    assert_eq!(
        desk.call("spatial.nearest", json!({"point": [0, 0], "k": 9})).await["features"][0]["id"],
        "bow tie"
    );
    assert_eq!(desk.call("view.capture", json!({})).await["count"], 3);
}

#[tokio::test]
async fn what_cannot_be_held_is_refused_by_name() {
    let desk = Desk::new("geo", json!({})).await;
    let feature = |geometry| json!({"type": "Feature", "id": 1, "geometry": geometry});
    let point = feature(json!({"type": "Point", "coordinates": [1, 2]}));
    let twice = json!({"type": "FeatureCollection", "features": [point, point]});
    let mercator = json!({"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}});
    let projected = json!({"type": "FeatureCollection", "crs": mercator, "features": [point]});
    for (geojson, words) in [
        (feature(json!({"type": "GeometryCollection", "geometries": []})), "GeometryCollection"),
        (json!({"type": "Point", "coordinates": [39.9, 116.4]}), "no longitude and latitude"),
        (
            json!({"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 1]]]}),
            "does not end",
        ),
        (json!({"type": "LineString", "coordinates": [[0, 0], [1]]}), "2 to 4 numbers"),
        (json!({"type": "Topology"}), "Topology"),
        (json!("{\"type\": "), "line 1"),
        (twice.clone(), "newIds"),
        (projected.clone(), "EPSG:3857"),
    ] {
        desk.refuses("features.import", json!({"geojson": geojson}), words).await;
    }
    assert_eq!(
        desk.call("features.import", json!({"geojson": twice, "newIds": true})).await["count"],
        2
    );
    let flat = desk.create("flat", "geo", json!({"crs": {"code": "EPSG:3857"}})).await;
    flat.call("features.import", json!({"geojson": projected})).await;
    assert_eq!(flat.call("features.export", json!({})).await["crs"], mercator);
}

/// The input of an import of points, with these members of the collection.
fn points(points: &[(&str, i32)], mut members: Value) -> Value {
    let point = |(id, x): &(&str, i32)| json!({"type": "Feature", "id": id, "geometry": {"type": "Point", "coordinates": [x, 0]}});
    members["type"] = "FeatureCollection".into();
    members["features"] = points.iter().map(point).collect();
    json!({"geojson": members})
}

#[tokio::test]
async fn the_members_of_a_collection_are_undone_and_protected() {
    let desk = Desk::new("geo", json!({})).await;
    desk.call("features.import", points(&[("a", 0)], json!({"name": "A"}))).await;
    let before = desk.call("features.export", json!({})).await;
    desk.call("features.import", points(&[("b", 0)], json!({"name": "B", "license": "x"}))).await;
    desk.call("history.undo", json!({})).await;
    assert_eq!(desk.call("features.export", json!({})).await, before);

    let guard = json!({"protectedFields": ["name"]});
    assert!(!desk.allows(&guard, "features.import", points(&[], json!({"name": "B"}))).await);
    assert!(desk.allows(&guard, "features.import", points(&[], json!({"license": "x"}))).await);
}

#[tokio::test]
async fn an_export_keeps_the_order_a_box_over_the_antimeridian_and_the_crs() {
    let (desk, bbox) = (Desk::new("geo", json!({})).await, json!([177, -18, -179, 0]));
    let first = points(&[("x", 178), ("y", 178), ("z", 178)], json!({"bbox": bbox}));
    desk.call("features.import", first).await;
    desk.call("features.remove", json!({"ids": ["x", "y"]})).await;
    desk.call("features.import", points(&[("b", -179), ("a", 180)], json!({}))).await;
    let file = desk.call("features.export", json!({})).await;
    assert_eq!([0, 1, 2].map(|at| &file["features"][at]["id"]), ["z", "b", "a"]);
    assert_eq!(file["bbox"], bbox);
    desk.call("features.import", points(&[("far", 0)], json!({}))).await;
    assert_ne!(desk.call("features.export", json!({})).await["bbox"], bbox);

    let flat = desk.create("flat", "geo", json!({"crs": "EPSG:2263"})).await;
    flat.call("features.import", points(&[], json!({"crs": null}))).await;
    let file = flat.call("features.export", json!({})).await;
    assert_eq!(file["crs"]["properties"]["name"], "urn:ogc:def:crs:EPSG::2263");
}
