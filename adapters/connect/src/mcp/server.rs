//! The connection to one MCP server. It is made at the first call, and again after it has broken.

use std::{sync::Arc, time::Duration};

use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{
        CallToolRequestParams, ClientCapabilities, ClientConfig, Implementation, ProtocolVersion,
        Tool,
    },
    service::{
        ClientInitializeError, ClientLifecycleMode, RunningService,
        serve_client_with_lifecycle_and_ct,
    },
    transport::{
        DynamicTransportError, StreamableHttpClientTransport, Transport,
        streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError},
    },
};
use sar_protocols::{
    Code, Fault,
    api::{Effects, ExternalEffect, mounts::MountMcp},
    text::clip,
};
use sar_runtime::funnel::Call;
use serde_json::{Map, Value, json};
use tokio::{sync::Mutex, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::child::{self, Complaints, Running};
use crate::{
    Http, MAX_BYTES,
    http::{PATIENCE, Unanswered},
    secret::Mask,
};

const CALL_SECONDS: u64 = 300;
const MAX_PAGES: usize = 100;
const SHOWN_CHARS: usize = 1000;

pub struct Server {
    pub mount: MountMcp,
    http: Http,
    is_inherited: fn(&str) -> bool,
    closing: CancellationToken,
    mask: Mask,
    connection: Mutex<Option<Arc<Connection>>>,
}

/// It lasts until the last call on it has ended.
struct Connection {
    peer: Peer<RoleClient>,
    complaints: Option<Complaints>,
    _open: DropGuard,
}

impl Server {
    pub fn new(
        mount: MountMcp,
        http: Http,
        is_inherited: fn(&str) -> bool,
        closing: CancellationToken,
    ) -> Self {
        let mask = Mask::of(mount.key.iter().chain(mount.secret_env.values()));
        Self { mount, http, is_inherited, closing, mask, connection: Mutex::default() }
    }

    pub async fn tools(&self) -> Result<Vec<Tool>, Fault> {
        let connection = self.connection().await?;
        let listed =
            timeout(PATIENCE, connection.peer.list_all_tools_with_max_pages(MAX_PAGES)).await;
        let listed = listed.map_err(|_| self.unreachable("it has not listed its tools in time"))?;
        let tools = listed.map_err(|error| self.unreachable(&unanswered(&error).cause))?.items;
        let mut tools: Vec<Tool> = serde_json::from_value(self.mask.value(json!(tools)))
            .map_err(|error| self.unreachable(&error.to_string()))?;
        tools.sort_by(|one, other| one.name.cmp(&other.name));
        tools.dedup_by(|one, other| one.name == other.name);
        Ok(tools)
    }

    /// The result as MCP has it. No fault is a passing one, since the funnel would retry on that.
    pub async fn call(
        &self,
        call: &Call,
        tool: &str,
        arguments: Map<String, Value>,
        effects: Effects,
    ) -> Result<Value, Fault> {
        let connection = call.unless_cancelled(self.connection()).await?;
        let seconds = self.mount.timeout_seconds.unwrap_or(CALL_SECONDS);
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        // Dropping it tells the server to stop.
        let answer = timeout(Duration::from_secs(seconds), connection.peer.call_tool(request));
        let answer = call.unless_cancelled(async { Ok(answer.await) }).await.map_err(|fault| {
            let hint = "The server was told to stop. Look at what the tool acts on.";
            Fault::new(fault.code, fault.message, hint)
        })?;
        let Unanswered { cause, may_have_arrived } = match answer {
            Ok(Ok(result)) => return Ok(self.mask.value(json!(result))),
            Ok(Err(error)) => {
                let refusal = if let ServiceError::McpError(it) = &error { Some(it) } else { None };
                // A server that has restarted refuses the old session in a way of its own.
                if self.mount.url.is_some() || refusal.is_none() {
                    self.connection.lock().await.take_if(|it| Arc::ptr_eq(it, &connection));
                }
                if let Some(refusal) = refusal {
                    let message = format!("{tool} was refused: {}", self.shown(&refusal.message));
                    let hint =
                        "Check the input. If the server's tools have changed, mount it again.";
                    return Err(Fault::new(Code::HandlerError, message, hint));
                }
                let mut failure = unanswered(&error);
                if let Some(complaints) = &connection.complaints {
                    failure.cause = self.with_last_words(&failure.cause, complaints).await;
                }
                failure
            }
            Err(_) => {
                let cause = format!("it has not answered in {seconds} seconds");
                Unanswered { cause, may_have_arrived: true }
            }
        };
        if !may_have_arrived || effects.external != ExternalEffect::Write {
            return Err(self.unreachable(&cause));
        }
        Err(Fault::new(
            Code::OutcomeUnknown,
            format!("{tool} may or may not have happened: {}", self.shown(&cause)),
            "Look at what it acts on. To do it again, send it with a new key.",
        ))
    }

    async fn connection(&self) -> Result<Arc<Connection>, Fault> {
        let mut slot = self.connection.lock().await;
        if let Some(open) = slot.clone().filter(|it| !it.peer.is_transport_closed()) {
            return Ok(open);
        }
        let ending = self.closing.child_token();
        let _open = ending.clone().drop_guard();
        let (peer, complaints) = match &self.mount.url {
            Some(url) => (self.reach(url, ending).await?, None),
            None => self.start(ending).await.map(|(peer, said)| (peer, Some(said)))?,
        };
        Ok(slot.insert(Arc::new(Connection { peer, complaints, _open })).clone())
    }

    async fn reach(&self, url: &str, ending: CancellationToken) -> Result<Peer<RoleClient>, Fault> {
        let client = self.http.client(url, self.mount.allow_local)?;
        let mut config = StreamableHttpClientTransportConfig::with_uri(url)
            .max_sse_event_size(MAX_BYTES)
            .max_json_response_size(MAX_BYTES);
        config.auth_header = self.mount.key.clone();
        let transport = StreamableHttpClientTransport::with_client(client, config);
        let service = greet(transport, ending).await.map_err(|cause| self.unreachable(&cause))?;
        Ok(keep(service, ()))
    }

    async fn start(
        &self,
        ending: CancellationToken,
    ) -> Result<(Peer<RoleClient>, Complaints), Fault> {
        let Running { transport, watchdog, complaints } =
            child::start(&self.mount, self.is_inherited).map_err(|error| {
                self.unreachable(&format!("cannot start {}: {error}", self.mount.command[0]))
            })?;
        match greet(transport, ending).await {
            Ok(service) => Ok((keep(service, watchdog), complaints)),
            Err(cause) => {
                drop(watchdog);
                Err(self.unreachable(&self.with_last_words(&cause, &complaints).await))
            }
        }
    }

    async fn with_last_words(&self, cause: &str, complaints: &Complaints) -> String {
        let said = self.mask.text(&complaints.last().await);
        let end = &said[said.floor_char_boundary(said.len().saturating_sub(SHOWN_CHARS / 2))..];
        format!("{cause}. {end}").trim_end().into()
    }

    fn unreachable(&self, cause: &str) -> Fault {
        let message =
            format!("the MCP server {} has failed: {}", self.mount.name, self.shown(cause));
        let hint = "Try again when it works, or mount it again with another URL, command or key.";
        Fault::new(Code::HandlerError, message, hint)
    }

    fn shown(&self, text: &str) -> String {
        clip(&self.mask.text(text), SHOWN_CHARS).into()
    }
}

type Service = RunningService<RoleClient, ClientConfig>;

async fn greet(
    transport: impl Transport<RoleClient> + 'static,
    ending: CancellationToken,
) -> Result<Service, String> {
    let sar = Implementation::new("sar", env!("CARGO_PKG_VERSION"));
    let config = ClientConfig::new(ClientCapabilities::default(), sar);
    let lifecycle = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
    };
    let greeting = serve_client_with_lifecycle_and_ct(config, transport, lifecycle, ending);
    let greeted = timeout(PATIENCE, greeting).await.map_err(|_| "it has not answered in time")?;
    greeted.map_err(|error| why_not_greeted(&error))
}

