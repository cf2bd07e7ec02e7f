//! How much space is taken, and by what.

use std::{cmp::Reverse, collections::BTreeMap};

use sar_protocols::{
    Fault,
    api::{
        RunSummary,
        storage::{DiskUse, ReadDiskUse, RunDiskUse},
    },
};
use sar_runtime::{DataDir, blocking, funnel::Call};

use super::{
    brake::Space,
    folders::{kind_of, size_of, sizes},
};
use crate::Tree;

pub async fn measure(tree: Tree, _: Call, input: ReadDiskUse) -> Result<DiskUse, Fault> {
    let prefix = input.run.map(|run| tree.resolve(&run).map(String::from)).transpose()?;
    let summaries = tree.summaries(&prefix.unwrap_or_default())?;
    blocking(move || {
        let dir = &tree.services.dir;
        let mut runs = Vec::from_iter(summaries.into_iter().map(|summary| of_run(summary, dir)));
        runs.sort_by_key(|run| Reverse(run.total));
        let shared = [
            ("journal", dir.journal()),
            ("archives", dir.archives()),
            ("harnesses", dir.harnesses()),
            ("helpers", dir.helpers()),
        ];
        let shared = shared.map(|(name, path)| (name.into(), size_of(&path))).into();
        let Space { free, floor } = Space::at(dir.path(), &tree.services.policy)?;
        Ok(DiskUse { runs, shared, free, floor })
    })
    .await
}

fn of_run(RunSummary { id, title, archive, .. }: RunSummary, dir: &DataDir) -> RunDiskUse {
    let (root, mut kinds) = (dir.run(id), BTreeMap::<_, u64>::new());
    for (path, bytes) in sizes(&root) {
        *kinds.entry(kind_of(path.strip_prefix(&root).unwrap_or(&path))).or_default() += bytes;
    }
    let total = kinds.values().sum();
    let kinds = kinds.into_iter().map(|(kind, bytes)| (kind.into(), bytes)).collect();
    RunDiskUse { id, title, total, kinds, archive }
}
