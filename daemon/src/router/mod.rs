//! The worker role: a namespace that joins pods' links to tunnels, and has no other way out.

pub mod flow_log;
mod health;
mod janitor;
mod packet;
mod plan;
mod prober;
mod requests;
mod ruleset;
mod sight;
mod topology;
mod tunnels;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use mooring_crds::node::{MAX_UNREACHABLE, WorkerStatus};
use mooring_netns::Netns;
use nftables::types::NfFamily;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{mpsc, watch},
    task::{JoinSet, block_in_place},
    time::MissedTickBehavior,
};
use tracing::info;

pub use self::{
    health::State,
    plan::{Gateway, Steering},
    ruleset::DROPS,
    sight::{Sight, Way},
};
use self::{
    plan::Plan,
    prober::{Prober, States, Target},
    requests::Requests,
    topology::Topology,
    tunnels::Tunnels,
};
use crate::{
    cluster::publish,
    kernel::{Net, conntrack::ANY_MARK, nft::Table},
    keys::Keys,
    node::Node,
    pod::Routing,
    policy::Allowed,
    share,
    shared::Shared,
};

const POD_STEM: &str = "pod";
const TUNNEL_STEM: &str = "tunnel";
const TOPOLOGY: &str = "router.json";

/// How soon something that was deleted from the namespace is back.
const REPAIR: Duration = Duration::from_secs(2);

/// Names a pod's link, and is its connection-tracking zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LinkId(pub u16);

/// Names a tunnel and selects its routing table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TunnelId(u16);

impl LinkId {
    /// The name of the link's end in the router.
    pub fn name(self) -> String {
        format!("{POD_STEM}{}", self.0)
    }
}

impl TunnelId {
    fn name(self) -> String {
        format!("{TUNNEL_STEM}{}", self.0)
    }
}

/// The first free id after `last`. Going round, and not starting at 1, lets a freed id rest.
pub fn next_id(last: &mut u16, taken: impl Fn(u16) -> bool) -> Option<u16> {
    *last = (1..=u16::MAX).map(|step| last.wrapping_add(step)).find(|id| *id != 0 && !taken(*id))?;
    Some(*last)
}

fn mark(link: LinkId, tunnel: TunnelId) -> u32 {
    u32::from(link.0) << 16 | u32::from(tunnel.0)
}

fn unmark(mark: u32) -> (LinkId, TunnelId) {
    (LinkId((mark >> 16) as u16), TunnelId(mark as u16))
}

/// What the router needs to know of one attached pod.
#[derive(Clone, Debug, PartialEq)]
pub struct PodLink {
    pub namespace: String,
    pub name: String,
    pub pod_uid: String,
    pub address: Ipv4Addr,
    pub routing: Shared<Routing>,
    /// One for each of the routing's claims.
    pub terms: Vec<Terms>,
    /// What NetworkPolicy leaves it, if any restricts it.
    pub allowed: Option<Shared<Allowed>>,
}

/// What one gateway says to one pod.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// Whether the pod's namespace may use it.
    pub consented: bool,
    pub enforces_policy: bool,
}

/// Every attached pod.
pub type Links = BTreeMap<LinkId, PodLink>;

/// The router, as sandboxes use it.
pub struct Router {
    pub netns: Arc<Netns>,
    /// The pods that it should serve.
    pub links: watch::Sender<Links>,
    /// What the kernel does with each link's new flows at present.
    pub steering: watch::Sender<BTreeMap<LinkId, Steering>>,

    /// The pods' addresses that had a route when it last looked.
    pub routed: watch::Sender<BTreeSet<Ipv4Addr>>,
    /// The MTU of the tunnels, once it is known.
    pub mtu: watch::Sender<Option<u32>>,
}

impl Router {
    /// A router in `netns` that is not running yet.
    pub fn new(netns: Netns) -> Self {
        Self {
            netns: netns.into(),
            links: Default::default(),
            steering: Default::default(),

            routed: Default::default(),
            mtu: Default::default(),
        }
    }

    /// Adds a pod to [`Self::links`], or updates it.
    pub fn serve(&self, id: LinkId, link: PodLink) {
        self.links.send_if_modified(|links| links.insert(id, link.clone()) != Some(link));
    }

    /// Starts to converge the namespace. `links` must hold the pods of the previous daemon by now.
    pub fn start(self: Arc<Self>, node: Arc<Node>, tasks: &mut JoinSet<()>) -> Result<Sight> {
        let topology: Topology = node.store.load(TOPOLOGY)?.unwrap_or_default();
        let prober = Prober::open(&self.netns, topology.paths())?;
        let (states_sender, states) = watch::channel(prober.states());
        let (marks, marks_receiver) = mpsc::unbounded_channel();
        let (crowded_sender, crowded) = watch::channel(BTreeSet::new());
        let driver = Driver {
            keys: Keys::open(&node.store, "worker-key.json")?,
            requests: Requests::default(),
            tunnels: Tunnels::default(),
            table: Table::new(NfFamily::IP),
            targets: watch::Sender::default(),
            plan: watch::Sender::default(),
            outdated: [ANY_MARK].into(),
            router: self.clone(),
            node: node.clone(),
            topology: watch::Sender::new(topology),
            states,
            crowded,
            marks,
        };
        let (timer, round_trips) = watch::channel(BTreeMap::new());
        let (plan, topology, states) = (driver.plan.subscribe(), driver.topology.subscribe(), driver.states.clone());
        tasks.spawn(prober.run(driver.targets.subscribe(), states_sender, timer));
        tasks.spawn(janitor::run(node.clone(), self.netns.clone(), driver.plan.subscribe(), marks_receiver));
        tasks.spawn(share::guard(node, self.netns.clone(), "router", crowded_sender));
        tasks.spawn(driver.run());
        Ok(Sight { plan, topology, states, round_trips })
    }
}

