//! The forges: local, GitHub and Gitea.
//!
//! No write is retried here. Each looks for its own earlier effect first, so that the caller can
//! repeat it. A token goes only to its own site, and into no message.

mod dialect;
mod git;
mod hosted;
mod local;
mod reply;
mod sign_in;
mod site;

use std::sync::Arc;

use sar_actors::repository::forge::{Access, Authority, Forge, Forges, Setback};
use sar_protocols::{Code, Fault, workflow::file::Forge as Provider};

use self::{
    hosted::Hosted,
    local::Local,
    sign_in::SignIn,
    site::{Clients, Site},
};

#[derive(Default)]
pub struct StandardForges {
    clients: Arc<Clients>,
}

impl Forges for StandardForges {
    fn connect(&self, account: Option<Access>) -> Arc<dyn Forge> {
        match account {
            None | Some(Access { provider: Provider::Local, .. }) => Arc::new(Local),
            Some(Access { provider, url, token }) => {
                Arc::new(Hosted { site: Site::new(provider, &url, self.clients.clone()), token })
            }
        }
    }

    fn authority(&self, provider: Provider, url: &str) -> Arc<dyn Authority> {
        Arc::new(SignIn { site: Site::new(provider, url, self.clients.clone()) })
    }
}

fn failed(code: Code, message: impl Into<String>, hint: impl Into<String>) -> Setback {
    Setback::Failed(Fault::new(code, message, hint))
}
