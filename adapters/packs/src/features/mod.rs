//! The geo pack: GeoJSON features, on a plane or on longitude and latitude.

mod capture;
mod drawing;
mod engine;
mod feature;
mod finding;
mod history;
mod holes;
mod inspecting;
mod maths;
mod measuring;
mod reshaping;
mod source;
mod transfer;
mod transforming;
mod viewing;

use sar_protocols::Fault;
use sar_runtime::{
    documents::{Pack, View},
    funnel::Capability,
};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use self::maths::space::{Options, Space};
pub use self::{
    engine::{Features, FeaturesDiff},
    feature::Feature,
};
use crate::{editing, entities::Diff, search::Searchable};

type Map<'a> = View<'a, Features>;
type Plan<Input, Output, Edits> = fn(&Map, Space, Input) -> Result<(Output, Edits), Fault>;

pub fn pack() -> Pack {
    let own = [
        capture::capabilities,
        drawing::capabilities,
        finding::capabilities,
        history::capabilities,
        holes::capabilities,
        inspecting::capabilities,
        measuring::capabilities,
        reshaping::capabilities,
        source::capabilities,
        transfer::capabilities,
        transforming::capabilities,
        viewing::capabilities,
    ];
    let shared = editing::capabilities::<Features>("features", |map, features| {
        viewing::middle(Space::of(map), &features)
    });
    Pack::new::<Features>("geo", own.iter().flat_map(|of| of()).chain(shared))
        .with_options(|options: &Options| options.space().map(drop))
        .with_macro(editing::highlight_and_nudge("features"))
}

/// A write to features, whose results must fit the document's coordinate system.
fn edit<Input, Output, Edits: Into<FeaturesDiff> + 'static>(
    id: &str,
    description: &str,
    plan: Plan<Input, Output, Edits>,
) -> Capability
where
    Input: DeserializeOwned + JsonSchema + Send + 'static,
    Output: Serialize + JsonSchema + Send + 'static,
{
    let plan = move |map: &Map, input| {
        let space = Space::of(map);
        let (output, diff) = plan(map, space, input)?;
        let mut diff = Features::planned(map, diff);
        diff.features.edits().flat_map(|(_, it)| &it.after).try_for_each(|it| space.check(it))?;
        diff.features = source::with_additions_tagged(map, diff.features);
        Ok((output, diff))
    };
    Capability::edit(id, description, plan).tagged(&["geo", "edit"])
}

fn survey<Input, Output>(
    id: &str,
    description: &str,
    read: fn(&Map, Space, Input) -> Result<Output, Fault>,
) -> Capability
where
    Input: DeserializeOwned + JsonSchema + Send + 'static,
    Output: Serialize + JsonSchema + Send + 'static,
{
    Capability::survey(id, description, move |map: &Map, input| read(map, Space::of(map), input))
        .tagged(&["geo"])
}

fn replacing(before: &std::sync::Arc<Feature>, shape: geojson::GeometryValue) -> Diff<Feature> {
    let (mut diff, mut after) = (Diff::default(), Feature::clone(before));
    after.set_shape(shape);
    diff.modify(before, after);
    diff
}
