//! Asks a URL of the user's choice which address it sees. A route that Azure's API does not show, such as one learned by
//! BGP, can replace a public address.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use futures::{StreamExt, stream};
use itertools::Itertools;
use mooring_crds::node::EgressAddress;
use mooring_netns::Netns;
use reqwest::{Client, Url, redirect::Policy};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, task::spawn_blocking};

use super::wire::WIRE;
use crate::{cluster::publish, node::Node};

/// Between checks of an address that is right, and of one that is wrong or not confirmed yet.
const RECHECK: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 8;
/// Ample for an address, even inside some JSON.
const MAX_ANSWER: usize = 4096;

const FILE: &str = "echo.json";

/// For each secondary address: the public address that it should have, and the one that was seen.
///
/// A failed check changes nothing here, so that an outage of the echo service is not an outage of the gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sightings(BTreeMap<Ipv4Addr, (Ipv4Addr, Ipv4Addr)>);

impl Sightings {
    /// What the previous daemon knew.
    pub fn load(node: &Node) -> Result<Self> {
        Ok(node.store.load(FILE)?.unwrap_or_default())
    }

    /// The public address from which `address` was last seen to leave.
    pub fn of(&self, address: &EgressAddress) -> Option<Ipv4Addr> {
        self.0
            .get(&address.private_ip)
            .filter(|(expected, _)| Some(*expected) == address.public_ip)
            .map(|(_, seen)| *seen)
    }
}

/// Keeps `sightings` current. With no URL, Azure's word counts as a sighting, so that setting one interrupts nothing.
pub async fn run(node: Arc<Node>, nat: Arc<Netns>, sightings: watch::Sender<Sightings>) {
    let (mut changes, mut rechecked) = (node.cluster.own.clone(), Instant::now());
    loop {
        if let Some(own) = node.cluster.own() {
            let (known, all) = (sightings.borrow().clone(), rechecked.elapsed() >= RECHECK);
            let (mut next, mut due, mut outcome) = (Sightings::default(), Vec::new(), Ok(()));
            for (address, public) in own.spec.addresses.iter().filter_map(|address| Some((address, address.public_ip?)))
            {
                let seen = if own.spec.echo_url.is_some() { known.of(address) } else { Some(public) };
                next.0.extend(seen.map(|seen| (address.private_ip, (public, seen))));
                let url = own.spec.echo_url.clone().filter(|_| all || seen != Some(public));
                due.extend(url.map(|url| (url, address.private_ip, public)));
            }
            if all {
                rechecked = Instant::now();
            }
            let (checks, asked) = (stream::iter(due.clone()), !due.is_empty());
            let nat = &nat;
            let mut answers = checks
                .map(|(url, private, public)| async move { (private, public, ask(nat.clone(), &url, private).await) })
                .buffer_unordered(AT_ONCE);
            while let Some((private, public, answer)) = answers.next().await {
                match answer {
                    Ok(seen) => drop(next.0.insert(private, (public, seen))),
                    Err(error) => outcome = Err(error.context(format!("cannot ask the echo URL from {private}"))),
                }
            }
            if next != known {
                outcome = outcome.and(node.store.save(FILE, &next));
            }
            if asked || own.spec.echo_url.is_none() {
                node.report.outcome("echo check", outcome);
            }
            publish(&sightings, next);
        }
        let _ = tokio::time::timeout(RETRY, changes.changed()).await;
    }
}

async fn ask(nat: Arc<Netns>, url: &str, from: Ipv4Addr) -> Result<Ipv4Addr> {
    let url = Url::parse(url)?;
    // The name is resolved on the node, since the NAT namespace cannot reach its resolver.
    let lookup = url.clone();
    let mut servers = spawn_blocking(move || lookup.socket_addrs(|| None)).await??;
    servers.retain(SocketAddr::is_ipv4);
    let client = Client::builder()
        .resolve_to_addrs(url.host_str().context("it has no host")?, &servers)
        .interface(WIRE)
        .local_address(Some(from.into()))
        .no_proxy()
        .redirect(Policy::none())
        .timeout(TIMEOUT);
    // A socket belongs to the namespace of the thread that makes it, so the request gets a runtime of its own.
    let request = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        nat.enter(|| runtime.block_on(async { read(client.build()?, url).await }))?
    };
    spawn_blocking(request).await?
}

async fn read(client: Client, url: Url) -> Result<Ipv4Addr> {
    // The URL may hold a token.
    let hide = |error: reqwest::Error| anyhow!(error.without_url());
    let mut response = client.get(url).send().await.and_then(|response| response.error_for_status()).map_err(hide)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(hide)? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_ANSWER, "its answer is longer than {MAX_ANSWER} bytes");
    }
    address_in(&String::from_utf8_lossy(&body))
}

fn address_in(answer: &str) -> Result<Ipv4Addr> {
    let words = answer.split(|character: char| !character.is_ascii_digit() && character != '.');
    words
        .filter_map(|word| word.parse().ok())
        .all_equal_value()
        .map_err(|_| anyhow!("its answer is not one IPv4 address"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_must_name_one_address() {
        for answer in ["198.18.0.4", " 198.18.0.4\r\n", r#"{"ip": "198.18.0.4", "port": 80}"#, "198.18.0.4:5000"] {
            assert_eq!(address_in(answer).unwrap(), Ipv4Addr::new(198, 18, 0, 4));
        }
        for answer in ["", "<html>", "198.18.0.4, 192.0.2.1", "198.18.0"] {
            assert!(address_in(answer).is_err());
        }
    }
}
