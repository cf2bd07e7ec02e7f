//! A document of another SAR, as a resource.

use async_trait::async_trait;
use reqwest::{StatusCode, header::CONTENT_TYPE};
use sar_protocols::{
    Code, Fault,
    api::{
        Invocation, Outcome,
        documents::{Items, Query, ResourceInfo},
        mounts::MountDocument,
    },
};
use sar_runtime::{funnel::Resource, random_hex};
use serde_json::{Value, json};

use crate::{
    Http,
    http::{Unanswered, exchange, origin},
    secret::Mask,
};

/// Under its key, a call whose answer was lost takes effect once however often it is sent.
const SENDINGS: usize = 3;

pub struct Remote {
    pub mount: MountDocument,
    pub http: Http,
}

#[async_trait]
impl Resource for Remote {
    fn about(&self) -> ResourceInfo {
        let description = format!("The document {} of another SAR.", self.name_there());
        ResourceInfo { id: self.mount.name.clone(), description }
    }

    async fn query(&self, query: Query) -> Result<Items, Fault> {
        let read = self.invoke(Invocation::new("document.entities", query)).await;
        read.into_result().map_err(|fault| match fault.code {
            Code::OutcomeUnknown => {
                Fault::new(Code::HandlerError, fault.message, "Try again, or ask for less at once.")
            }
            _ => fault,
        })
    }

    async fn invoke(&self, invocation: Invocation) -> Outcome {
        let mut invocation = Invocation { tx_group_id: None, ..invocation.on(self.name_there()) };
        invocation.key.get_or_insert_with(random_hex);
        let sent = self.send(&invocation).await;
        let mut outcome = sent.unwrap_or_else(|fault| Outcome::new(invocation.id, Err(fault)));
        outcome.error = outcome.error.map(|fault| self.localised(fault));
        outcome
    }
}

impl Remote {
    fn name_there(&self) -> &str {
        self.mount.document.as_ref().unwrap_or(&self.mount.name)
    }

    async fn send(&self, invocation: &Invocation) -> Result<Outcome, Fault> {
        let MountDocument { url, key, allow_local, .. } = &self.mount;
        let url = format!("{}/v1/invoke", url.trim_end_matches('/'));
        let client = self.http.client(&url, *allow_local)?;
        let mut sendings = 0;
        loop {
            let request =
                client.post(&url).bearer_auth(key).header(CONTENT_TYPE, "application/json");
            let Unanswered { cause, may_have_arrived } =
                match exchange(request.body(json!(invocation).to_string())).await {
                    Ok((status, body)) => return self.outcome(status, body.as_bytes()),
                    Err(unanswered) => unanswered,
                };
            sendings += 1;
            if !may_have_arrived && sendings == 1 {
                let hint = "Start that daemon, or mount the document again at its new address.";
                return Err(Fault::new(
                    Code::HandlerError,
                    format!("cannot connect: {cause}"),
                    hint,
                ));
            } else if !may_have_arrived || sendings == SENDINGS {
                let hint = "Send the call again with the same key, or ask for less at once.";
                return Err(Fault::new(Code::OutcomeUnknown, cause, hint));
            }
        }
    }

    fn outcome(&self, status: StatusCode, body: &[u8]) -> Result<Outcome, Fault> {
        let answer: Value = serde_json::from_slice(body).unwrap_or_default();
        let answer = Mask::of([&self.mount.key]).value(answer);
        let refusal = serde_json::from_value(answer["error"].clone());
        serde_json::from_value(answer).map_err(|_| {
            refusal.unwrap_or_else(|_| {
                let message = format!("its answer ({status}) is not that of a SAR");
                Fault::new(Code::HandlerError, message, "Check the URL.")
            })
        })
    }

    /// Here, these codes would mean that our own caller's token is bad, or our own daemon away.
    fn localised(&self, fault: Fault) -> Fault {
        let message = format!("{} at {}: {fault}", self.mount.name, origin(&self.mount.url));
        match fault.code {
            Code::Unauthorized => {
                Fault::new(Code::HandlerError, message, "Mount it again with a valid token.")
            }
            _ if fault.is_passing() => Fault { code: Code::HandlerError, message, ..fault },
            _ => Fault { message, ..fault },
        }
    }
}
