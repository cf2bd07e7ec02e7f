//! Merging a pull request once. A forge's record of it lags behind its branches, so git has the
//! last word on what has landed and what has moved.

use sar_actors::repository::forge::Setback;
use sar_protocols::{
    Code,
    text::{clip, join},
};

use super::{Patience, Repository, pulls::Pull};
use crate::failed;

const MAX_PATHS_CHARS: usize = 500;

enum Standing {
    Merged,
    /// The commit is in the base, but the pull request is open. Gitea leaves it so for good when
    /// its client dies in the middle of a merge.
    Unrecorded,
    Pending,
    Ready,
}

impl Repository<'_> {
    pub async fn merge(&self, number: u64, head: &str) -> Result<(), Setback> {
        self.git.check_commit(head).await?;
        let mut patience = Patience::default();
        loop {
            match self.standing(number, head).await? {
                Standing::Merged => return Ok(()),
                Standing::Ready => return self.request_merge(number, head).await,
                // Left open, it would stand in the way of the branch's next pull request.
                Standing::Unrecorded if patience.is_spent().await => {
                    return self.close(number).await;
                }
                Standing::Pending if patience.is_spent().await => {
                    return Err(still_checking(number));
                }
                Standing::Unrecorded | Standing::Pending => {}
            }
        }
    }

    async fn request_merge(&self, number: u64, head: &str) -> Result<(), Setback> {
        let dialect = self.api.site.dialect;
        let (method, body) = dialect.merge_request(head);
        let reply =
            self.api.send(method, &format!("{}/merge", self.pull_path(number)), body).await?;
        let Err(rejection) = reply.accept(&format!("merge pull request {number}")) else {
            return Ok(());
        };
        // One status stands for many causes, of which a second look shows most.
        match self.standing(number, head).await? {
            Standing::Merged => Ok(()),
            Standing::Ready if !dialect.is_merge_race(&reply.message) => Err(rejection),
            _ => Err(still_checking(number)),
        }
    }

    async fn standing(&self, number: u64, head: &str) -> Result<Standing, Setback> {
        let pull = self.pull(number).await?;
        if pull.merged && pull.head.sha == head && self.api.site.dialect.remembers_merged_head() {
            return Ok(Standing::Merged);
        }
        let Some(base) = self.git.download(&pull.base.branch).await? else {
            return Err(blocked(&pull, "has lost its base branch", "Restore it on the forge."));
        };
        if self.git.contains(&base, head).await? {
            return Ok(if pull.is_open() { Standing::Unrecorded } else { Standing::Merged });
        }
        if pull.merged {
            let cause = format!("was merged without {head}");
            return Err(blocked(&pull, &cause, "Open a new pull request for the rest."));
        }
        if !pull.is_open() {
            let cure = "Reopen it on the forge, or open a new one.";
            return Err(blocked(&pull, "was closed without a merge", cure));
        }
        if pull.draft {
            return Err(blocked(&pull, "is a draft", "Mark it as ready on the forge."));
        }
        if pull.head.sha != head {
            if self.git.tip(&pull.head.branch).await?.as_deref() == Some(head) {
                return Ok(Standing::Pending);
            }
            let cause = format!("has moved: its branch is not at {head}");
            return Err(blocked(
                &pull,
                &cause,
                "Fetch the branch, check it and merge that commit.",
            ));
        }
        match pull.mergeable {
            Some(true) => Ok(Standing::Ready),
            None => Ok(Standing::Pending),
            Some(false) => self.standing_of_unmergeable(&pull, &base).await,
        }
    }

    async fn standing_of_unmergeable(&self, pull: &Pull, base: &str) -> Result<Standing, Setback> {
        let paths = join(self.git.conflicts(base, &pull.head.sha).await?);
        let place = match &*paths {
            "" if !self.api.site.dialect.unmergeable_means_conflict() => {
                return Ok(Standing::Pending);
            }
            "" => String::new(),
            paths => format!(" in {}", clip(paths, MAX_PATHS_CHARS)),
        };
        let cause = format!("conflicts with {}{place}", pull.base.branch);
        Err(blocked(pull, &cause, "Merge the base into its branch, resolve that and push."))
    }
}

fn blocked(pull: &Pull, cause: &str, cure: &str) -> Setback {
    failed(Code::Conflict, format!("pull request {} {cause}", pull.number), cure)
}

fn still_checking(number: u64) -> Setback {
    Setback::Unreachable(format!("the forge is still checking pull request {number}"))
}
