//! GeoJSON in and out.

use geojson::Geometry;
use sar_protocols::{Fault, text::clip};
use sar_runtime::funnel::Capability;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Feature, FeaturesDiff, Map,
    drawing::new_id,
    edit,
    engine::Collection,
    feature::Imported,
    maths::{
        parts::{positions, refit},
        space::{Options, Space, crs_code},
    },
    survey,
};
use crate::{
    Props,
    entities::{Diff, Entity},
    input, output,
    props::check_depth,
    search::{Searchable, chosen},
    targeted,
};

/// The id under which the members of imported collections, such as `name`, are kept.
const COLLECTION: &str = "geojson";

type Members = serde_json::Map<String, Value>;

input! {
    struct Import {
        /// A FeatureCollection, a Feature or a geometry: as JSON, or as the text of a file.
        geojson: Source,
        /// Gives all features new ids, for a file whose own repeat or are taken.
        #[serde(default)]
        new_ids: bool,
    }

    #[serde(untagged)]
    enum Source { Json(Members), Text(String) }
}

targeted! {
    struct Export {}
}

output! {
    struct Taken {
        count: usize,
        /// Stands for the new features in a `target`.
        set_id: String,
        /// Members of the collection, such as name, that took the place of an earlier import's.
        replaced_members: Vec<String>,
    }
}

pub fn capabilities() -> Vec<Capability> {
    let all = [
        edit(
            "features.import",
            "Adds the features of a GeoJSON file, all or none, with their ids, properties and \
             coordinates as they are. Those without an id get one. Nothing is reprojected.",
            import,
        ),
        survey(
            "features.export",
            "Gives the chosen features, or else all, as a GeoJSON FeatureCollection.",
            export,
        ),
    ];
    all.map(|it| it.tagged(&["geojson", "file"])).into()
}

fn misfit(path: &str, problem: impl std::fmt::Display) -> Fault {
    Fault::invalid(format!("{path}: {problem}"), "Correct the file. Nothing is imported.")
}

fn import(
    map: &Map,
    _: Space,
    Import { geojson, new_ids }: Import,
) -> Result<(Taken, FeaturesDiff), Fault> {
    let mut root = match geojson {
        Source::Json(root) => root,
        Source::Text(text) => serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| misfit("geojson", error))?,
    };
    let crs = Options::of(map).crs();
    check_crs(&crs, root.get("crs"))?;
    let (features, mut members) = match root.get("type").and_then(Value::as_str) {
        Some("FeatureCollection") => match root.shift_remove("features") {
            Some(Value::Array(features)) => (features, root),
            _ => return Err(misfit("features", "must be a list")),
        },
        Some("Feature") => (vec![root.into()], Members::new()),
        _ => (vec![json!({"type": "Feature", "geometry": root})], Members::new()),
    };
    let (mut ids, mut diff) = (Vec::new(), Diff::default());
    let last = map.entities().iter().filter_map(|it| Some(it.imported.as_ref()?.order)).max();
    let first = last.map_or(0, |it| it.saturating_add(1));
    for (index, feature) in features.into_iter().enumerate() {
        check_crs(&crs, feature.get("crs").or(feature["geometry"].get("crs")))?;
        let feature = read(map, feature, first.saturating_add(index), new_ids);
        let feature = feature.map_err(|problem| misfit(&format!("features[{index}]"), problem))?;
        let hint = "Import with newIds, or change that id.";
        if map.entities().get(&feature.id).is_some() {
            return Err(feature.fault("exists already", hint));
        }
        ids.push(feature.id.clone());
        diff.add(feature).map_err(|fault| Fault { hint: hint.into(), ..fault })?;
    }
    members.shift_remove("type");
    check_depth(&members).map_err(|problem| misfit("geojson", problem))?;
    let (mut kept, mut diff) = (members_of(map), FeaturesDiff::from(diff));
    let is_replaced =
        |key: &&String| *key != "bbox" && kept.get(*key).is_some_and(|it| *it != members[*key]);
    let replaced_members = members.keys().filter(is_replaced).cloned().collect();
    if !members.is_empty() {
        kept.extend(members);
        let after = Collection { id: COLLECTION.into(), members: Props(kept) };
        diff.collection.change(map.collection.get(COLLECTION).cloned(), Some(after.into()));
    }
    ids.sort();
    Ok((Taken { count: ids.len(), set_id: map.name_set(ids), replaced_members }, diff))
}

