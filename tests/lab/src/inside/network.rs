//! One of the lab's network namespaces, and how it is configured.

use std::{fs, process::Command};

use anyhow::{Context, Result};
use mooring_netns::Netns;

use crate::process::{Run, ip};

/// A network namespace that the lab made.
pub(super) struct Network(pub Netns);

impl Network {
    /// Makes a namespace, pinned under `name`.
    pub fn create(name: &str) -> Result<Self> {
        Command::new("ip").args(["netns", "add", name]).run()?;
        Self::adopt(Netns::open(format!("/run/netns/{name}"))?)
    }

    /// Takes over a new namespace, which has inherited some of the machine's settings.
    pub fn adopt(netns: Netns) -> Result<Self> {
        let network = Self(netns);
        network.sysctl(&["ipv4/ip_forward=0"])?;
        for links in ["all", "default"] {
            // Duplicate address detection would keep each new IPv6 address unusable for a second or two.
            let settings = ["ipv4/conf/*/rp_filter=0", "ipv4/conf/*/send_redirects=0", "ipv6/conf/*/accept_dad=0"];
            network.sysctl(&settings.map(|setting| setting.replace('*', links)))?;
        }
        network.ip("link set lo up")?;
        Ok(network)
    }

    /// Runs `ip` commands, one a line.
    pub fn ip(&self, commands: &str) -> Result<()> {
        ip(&self.0, commands)
    }

    /// Loads nftables rules in one transaction.
    pub fn nft(&self, rules: &str) -> Result<()> {
        self.0.enter(|| Command::new("nft").args(["-f", "-"]).feed(rules))?.map(drop)
    }

    /// Applies settings of the form `PATH=VALUE`, with paths below `/proc/sys/net`.
    pub fn sysctl(&self, settings: &[impl AsRef<str>]) -> Result<()> {
        self.0.enter(|| {
            settings.iter().try_for_each(|setting| {
                let (path, value) = setting.as_ref().split_once('=').expect("a setting has a value");
                fs::write(format!("/proc/sys/net/{path}"), value).with_context(|| format!("cannot set net/{path}"))
            })
        })?
    }

    /// Makes connection tracking follow whatever the ends accept, and forget closed connections soon.
    pub fn track_leniently(&self) -> Result<()> {
        self.sysctl(&["netfilter/nf_conntrack_tcp_be_liberal=1", "netfilter/nf_conntrack_tcp_timeout_time_wait=10"])
    }
}
