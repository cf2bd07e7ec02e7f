//! The supervised tree. Each folder holds one kind of actor: its slice of the state with pure
//! rules, the actor that performs the effects, its ports and its capabilities.

pub mod agent;
mod identity;
pub mod lease;
pub mod project;
mod root;
mod services;
pub mod session;
pub mod settings;
mod slots;

pub use root::Tree;
pub use services::{Policy, Ports};
