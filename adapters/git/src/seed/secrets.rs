//! The files that hold keys and passwords, which no Agent should be handed.

use std::io::Read;

use gix::bstr::ByteSlice;

use crate::{error::Result, folder::Folder, paths};

const TEMPLATES: [&str; 3] = [".example", ".sample", ".template"];
const NAMES: [&str; 14] = [
    ".netrc",
    "_netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".git-credentials",
    ".s3cfg",
    ".boto",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "credentials.json",
    "application_default_credentials.json",
];
const ENDINGS: [&str; 10] = [
    "/.aws/credentials",
    "/.azure/accesstokens.json",
    "/.azure/msal_token_cache.json",
    "/.cargo/credentials.toml",
    "/.docker/config.json",
    "/.kube/config",
    "/gcloud/credentials.db",
    ".p12",
    ".pfx",
    ".ppk",
];
/// With these the content decides, since certificates and slides have such names too.
const DOUBTFUL_ENDINGS: [&str; 5] = [".pem", ".key", ".p8", ".asc", ".json"];
const INSPECTED_BYTES: u64 = 64 << 10;

pub fn is_secret(root: &Folder, path: &[u8]) -> Result<bool> {
    let rooted = format!("/{}", path.to_str_lossy()).to_lowercase();
    let name = paths::split(rooted.as_bytes()).1.to_str_lossy();
    let ends_with_any = |endings: &[&str]| endings.iter().any(|ending| rooted.ends_with(ending));
    if name.starts_with(".env") {
        return Ok(!ends_with_any(&TEMPLATES));
    }
    if NAMES.contains(&&*name) || ends_with_any(&ENDINGS) {
        return Ok(true);
    }
    if !(ends_with_any(&DOUBTFUL_ENDINGS) || name.starts_with("id_") || rooted.contains("/.ssh/")) {
        return Ok(false);
    }
    let Some((file, _)) = root.file(path)? else { return Ok(false) };
    let mut start = Vec::new();
    file.take(INSPECTED_BYTES).read_to_end(&mut start)?;
    Ok(start.contains_str("PRIVATE KEY-----") || start.contains_str("PRIVATE KEY BLOCK-----"))
}
