//! Landlock: read everything but the data directory, write only what is granted, hold no capability.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use crate::protocol::Confinement;

/// The first that also guards truncation, without which any file could be emptied.
const LANDLOCK: ABI = ABI::V3;
const DEVICES: [&str; 9] =
    ["null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm"];
const ACCELERATORS: [&str; 7] = ["nvidia", "dri", "kfd", "dxg", "accel", "infiniband", "davinci"];

pub fn can_confine() -> bool {
    empty_ruleset().is_ok()
}

/// Made in the keeper, and enforced in its child just before the program starts.
pub struct Restriction(RulesetCreated);

impl Restriction {
    pub fn prepare(confinement: &Confinement) -> Result<Self, RulesetError> {
        let devices = entries(Path::new("/dev")).filter(|device| {
            let name = device.file_name().unwrap_or_default().to_string_lossy();
            DEVICES.contains(&&*name)
                || (confinement.accelerators
                    && ACCELERATORS.iter().any(|kind| name.starts_with(kind)))
        });
        let readable = all_but(&confinement.hidden).chain(confinement.readable.iter().cloned());
        let writable = devices.chain(confinement.writable.iter().cloned());
        let ruleset = empty_ruleset()?
            .add_rules(path_beneath_rules(readable, AccessFs::from_read(LANDLOCK)))?
            .add_rules(path_beneath_rules(&confinement.listable, AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(
                &confinement.profile,
                AccessFs::from_all(LANDLOCK) & !(AccessFs::MakeSym | AccessFs::Refer),
            ))?
            .add_rules(path_beneath_rules(writable, AccessFs::from_all(LANDLOCK)))?;
        Ok(Self(ruleset))
    }

    pub fn enforce(self) -> io::Result<()> {
        // This also sets no_new_privs, so not even root regains a capability by executing a program.
        self.0.restrict_self().map_err(io::Error::other)?;
        let none = CapabilitySet::empty();
        Ok(set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?)
    }
}

fn empty_ruleset() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(LANDLOCK))?
        .create()
}

/// Rules can only grant, so a folder is hidden by granting all that lies beside the way to it.
fn all_but(hidden: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let on_the_way: BTreeSet<_> =
        hidden.iter().flat_map(|hidden| hidden.ancestors().skip(1)).collect();
    on_the_way
        .into_iter()
        .flat_map(entries)
        .filter(|beside| !hidden.iter().any(|hidden| hidden.starts_with(beside)))
}

/// Without links: a rule would follow one, perhaps into the hidden folder.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
        .map(|entry| entry.path())
}
