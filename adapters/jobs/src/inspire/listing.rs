//! Asking the platform for the states of many workloads at once.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    cli::{AUTHENTICATION, Cli},
    workload::{Listed, Scope, report_of},
};
use crate::report::Report;

/// Repeated bad logins lock an account.
const REST_AFTER_BAD_LOGIN: Duration = Duration::from_secs(600);

/// By name, which may repeat.
pub type Listing = HashMap<String, Vec<Report>>;

#[derive(Default)]
pub struct Lister {
    /// For each account, the last bad login.
    refusals: Mutex<HashMap<String, (Instant, String)>>,
}

impl Lister {
    /// Holds at least the workloads of these names.
    pub async fn list(&self, cli: &Cli, scope: &Scope, names: &[&str]) -> Result<Listing, String> {
        if let Some((when, cause)) = self.refusals.lock().get(&scope.account)
            && when.elapsed() < REST_AFTER_BAD_LOGIN
        {
            return Err(cause.clone());
        }
        let mut arguments = scope.arguments("list", &["--all"]);
        match names {
            _ if names.iter().all(|name| name.starts_with("sar-")) => {
                arguments.push("--keyword=sar-".into());
            }
            [name] => arguments.push(format!("--keyword={name}")),
            _ => {}
        }
        let mut data = cli.ask(Some(&scope.account), &arguments).await.map_err(|failure| {
            if failure.exit_code != Some(AUTHENTICATION) {
                return failure.to_string();
            }
            let cause = format!("{failure} Check the login of the account `{}`.", scope.account);
            self.refusals.lock().insert(scope.account.clone(), (Instant::now(), cause.clone()));
            cause
        })?;
        let items = data.get_mut("items").map(serde_json::Value::take).unwrap_or_default();
        let items: Vec<Listed> = serde_json::from_value(items)
            .map_err(|error| format!("inspire: unreadable list: {error}. Install version 7.1."))?;
        let mut listing = Listing::new();
        for item in items {
            listing.entry(item.name).or_default().push(report_of(&item.status));
        }
        Ok(listing)
    }
}
