//! A forge that keeps its port's promises, but has outages, loses replies and refuses tokens.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use sar_actors::repository::forge::{
    Access, Authority, Forge, Forges, NewPull, Place, Remote, RemotePull, Setback,
};
use sar_protocols::{Fault, api::git::CommitId, workflow::file::Forge as Provider};

use super::{git::Objects, outside::Port, promises::ONCE};

#[derive(Default)]
pub struct Site {
    branches: BTreeMap<String, CommitId>,
    pulls: Vec<Pull>,
}

struct Pull {
    marker: String,
    head: String,
    base: String,
    is_open: bool,
}

impl Port {
    /// The daemon can die before the request, and before the reply. A local forge does nothing.
    async fn request<T: Default>(
        &self,
        serve: impl FnOnce(&mut Site, &mut Objects) -> Result<T, Setback>,
    ) -> Result<T, Setback> {
        self.pause().await;
        let reply = {
            let outside = &mut *self.lock();
            if outside.site.is_none() {
                return Ok(T::default());
            } else if outside.mishap(30, "forge: outages") {
                return Err(Setback::Unreachable("it is down".into()));
            } else if outside.mishap(150, "forge: refused tokens") {
                return Err(Setback::Refused("the token has expired".into()));
            }
            let is_overtaken = outside.mishap(40, "forge: pushes by a person");
            let site = outside.site.as_mut().unwrap();
            if let Some(main) = site.branches.get_mut("main").filter(|_| is_overtaken) {
                *main = outside.git.commit(&[main]);
            }
            serve(site, &mut outside.git)
        };
        self.pause().await;
        match self.mishap(20, "forge: lost replies") {
            true => Err(Setback::Unreachable("its reply was lost".into())),
            false => reply,
        }
    }
}

fn refusal<T>(message: &str) -> Result<T, Setback> {
    Err(Setback::Failed(Fault::conflict(message, "See the forge.")))
}

impl Forges for Port {
    fn connect(&self, _: Option<Access>) -> Arc<dyn Forge> {
        Arc::new(self.clone())
    }

    fn authority(&self, _: Provider, _: &str) -> Arc<dyn Authority> {
        panic!("nobody signs in to the simulator's forge")
    }
}

#[async_trait]
impl Forge for Port {
    async fn create_repository(
        &self,
        _: &str,
        _: bool,
        _: &str,
    ) -> Result<Option<Remote>, Setback> {
        let [full_name, clone_url, web_url] = ["ada/run", "clone", "web"].map(String::from);
        self.request(|_, _| Ok(Some(Remote { full_name, clone_url, web_url }))).await
    }

    async fn push(&self, _: Place<'_>, commit: &CommitId, branch: &str) -> Result<(), Setback> {
        self.request(|site, git| {
            let tip = site.branches.entry(branch.into()).or_insert(commit.clone());
            if git.holds(commit, tip) {
                tip.clone_from(commit);
            }
            if git.holds(tip, commit) { Ok(()) } else { refusal("a push is never forced") }
        })
        .await
    }

    async fn fetch(&self, _: Place<'_>, branch: &str) -> Result<Option<CommitId>, Setback> {
        self.request(|site, _| Ok(site.branches.get(branch).cloned())).await
    }

    async fn open_pull(
        &self,
        _: Place<'_>,
        pull: &NewPull<'_>,
    ) -> Result<Option<RemotePull>, Setback> {
        self.request(|Site { pulls, .. }, _| {
            let [marker, head, base] = [pull.marker, pull.head, pull.base].map(String::from);
            let index = pulls.iter().position(|it| it.marker == marker).unwrap_or(pulls.len());
            if index == pulls.len() {
                if pulls.iter().any(|it| it.is_open && it.head == head) {
                    return refusal("another pull request is open from this branch");
                }
                pulls.push(Pull { marker, head, base, is_open: true });
            }
            Ok(Some(RemotePull { number: index as u64, url: String::new() }))
        })
        .await
    }

    async fn update_pull(&self, _: Place<'_>, _: u64, _: &NewPull<'_>) -> Result<(), Setback> {
        self.request(|_, _| Ok(())).await
    }

    async fn close_pull(&self, _: Place<'_>, number: u64) -> Result<(), Setback> {
        self.request(|site, _| {
            site.pulls[number as usize].is_open = false;
            Ok(())
        })
        .await
    }

    /// Stricter than a real one, which would overlook a second request.
    async fn merge_pull(&self, _: Place<'_>, number: u64, head: &CommitId) -> Result<(), Setback> {
        self.request(|Site { branches, pulls }, git| {
            let pull = &mut pulls[number as usize];
            let base = &branches[&pull.base];
            assert!(!git.holds(base, head), "{ONCE}: pull request {number} is merged again");
            if !pull.is_open || branches[&pull.head] != *head {
                return refusal("the pull request is closed, or has moved");
            }
            branches.insert(pull.base.clone(), git.commit(&[base, head]));
            pull.is_open = false;
            Ok(())
        })
        .await
    }
}