/// Holds `with_it` for as long as the service runs.
fn keep(service: Service, with_it: impl Send + 'static) -> Peer<RoleClient> {
    let peer = service.peer().clone();
    tokio::spawn(async move { drop((service.waiting().await, with_it)) });
    peer
}

fn why_not_greeted(error: &ClientInitializeError) -> String {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => why_not_greeted(fallback),
        ClientInitializeError::TransportError { error, .. } => unsent(error).cause,
        other => other.to_string(),
    }
}

fn unanswered(error: &ServiceError) -> Unanswered {
    match error {
        ServiceError::TransportSend(error) => unsent(error),
        other => Unanswered { cause: other.to_string(), may_have_arrived: true },
    }
}

fn unsent(DynamicTransportError { error, .. }: &DynamicTransportError) -> Unanswered {
    use StreamableHttpError::{AuthRequired, Client, InsufficientScope, SessionExpired};
    let refused = |cause: &str| Unanswered { cause: cause.into(), may_have_arrived: false };
    match error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(Client(error)) => error.into(),
        Some(AuthRequired(_) | InsufficientScope(_)) => refused("it wants another key"),
        Some(SessionExpired) => refused("it has ended the session"),
        _ => Unanswered { cause: error.to_string(), may_have_arrived: true },
    }
}
