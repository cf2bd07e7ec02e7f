//! Documents: journalled state that capabilities change by diffs, so that every change can be
//! previewed, checked, grouped and undone. What the state is, only its pack knows.

mod actor;
mod common;
mod document;
mod groups;
mod library;
mod macros;
mod manage;
mod pack;
mod ports;
mod sets;
mod state;
mod view;

pub use self::{
    document::Document,
    pack::Pack,
    ports::{Change, DiffAlgebra, StateEngine},
    state::Transaction,
    view::View,
};
pub(crate) use self::{
    groups::Group,
    library::{Library, Shelved},
    manage::capabilities,
    state::stored_diff,
};
