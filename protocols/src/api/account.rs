//! Accounts at forges.

use std::fmt;

use super::{input, output};
use crate::workflow::file::Forge;

input! {
    pub struct Site {
        pub provider: Forge,
        /// https://github.com by default.
        #[schemars(length(min = 1, max = 2000))]
        pub url: Option<String>,
        /// Allows a loopback address or plain HTTP.
        #[serde(default)]
        pub allow_local: bool,
    }

    pub struct AddAccount {
        pub site: Site,
        #[schemars(length(min = 1, max = 8192))]
        #[schemars(extend("writeOnly" = true))]
        pub token: String,
    }

    /// With `redirectUrl` it is the web flow, and without it the device flow.
    pub struct BeginLogin {
        pub site: Site,
        /// Of an OAuth application that you have registered there.
        #[schemars(length(min = 1, max = 1000))]
        pub client_id: String,
        #[schemars(length(min = 1, max = 8192))]
        #[schemars(extend("writeOnly" = true))]
        pub client_secret: Option<String>,
        #[schemars(length(min = 1, max = 2000))]
        pub redirect_url: Option<String>,
    }

    pub struct FinishLogin {
        pub ticket: String,
        /// For the web flow, the two that the browser has brought back.
        #[schemars(extend("writeOnly" = true))]
        pub code: Option<String>,
        pub state: Option<String>,
    }

    pub struct AccountRef {
        /// A login, `LOGIN@HOST`, or the numeric id.
        pub account: String,
    }
}

output! {
    pub struct Account {
        pub provider: Forge,
        pub url: String,
        /// The forge's own, which outlasts a change of login.
        pub id: u64,
        pub login: String,
    }

    pub struct Accounts {
        pub accounts: Vec<Account>,
    }

    pub struct LoginBegun {
        /// For the user to open.
        pub url: String,
        /// For the user to enter there, in the device flow.
        pub user_code: Option<String>,
        /// Sealed, for `account.finish_login`.
        pub ticket: String,
    }
}

impl Account {
    pub fn is(&self, other: &Self) -> bool {
        (&self.url, self.id) == (&other.url, other.id)
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.login, self.url.split_once("://").map_or("", |(_, host)| host))
    }
}
