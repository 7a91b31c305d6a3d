//! The gateway role: a namespace that takes workers' traffic from one tunnel and sends it from the gateways' addresses.

mod echo;
mod journal;
mod nat;
mod plan;
mod planner;
mod wire;

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use kube::{Api, runtime::watcher::Config};
use mooring_crds::node::{EgressAddress, GatewayNodeStatus, Refused, Serving};
use mooring_netns::Netns;
use tokio::{
    sync::{mpsc, watch},
    task::{JoinSet, block_in_place},
};

use self::{
    echo::Sightings,
    journal::Journal,
    nat::Nat,
    plan::{Addresses, Change},
    planner::Planner,
};
use crate::{
    cluster::{
        Update,
        objects::{Own, Worker},
        updates,
    },
    keys::Keys,
    node::Node,
    share,
};

/// The packet mark that selects the route to the wire.
const OUTWARD: u32 = 1;

/// The file exists while the node has the role.
const PLAN: &str = "gateway.jsonl";

/// How soon something that was deleted from the kernel is back.
const REPAIR: Duration = Duration::from_secs(1);

/// How long open flows may put off a new key. Those that remain only pause while workers learn of it.
const ROTATION_DRAIN: Duration = Duration::from_secs(10);

/// Takes up the role and lays it down as the node's `EgressNode` says. `netns` is the NAT namespace.
pub async fn run(node: Arc<Node>, netns: Arc<Netns>) {
    let mut changes = node.cluster.own.clone();
    loop {
        let outcome = match (node.cluster.own().map(|own| own.is_gateway), node.store.path(PLAN).exists()) {
            (Some(true), _) | (None, true) => async { Role::open(&node, &netns)?.run(&netns).await }.await,
            (Some(false), true) => block_in_place(|| remove(&node, netns.clone())),
            (Some(false), false) => {
                node.report.set("gateway", |status| (status.gateway, status.observed_generation) = (None, None));
                Ok(())
            }
            (None, false) => Ok(()),
        };
        node.report.outcome("gateway", outcome);
        let _ = tokio::time::timeout(REPAIR, changes.changed()).await;
    }
}

/// Removes all that the role has put on the node, if it has the role.
pub fn remove(node: &Node, netns: Arc<Netns>) -> Result<()> {
    if node.store.path(PLAN).exists() {
        Nat::new(netns).remove(&node.netns)?;
    }
    Ok(node.store.remove(PLAN)?)
}

struct Role {
    node: Arc<Node>,
    nat: Nat,
    keys: Keys,
    epoch: u32,
    planner: Planner,
    journal: Journal,
    /// Whether flows of an earlier plan may remain.
    stale_flows: bool,
    /// Since when the node has been draining for a new key.
    rotating: Option<Instant>,
    sightings: watch::Sender<Sightings>,
    crowded: watch::Sender<BTreeSet<IpAddr>>,
}

impl Role {
    fn open(node: &Arc<Node>, netns: &Arc<Netns>) -> Result<Self> {
        let (journal, plan) = Journal::open(node.store.path(PLAN))?;
        let epoch = node.store.load("epoch.json")?.unwrap_or_else(|| rand::random::<u32>() >> 1);
        node.store.save("epoch.json", &epoch)?;
        Ok(Self {
            node: node.clone(),
            nat: Nat::new(netns.clone()),
            keys: Keys::open(&node.store, "gateway-key.json")?,
            epoch,
            planner: Planner::new(plan),
            journal,
            stale_flows: true,
            rotating: None,
            sightings: watch::Sender::new(Sightings::load(node)?),
            crowded: watch::Sender::default(),
        })
    }

    /// Returns when the node has lost the role.
    async fn run(mut self, netns: &Arc<Netns>) -> Result<()> {
        let node = self.node.clone();
        let (mut own, mut sightings, mut crowded) =
            (node.cluster.own.clone(), self.sightings.subscribe(), self.crowded.subscribe());
        let mut gateways = node.cluster.gateways.clone();
        let (mut helpers, (sender, mut workers)) = (JoinSet::new(), mpsc::unbounded_channel());
        let all = Api::all(node.cluster.client.clone());
        helpers.spawn(updates(all, Config::default(), Worker::read, move |update| _ = sender.send(update)));
        helpers.spawn(echo::run(node.clone(), netns.clone(), self.sightings.clone()));
        helpers.spawn(share::guard(node.clone(), netns.clone(), "nat", self.crowded.clone()));
        while node.cluster.own().is_none_or(|own| own.is_gateway) {
            self.hear(&mut workers);
            node.report.outcome("gateway", block_in_place(|| self.converge()));
            let (due, listed) = (tokio::time::Instant::now() + REPAIR, self.planner.is_listed());
            // Workers change often, and each change is applied by itself. A whole pass repairs one that fails.
            loop {
                tokio::select! {
                    () = tokio::time::sleep_until(due) => break,
                    _ = own.changed() => break,
                    _ = gateways.changed() => break,
                    _ = sightings.changed() => break,
                    _ = crowded.changed() => break,
                    Some(update) = workers.recv() => self.planner.hear(update),
                }
                self.hear(&mut workers);
                // The addresses have waited for the first list.
                if listed != self.planner.is_listed() || !block_in_place(|| self.replan(None)).unwrap_or(false) {
                    break;
                }
            }
        }
        Ok(())
    }

