//! Subscriptions. SAR records where a harness keeps its credentials, and never reads them.

use std::{fs, path::PathBuf};

use sar_protocols::{
    Fault, OrFault,
    api::{Nothing, SetLogin},
};
use sar_runtime::funnel::Call;
use serde::{Deserialize, Serialize};

use super::SettingsEvent;
use crate::Tree;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Login {
    pub profile: PathBuf,
    /// Refreshing a token means writing in the profile. One that the user's own harness also takes
    /// its settings from would let a confined Agent plant a hook there.
    pub holds_only_credentials: bool,
}

pub(super) async fn set(
    tree: Tree,
    call: Call,
    SetLogin { harness, profile }: SetLogin,
) -> Result<Nothing, Fault> {
    let Some(profile) = profile else {
        return tree
            .services
            .change_settings(call, |_| Ok((SettingsEvent::LoginRemoved { harness }, Nothing {})))
            .await;
    };
    let (reading, data) = (format!("read the profile {}", profile.display()), &tree.services.dir);
    let profile = profile.canonicalize().or_fault(&reading)?;
    let is_sars_own = profile == data.logins().join(&harness);
    if !is_sars_own && (profile.starts_with(data.path()) || data.path().starts_with(&profile)) {
        return Err(Fault::invalid(
            format!("{} overlaps the data directory", profile.display()),
            "Name the harness's own folder.",
        ));
    }
    let mut names = fs::read_dir(&profile)
        .or_fault(&reading)?
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned());
    // The user's own harness looks in these even if it has left nothing there yet.
    let is_a_home = [".codex", ".claude", ".pi/agent"].iter().any(|home| profile.ends_with(home));
    let holds_only_credentials = is_sars_own
        || !is_a_home
            && names.all(|name| {
                ["auth.", "credentials.", ".lock"].iter().any(|part| name.contains(part))
            });
    let login = Login { profile, holds_only_credentials };
    tree.services
        .change_settings(call, |_| Ok((SettingsEvent::LoginSaved { harness, login }, Nothing {})))
        .await
}
