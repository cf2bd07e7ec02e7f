//! The harnesses that SAR ships. They run programs through the [`Processes`] port.

mod codex;
mod command;
mod output;
mod prompt;
mod resident;

use std::{collections::BTreeMap, sync::Arc};

use sar_actors::session::{Harness, process::Processes};

pub fn standard(processes: &Arc<dyn Processes>) -> BTreeMap<String, Arc<dyn Harness>> {
    BTreeMap::from([
        ("command".into(), Arc::new(command::CommandHarness(processes.clone())) as _),
        ("codex".into(), Arc::new(resident::Resident::<codex::Codex>::new(processes.clone())) as _),
    ])
}
