//! A feature as it is stored: with its GeoJSON geometry just as that came.

use geojson::{Geometry, GeometryValue, Position};
use sar_protocols::{Fault, text::clip};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value, json};

use super::maths::parts::{Parts, extent_of, positions, refit};
use crate::{
    Props,
    entities::{Bbox, Entity, Id},
    props::check_depth,
};

/// So that no area or square of a distance overflows.
pub const MAX_ORDINATE: f64 = 1e15;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Feature {
    pub id: Id,
    /// A GeoJSON geometry, or null.
    #[schemars(with = "Option<serde_json::Map<String, Value>>")]
    pub geometry: Option<Geometry>,
    #[serde(default)]
    pub props: Props,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) imported: Option<Imported>,
}

/// What an export needs to give the feature back as it was imported.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Imported {
    pub order: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub numeric_id: Option<Number>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub null_props: bool,
    /// Its bbox and foreign members.
    #[serde(skip_serializing_if = "Props::is_empty")]
    pub members: Props,
}

impl Feature {
    pub fn new(id: Id, shape: GeometryValue, props: Props) -> Self {
        Self { id, geometry: Some(Geometry::new(shape)), props, imported: None }
    }

    pub(super) fn parts(&self) -> Parts<'_> {
        self.geometry.as_ref().map_or(Parts::Points(&[]), |it| Parts::of(&it.value))
    }

    pub(super) fn kind(&self) -> Option<&'static str> {
        self.geometry.as_ref().map(|it| it.value.type_name())
    }

    /// Keeps foreign members, and brings any `bbox` up to date.
    pub(super) fn set_shape(&mut self, shape: GeometryValue) {
        let geometry = self.geometry.get_or_insert_with(|| Geometry::new(shape.clone()));
        geometry.value = shape;
        let fitted = |len| refit(len, positions(Parts::of(&geometry.value)));
        if let Some(bbox) = self.imported.as_mut().and_then(|it| it.members.0.get_mut("bbox")) {
            *bbox = json!(bbox.as_array().and_then(|old| fitted(old.len())));
        }
        geometry.bbox = geometry.bbox.as_ref().and_then(|old| fitted(old.len()));
    }

    /// `problem` is the rest of a sentence that begins with its id.
    pub(super) fn fault(&self, problem: &str, hint: &str) -> Fault {
        Fault::invalid(format!("`{}` {problem}", clip(&self.id, 80)), hint)
    }

    pub(super) fn is_not(&self, wanted: &str) -> Fault {
        let kind = self.kind().filter(|_| self.extent().is_some()).unwrap_or("empty geometry");
        self.fault(&format!("is not {wanted}, but: {kind}"), "Choose another feature.")
    }
}

impl Entity for Feature {
    fn id(&self) -> &Id {
        &self.id
    }

    fn check(&self) -> Result<(), String> {
        let foreign = self.geometry.as_ref().and_then(|it| it.foreign_members.as_ref());
        let members = self.imported.as_ref().map(|it| &it.members.0);
        [Some(&self.props.0), foreign, members].into_iter().flatten().try_for_each(check_depth)?;
        let is_sound = |position: &Position| {
            (2..=4).contains(&position.len())
                && position.as_slice().iter().all(|it| it.abs() <= MAX_ORDINATE)
        };
        let is_ring = |ring: &Vec<Position>| {
            ring.len() >= 4 && ring[0].as_slice()[..2] == ring[ring.len() - 1].as_slice()[..2]
        };
        Err(match self.parts() {
            _ if self.kind() == Some("GeometryCollection") => {
                "is a GeometryCollection, which cannot be held: make each member a feature"
            }
            parts if !positions(parts).all(is_sound) => {
                "has a position that is not 2 to 4 numbers, each within 1e15"
            }
            Parts::Lines(lines) if lines.iter().any(|line| line.len() < 2) => {
                "has a line of fewer than 2 positions"
            }
            Parts::Polygons(all)
                if all.iter().any(|it| it.is_empty() || !it.iter().all(is_ring)) =>
            {
                "has a ring that has fewer than 4 positions, or does not end where it starts"
            }
            _ => return Ok(()),
        }
        .into())
    }

    fn extent(&self) -> Option<Bbox> {
        extent_of(positions(self.parts()))
    }
}
