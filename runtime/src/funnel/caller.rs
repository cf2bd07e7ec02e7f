use std::{any::Any, sync::Arc};

use futures_util::future::BoxFuture;
use sar_protocols::{Fault, api::Entry};

/// What a capability asks of its caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Permission {
    pub name: &'static str,
    /// The hint for a caller that lacks it.
    pub when_missing: &'static str,
    /// Whether the operator holds it without being given it.
    pub is_also_operators: bool,
}

impl Permission {
    pub const fn new(name: &'static str, when_missing: &'static str) -> Self {
        Self { name, when_missing, is_also_operators: false }
    }
}

pub const OPERATE: Permission =
    Permission::new("operate", "Only the operator can. `sarctl catalog` lists what you may call.");

/// The permissions that a caller holds. An empty grant allows nothing.
#[derive(Clone, Debug, Default)]
pub struct Grant(Vec<Permission>);

impl Grant {
    /// The one predicate that both clips the catalog and guards a call.
    pub fn allows(&self, needed: Permission) -> bool {
        self.0
            .iter()
            .any(|held| held.name == needed.name || needed.is_also_operators && *held == OPERATE)
    }
}

impl FromIterator<Permission> for Grant {
    fn from_iter<I: IntoIterator<Item = Permission>>(permissions: I) -> Self {
        Self(permissions.into_iter().collect())
    }
}

#[derive(Clone)]
pub struct Caller {
    /// Names the caller in the audit log, and keeps its keys apart from those of others.
    pub id: String,
    pub entry: Entry,
    pub grant: Grant,
    /// All that it may ever be granted, for clients that list their tools only once.
    pub role: Grant,
    /// Who it is to the handlers, in a type that only they know.
    pub subject: Option<Arc<dyn Any + Send + Sync>>,
}

impl Caller {
    pub fn operator(entry: Entry) -> Self {
        let grant = Grant::from_iter([OPERATE]);
        Self { id: "the operator".into(), entry, role: grant.clone(), grant, subject: None }
    }
}

/// Tells who holds a token, and what they may do now.
pub trait Authenticator: Send + Sync {
    fn identify<'a>(&'a self, token: &'a str, entry: Entry)
    -> BoxFuture<'a, Result<Caller, Fault>>;
}
