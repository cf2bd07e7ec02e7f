//! The supervised tree. Each folder holds one kind of actor: its slice of the state with pure
//! rules, the actor that performs the effects, its ports and its capabilities.

pub mod agent;
mod doctor;
mod effect;
pub mod experiment;
mod identity;
pub mod lease;
pub mod notify;
pub mod project;
pub mod repository;
mod root;
mod services;
pub mod session;
pub mod settings;
mod slots;
pub mod traffic;
mod vitals;

pub use identity::ActingTurn;
pub use root::Tree;
pub use services::{Policy, Ports};
pub use vitals::{Health, Load};

/// A table of capabilities whose handlers take the tree.
macro_rules! declare {
    ($tree:ident; $($kind:ident $id:literal, $permission:expr, $handler:path, $description:literal;)*) => {
        vec![$(Capability::$kind($id, $description, $permission, $tree.clone(), $handler)),*]
    };
}
use declare;
