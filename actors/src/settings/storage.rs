//! The settings of a journal that is being restored or examined.

use std::path::{Path, PathBuf};

use sar_protocols::{Fault, Timestamp};
use sar_runtime::{
    Durable,
    journal::{Journal, LogRow},
};

use super::{Login, STREAM, Settings, SettingsEvent};

/// `moved` gives the new place of a path that has one.
pub(crate) async fn relocate(
    journal: &Journal,
    moved: impl Fn(&Path) -> Option<PathBuf>,
) -> Result<(), Fault> {
    let mut settings = Durable::<Settings>::load(journal, STREAM)?;
    settings.decide(Timestamp::now(), |settings| {
        for (harness, login) in settings.logins.clone() {
            if let Some(profile) = moved(&login.profile) {
                settings
                    .emit(SettingsEvent::LoginSaved { harness, login: Login { profile, ..login } });
            }
        }
        Ok(())
    })?;
    settings.commit().await
}

/// Passes a row of any other stream.
pub(crate) fn check_row(row: &LogRow) -> Result<(), Fault> {
    if row.stream == STREAM { row.records::<SettingsEvent>().map(drop) } else { Ok(()) }
}
