//! A worker's WireGuard devices, one for each gateway node, with their routes and rules.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, Result};
use mooring_netns::Netns;
use mooring_wireguard::{Device, Peer, PrivateKey};

use super::{Router, TUNNEL_STEM, TunnelId, prober::Target, topology::Topology};
use crate::{
    addresses::{EVERYWHERE, ROUTER},
    cluster::objects::GatewayNode,
    kernel::{
        Net,
        routes::{MAIN, Route, Rule, Selector},
    },
    node::Node,
};

/// A tunnel's routing table is this plus its id, which keeps clear of the kernel's own.
const TABLES: u32 = 1 << 16;

/// The open devices.
#[derive(Default)]
pub struct Tunnels {
    open: BTreeMap<TunnelId, (Arc<Device>, Peer)>,
    /// Whether links that the previous daemon left have been looked for.
    swept: bool,
}

impl Tunnels {
    /// Stops using every device. Their links stay.
    pub fn close(&mut self) {
        self.open.clear();
    }

    /// Makes the namespace have exactly the tunnels of `topology`. One that fails does not hold up the others.
    pub fn sync(
        &mut self,
        node: &Node,
        router: &Router,
        key: &PrivateKey,
        topology: &Topology,
        mtu: u32,
    ) -> Result<()> {
        let (routed, router) = (&router.routed, &router.netns);
        let mut net = Net::open(router)?;
        if !self.swept || self.open.keys().any(|id| !topology.tunnels.contains_key(id)) {
            self.swept = false;
            self.open.retain(|id, _| topology.tunnels.contains_key(id));
            let wanted: BTreeSet<_> = topology.tunnels.keys().map(|id| id.name()).collect();
            for link in
                net.links()?.iter().filter(|link| link.name.starts_with(TUNNEL_STEM) && !wanted.contains(&link.name))
            {
                net.remove_link(&link.name)?;
            }
            self.swept = true;
        }
        let loopback = net.loopback()?;
        if !net.addresses()?.contains(&(loopback.index, ROUTER)) {
            net.add_address(&loopback, ROUTER)?;
        }

        let (mut routes, mut rules, mut outcome) = (BTreeSet::new(), Vec::new(), Ok(()));
        for (id, (name, far)) in &topology.tunnels {
            let table = TABLES + u32::from(id.0);
            let raised = self.connect(node, router, key, *id, far).and_then(|()| {
                let link = net.existing_link(&id.name())?;
                net.raise(&link, mtu, false)?;
                routes.insert(Route::onto(table, EVERYWHERE, link.index));
                Ok(())
            });
            outcome = outcome.and(raised.with_context(|| format!("cannot set up the tunnel to {name}")));
            rules.push(Rule { priority: 1000, selector: Selector::Mark { value: id.0.into(), mask: 0xffff }, table });
        }
        // The routes in the main table lead to pods, and belong to their sandboxes.
        let (to_pods, present): (BTreeSet<_>, _) =
            net.routes()?.ours.into_iter().partition(|route| route.table == MAIN);
        routed.send_replace(to_pods.iter().map(|route| route.destination.addr()).collect());
        net.sync_routes(&present, &routes)?;
        net.sync_rules(&rules)?;
        outcome
    }

    fn connect(
        &mut self,
        node: &Node,
        router: &Netns,
        key: &PrivateKey,
        id: TunnelId,
        far: &GatewayNode,
    ) -> Result<()> {
        let public_key = far.public_key.parse().context("its public key cannot be read")?;
        let peer = Peer { public_key, endpoint: Some(far.endpoint), allowed: vec![EVERYWHERE] };
        let device = match self.open.get(&id) {
            Some((device, _)) if device.is_intact() => device.clone(),
            _ => {
                self.open.remove(&id);
                Arc::new(Device::open(node.backend, router, &id.name(), key, None)?)
            }
        };
        let present = device.peers()?;
        if present != std::slice::from_ref(&peer) {
            device.set_peers(std::slice::from_ref(&peer))?;
            device.remove_peers(
                &present.iter().map(|old| old.public_key).filter(|old| *old != public_key).collect::<Vec<_>>(),
            )?;
        }
        self.open.insert(id, (device, peer));
        Ok(())
    }

    /// What to probe.
    pub fn targets(&self, topology: &Topology) -> BTreeMap<TunnelId, Target> {
        let target = |id, grants| {
            let device = self.open.get(&id).map(|(device, peer)| (Arc::downgrade(device), peer.clone()));
            (id, Target { device, grants })
        };
        topology.paths().map(|(id, grants)| target(id, grants)).collect()
    }
}
