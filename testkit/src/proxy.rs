//! A client of the model proxy, and a user's own HTTPS proxy to reach a model through.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    runtime::Runtime,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs::default_provider},
};

use crate::{PATIENCE, World, model::ScriptedModel};

pub struct ProxyClient {
    pub url: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl ProxyClient {
    pub fn of(world: &World, gateway: &str) -> Self {
        let access = world.json(&["gateway", "token", gateway]);
        let [url, token] = ["url", "token"].map(|key| access[key].as_str().unwrap().to_owned());
        Self { url, token }
    }

    pub fn post(&self, path: &str, body: &Value) -> Answer {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE);
        let request = client.build().unwrap().post(format!("{}{path}", self.url));
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
            async {
                let reply =
                    request.bearer_auth(&self.token).body(body.to_string()).send().await.unwrap();
                let headers = reply
                    .headers()
                    .iter()
                    .map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
                Answer {
                    status: reply.status().as_u16(),
                    headers: headers.collect(),
                    body: reply.text().await.unwrap(),
                }
            },
        )
    }
}

/// Takes every `CONNECT` to the one model, behind a certificate of its own making.
pub struct Tunnel {
    pub url: String,
    pub certificate_pem: String,
    pub connects: Arc<Mutex<Vec<String>>>,
    _runtime: Runtime,
}

impl Tunnel {
    pub fn start(host: &str, model: &ScriptedModel) -> Self {
        let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        let key = made.signing_key.serialize_der().try_into().unwrap();
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key);
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let (runtime, connects) = (Runtime::new().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (model, seen) = (model.url.split('/').nth(2).unwrap().to_owned(), connects.clone());
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (acceptor, model, seen) = (acceptor.clone(), model.clone(), seen.clone());
                tokio::spawn(async move {
                    let (mut client, mut head) = (BufReader::new(client), String::new());
                    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
                    seen.lock().push(head);
                    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                    copy_bidirectional(
                        &mut acceptor.accept(client).await?,
                        &mut TcpStream::connect(model).await?,
                    )
                    .await
                });
            }
        });
        Self { url, certificate_pem: made.cert.pem(), connects, _runtime: runtime }
    }
}
