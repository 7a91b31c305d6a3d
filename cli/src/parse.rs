//! Arguments, as people type them. Names go into URLs, so they may hold only what an object's name can.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use kube::Client;
use mooring_crds::GatewayRef;

/// An object, in the namespace that was written before it or else in the chosen one.
#[derive(Clone, Debug, PartialEq)]
pub struct Named {
    namespace: Option<String>,
    pub name: String,
}

impl Named {
    pub fn namespace<'a>(&'a self, client: &'a Client) -> &'a str {
        self.namespace.as_deref().unwrap_or(client.default_namespace())
    }

    pub fn gateway(&self, client: &Client) -> GatewayRef {
        GatewayRef::new(self.namespace(client), &self.name)
    }
}

/// Where a connection goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Destination {
    pub address: IpAddr,
    pub port: Option<u16>,
}

fn name(text: &str) -> Result<String> {
    let name = text.trim().to_lowercase();
    let plain = name.chars().all(|each| each.is_ascii_alphanumeric() || "-.".contains(each));
    ensure!(
        plain && name.starts_with(char::is_alphanumeric) && name.len() <= 253,
        "a name has up to 253 letters, digits, '-' and '.'"
    );
    Ok(name)
}

/// An empty one stands for the context's, as it does for kubectl.
pub fn namespace(text: &str) -> Result<String> {
    if text.trim().is_empty() { Ok(String::new()) } else { name(text) }
}

/// `NAME` or `node/NAME`.
pub fn node(text: &str) -> Result<String> {
    let text = text.trim().to_lowercase();
    name(text.strip_prefix("node/").unwrap_or(&text))
}

/// `NAME` or `NAMESPACE/NAME`.
pub fn named(text: &str) -> Result<Named> {
    match text.split_once('/') {
        Some((namespace, rest)) => Ok(Named { namespace: Some(name(namespace)?), name: name(rest)? }),
        None => Ok(Named { namespace: None, name: name(text)? }),
    }
}

/// The same, or `pod/NAME` as `kubectl get -o name` prints it.
pub fn pod(text: &str) -> Result<Named> {
    let pod = named(text)?;
    Ok(Named { namespace: pod.namespace.filter(|kind| kind != "pod" && kind != "pods"), ..pod })
}

/// `ADDRESS`, `ADDRESS:PORT` or `[ADDRESS]:PORT`.
pub fn destination(text: &str) -> Result<Destination> {
    let text = text.trim();
    let bare = text.strip_circumfix('[', ']').unwrap_or(text).parse::<IpAddr>();
    let parsed = bare.map(|address| (address, None)).ok().or_else(|| {
        let socket = text.parse::<SocketAddr>().ok().filter(|socket| socket.port() != 0)?;
        Some((socket.ip(), Some(socket.port())))
    });
    let (address, port) = parsed.context(
        "give an address, and optionally a port from 1 to 65535, such as 203.0.113.10:443; a host's name may mean \
         another address in the pod than here",
    )?;
    Ok(Destination { address: address.to_canonical(), port })
}

/// A time limit. Zero means none.
pub fn duration(text: &str) -> Result<Duration> {
    let text = text.trim().to_lowercase();
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| signed.try_into().ok());
    let limit = parsed.or((text == "0").then_some(Duration::ZERO));
    let limit = limit.context("give a duration with its unit, such as 90s or 1h30m")?;
    Ok(if limit.is_zero() { Duration::MAX } else { limit })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_taken_as_people_type_them_and_never_as_paths() {
        for text in ["gateway-0", " Gateway-0\r", "node/gateway-0"] {
            assert_eq!(node(text).unwrap(), "gateway-0");
        }
        assert_eq!(pod("Pod/Client ").unwrap(), named("client").unwrap());
        assert_eq!(pod("shop/client").unwrap().namespace.unwrap(), "shop");
        for text in ["", "..", "node/", "a/b/status", "a?watch", "a b", &"a".repeat(254)] {
            assert!(node(text).is_err() && pod(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_destination_is_an_address_with_or_without_a_port() {
        for (text, address, port) in [
            (" 203.0.113.10\r\n", "203.0.113.10", None),
            ("203.0.113.10:443", "203.0.113.10", Some(443)),
            ("2001:DB8::10", "2001:db8::10", None),
            ("[2001:db8::10]", "2001:db8::10", None),
            ("[::ffff:203.0.113.10]:80", "203.0.113.10", Some(80)),
        ] {
            assert_eq!(destination(text).unwrap(), Destination { address: address.parse().unwrap(), port });
        }
        for text in ["", "example.com:443", "203.0.113.10:0", "203.0.113.10:65536", "203.0.113.0/24", "010.0.0.1"] {
            assert!(destination(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn durations_need_a_unit_unless_they_are_zero() {
        for (text, seconds) in [("0", u64::MAX), ("0s", u64::MAX), (" 90S ", 90), ("1h30m", 5400)] {
            assert_eq!(duration(text).unwrap().as_secs(), seconds);
        }
        for text in ["", "30", "-1s", "soon"] {
            assert!(duration(text).is_err(), "{text:?}");
        }
    }
}
