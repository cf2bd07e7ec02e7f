//! A server may name its tools anything, and a capability's id has rules.

/// The longest name of a tool that all model providers take. In it, each dot is `__`.
const MAX_TOOL_NAME: usize = 64;

/// A name that is legal stays. Any other gets a checksum of itself where it would be too long, or
/// be taken for another, so no id depends on the order of the list.
pub fn of(namespace: &str, names: &[&str]) -> Vec<String> {
    let room = MAX_TOOL_NAME - format!("mcp__{namespace}__").len();
    let plain: Vec<_> = names.iter().map(|name| legal(name)).collect();
    let ids = names.iter().zip(&plain).map(|(name, id)| {
        let is_clear = id == name || plain.iter().filter(|other| *other == id).count() == 1;
        if is_clear && (1..=room).contains(&id.len()) {
            return format!("mcp.{namespace}.{id}");
        }
        let checksum = format!("-{:08x}", crc32fast::hash(name.as_bytes()));
        let start = &id[..id.len().min(room - checksum.len())];
        format!("mcp.{namespace}.{}{checksum}", if start.is_empty() { "tool" } else { start })
    });
    ids.collect()
}

fn legal(name: &str) -> String {
    let parts = name.split(|it: char| !it.is_ascii_alphanumeric() && it != '-');
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_")
}
