//! The NAT namespace's link to the network. It passes below the node's IP stack, so the node's masquerade, its forward
//! policy and any secondary address that it holds itself do not matter.

use std::{collections::BTreeSet, net::Ipv4Addr};

use anyhow::{Result, ensure};
use mooring_netns::Netns;
use nftables::types::NfFamily;

use crate::kernel::{
    Net,
    links::{End, Link},
    nft::{Atom, Ruleset, Table},
};

pub const WIRE: &str = "wire";

/// The node's end of the veth pair, where there is no ipvlan.
const NEAR: &str = "mooring0";

/// Frames from the wire are not addressed to this, so the node's IP stack ignores any that reach it.
const NEAR_MAC: [u8; 6] = [0x02, 0x6d, 0x6f, 0x6f, 0x72, 0x01];

/// The node's side of the wire.
pub struct Uplink<'a> {
    pub netns: &'a Netns,
    pub net: Net,
    pub link: Link,
    pub next_hop: Ipv4Addr,
}

/// An ipvlan child of the uplink, or else a veth pair and nftables' `fwd`. Azure Linux has only the first.
pub struct Wire(Table);

impl Wire {
    pub fn new() -> Self {
        Self(Table::new(NfFamily::NetDev))
    }

    /// Makes the wire carry exactly `addresses`. `inside` is a socket in `nat`.
    pub fn sync(
        &mut self,
        uplink: &mut Uplink,
        nat: &Netns,
        inside: &mut Net,
        addresses: &BTreeSet<Ipv4Addr>,
    ) -> Result<Link> {
        if inside.link(WIRE)?.is_none_or(|wire| wire.mac != uplink.link.mac) {
            inside.remove_link(WIRE)?;
            uplink.net.remove_link(NEAR)?;
            if !uplink.net.add_ipvlan(WIRE, &uplink.link, nat)? {
                uplink.net.add_veth(
                    End { name: NEAR, mac: &NEAR_MAC },
                    End { name: WIRE, mac: &uplink.link.mac },
                    nat,
                )?;
            }
        }
        let (wire, near) = (inside.existing_link(WIRE)?, uplink.net.link(NEAR)?);
        if let Some(near) = &near {
            ensure!(!uplink.link.name.contains('"'), "the uplink's name, {:?}, has a quotation mark", uplink.link.name);
            let mut rules = Ruleset::new(include_str!("bridge.nft"))
                .hooking([&uplink.link.name, NEAR])
                .define("uplink", format_args!("\"{}\"", uplink.link.name))
                .define("uplink_index", uplink.link.index)
                .define("near", near.index)
                .define("next_hop", uplink.next_hop);
            addresses.iter().for_each(|address| rules.insert("addresses", &[Atom::Address(*address)]));
            self.0.sync(uplink.netns, rules)?;
            uplink.net.raise(near, uplink.link.mtu, false)?;
        }
        // With `fwd`, it is the node that finds the next hop.
        inside.raise(&wire, uplink.link.mtu, near.is_none())?;
        inside.sync_addresses(&wire, addresses)?;
        Ok(wire)
    }

    /// Removes what the wire needs on the node.
    pub fn remove(&mut self, host: &Netns) -> Result<()> {
        Net::open(host)?.remove_link(NEAR)?;
        self.0.remove(host)
    }
}
