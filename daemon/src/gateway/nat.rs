//! Applies a plan to the NAT namespace.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use mooring_netns::Netns;
use mooring_wireguard::{Device, Peer, PrivateKey, PublicKey};
use nftables::types::NfFamily;

use super::{
    OUTWARD,
    plan::{Change, Plan, Surroundings},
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

/// How soon a peer that was deleted from the device is back. Reading thousands of them is too dear for every pass.
const PEER_AUDIT: Duration = Duration::from_secs(5);

/// The NAT namespace.
pub struct Nat {
    netns: Arc<Netns>,
    table: Table,
    wire: Wire,
    device: Option<Device>,
    /// Present while the table and the peers are known to follow the plan.
    settled: Option<Settled>,
    /// The limits that both links were last given, if that is known.
    shaped: Option<Vec<u64>>,
}

struct Settled {
    surroundings: Surroundings,
    key: PublicKey,
    audited: Instant,
}

impl Nat {
    /// What `netns` holds is unknown at first.
    pub fn new(netns: Arc<Netns>) -> Self {
        Self { netns, table: Table::new(NfFamily::IP), wire: Wire::new(), device: None, settled: None, shaped: None }
    }

    /// Stops using the device, so that the next [`Self::sync`] opens it with its key.
    pub fn close(&mut self) {
        self.device = None;
    }

    /// Applies a change alone, and tells whether that was possible. If not, the next [`Self::sync`] applies the whole plan.
    pub fn amend(&mut self, Change { before, after }: &Change) -> Result<bool> {
        let (Some(settled), Some(device)) = (self.settled.take(), &self.device) else { return Ok(false) };
        let Settled { surroundings, key, .. } = &settled;
        let (old, new) = (before.ruleset_beyond(after, surroundings), after.ruleset_beyond(before, surroundings));
        if self.table.amend(&self.netns, &old, &new)? {
            change_peers(device, before.peers(*key), after.peers(*key))?;
            self.settled = Some(settled);
        }
        Ok(self.settled.is_some())
    }

    /// Makes the kernel follow `plan`. Each change to it must have been offered to [`Self::amend`].
    pub fn sync(&mut self, node: &Node, key: &PrivateKey, plan: &Plan, crowded: &BTreeSet<IpAddr>) -> Result<()> {
        let (mut host, mut inside) = (Net::open(&node.netns)?, Net::open(&self.netns)?);
        let link = node.uplink(&mut host)?;
        let mtu = node.tunnel_mtu(&link);
        let own = host.addresses()?.into_iter().map(|(_, address)| address);
        let surroundings = Surroundings { node: own.collect(), crowded: crowded.clone(), mtu };
        let settled = self.settled.take().filter(|settled| settled.surroundings == surroundings);
        let mut audited = settled.as_ref().map(|settled| settled.audited);
        // The last daemon's links and rules still stand, so traffic need not wait while a large table is loaded.
        if self.device.is_none() && inside.link(TUNNEL)?.is_some_and(|link| link.up) {
            let resumed = self.open(node, key).and_then(|device| audit_peers(device, plan, key));
            // The steps below try again, and report.
            self.device.take_if(|_| resumed.is_err());
            audited = Some(Instant::now());
        }
        let nothing = Plan::default();
        let bare = nothing.ruleset_beyond(&nothing, &surroundings);
        if settled.is_none() || !self.table.amend(&self.netns, &bare, &bare)? {
            self.table.sync(&self.netns, plan.ruleset_beyond(&nothing, &surroundings))?;
        }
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
        let wire = self.wire.sync(&mut uplink, &self.netns, &mut inside, &plan.addresses.all)?;

        self.device.take_if(|device| !device.is_intact());
        let audited = audited.filter(|audited| self.device.is_some() && audited.elapsed() < PEER_AUDIT);
        self.open(node, key)?;
        let tunnel = inside.existing_link(TUNNEL)?;
        inside.raise(&tunnel, mtu, false).with_context(|| listening(node))?;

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

        // A kernel that cannot shape must not stop the gateways that have no limit.
        let limits = Vec::from_iter(plan.addresses.limits.values().copied());
        let changed = self.shaped.as_ref() != Some(&limits);
        let shaped = [&wire, &tunnel].into_iter().try_for_each(|link| inside.shape(link, &limits, changed));
        self.shaped = node.report.outcome("bandwidth limits", shaped.map(|()| limits).map_err(Into::into));

        // Peers come last: a worker that gets in must find everything ready.
        if audited.is_none() {
            audit_peers(self.open(node, key)?, plan, key)?;
        }
        let (key, audited) = (key.public_key(), audited.unwrap_or_else(Instant::now));
        self.settled = Some(Settled { surroundings, key, audited });
        Ok(())
    }

    /// The device, which is opened unless it is open.
    fn open(&mut self, node: &Node, key: &PrivateKey) -> Result<&Device> {
        let open = || Device::open(node.backend, &self.netns, TUNNEL, key, Some(node.port));
        Ok(match &mut self.device {
            Some(device) => device,
            none => none.insert(open().with_context(|| listening(node))?),
        })
    }

    /// Forgets the flows that `plan` does not allow.
    pub fn sweep(&self, plan: &Plan) -> Result<()> {
        let keeps = plan.keeps();
        Ok(Conntrack::open(&self.netns)?.remove(ANY_MARK, |flow| !keeps(flow)).map(drop)?)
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

fn listening(node: &Node) -> String {
    format!("cannot listen on UDP port {}", node.port)
}

fn audit_peers(device: &Device, plan: &Plan, key: &PrivateKey) -> Result<()> {
    change_peers(device, device.peers()?, plan.peers(key.public_key()))
}

fn change_peers(device: &Device, present: Vec<Peer>, mut wanted: Vec<Peer>) -> Result<()> {
    let mut present: BTreeMap<_, _> = present.into_iter().map(|peer| (peer.public_key, peer.allowed)).collect();
    wanted.retain(|peer| present.remove(&peer.public_key).as_ref() != Some(&peer.allowed));
    device.set_peers(&wanted)?;
    Ok(device.remove_peers(&present.into_keys().collect::<Vec<_>>())?)
}
