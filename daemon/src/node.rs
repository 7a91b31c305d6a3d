//! What every part of the daemon knows about its node.

use std::{net::Ipv4Addr, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use mooring_netns::Netns;
use mooring_wireguard::Backend;

use crate::{
    cluster::{Cluster, Events, Report},
    kernel::{Net, links::Link, sysctl::Sysctl},
    metrics::Metrics,
    store::Store,
};

/// What IPv4, UDP and WireGuard add to a packet.
const TUNNEL_OVERHEAD: u32 = 60;
/// Azure carries nothing larger out of a virtual network.
const INTERNET_MTU: u32 = 1500;

/// The node, and the daemon's settings for it.
pub struct Node {
    /// Its name in Kubernetes.
    pub name: String,
    /// The address of its uplink.
    pub address: Ipv4Addr,
    /// Its own network namespace.
    pub netns: Netns,
    /// Where the container runtime pins pods' namespaces.
    pub netns_dir: PathBuf,
    pub sysctl: Sysctl,
    pub store: Store,
    pub backend: Backend,
    /// The port that it listens on as a gateway node.
    pub port: u16,
    /// The tunnels' MTU, if the user has chosen one.
    pub mtu: Option<u32>,
    pub key_lifetime: Option<Duration>,
    pub cluster: Cluster,
    pub report: Report,
    pub events: Events,
    pub metrics: Metrics,
}

impl Node {
    /// The link that has the node's address, whatever its name. `host` is a socket in the node's namespace.
    pub fn uplink(&self, host: &mut Net) -> Result<Link> {
        let holder = host.addresses()?.into_iter().find(|(_, address)| *address == self.address);
        let (index, _) = holder.with_context(|| format!("no link has the node's address, {}", self.address))?;
        Ok(host.link_at(index)?)
    }

    /// The MTU of tunnels over `uplink`.
    pub fn tunnel_mtu(&self, uplink: &Link) -> u32 {
        self.mtu.unwrap_or(INTERNET_MTU).min(uplink.mtu.saturating_sub(TUNNEL_OVERHEAD))
    }
}

/// The largest TCP segment that fits in `mtu`.
pub fn mss(mtu: u32) -> u32 {
    mtu.saturating_sub(40)
}
