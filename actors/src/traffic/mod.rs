//! The rules for requests to models: whose token goes where, how many at once, and on whose account.
//! The proxy moves the bytes.

mod lanes;
mod pass;
mod ticket;

use std::collections::BTreeMap;

use async_trait::async_trait;
use sar_protocols::{
    Fault,
    api::{Model, Protocol},
};
use secrecy::SecretString;

pub(crate) use self::{lanes::Lanes, pass::capabilities};
pub use self::{
    pass::{Pass, Route},
    ticket::{Outcome, Setback, Ticket},
};

/// A gateway with its key.
pub struct Upstream {
    pub name: String,
    pub url: String,
    pub protocol: Protocol,
    pub allow_local: bool,
    pub key: Option<SecretString>,
}

/// The port through which SAR asks a provider something on its own behalf.
#[async_trait]
pub trait Providers: Send + Sync {
    async fn models(&self, upstream: &Upstream) -> Result<BTreeMap<String, Model>, Fault>;

    /// Tells what keeps the model from working as an Agent's.
    async fn test(&self, upstream: &Upstream, model: &str) -> Result<(), String>;
}
