//! The records and geo packs, and the engines that they and other packs are built on.

mod composite;
mod editing;
pub mod entities;
pub mod features;
mod props;
pub mod records;
mod search;

use sar_runtime::documents::Pack;

pub use self::props::Props;

/// For [`composite!`], which expands in other crates.
#[doc(hidden)]
pub mod __composite {
    pub use sar_protocols::Fault;
    pub use sar_runtime::documents::{Change, DiffAlgebra, StateEngine};
    pub use serde_json::Value;

    pub use crate::composite::{change_in, fault_in, version_of};
}

pub fn standard() -> Vec<Pack> {
    vec![records::pack(), features::pack()]
}

/// A capability's input, which refuses unknown keys.
macro_rules! input {
    ($($item:item)*) => {$(
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "camelCase")]
        $item
    )*};
}

macro_rules! output {
    ($($item:item)*) => {$(
        #[derive(serde::Serialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}

/// An input that begins with the choice of what it acts on.
macro_rules! targeted {
    ($(struct $name:ident { $($fields:tt)* })*) => {$(
        crate::input! {
            struct $name {
                /// Give either ids or target.
                ids: Option<Vec<crate::entities::Id>>,
                /// Give either ids or target.
                target: Option<crate::search::Target>,
                $($fields)*
            }
        }
    )*};
}
use {input, output, targeted};
