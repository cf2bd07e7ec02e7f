//! A run's Git repository.

pub mod forge;
pub mod git;
