//! Nothing here connects to anything: the checks are pure, and the resolver is a fake.

use std::{net::IpAddr, sync::Arc};

use sar_actors::settings::endpoint::{check_addresses, check_url};
use sar_gateway::Guard;

/// Whether each is allowed without `--allow-local`, and with it.
const VERDICTS: [([bool; 2], &str); 3] = [
    (
        [true, true],
        "8.8.8.8 10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.9 2606:4700::1 fd12::1 64:ff9b::808:808",
    ),
    ([false, true], "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1"),
    (
        [false, false],
        "169.254.169.254 100.100.100.200 168.63.129.16 0.0.0.0 224.0.0.1 255.255.255.255 192.0.0.192 192.0.2.1 \
         198.18.0.1 :: fe80::1 ff02::1 fd00:ec2::254 2001:db8::1 2002:a9fe:a9fe:: ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe",
    ),
];

#[test]
fn an_address_is_judged_the_same_in_a_url_and_in_a_dns_answer() {
    for (allowed, address) in
        VERDICTS.iter().flat_map(|(allowed, all)| all.split(' ').map(move |it| (allowed, it)))
    {
        let address: IpAddr = address.parse().unwrap();
        let url = format!("https://{}/v1", std::net::SocketAddr::new(address, 8443));
        assert_eq!([false, true].map(|local| check_url(&url, local).is_ok()), *allowed, "{url}");
        assert_eq!(
            [false, true].map(|local| check_addresses("h", &[address], local).is_ok()),
            *allowed,
            "{address}"
        );
    }
}

#[test]
fn plain_http_and_disguised_addresses_are_seen_for_what_they_are() {
    let verdict = |url| [false, true].map(|local| check_url(url, local).is_ok());
    assert_eq!(
        ["http://models.example", "https://2130706433", "https://a.localhost."].map(verdict),
        [[false, true]; 3]
    );
    let never = [
        "http://0xa9.0xfe.0xa9.0xfe",
        "http://metadata.google.internal",
        "https://me:pw@models.example",
        "ftp://models.example",
    ];
    assert_eq!(never.map(verdict), [[false, false]; 4]);
}

#[tokio::test]
async fn a_name_yields_addresses_only_if_its_whole_answer_is_allowed() {
    use reqwest::dns::Resolve;
    let resolve = async |answer: &'static str, allow_local| {
        let addresses = move |_| {
            Box::pin(async move { Ok(answer.split(' ').map(|it| it.parse().unwrap()).collect()) })
                as _
        };
        let resolved = Guard { lookup: Arc::new(addresses), allow_local }
            .resolve("models.example".parse().unwrap())
            .await;
        resolved.map(Iterator::count).map_err(|error| error.to_string())
    };
    assert_eq!(resolve("8.8.8.8 2606:4700::1", false).await, Ok(2));
    assert_eq!(resolve("10.0.0.1 fd12::1", false).await, Ok(2));
    assert!(
        resolve("8.8.8.8 10.0.0.1", true).await.unwrap_err().contains("both public and private")
    );
    assert!(resolve("8.8.8.8 169.254.169.254", true).await.unwrap_err().contains("metadata"));
    assert!(resolve("127.0.0.1", false).await.unwrap_err().contains("on this machine"));
}
