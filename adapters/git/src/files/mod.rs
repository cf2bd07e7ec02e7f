//! Working files: which of them differ from an index, and how they go into Git and come out again.

pub mod attributes;
pub mod index;
pub mod lfs;
pub mod read;
pub mod scan;
pub mod write;
