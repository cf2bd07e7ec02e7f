//! Outside MCP servers, manifests and remote documents as capabilities.
