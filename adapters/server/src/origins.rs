//! Keeps web pages out: those of another origin, and those that have pointed their name at us.

use std::net::IpAddr;

use axum::http::{HeaderMap, header, uri::Authority};
use sar_protocols::{Code, Fault, text::clip};

/// What may reach the API, besides IP addresses, `localhost` and pages of its own origin.
#[derive(Clone, Debug, Default)]
pub struct Allowed {
    /// Names of this server, on any port, such as `sar.example.org`.
    pub hosts: Vec<String>,
    /// Pages that may call it, such as `https://app.example.org`.
    pub origins: Vec<String>,
}

impl Allowed {
    /// As it is kept in `hosts`.
    pub fn host(given: &str) -> Result<String, &'static str> {
        let authority = given.parse::<Authority>().ok().filter(|_| !given.contains('*'));
        authority.map(|it| it.host().into()).ok_or("give a name, such as sar.example.org")
    }

    /// As browsers send it.
    pub fn origin(given: &str) -> Result<String, &'static str> {
        let origin =
            url::Url::parse(given).ok().filter(|_| !given.contains('*')).map(|it| it.origin());
        let origin = origin.filter(url::Origin::is_tuple).map(|it| it.ascii_serialization());
        origin.ok_or("give an origin, such as https://app.example.org")
    }

    /// No name leads to the socket, so there any `Host` will do.
    pub(crate) fn check(&self, headers: &HeaderMap, is_port: bool) -> Result<(), Fault> {
        let text = |name| headers.get(name).map(|it| String::from_utf8_lossy(it.as_bytes()));
        let (host, origin) = (text(header::HOST), text(header::ORIGIN));
        let refuse = |what: &str, value: &str| {
            let message = format!("the {what} `{}` is not allowed", clip(value, 256));
            let hint = format!("If it is yours, start sard with --allow-{what}.");
            Err(Fault::new(Code::PermissionDenied, message, hint))
        };
        let is_own = |origin: &str| {
            let named = origin.split_once("://").zip(host.as_deref());
            named.is_some_and(|((_, of_page), host)| {
                of_page.eq_ignore_ascii_case(host) && self.knows(host)
            })
        };
        match (&host, &origin) {
            (Some(host), _) if is_port && !self.knows(host) => refuse("host", host),
            (_, Some(origin)) if !is_own(origin) && !self.origins.iter().any(|it| it == origin) => {
                refuse("origin", origin)
            }
            _ => Ok(()),
        }
    }

    /// Only a name can be rebound, so every address is safe.
    fn knows(&self, host: &str) -> bool {
        host.parse::<Authority>().is_ok_and(|authority| {
            let name = authority.host();
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || name.eq_ignore_ascii_case("localhost")
                || self.hosts.iter().any(|it| it.eq_ignore_ascii_case(name))
        })
    }
}
