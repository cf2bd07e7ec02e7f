//! Checks of what the standard parts need of this machine. They only read, and need no daemon.

use std::{os::unix::fs::MetadataExt, path::Path};

use sar_actors::{Policy, Tree, project::storage::Space};
use sar_harness::programs::PROGRAMS;
use sar_protocols::{
    Fault,
    api::{Diagnosis, Examine, Finding, Level},
};
use sar_runtime::{
    DataDir, blocking,
    funnel::{Call, Capability, OPERATE},
};

use crate::{BackendKind, Backends};

pub fn capability(tree: Tree, dir: DataDir, backends: Backends) -> Capability {
    Capability::read(
        "daemon.doctor",
        "Checks the data directory, the machine, harnesses, backends, gateways and notifications.",
        OPERATE,
        (tree, dir, backends),
        async |(tree, dir, backends): (Tree, DataDir, Backends),
               call: Call,
               Examine { search_path }| {
            let (of_tree, policy) = (tree.examine(&search_path), tree.policy().clone());
            let mut findings =
                blocking(move || examine(&dir, &backends, &policy, search_path)).await;
            let unread = |fault| vec![Finding::of_fault("journal", Level::Error, fault)];
            findings.extend(of_tree.unwrap_or_else(unread));
            findings.extend(call.funnel().diagnose());
            Ok::<_, Fault>(Diagnosis { findings })
        },
    )
}

pub fn examine(
    dir: &DataDir,
    backends: &Backends,
    policy: &Policy,
    search_path: Option<String>,
) -> Vec<Finding> {
    let mut findings = vec![data_dir(dir)];
    findings.extend(free_space(dir.path(), policy));
    findings.push(match sar_process::can_confine() {
        true => Finding::new("landlock", Level::Info, "The kernel can confine Agents."),
        false => Finding::new("landlock", Level::Warning, "The kernel cannot confine Agents.")
            .with_hint("Use Linux 6.2 or later with Landlock, or start runs with --unconfined."),
    });
    findings.extend(harnesses(dir, search_path));
    findings.extend(backends.allowed.iter().map(|kind| backend(*kind, backends)));
    findings
}

fn data_dir(dir: &DataDir) -> Finding {
    let finding = |level, message: &str| Finding::new("data-dir", level, message);
    let is_open = dir.private().metadata().is_ok_and(|it| it.mode() & 0o077 != 0);
    let found = match dir.check() {
        _ if dir.path().try_exists().is_ok_and(|exists| !exists) => {
            finding(Level::Info, "It is made when sard first starts.")
        }
        Err(fault) => Finding::of_fault("data-dir", Level::Error, fault),
        Ok(()) if rustix::fs::access(dir.path(), rustix::fs::Access::WRITE_OK).is_err() => {
            finding(Level::Error, "It cannot be written.")
                .with_hint("Check its owner, and whether its disk is mounted read-only.")
        }
        Ok(()) if is_open => finding(Level::Warning, "Other users may look into private/.")
            .with_hint("Give that folder the mode 700."),
        Ok(()) => finding(Level::Info, "It can be used."),
    };
    found.about(dir.path().display().to_string())
}

fn free_space(dir: &Path, policy: &Policy) -> Option<Finding> {
    let Space { free, floor } = dir.ancestors().find_map(|path| Space::at(path, policy).ok())?;
    let message = format!("{:.1} GiB are free.", free as f64 / f64::from(1 << 30));
    let level = match free {
        _ if free < floor => Level::Error,
        _ if free / 2 < floor => Level::Warning,
        _ => return Some(Finding::new("free-space", Level::Info, message)),
    };
    let hint = "Runs pause below `sard --min-free`. See `sarctl disk` and `sarctl gc`.";
    Some(Finding::new("free-space", level, message).with_hint(hint))
}

fn harnesses(dir: &DataDir, search_path: Option<String>) -> impl Iterator<Item = Finding> {
    let search_path = search_path.map(Into::into).or_else(|| std::env::var_os("PATH"));
    let (installed, search_path) = (dir.harnesses(), search_path.unwrap_or_default());
    PROGRAMS.iter().map(move |program| {
        let is_named = std::env::var_os(program.variable).is_some_and(|path| !path.is_empty());
        let found = match program.find(&installed, &search_path) {
            Some(path) => {
                Finding::new("harness", Level::Info, format!("It is {}.", path.display()))
            }
            None if is_named => Finding::new(
                "harness",
                Level::Error,
                format!("{} names no program.", program.variable),
            )
            .with_hint("Correct or unset that variable."),
            None => Finding::new("harness", Level::Info, "It is not installed.")
                .with_hint(format!("sarctl harness install {}", program.harness)),
        };
        found.about(program.harness)
    })
}

fn backend(kind: BackendKind, backends: &Backends) -> Finding {
    let programs = match kind {
        BackendKind::Local | BackendKind::Ray => Vec::new(),
        BackendKind::Slurm => ["sbatch", "squeue", "scancel"].map(Path::new).into(),
        BackendKind::Inspire => vec![backends.inspire.program.as_path()],
    };
    let missing = programs.iter().filter(|program| which::which(program).is_err());
    let found = match &*sar_protocols::text::join(missing.map(|program| program.display())) {
        "" if programs.is_empty() => Finding::new("backend", Level::Info, "It needs no program."),
        "" => Finding::new("backend", Level::Info, "Its programs are found."),
        missing => Finding::new("backend", Level::Error, format!("Not found: {missing}."))
            .with_hint("Put that on the PATH of sard, or take the backend out of --backends."),
    };
    found.about(format!("{kind:?}").to_lowercase())
}
