//! From a token to the gateway and the model that its requests go to.

use std::sync::Arc;

use sar_protocols::{
    Code, Fault, RunId, TurnId,
    api::{Entry, GatewayRef, Model, ProxyAccess, ReasoningOption},
};
use sar_runtime::funnel::{Authenticator, Call, Capability};

use super::Upstream;
use crate::{
    Tree, declare,
    identity::{ActingTurn, BORROW_MODEL},
    project::RunSpec,
    settings::{SealedGateway, Settings},
};

/// Tokens for the proxy alone. A gateway's name has no `~`.
const OPERATORS: &str = "sar~gateway~";
const SCRIPTS: &str = "sar~script~";

/// What a token is good for.
#[derive(Clone)]
pub struct Pass {
    pub(super) tree: Tree,
    settings: Arc<Settings>,
    gateway: String,
    /// The turn that pays, if it is not the operator's own traffic.
    pub(super) payer: Option<(RunId, TurnId)>,
    /// A harness gets its Agent's model, whatever it asks for. Others may choose.
    pinned: Option<Pinned>,
}

#[derive(Clone)]
struct Pinned {
    model: String,
    reasoning: Option<ReasoningOption>,
    has_chosen_effort: bool,
}

pub struct Route {
    pub upstream: Upstream,
    pub model: String,
    pub described: Model,
    /// Another gateway stands in for the pass's own.
    pub is_substitute: bool,
    pub reasoning: Option<ReasoningOption>,
    /// Whether the effort in the request is somebody's wish, and not just a harness's habit.
    pub keeps_effort: bool,
    pub(super) cap: Option<u32>,
    /// The gateway and model that would take over if this one failed now.
    pub(super) other: Option<(String, String)>,
}

pub(crate) fn capabilities(tree: &Tree) -> Vec<Capability> {
    let declared = declare! { tree;
        read "gateway.token", BORROW_MODEL, token,
            "Gives the proxy's URL and a token for one gateway. A script's counts against its run.";
    };
    declared.into_iter().map(Capability::direct_only).collect()
}

async fn token(
    tree: Tree,
    call: Call,
    GatewayRef { name }: GatewayRef,
) -> Result<ProxyAccess, Fault> {
    let services = &tree.services;
    let salt = services.settings().gateway(&name)?.token_salt.clone();
    let subject = match ActingTurn::of(call.caller()) {
        Ok(ActingTurn { spec, conversation, .. }) if spec.lends(&name) => {
            format!("{SCRIPTS}{name}~{}~{conversation}", spec.id)
        }
        Ok(_) => {
            let hint = format!("Start the run with --gateway {name}, or with --bind AGENT={name}.");
            return Err(Fault::new(
                Code::PermissionDenied,
                format!("{name} is not this run's gateway"),
                hint,
            ));
        }
        Err(_) => format!("{OPERATORS}{name}~{salt}"),
    };
    let url = services.ports.proxy_url.clone().ok_or_else(|| {
        Fault::new(Code::Unsupported, "the daemon listens on no port", "Start it with an address.")
    })?;
    Ok(ProxyAccess { url, token: services.secrets.sign(&subject) })
}

impl Tree {
    pub async fn pass(&self, token: &str) -> Result<Pass, Fault> {
        let (settings, subject) = (self.services.settings(), self.services.secrets.verify(token));
        let pass = |gateway: &str, payer, pinned| {
            Ok(Pass {
                tree: self.clone(),
                settings: settings.clone(),
                gateway: gateway.into(),
                payer,
                pinned,
            })
        };
        let parts = |prefix| subject?.strip_prefix(prefix)?.split_once('~');
        if let Some((name, salt)) = parts(OPERATORS) {
            if settings.gateway(name).is_ok_and(|saved| saved.token_salt == salt) {
                return pass(name, None, None);
            }
            let hint = "Get a new one: sarctl gateway token NAME";
            return Err(Fault::new(Code::Unauthorized, "the token has been revoked", hint));
        }
        let caller = match parts(SCRIPTS) {
            Some((_, session)) => {
                self.identify_session(&session.replace('~', "."), Entry::Http).await?
            }
            None => self.identify(token, Entry::Http).await?,
        };
        let refusal = || {
            let hint = "The proxy serves an Agent during its turns, and `sarctl gateway token`.";
            Fault::new(Code::PermissionDenied, format!("{} may not reach a model", caller.id), hint)
        };
        let ActingTurn { spec, agent, turn, .. } =
            ActingTurn::of(&caller).map_err(|_| refusal())?;
        let payer = Some((spec.id, turn));
        match (parts(SCRIPTS), spec.gateways.get(&agent)) {
            (Some((name, _)), _) => pass(name, payer, None),
            (None, Some(binding)) => {
                let given = &spec.workflow.agents[&agent];
                let pinned =
                    given.model.clone().filter(|_| spec.is_modelled(&agent)).map(|model| Pinned {
                        model,
                        reasoning: binding.reasoning.clone(),
                        has_chosen_effort: given.reasoning_effort.is_some(),
                    });
                pass(&binding.gateway, payer, pinned)
            }
            (None, None) => Err(refusal()),
        }
    }
}

impl Pass {
    pub fn models(&self) -> Result<Vec<String>, Fault> {
        let gateway = &self.settings.gateway(&self.gateway)?.gateway;
        let others = gateway.models.keys().filter(|model| **model != gateway.model);
        Ok([&gateway.model].into_iter().chain(others).cloned().collect())
    }

    pub(super) fn is_a_harness(&self) -> bool {
        self.pinned.is_some()
    }

    /// While the gateway rests from a limit or an outage, its fallback takes the request.
    pub fn route(&self, requested: Option<&str>) -> Result<Route, Fault> {
        let services = &self.tree.services;
        let own = self.settings.gateway(&self.gateway)?;
        let wanted =
            self.pinned.as_ref().map(|it| &*it.model).or(requested).unwrap_or(&own.gateway.model);
        let (first, second) = ((own, wanted), self.settings.fallback_of(own, wanted));
        let rests_until = |(saved, model): (&SealedGateway, &str)| {
            services.lanes.rests_until(&saved.gateway.name, model)
        };
        let is_diverted = second.is_some_and(|second| rests_until(second) < rests_until(first));
        let ((saved, model), other) = match second {
            Some(second) if is_diverted => (second, Some(first)),
            _ => (first, second),
        };
        Ok(Route {
            upstream: services.upstream(saved)?,
            model: model.into(),
            described: saved.gateway.described(model),
            is_substitute: saved.gateway.name != self.gateway,
            reasoning: self
                .pinned
                .as_ref()
                .and_then(|it| it.reasoning.clone())
                .filter(|_| !is_diverted),
            keeps_effort: self.pinned.as_ref().is_none_or(|it| it.has_chosen_effort),
            cap: saved.gateway.max_concurrent,
            other: other.map(|(saved, model)| (saved.gateway.name.clone(), model.into())),
        })
    }
}

impl RunSpec {
    /// Whether its scripts may take a token for this gateway.
    fn lends(&self, name: &str) -> bool {
        self.gateway.as_deref() == Some(name) || self.gateways.values().any(|it| it.gateway == name)
    }
}
