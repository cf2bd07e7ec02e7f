//! Outside MCP servers, manifests and remote documents as capabilities.

mod document;
mod http;
mod manifest;
mod mcp;
mod mounts;
mod secret;

pub use self::{
    http::{FETCH, Http},
    mounts::{Mounted, Mounts},
};

/// Of one answer from outside, and of all that is stored of one mount.
const MAX_BYTES: usize = 16 << 20;