    fn hear(&mut self, workers: &mut mpsc::UnboundedReceiver<Update<String, Arc<Worker>>>) {
        while let Ok(update) = workers.try_recv() {
            self.planner.hear(update);
        }
    }

    /// Takes `addresses` and what was heard of workers into the plan. Tells whether the kernel needs nothing more.
    fn replan(&mut self, addresses: Option<Arc<Addresses>>) -> Result<bool> {
        let change = self.planner.advance(addresses);
        // A full disk must not keep a withdrawn grant alive.
        let stored = self.journal.record(change.as_ref(), self.planner.plan());
        self.stale_flows |= change.as_ref().is_some_and(Change::revokes);
        let applied = change.map_or(Ok(true), |change| self.nat.amend(&change))?;
        stored.map(|()| applied && !self.stale_flows)
    }

    fn converge(&mut self) -> Result<()> {
        let (own, sightings) = (self.node.cluster.own(), self.sightings.borrow().clone());
        let usable = |address: &EgressAddress| {
            sightings.of(address) == address.public_ip || own.as_ref().is_some_and(|own| own.spec.echo_url.is_none())
        };
        let gateways = self.node.cluster.gateways.borrow();
        let addresses = own.as_ref().zip(gateways.as_ref());
        let addresses =
            addresses.map(|(own, gateways)| Addresses::new(&own.spec.addresses, usable).limited_by(gateways));
        drop(gateways);
        let known = own.as_ref().filter(|_| addresses.is_some() && self.planner.is_listed());
        let replanned = self.replan(addresses.map(Arc::new));
        let published = own.as_ref().and_then(|own| own.status.gateway.as_ref());
        if self.keys.confirm(published.map(|status| &status.public_key))? {
            self.nat.close();
            self.rotating = None;
        }
        let crowded = self.crowded.borrow().clone();
        self.nat.sync(&self.node, &self.keys.private(), self.planner.plan(), &crowded)?;
        if self.stale_flows {
            self.nat.sweep(self.planner.plan())?;
            self.stale_flows = false;
        }
        replanned?;
        // What the previous daemon reported stands until this one has applied the cluster's present state.
        known.map_or(Ok(()), |own| self.announce(own, &sightings, usable))
    }

    fn announce(&mut self, own: &Own, sightings: &Sightings, usable: impl Fn(&EgressAddress) -> bool) -> Result<()> {
        if self.keys.is_due(self.node.key_lifetime, own.rotation.as_ref()) {
            self.rotating.get_or_insert_with(Instant::now);
        }
        let draining = self.rotating.is_some() || own.spec.addresses.iter().any(|address| address.draining);
        let flows = if draining { self.nat.open_flows()? } else { Default::default() };
        let workers_told = own.status.gateway.as_ref().is_some_and(|status| status.rotating);
        if self.rotating.is_some_and(|since| workers_told && (flows.is_empty() || since.elapsed() >= ROTATION_DRAIN)) {
            self.keys.propose(own.rotation.as_ref());
        }

        let (served, withheld): (Vec<_>, Vec<_>) = own.spec.addresses.iter().partition(|address| usable(address));
        let serving = served.into_iter().map(|address| Serving {
            gateway: address.gateway.clone(),
            private_ip: address.private_ip,
            flows: address.draining.then(|| flows.get(&address.private_ip.into()).copied().unwrap_or_default()),
        });
        let refused = withheld.into_iter().filter_map(|address| {
            Some(Refused {
                gateway: address.gateway.clone(),
                private_ip: address.private_ip,
                seen_as: sightings.of(address)?,
            })
        });
        let gateway = GatewayNodeStatus {
            public_key: self.keys.announced().into(),
            address: self.node.address,
            port: self.node.port,
            epoch: self.epoch,
            rotating: self.rotating.is_some(),
            serving: serving.collect(),
            refused: refused.collect(),
        };
        let generation = own.generation;
        self.node.report.set("gateway", move |status| {
            (status.gateway, status.observed_generation) = (Some(gateway.clone()), generation);
        });
        Ok(())
    }
}
