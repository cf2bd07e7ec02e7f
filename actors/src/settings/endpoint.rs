//! Which URLs and addresses a key may be sent to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use sar_protocols::{Fault, api::Protocol};
use url::{Host, Url};

const EXAMPLE: &str = "Give the API's base, such as https://api.openai.com/v1.";
const ALLOW_LOCAL: &str = "Pass --allow-local if that is what you want.";
const METADATA_HOSTS: [&str; 3] = ["metadata", "metadata.goog", "metadata.google.internal"];

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Public,
    Private,
    Loopback,
    Reserved,
}

/// All that can be told without asking the DNS.
pub fn check_url(typed: &str, allow_local: bool) -> Result<Url, Fault> {
    let url = Url::parse(typed)
        .map_err(|error| Fault::invalid(format!("the URL is not valid: {error}"), EXAMPLE))?;
    let Some(host) = url.host().filter(|_| matches!(url.scheme(), "http" | "https")) else {
        return Err(Fault::invalid("the URL must start with https:// or http://", EXAMPLE));
    };
    let has_user = !url.username().is_empty() || url.password().is_some();
    if has_user || url.query().is_some() || url.fragment().is_some() {
        let message = "the URL cannot hold a user, a password, a query or a fragment";
        return Err(Fault::invalid(message, EXAMPLE));
    }
    judge(&host.to_string(), &Vec::from_iter(reach_by_name(&host)), allow_local)?;
    if url.scheme() == "http" && !allow_local {
        return Err(Fault::invalid(format!("{url} would send the key unencrypted"), ALLOW_LOCAL));
    }
    Ok(url)
}

/// Checks what a name has resolved to, before any of it is connected to.
pub fn check_addresses(host: &str, addresses: &[IpAddr], allow_local: bool) -> Result<(), Fault> {
    judge(host, &addresses.iter().map(|address| reach(*address)).collect::<Vec<_>>(), allow_local)
}

/// A proxy would see the key of a plain request, and has another machine's loopback.
pub fn must_go_direct(url: &Url) -> bool {
    let reach = url.host().and_then(|host| reach_by_name(&host));
    url.scheme() == "http" || reach == Some(Reach::Loopback)
}

/// The URL that API paths such as `/responses` are appended to.
pub fn api_base(url: &Url, protocol: Protocol) -> String {
    let full = url.as_str().trim_end_matches('/');
    let mut paths = ["/responses", "/chat/completions", "/messages"].into_iter();
    // Providers document their base with and without the version; Anthropic's clients add it.
    let lacks_version =
        url.path() == "/" || protocol == Protocol::AnthropicMessages && !full.ends_with("/v1");
    match paths.find_map(|path| full.strip_suffix(path)) {
        Some(base) => base.into(),
        None if lacks_version => format!("{full}/v1"),
        None => full.into(),
    }
}

fn judge(host: &str, reaches: &[Reach], allow_local: bool) -> Result<(), Fault> {
    if reaches.contains(&Reach::Reserved) {
        let message = format!("{host} is a link-local, metadata, multicast or reserved address");
        Err(Fault::invalid(message, EXAMPLE))
    } else if reaches.contains(&Reach::Public) && reaches.iter().any(|it| *it != Reach::Public) {
        let message = format!("{host} has both public and private addresses");
        Err(Fault::invalid(message, "Correct its DNS records, or give the address itself."))
    } else if reaches.contains(&Reach::Loopback) && !allow_local {
        Err(Fault::invalid(format!("{host} is on this machine"), ALLOW_LOCAL))
    } else {
        Ok(())
    }
}

fn reach_by_name(host: &Host<&str>) -> Option<Reach> {
    match host {
        Host::Ipv4(address) => Some(reach_v4(*address)),
        Host::Ipv6(address) => Some(reach_v6(*address)),
        Host::Domain(name) => match name.trim_end_matches('.') {
            name if name.rsplit('.').next() == Some("localhost") => Some(Reach::Loopback),
            name => METADATA_HOSTS.contains(&name).then_some(Reach::Reserved),
        },
    }
}

fn reach(address: IpAddr) -> Reach {
    match address {
        IpAddr::V4(address) => reach_v4(address),
        IpAddr::V6(address) => reach_v6(address),
    }
}

fn reach_v4(address: Ipv4Addr) -> Reach {
    match address.octets() {
        // Alibaba's and Azure's metadata services lie outside the link-local range.
        [100, 100, 100, 200] | [168, 63, 129, 16] => Reach::Reserved,
        [0 | 224.., ..]
        | [169, 254, ..]
        | [192, 0, 0, _]
        | [192, 88, 99, _]
        | [198, 18 | 19, ..] => Reach::Reserved,
        _ if address.is_documentation() => Reach::Reserved,
        _ if address.is_loopback() => Reach::Loopback,
        [100, 64..128, ..] => Reach::Private,
        _ if address.is_private() => Reach::Private,
        _ => Reach::Public,
    }
}

fn reach_v6(address: Ipv6Addr) -> Reach {
    match address.segments() {
        _ if address.is_loopback() => Reach::Loopback,
        // Mapped and NAT64 addresses stand for the IPv4 address at their end.
        [0, 0, 0, 0, 0, 0xffff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
            reach_v4((address.to_bits() as u32).into())
        }
        // Amazon's and Google's metadata services.
        [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => Reach::Reserved,
        [0xfc00..=0xfdff, ..] => Reach::Private,
        [0x2001, ..0x200 | 0xdb8, ..] | [0x2002, ..] | [0x3fff, ..0x1000, ..] => Reach::Reserved,
        [0x2000..=0x3fff, ..] => Reach::Public,
        _ => Reach::Reserved,
    }
}