/// Observes the cluster, the pods and the probes; plans; and applies.
struct Driver {
    node: Arc<Node>,
    router: Arc<Router>,
    keys: Keys,
    requests: Requests,
    topology: watch::Sender<Topology>,
    tunnels: Tunnels,
    table: Table,
    states: watch::Receiver<States>,
    crowded: watch::Receiver<BTreeSet<IpAddr>>,
    targets: watch::Sender<BTreeMap<TunnelId, Target>>,
    plan: watch::Sender<Plan>,
    /// The flows to look at once the plan is in the kernel.
    outdated: BTreeSet<(u32, u32)>,
    marks: mpsc::UnboundedSender<(u32, u32)>,
}

impl Driver {
    async fn run(mut self) {
        let (node, mut links) = (self.node.clone(), self.router.links.subscribe());
        let mut cluster = node.cluster.clone();
        let mut repair = tokio::time::interval(REPAIR);
        repair.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let whole = tokio::select! {
                _ = repair.tick() => true,
                _ = cluster.own.changed() => true,
                _ = cluster.gateway_nodes.changed() => true,
                _ = self.states.changed() => false,
                _ = self.crowded.changed() => false,
                _ = links.changed() => {
                    // A pod that has just started is about to connect, so probing speeds up.
                    self.targets.send_modify(|_| {});
                    false
                }
                _ = cluster.pods.changed() => { self.announce(); continue }
                _ = cluster.gateways.changed() => { self.announce(); continue }
                _ = cluster.namespaces.changed() => { self.announce(); continue }
                _ = cluster.policies.changed(), if !self.requests.is_begun() => { self.announce(); continue }
            };
            block_in_place(|| {
                if whole {
                    node.report.outcome("tunnels", self.connect());
                    self.announce();
                }
                node.report.outcome("router", self.steer());
            });
        }
    }

    /// Reports this worker's key and the gateways that its pods ask for.
    fn announce(&mut self) {
        let cluster = &self.node.cluster;
        let Some(own) = cluster.own() else { return };
        let requests = cluster.view(|view| {
            let pods = view.pods.values().filter_map(|pod| pod.opted_in());
            let uses = pods.flat_map(|pod| pod.gateways.iter().flatten().map(move |gateway| (gateway, &**pod)));
            self.requests.update(
                &own,
                uses,
                |gateway, namespace| view.admits(gateway, namespace),
                std::time::Instant::now(),
            )
        });
        let Some(requests) = requests else { return };
        let worker = WorkerStatus { public_key: self.keys.announced().into(), requests };
        self.node.report.set("worker", move |status| status.worker = Some(worker.clone()));
    }

    fn connect(&mut self) -> Result<()> {
        let (node, netns) = (&self.node.clone(), &self.router.netns.clone());
        if let Some(own) = node.cluster.own() {
            if self.keys.confirm(own.status.worker.as_ref().map(|worker| &worker.public_key))? {
                self.tunnels.close();
            }
            if self.keys.is_due(node.key_lifetime, own.rotation.as_ref()) {
                self.keys.propose(own.rotation.as_ref());
            }
            let next =
                node.cluster.gateway_nodes.borrow().as_ref().map(|nodes| self.topology.borrow().next(&own.spec, nodes));
            if let Some(next) = next.filter(|next| *next != *self.topology.borrow()) {
                node.store.save(TOPOLOGY, &next)?;
                self.topology.send_replace(next);
            }
        }
        let mtu = node.tunnel_mtu(&node.uplink(&mut Net::open(&node.netns)?)?);
        if self.router.mtu.borrow().is_none() {
            // The settings need the table, and links need the settings.
            self.apply(mtu)?;
        }
        let configured = node.sysctl.translate(netns);
        publish(&self.router.mtu, Some(mtu));
        let unreachable: Vec<_> =
            self.topology.borrow().unreachable(&self.states.borrow()).take(MAX_UNREACHABLE).collect();
        node.report.set("tunnels", move |status| (status.mtu, status.unreachable) = (Some(mtu), unreachable.clone()));
        let connected = self.tunnels.sync(node, &self.router, &self.keys.private(), &self.topology.borrow(), mtu);
        publish(&self.targets, self.tunnels.targets(&self.topology.borrow()));
        configured.and(connected)
    }

    fn steer(&mut self) -> Result<()> {
        let mtu = *self.router.mtu.borrow();
        mtu.map_or(Ok(()), |mtu| self.apply(mtu))
    }

    fn apply(&mut self, mtu: u32) -> Result<()> {
        let (netns, links) = (&self.router.netns, self.router.links.borrow());
        let plan =
            self.plan.borrow().next(&self.topology.borrow(), &self.states.borrow(), &self.crowded.borrow(), &links);
        drop(links);
        let (earlier, plan) = (self.plan.send_replace(plan), self.plan.borrow());
        self.outdated.extend(plan.outdates(&earlier));
        if !self.table.amend(netns, &earlier.ruleset_beyond(&plan, mtu), &plan.ruleset_beyond(&earlier, mtu))? {
            self.table.sync(netns, plan.ruleset_beyond(&Plan::default(), mtu))?;
        }
        if let pods @ 1.. = plan.moved(&earlier) {
            info!(pods, "new flows have left their gateway node");
            for gateway in plan.failed_over(&earlier, &self.states.borrow()) {
                *self.node.metrics.failovers().entry(gateway.clone()).or_default() += 1;
            }
        }
        self.node.metrics.failovers().retain(|gateway, _| plan.gateways.contains_key(gateway));
        publish(&self.router.steering, plan.links.clone());
        Ok(std::mem::take(&mut self.outdated).into_iter().try_for_each(|mark| self.marks.send(mark))?)
    }
}
