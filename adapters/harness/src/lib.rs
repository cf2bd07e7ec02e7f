//! The harnesses that SAR ships. They run programs through the [`Processes`] port.

mod command;
mod dialects;
mod output;
pub mod profiles;
pub mod programs;
mod prompt;
mod resident;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use sar_actors::session::{Harness, process::Processes};

use self::{
    dialects::{Acp, ClaudeCode, Codex, Dsh, Pi},
    resident::{Dialect, Resident},
};

/// `installed` is where `sarctl harness install` puts programs.
pub fn standard(
    processes: &Arc<dyn Processes>,
    installed: &Path,
) -> BTreeMap<String, Arc<dyn Harness>> {
    fn resident<D: Dialect>(
        processes: &Arc<dyn Processes>,
        installed: &Path,
    ) -> (String, Arc<dyn Harness>) {
        (D::NAME.into(), Arc::new(Resident::<D>::new(processes.clone(), installed.into())))
    }
    let residents = [
        resident::<Codex>,
        resident::<ClaudeCode>,
        resident::<Pi>,
        resident::<Dsh>,
        resident::<Acp>,
    ];
    let command = ("command".into(), Arc::new(command::CommandHarness(processes.clone())) as _);
    residents.into_iter().map(|make| make(processes, installed)).chain([command]).collect()
}
