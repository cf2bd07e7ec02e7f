//! Files in a job's folder, which other machines read too.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use sar_runtime::{blocking, files::rename_durably, random_hex};

/// Whole or not at all. The umask decides who may read it, since jobs may run as another user.
pub async fn replace(path: PathBuf, content: impl Into<Vec<u8>>) -> Result<(), String> {
    let content = content.into();
    blocking(move || replace_now(&path, &content)).await
}

pub fn replace_now(path: &Path, content: &[u8]) -> Result<(), String> {
    let draft = path.with_added_extension(random_hex());
    let written = File::create(&draft)
        .and_then(|mut file| file.write_all(content).and_then(|()| file.sync_all()))
        .and_then(|()| rename_durably(&draft, path));
    written.map_err(|error| {
        let _ = std::fs::remove_file(&draft);
        format!("cannot write {}: {error}", path.display())
    })
}
