//! `sard` as a systemd service: the unit for a data directory, and what the daemon tells its manager.

mod definition;
mod notifier;
mod unit;

pub use self::{
    definition::Definition,
    notifier::Systemd,
    unit::{Scope, Unit},
};
