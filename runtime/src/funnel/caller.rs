use std::{any::Any, borrow::Cow, sync::Arc};

use futures_util::future::BoxFuture;
use sar_protocols::{
    Fault,
    api::{
        CapabilityKind, Entry,
        governance::{Access, matches_pattern},
    },
};
use serde::{Deserialize, Serialize};

use super::Capability;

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

    const fn of_operator(name: &'static str, when_missing: &'static str) -> Self {
        Self { name, when_missing, is_also_operators: true }
    }
}

const NOT_GRANTED: &str = "The operator can grant it. `sarctl catalog` lists what you may call.";

pub const OPERATE: Permission = Permission::of_operator("operate", NOT_GRANTED);
pub const READ_DOCUMENTS: Permission = Permission::of_operator("read-documents", NOT_GRANTED);
pub const WRITE_DOCUMENTS: Permission = Permission::of_operator("write-documents", NOT_GRANTED);
/// For what decides over other callers. A token has it only by its whole id, never by a pattern.
pub const GOVERN: Permission =
    Permission::of_operator("govern", "Only the operator can, or a token that names this id.");
/// For what shows each caller only its own. It comes with every [`Access`].
pub const BASIC: Permission = Permission::of_operator("basic", NOT_GRANTED);

/// What a caller may do. An empty grant allows nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grant(Arc<Rights>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Rights {
    permissions: Vec<Cow<'static, str>>,
    accesses: Vec<Arc<Access>>,
}

/// By what right a call is made.
pub(crate) enum Right {
    Permission,
    Access(Arc<Access>),
}

impl Grant {
    pub fn with_access(mut self, accesses: impl IntoIterator<Item = Arc<Access>>) -> Self {
        Arc::make_mut(&mut self.0).accesses.extend(accesses);
        self
    }

    pub fn holds(&self, needed: Permission) -> bool {
        let mut held = self.0.permissions.iter();
        held.any(|name| name == needed.name || needed.is_also_operators && name == OPERATE.name)
    }

    /// Whether it may read, or with `writes` also write, a document or a resource.
    pub(crate) fn reaches(&self, name: &str, writes: bool) -> bool {
        self.holds(if writes { WRITE_DOCUMENTS } else { READ_DOCUMENTS })
            || self.0.accesses.iter().any(|it| it.covers(name) && !(writes && it.read_only))
    }

    /// The documents that it was given by name.
    pub(crate) fn named_documents(&self) -> impl Iterator<Item = &str> {
        self.0.accesses.iter().flat_map(|it| &it.documents).map(String::as_str)
    }

    /// The one predicate that both clips the catalog and guards a call.
    pub(crate) fn right_to(&self, capability: &Capability, document: &str) -> Option<Right> {
        if self.holds(capability.permission) {
            return Some(Right::Permission);
        }
        let admitting = self.0.accesses.iter().find(|it| admits(it, capability, document));
        admitting.cloned().map(Right::Access)
    }
}

fn admits(access: &Access, capability: &Capability, document: &str) -> bool {
    let Capability { about, permission, .. } = capability;
    let is_matched = || access.allow.iter().any(|pattern| matches_pattern(pattern, &about.id));
    if !permission.is_also_operators || access.read_only && about.kind != CapabilityKind::Read {
        false
    } else if about.on_document {
        access.covers(document) && (access.allow.is_empty() || is_matched())
    } else if permission.name == OPERATE.name {
        is_matched()
    } else {
        permission.name == BASIC.name || access.allow.contains(&about.id)
    }
}

impl FromIterator<Permission> for Grant {
    fn from_iter<I: IntoIterator<Item = Permission>>(permissions: I) -> Self {
        let permissions = permissions.into_iter().map(|it| it.name.into()).collect();
        Self(Arc::new(Rights { permissions, accesses: Vec::new() }))
    }
}

/// It is stored with the calls that are made later in its name: approvals and jobs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Caller {
    /// Names the caller in the audit log, and keeps its keys apart from those of others.
    pub id: String,
    pub entry: Entry,
    pub grant: Grant,
    /// All that it may ever be granted, for clients that list their tools only once.
    #[serde(skip)]
    pub role: Grant,
    /// The run that it works for.
    pub run: Option<String>,
    /// What its scoped token proves, for as long as that is valid.
    pub token: Option<String>,
    /// Who it is to the handlers, in a type that only they know.
    #[serde(skip)]
    pub subject: Option<Arc<dyn Any + Send + Sync>>,
}

impl Caller {
    pub fn new(id: impl Into<String>, entry: Entry, grant: Grant) -> Self {
        let (run, token, subject) = Default::default();
        Self { id: id.into(), entry, role: grant.clone(), grant, run, token, subject }
    }

    pub fn operator(entry: Entry) -> Self {
        Self::new("the operator", entry, Grant::from_iter([OPERATE]))
    }

    /// Whose its keys, groups, jobs and approvals are. A later token of the same name is another.
    pub fn owner(&self) -> &str {
        self.token.as_ref().unwrap_or(&self.id)
    }

    pub fn is_operator(&self) -> bool {
        self.grant.holds(OPERATE)
    }
}

/// Tells who holds a token, and what they may do now.
pub trait Authenticator: Send + Sync {
    fn identify<'a>(&'a self, token: &'a str, entry: Entry)
    -> BoxFuture<'a, Result<Caller, Fault>>;
}
