//! Copying a data directory that is in use.
//!
//! The journal is copied as it was at one moment. From just before that moment until its files are
//! copied, a run starts no turn, chore or job. So its files are ahead of its records only by what was
//! under way, as they are after a crash.

use std::{collections::HashSet, path::Path, sync::Arc};

use sar_protocols::{
    FORMAT_VERSION, Fault, Issue, OrFault, RunId,
    api::{
        RunSummary,
        storage::{MakeBackup, Packed},
    },
};
use sar_runtime::{
    DataDir, blocking,
    funnel::Call,
    tarball::{Manifest, Packer},
};

use super::{
    archive::outside,
    folders::{SPOOLS, TEMPORARY, children, kind_of},
};
use crate::{Tree, project::runs, services::Services};

pub const CONTENT: &str = "a backup";

/// The runs that must start nothing.
#[derive(Default)]
pub enum Hold {
    #[default]
    None,
    All,
    Only(HashSet<RunId>),
}

impl Hold {
    pub fn covers(&self, run: RunId) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::Only(runs) => runs.contains(&run),
        }
    }
}

/// Lets all runs go on, however the backup ends.
struct Holding(Arc<Services>);

impl Drop for Holding {
    fn drop(&mut self) {
        self.0.housekeeping.hold.send_replace(Hold::None);
    }
}

pub async fn backup(tree: Tree, _: Call, input: MakeBackup) -> Result<Packed, Fault> {
    let (file, services) = (outside(&input.file, &tree.services.dir)?, tree.services.clone());
    tree.housekeep(blocking(move || pack(&Holding(services).0, &file))).await
}

fn pack(services: &Services, file: &Path) -> Result<Packed, Fault> {
    let (dir, hold) = (&services.dir, &services.housekeeping.hold);
    let mut packer = Packer::create(file, &Manifest::new(CONTENT, 0, dir))?;
    let writing = format!("write {}", file.display());

    hold.send_replace(Hold::All);
    let (view, mut all, mut elsewhere) = (services.journal.view()?, Vec::new(), Vec::new());
    view.scan(runs::SUMMARIES, |_, run: RunSummary| match &run.archive {
        None => all.push(run),
        Some(file) if file.starts_with(dir.path()) => {}
        Some(file) => elsewhere
            .push(Issue::new(file.to_string_lossy(), format!("is the archive of {}", run.id))),
    })?;
    hold.send_replace(Hold::Only(all.iter().map(|run| run.id).collect()));
    // Those go first that are waiting for it.
    all.sort_by_key(|run| (run.status.is_finished(), run.needs_user.is_some()));
    for RunSummary { id, .. } in all {
        pack_run(&mut packer, dir, id).or_fault(&writing)?;
        hold.send_modify(|hold| {
            if let Hold::Only(runs) = hold {
                runs.remove(&id);
            }
        });
    }

    let journal = packer.scratch().or_fault(&writing)?;
    view.copy_to(journal.try_clone().or_fault(&writing)?).map_err(|fault| Fault {
        hint: "See that the backup's disk has space, and run `sarctl journal verify`.".into(),
        ..Fault::conflict(format!("cannot copy the journal: {fault}"), "")
    })?;
    drop(view);
    packer.add_file(relative(&dir.journal(), dir), &journal).or_fault(&writing)?;
    pack_rest(&mut packer, dir).or_fault(&writing)?;
    let mut packed = packer.finish()?;
    packed.skipped.extend(elsewhere);
    Ok(packed)
}

/// Without its spools, a restored run can find, and so adopt or kill, no process of its original.
fn pack_run(packer: &mut Packer, dir: &DataDir, id: RunId) -> std::io::Result<()> {
    let [root, repositories @ ..] = [dir.run(id), dir.repository(id), dir.checkpoints(id)]
        .map(|it| relative(&it, dir).to_owned());
    let objects = repositories.each_ref().map(|repository| repository.join("objects"));
    let is_passing = |path: &Path| {
        path.strip_prefix(&root).is_ok_and(|path| [SPOOLS, TEMPORARY].contains(&kind_of(path)))
    };
    // In this order no branch is ahead of its checkout, and neither names an object that is missing.
    for (repository, objects) in repositories.iter().zip(&objects) {
        packer.add_tree(dir.path(), repository, &|path| path != objects)?;
    }
    packer.add_tree(dir.path(), &root, &|path| {
        repositories.iter().all(|it| it != path) && !is_passing(path)
    })?;
    objects.iter().try_for_each(|objects| packer.add_tree(dir.path(), objects, &|_| true))
}

/// All that is neither copied already, nor of this host or this process, nor can be installed again.
fn pack_rest(packer: &mut Packer, dir: &DataDir) -> std::io::Result<()> {
    let own = [DataDir::MARKER, DataDir::LOCK, "lost+found"].map(|name| dir.path().join(name));
    let (log, others) = (dir.log(), [dir.runs(), dir.helpers(), dir.harnesses(), dir.journal()]);
    let left_out =
        [&own[..], &others, &[log.with_added_extension("1"), log, dir.config()]].concat();
    // It may be a link to a file that the next host lacks.
    if let Ok(settings) = std::fs::read(dir.config()) {
        packer.add_bytes(relative(&dir.config(), dir), &settings)?;
    }
    for path in children(dir.path()) {
        let is_wanted = |path: &Path| !left_out.contains(&dir.path().join(path));
        packer.add_tree(dir.path(), relative(&path, dir), &is_wanted)?;
    }
    let marker = serde_json::json!({"format": FORMAT_VERSION}).to_string();
    packer.add_bytes(Path::new(DataDir::MARKER), marker.as_bytes())
}

fn relative<'a>(path: &'a Path, dir: &DataDir) -> &'a Path {
    path.strip_prefix(dir.path()).unwrap_or(path)
}
