//! Geometry, apart from capabilities.

pub mod buffer;
pub mod earth;
pub mod offset;
pub mod overlay;
pub mod parts;
pub mod shape;
pub mod space;
