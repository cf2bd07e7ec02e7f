//! The forge of a run without an account, whose own repository is all that there is.

use async_trait::async_trait;
use sar_actors::repository::forge::{Forge, NewPull, Place, Remote, RemotePull, Setback};
use sar_protocols::api::git::CommitId;

pub struct Local;

#[async_trait]
impl Forge for Local {
    async fn create_repository(
        &self,
        _: &str,
        _: bool,
        _: &str,
    ) -> Result<Option<Remote>, Setback> {
        Ok(None)
    }

    async fn push(&self, _: Place<'_>, _: &CommitId, _: &str) -> Result<(), Setback> {
        Ok(())
    }

    async fn fetch(&self, _: Place<'_>, _: &str) -> Result<Option<CommitId>, Setback> {
        Ok(None)
    }

    async fn open_pull(
        &self,
        _: Place<'_>,
        _: &NewPull<'_>,
    ) -> Result<Option<RemotePull>, Setback> {
        Ok(None)
    }

    async fn update_pull(&self, _: Place<'_>, _: u64, _: &NewPull<'_>) -> Result<(), Setback> {
        Ok(())
    }

    async fn close_pull(&self, _: Place<'_>, _: u64) -> Result<(), Setback> {
        Ok(())
    }

    async fn merge_pull(&self, _: Place<'_>, _: u64, _: &CommitId) -> Result<(), Setback> {
        Ok(())
    }
}
