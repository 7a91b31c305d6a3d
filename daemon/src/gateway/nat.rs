//! Applies a plan to the NAT namespace.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use anyhow::{Context, Result};
use mooring_netns::Netns;
use mooring_wireguard::{Device, PrivateKey};
use nftables::types::NfFamily;

use super::{
    OUTWARD,
    plan::Plan,
    wire::{Uplink, WIRE, Wire},
};
use crate::{
    addresses::{EVERYWHERE, INTERNAL, PROBE},
    kernel::{
        Net,
        conntrack::{ANY_MARK, Conntrack},
        nft::Table,
        routes::{Hop, MAIN, Route, Rule, Selector},
    },
    node::Node,
};

const TUNNEL: &str = "tunnel";

/// Holds the route to the wire. Its rules come after the main table's, so that replies find the tunnel first.
const OUTWARD_TABLE: u32 = 1;
const AFTER_MAIN: u32 = 40_000;

/// The NAT namespace.
pub struct Nat {
    netns: Arc<Netns>,
    table: Table,
    wire: Wire,
    device: Option<Device>,
}

impl Nat {
    /// What `netns` holds is unknown at first.
    pub fn new(netns: Arc<Netns>) -> Self {
        Self { netns, table: Table::new(NfFamily::IP), wire: Wire::new(), device: None }
    }

    /// Stops using the device, so that the next [`Self::sync`] opens it with its key.
    pub fn close(&mut self) {
        self.device = None;
    }

    /// Makes the kernel follow `plan`.
    pub fn sync(&mut self, node: &Node, key: &PrivateKey, plan: &Plan, crowded: &BTreeSet<IpAddr>) -> Result<()> {
        let (mut host, mut inside) = (Net::open(&node.netns)?, Net::open(&self.netns)?);
        let link = node.uplink(&mut host)?;
        let mtu = node.tunnel_mtu(&link);
        let own = host.addresses()?.into_iter().map(|(_, address)| address);
        self.table.sync(&self.netns, plan.ruleset(own, crowded, mtu))?;
        node.sysctl.translate(&self.netns)?;
        inside.loopback()?;

        let defaults = host.routes()?.foreign.into_iter().filter(|route| route.destination == EVERYWHERE);
        let next_hop =
            defaults.filter_map(|route| route.hop).filter(|hop| hop.link == link.index).find_map(|hop| hop.via);
        let Some(next_hop) = next_hop else {
            // Without its route, the namespace stops answering probes.
            inside.remove_link(WIRE)?;
            anyhow::bail!("the uplink, {}, has no default route", link.name);
        };
        let mut uplink = Uplink { netns: &node.netns, net: host, link, next_hop };
        let wire = self.wire.sync(&mut uplink, &self.netns, &mut inside, &plan.addresses)?;

        self.device.take_if(|device| !device.is_intact());
        let listening = || format!("cannot listen on UDP port {}", node.port);
        let device = match &mut self.device {
            Some(device) => device,
            none => none
                .insert(Device::open(node.backend, &self.netns, TUNNEL, key, Some(node.port)).with_context(listening)?),
        };
        let tunnel = inside.existing_link(TUNNEL)?;
        inside.raise(&tunnel, mtu, false).with_context(listening)?;

        let outward = Some(Hop { link: wire.index, via: Some(next_hop) });
        let routes = [
            Route::onto(MAIN, INTERNAL, tunnel.index),
            // The rules look this address up to learn whether there is a way out.
            Route { table: MAIN, destination: PROBE.into(), hop: None },
            Route { table: OUTWARD_TABLE, destination: EVERYWHERE, hop: outward },
        ];
        let present = inside.routes()?.ours;
        inside.sync_routes(&present, &routes.into())?;
        let selectors = [Selector::Mark { value: OUTWARD, mask: OUTWARD }, Selector::BoundTo(WIRE)];
        inside.sync_rules(&selectors.map(|selector| Rule { priority: AFTER_MAIN, selector, table: OUTWARD_TABLE }))?;

        // Peers come last: a worker that gets in must find everything ready.
        let mut present: BTreeMap<_, _> =
            device.peers()?.into_iter().map(|peer| (peer.public_key, peer.allowed)).collect();
        let changed = plan
            .peers(key.public_key())
            .filter(|peer| present.remove(&peer.public_key).as_ref() != Some(&peer.allowed));
        device.set_peers(&changed.collect::<Vec<_>>())?;
        Ok(device.remove_peers(&present.into_keys().collect::<Vec<_>>())?)
    }

    /// Forgets the flows that `plan` does not allow.
    pub fn sweep(&self, plan: &Plan) -> Result<()> {
        Ok(Conntrack::open(&self.netns)?.remove(ANY_MARK, |flow| !plan.keeps(flow)).map(drop)?)
    }

    /// How many of workers' flows are open, by secondary address.
    pub fn open_flows(&self) -> Result<HashMap<IpAddr, u32>> {
        let mut counts = HashMap::new();
        Conntrack::open(&self.netns)?.each(ANY_MARK, |flow| {
            if flow.answered && !flow.closed && flow.original.source.ip() != flow.translated {
                *counts.entry(flow.translated).or_default() += 1;
            }
        })?;
        Ok(counts)
    }

    /// Ends the node's gateway role.
    pub fn remove(&mut self, host: &Netns) -> Result<()> {
        self.close();
        let mut inside = Net::open(&self.netns)?;
        inside.remove_link(TUNNEL)?;
        inside.remove_link(WIRE)?;
        self.wire.remove(host)?;
        self.sweep(&Plan::default())?;
        self.table.remove(&self.netns)
    }
}