fn members_of(map: &Map) -> Members {
    map.collection.get(COLLECTION).map(|it| it.members.0.clone()).unwrap_or_default()
}

/// Older GeoJSON may name its coordinate system.
fn check_crs(ours: &str, named: Option<&Value>) -> Result<(), Fault> {
    let Some(named) = named.filter(|it| !it.is_null()) else { return Ok(()) };
    let theirs = match (
        named["properties"]["name"].as_str().or(named.as_str()),
        &named["properties"]["code"],
    ) {
        (Some(name), _) => crs_code(name),
        (None, Value::Number(code)) => format!("EPSG:{code}"),
        _ => clip(&named.to_string(), 200).into(),
    };
    match theirs == ours {
        true => Ok(()),
        false => Err(Fault::invalid(
            format!("the file's crs is {theirs}, and the document's is {ours}"),
            "Reproject the file, or create a document with that crs and its localUnit.",
        )),
    }
}

fn read(map: &Map, feature: Value, order: usize, new_ids: bool) -> Result<Feature, String> {
    let Value::Object(mut members) = feature else { return Err("must be a Feature".into()) };
    let mut take = |key| members.shift_remove(key).unwrap_or_default();
    if take("type") != "Feature" {
        return Err("must have the type Feature".into());
    }
    let (id, numeric_id) = match take("id") {
        Value::String(text) if !new_ids => (Some(text.into()), None),
        Value::Number(number) if !new_ids => (Some(number.to_string().into()), Some(number)),
        other if new_ids || other.is_null() => (None, None),
        _ => return Err("its id must be text or a number".into()),
    };
    let (props, null_props) = match take("properties") {
        Value::Object(props) => (Props(props), false),
        Value::Null => (Props::default(), true),
        _ => return Err("its properties must be an object or null".into()),
    };
    let geometry = Option::<Geometry>::deserialize(take("geometry"));
    let geometry = geometry.map_err(|error| format!("its geometry cannot be read: {error}"))?;
    let imported = Some(Imported { order, numeric_id, null_props, members: Props(members) });
    let feature = Feature { id: new_id(map, id), geometry, props, imported };
    feature.check().map_err(|problem| format!("it {problem}")).map(|()| feature)
}

fn export(map: &Map, space: Space, Export { ids, target }: Export) -> Result<Members, Fault> {
    let is_whole = ids.is_none() && target.is_none();
    let mut features =
        if is_whole { map.entities().iter().collect() } else { chosen(map, ids, target)? };
    features.sort_by_key(|it| it.imported.as_ref().map_or(usize::MAX, |it| it.order));
    let mut collection = Members::from_iter([("type".into(), "FeatureCollection".into())]);
    collection.extend(members_of(map));
    if let Some(name) = Options::of(map).crs_urn()
        && collection.get("crs").is_none_or(Value::is_null)
    {
        collection.insert("crs".into(), json!({"type": "name", "properties": {"name": name}}));
    }
    let places = || features.iter().flat_map(|it| positions(it.parts()));
    if let Some(Ok(old)) = collection.get("bbox").map(Vec::<f64>::deserialize)
        && let Some(fitted) = refit(old.len(), places())
    {
        let half = fitted.len() / 2;
        let covers = |axis: usize| match (old[axis], old[half + axis]) {
            (west, east) if axis == 0 && west > east && space == Space::LonLat => {
                places().all(|it| west <= it[0] || it[0] <= east)
            }
            (low, high) => low <= fitted[axis] && fitted[half + axis] <= high,
        };
        if old.len() != fitted.len() || !(0..half).all(covers) {
            collection["bbox"] = fitted.into();
        }
    }
    collection.insert("features".into(), features.iter().map(|it| written(it)).collect());
    Ok(collection)
}

fn written(Feature { id, geometry, props, imported }: &Feature) -> Value {
    let Imported { numeric_id, null_props, members, .. } = imported.clone().unwrap_or_default();
    let mut feature = json!({
        "type": "Feature",
        "id": numeric_id.map_or_else(|| json!(id), Value::Number),
        "properties": Some(props).filter(|it| !(null_props && it.is_empty())),
        "geometry": geometry,
    });
    members.0.into_iter().for_each(|(key, value)| feature[key] = value);
    feature
}
