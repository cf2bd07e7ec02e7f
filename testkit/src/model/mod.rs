//! A model server on loopback that speaks all three protocols from a script, refuses what the
//! real providers refuse, and records what it is sent.

mod answer;
mod catalog;
mod mcp;
mod request;
mod server;
mod strict;
mod tools;
mod wire;

use std::sync::Arc;

use serde_json::Value;

pub use self::request::ModelRequest;
use self::server::Server;

pub const THOUGHT: &str = "Time to report.";
/// In all, [`CACHED_TOKENS`] included.
pub const INPUT_TOKENS: u64 = 100;
pub const CACHED_TOKENS: u64 = 40;
pub const OUTPUT_TOKENS: u64 = 10;
/// Of the model `scripted`. The model `plain` declares none.
pub const CONTEXT_TOKENS: u64 = 131_072;

/// Text and calls come after reasoning, whose summary is [`THOUGHT`].
#[derive(Clone, Debug)]
pub enum Reply {
    Say(String),
    /// Streams this text, and then never ends.
    Stall(String),
    /// A call of whichever shell tool the harness offers.
    Shell(String),
    /// Creates a file with whichever file tool the harness offers. A patch ends it with a newline.
    Edit {
        path: String,
        content: String,
    },
    /// One of SAR's control tools.
    Control(&'static str, Value),
    /// A server's name, then its tool's.
    Tool(&'static str, &'static str, Value),
    /// A function, by its name on the wire.
    Call(String, Value),
    /// Parallel calls, and any text, in one reply.
    Several(Vec<Reply>),
    Refuse(u16, String),
    /// An event stream if the body starts with `data:` or `event:`, and otherwise JSON.
    Raw {
        status: u16,
        headers: Vec<(&'static str, String)>,
        body: String,
    },
}

impl Reply {
    fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Several(replies) => replies.iter().flat_map(Self::parts).collect(),
            single => vec![single],
        }
    }
}

pub struct ScriptedModel {
    pub url: String,
    server: Arc<Server>,
    runtime: Option<tokio::runtime::Runtime>,
}

impl ScriptedModel {
    /// The script may block, to hold a reply back. It never sees a request that the provider would
    /// refuse. A model whose name starts with `plain` also refuses the `developer` role in Chat,
    /// and system messages other than Chat's first.
    ///
    /// `/mcp` beside the model is a server with one tool, `echo`, which returns the authorisation
    /// that it was called with, reversed.
    pub fn start(script: impl Fn(&ModelRequest) -> Reply + Send + Sync + 'static) -> Self {
        Self::serve(Server::new(Box::new(script), strict::check))
    }

    /// Takes any JSON for a request.
    pub fn lenient(script: impl Fn(&ModelRequest) -> Reply + Send + Sync + 'static) -> Self {
        Self::serve(Server::new(Box::new(script), |_, _, _| Ok(())))
    }

    fn serve(server: Server) -> Self {
        let server = Arc::new(server);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, server.clone().routes()).into_future());
        Self { url, server, runtime: Some(runtime) }
    }

    /// Every request for a reply, refused ones included.
    pub fn requests(&self) -> Vec<ModelRequest> {
        self.server.requests.lock().clone()
    }

    /// Why each refused request was refused.
    pub fn violations(&self) -> Vec<String> {
        self.server.violations.lock().clone()
    }
}

impl Drop for ScriptedModel {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
