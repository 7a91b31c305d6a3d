//! Settings under `/proc/sys/net`. Each belongs to the namespace of the thread that opens it.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use mooring_netns::Netns;

/// For every namespace in which Mooring's rules track connections.
pub const TRACKING: &[(&str, &str)] = &[
    // Otherwise one late segment counts as invalid, and the answer to it ends a healthy connection.
    ("netfilter/nf_conntrack_tcp_be_liberal", "1"),
    // Azure keeps an idle flow for four minutes.
    ("netfilter/nf_conntrack_udp_timeout", "250"),
    ("netfilter/nf_conntrack_udp_timeout_stream", "250"),
];

/// For the router and NAT namespaces, besides. A new namespace inherits the node's settings.
const TRANSLATING: &[(&str, &str)] = &[
    ("ipv4/ip_forward", "1"),
    ("ipv4/conf/all/rp_filter", "0"),
    ("ipv4/conf/default/rp_filter", "0"),
    ("ipv4/conf/all/ignore_routes_with_linkdown", "1"),
    ("ipv4/fwmark_reflect", "1"),
    ("ipv4/icmp_ratelimit", "0"),
    // A connection that was forgotten must be reset, not picked up under a new port.
    ("netfilter/nf_conntrack_tcp_loose", "0"),
    // A closed connection holds its port this long. The default of 120 s allows only 500 a second to one destination.
    ("netfilter/nf_conntrack_tcp_timeout_time_wait", "3"),
    ("netfilter/nf_conntrack_tcp_timeout_close", "3"),
];

/// A writable mount of `/proc/sys/net`.
#[derive(Clone, Debug)]
pub struct Sysctl(pub PathBuf);

impl Sysctl {
    /// Gives each setting its value in `netns`. Writing one can flush caches, so equal values are left alone.
    pub fn ensure(&self, netns: &Netns, settings: &[(&str, &str)]) -> Result<()> {
        netns.enter(|| {
            settings.iter().try_for_each(|(name, value)| {
                let path = self.0.join(name);
                if fs::read_to_string(&path).is_ok_and(|present| present.trim() == *value) {
                    return Ok(());
                }
                fs::write(&path, value).with_context(|| format!("cannot set {}", path.display()))
            })
        })?
    }

    /// Turns IPv6 off on a link, or on `all` or the `default` for new ones. A kernel may have none to turn off.
    pub fn disable_ipv6(&self, netns: &Netns, link: &str) -> Result<()> {
        if !self.0.join("ipv6").exists() {
            return Ok(());
        }
        self.ensure(netns, &[(&format!("ipv6/conf/{link}/disable_ipv6"), "1")])
    }

    /// Sets up the router or NAT namespace. The tracking settings exist only once a table has needed them.
    pub fn translate(&self, netns: &Netns) -> Result<()> {
        self.disable_ipv6(netns, "all")?;
        self.ensure(netns, TRACKING)?;
        self.ensure(netns, TRANSLATING)
    }

    /// Reads a numeric setting in `netns`.
    pub fn number(&self, netns: &Netns, name: &str) -> Result<u64> {
        let text = netns.enter(|| fs::read_to_string(self.0.join(name)))?;
        Ok(text.with_context(|| format!("cannot read {name}"))?.trim().parse()?)
    }
}
