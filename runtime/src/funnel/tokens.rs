//! Scoped tokens. A token is a signature, so only what it may do is stored.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use sar_protocols::{
    Code, Fault, Timestamp,
    api::{
        ApprovalNeed, CapabilityKind, Entry, Nothing,
        governance::{Access, CreateToken, Named, NewToken, TokenInfo, Tokens, matches_pattern},
    },
    env::SCOPED_TOKEN,
    text::{near_miss, suggest},
};
use serde::{Deserialize, Serialize};

use super::{Authenticator, Call, Caller, Capability, Funnel, GOVERN, Grant, check_fence};
use crate::journal::Batch;

const TOKENS: &str = "token/";
/// By subject, so that resending the call that made one does not bring it back.
const REVOKED: &str = "revoked-token/";

#[derive(Serialize, Deserialize)]
struct Stored {
    /// What the token signs. Another one of the same name signs something else.
    subject: String,
    info: TokenInfo,
}

impl Authenticator for Funnel {
    fn identify<'a>(
        &'a self,
        token: &'a str,
        entry: Entry,
    ) -> BoxFuture<'a, Result<Caller, Fault>> {
        async move {
            if self.secrets().is_operator(token) {
                return Ok(Caller::operator(entry));
            }
            match (self.secrets().verify(token), &self.0.authenticator) {
                (Some(subject), _) if subject.starts_with(SCOPED_TOKEN) => {
                    let TokenInfo { name, access, .. } = self.valid_token(subject)?;
                    let grant = Grant::default().with_access([Arc::new(access)]);
                    let caller = Caller::new(caller_id(&name), entry, grant);
                    Ok(Caller { token: Some(subject.into()), ..caller })
                }
                (_, Some(other)) => other.identify(token, entry).await,
                (_, None) => Err(unauthorized("the token is missing or not valid".into())),
            }
        }
        .boxed()
    }
}

impl Funnel {
    /// For what outlasts a request: refuses a caller whose token has lapsed since.
    pub fn check_current(&self, caller: &Caller) -> Result<(), Fault> {
        caller.token.iter().try_for_each(|subject| self.valid_token(subject).map(drop))
    }

    /// Refuses a pattern or a fence that can only be a mistake.
    pub fn check_access(&self, access: &Access) -> Result<(), Fault> {
        check_fence(&access.guardrails)?;
        let all = self.catalog(&Caller::operator(Entry::Program).grant);
        let is_idle = |pattern: &&String| !all.iter().any(|it| matches_pattern(pattern, &it.id));
        if let Some(pattern) = access.allow.iter().find(is_idle) {
            let advice = match near_miss(pattern, all.iter().map(|it| it.id.as_str())) {
                Some(id) => format!("Did you mean `{id}`?"),
                None => "`sarctl catalog` lists them. A macro or a mount must exist first.".into(),
            };
            return Err(Fault::invalid(format!("`{pattern}` matches no capability"), advice));
        }
        Ok(())
    }

    fn valid_token(&self, subject: &str) -> Result<TokenInfo, Fault> {
        let name = subject.split('.').nth(1).unwrap_or_default();
        match self.journal().entry::<Stored>(&format!("{TOKENS}{name}"))? {
            Some(Stored { subject: current, info }) if current == subject => {
                match info.expires_at {
                    Some(at) if at <= Timestamp::now() => {
                        Err(unauthorized(format!("the token `{name}` expired at {at}")))
                    }
                    _ => Ok(info),
                }
            }
            _ => Err(unauthorized(format!("the token `{name}` has been revoked"))),
        }
    }
}

