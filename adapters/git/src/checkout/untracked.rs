//! Files that a program has left in a checkout, and that are nobody's work.

use std::collections::BTreeSet;

use gix::bstr::BString;

use super::opened::Opened;
use crate::{error::Result, limits::MAX_METADATA_BYTES, paths};

const EXCLUDE_FILE: &[u8] = b"info/exclude";

impl Opened<'_> {
    pub fn ignore_untracked(&self) -> Result {
        let mut list = self.git.read(EXCLUDE_FILE, MAX_METADATA_BYTES)?.unwrap_or_default();
        for path in self.untracked()? {
            list.extend(b"\n/");
            // A pattern cannot hold a line feed, but can match one.
            list.extend(path.iter().flat_map(|byte| match byte {
                b'\n' => vec![b'?'],
                b'\\' | b'*' | b'?' | b'[' | b' ' => vec![b'\\', *byte],
                _ => vec![*byte],
            }));
        }
        list.push(b'\n');
        self.git.write(EXCLUDE_FILE, &list)
    }

    pub fn delete_untracked(&self) -> Result {
        let (index, suspects) = self.survey()?;
        for path in suspects.iter().filter(|path| !index.knows(path)) {
            self.root.remove(path)?;
            self.root.prune(path);
        }
        Ok(())
    }

    /// A folder without a tracked file stands for all that is in it, now and later.
    fn untracked(&self) -> Result<BTreeSet<BString>> {
        let (index, suspects) = self.survey()?;
        let outermost = suspects.iter().filter(|path| !index.knows(path)).map(|path| {
            let folders = paths::ancestors(path)
                .filter(|dir| index.beneath(dir, index.everything()).is_empty());
            folders.min_by_key(|dir| dir.len()).unwrap_or(path).into()
        });
        Ok(outermost.collect())
    }
}
