//! Which URLs a key may be sent to.

use std::net::IpAddr;

use sar_protocols::Fault;
use url::{Host, Url};

pub fn check(typed: &str, allow_local: bool) -> Result<Url, Fault> {
    let example = "Give the API's base, such as https://api.openai.com/v1.";
    let url = Url::parse(typed)
        .map_err(|error| Fault::invalid(format!("the URL is not valid: {error}"), example))?;
    let Some(host) = url.host().filter(|_| matches!(url.scheme(), "http" | "https")) else {
        return Err(Fault::invalid("the URL must start with https:// or http://", example));
    };
    if !url.username().is_empty()
        || url.password().is_some()
        || url.query().is_some()
        || url.fragment().is_some()
    {
        return Err(Fault::invalid(
            "the URL cannot hold a user, a password, a query or a fragment",
            example,
        ));
    }
    let address = match host {
        Host::Ipv4(address) => Some(IpAddr::V4(address)),
        Host::Ipv6(address) => Some(address.to_canonical()),
        Host::Domain(_) => None,
    };
    if address.is_some_and(is_reserved) {
        return Err(Fault::invalid(
            format!("{host} is a link-local, multicast or reserved address"),
            example,
        ));
    }
    let is_loopback = address.is_some_and(|address| address.is_loopback())
        || url
            .domain()
            .is_some_and(|name| name.trim_end_matches('.').rsplit('.').next() == Some("localhost"));
    if !allow_local && (is_loopback || url.scheme() == "http") {
        let what =
            if is_loopback { "is on this machine" } else { "would send the key unencrypted" };
        return Err(Fault::invalid(
            format!("{url} {what}"),
            "Pass --allow-local if that is what you want.",
        ));
    }

    Ok(url)
}

/// The URL that API paths such as `/responses` are appended to.
pub fn api_base(url: &Url) -> String {
    let full = url.as_str().trim_end_matches('/');
    let base = ["/responses", "/chat/completions", "/messages"]
        .iter()
        .find_map(|path| full.strip_suffix(path));
    // Providers document their base with and without the version.
    if url.path() == "/" { format!("{full}/v1") } else { base.unwrap_or(full).into() }
}

fn is_reserved(address: IpAddr) -> bool {
    address.is_unspecified()
        || address.is_multicast()
        || match address {
            IpAddr::V4(address) => {
                address.is_link_local() || matches!(address.octets(), [0 | 240..=255, ..])
            }
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
}