pub(super) fn capabilities() -> Vec<Capability> {
    use CapabilityKind::{Read, Write};
    let creates = "Makes a token that may call only what its access names.";
    let revokes = "Ends a token at once, for its streams, jobs and pending approvals too.";
    vec![
        // An approval would store the outcome, and so the token.
        Capability::new(Write, "token.create", creates, GOVERN, create)
            .repeatable()
            .direct_only()
            .needing_approval(ApprovalNeed::Never),
        Capability::new(Write, "token.revoke", revokes, GOVERN, revoke),
        Capability::new(
            Read,
            "token.list",
            "Lists the scoped tokens, without their secrets.",
            GOVERN,
            list,
        ),
    ]
}

async fn create(call: Call, input: CreateToken) -> Result<NewToken, Fault> {
    let (funnel, CreateToken { name, access, expires_in_seconds }) = (call.funnel(), input);
    funnel.check_access(&access)?;
    for document in access.documents.iter().filter(|name| *name != "*") {
        call.require_resource(document)?;
    }
    let grant = Grant::default().with_access([Arc::new(access.clone())]);
    if funnel.catalog(&grant).iter().all(|it| it.permission == super::BASIC.name)
        && access.documents.is_empty()
    {
        let hint = "Name a document, or allow capabilities such as `run.*`.";
        return Err(Fault::invalid("the token would allow nothing", hint));
    }
    let _governing = funnel.0.governing.lock().await;
    let (entry, mut batch) = (format!("{TOKENS}{name}"), Batch::default());
    let subject = format!("{SCOPED_TOKEN}{name}.{}", hex::encode(&call.key()[..8]));
    let info = match funnel.journal().entry::<Stored>(&entry)? {
        Some(earlier) if earlier.subject == subject && earlier.info.access == access => {
            earlier.info
        }
        None if funnel.journal().entry::<bool>(&format!("{REVOKED}{subject}"))?.is_some() => {
            let message = "the token that this key made has been revoked";
            return Err(Fault::new(Code::KeyReused, message, "Use a new key."));
        }
        Some(_) => {
            let hint = format!("Choose another name, or: sarctl token revoke {name}");
            return Err(Fault::conflict(format!("a token is named `{name}` already"), hint));
        }
        None => {
            funnel.reset_tallies(&caller_id(&name), &mut batch)?;
            let created_at = Timestamp::now();
            let expires_at =
                expires_in_seconds.map(|it| created_at + std::time::Duration::from_secs(it));
            TokenInfo { name, access, created_at, expires_at }
        }
    };
    let token = funnel.secrets().sign(&subject);
    batch.put(entry, &Stored { subject, info: info.clone() });
    call.commit(batch, NewToken { token, info }).await
}

async fn revoke(call: Call, Named { name }: Named) -> Result<TokenInfo, Fault> {
    let _governing = call.funnel().0.governing.lock().await;
    let (funnel, mut batch) = (call.funnel(), Batch::default());
    let all = funnel.journal().entries::<Stored>(TOKENS)?;
    let Some(Stored { subject, info }) = all.iter().find(|it| it.info.name == name) else {
        let advice = suggest(&name, all.iter().map(|it| it.info.name.as_str()));
        return Err(Fault::new(Code::NotFound, format!("there is no token `{name}`"), advice));
    };
    batch.remove(format!("{TOKENS}{name}"));
    batch.put(format!("{REVOKED}{subject}"), &true);
    super::approvals::withdraw(
        funnel.journal(),
        |it, caller| it.is_pending() && caller.owner() == subject,
        "its token has been revoked",
        &mut batch,
    )?;
    funnel.cancel_jobs_of(subject);
    call.commit(batch, info.clone()).await
}

async fn list(call: Call, Nothing {}: Nothing) -> Result<Tokens, Fault> {
    let stored = call.funnel().journal().entries::<Stored>(TOKENS)?;
    Ok(Tokens { tokens: stored.into_iter().map(|it| it.info).collect() })
}

fn caller_id(name: &str) -> String {
    format!("token {name}")
}

fn unauthorized(message: String) -> Fault {
    Fault::new(Code::Unauthorized, message, "The operator makes one with `sarctl token create`.")
}
