//! What callers send and get back.

pub mod account;
pub mod catalog;
pub mod control;
pub mod delivery;
mod doctor;
pub mod documents;
pub mod experiments;
mod fork;
mod funnel;
mod gateway;
pub mod git;
pub mod governance;
pub mod groups;
mod inbox;
pub mod mounts;
mod notification;
mod overview;
mod run;
mod spending;
pub mod storage;
mod trace;

pub use self::{doctor::*, funnel::*, gateway::*, inbox::*, run::*, spending::*, trace::*};
pub use self::{fork::*, notification::*, overview::*};

/// Text that is handed around often and changed never.
pub type Text = std::sync::Arc<str>;

/// A capability's input, which refuses unknown keys.
macro_rules! input {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "camelCase")]
        $item
    )*};
}

/// What SAR answers with. Readers ignore keys that a later version adds.
macro_rules! output {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}

/// A choice of hyphenated words, shown as they are written in JSON.
macro_rules! choice {
    ($($(#[$meta:meta])* pub enum $name:ident $variants:tt)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "kebab-case")]
        $(#[$meta])*
        pub enum $name $variants

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = serde::de::value::Error;

            fn from_str(word: &str) -> Result<Self, Self::Err> {
                serde::Deserialize::deserialize(serde::de::value::StrDeserializer::new(word))
            }
        }
    )*};
}
use {choice, input, output};
