//! Where a browser returns to after an OAuth login.

use std::{collections::HashMap, net::Ipv4Addr, time::Duration};

use axum::{Router, extract::Query, http::header, routing::get};
use sar_protocols::{Fault, OrFault};
use tokio::{net::TcpListener, sync::watch};

/// For the page to reach the browser.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Callback {
    pub url: String,
    listener: TcpListener,
}

impl Callback {
    pub async fn listen(port: u16) -> Result<Self, Fault> {
        let listening = format!("listen on port {port}");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.or_fault(&listening)?;
        Ok(Self {
            url: format!("http://{}/callback", listener.local_addr().or_fault(&listening)?),
            listener,
        })
    }

    /// What the first visit with a `state` has brought.
    pub async fn query(self) -> HashMap<String, String> {
        let (sender, mut brought) = watch::channel(HashMap::new());
        let visit = async move |Query(query): Query<HashMap<String, String>>| {
            if query.contains_key("state") {
                sender.send_replace(query);
            }
            ([(header::CONNECTION, "close")], "You can close this page, and go back to sarctl.")
        };
        let mut visited = brought.clone();
        let serving = axum::serve(self.listener, Router::new().route("/callback", get(visit)))
            .with_graceful_shutdown(async move { drop(visited.changed().await) });
        let serving = tokio::spawn(serving.into_future());
        // The sender lives as long as the server.
        let _ = brought.changed().await;
        let _ = tokio::time::timeout(FAREWELL, serving).await;
        brought.borrow().clone()
    }
}
