//! The router as metrics, the flow log and `explain` see it. Looking changes nothing, and costs the router nothing.

use std::{collections::BTreeMap, net::Ipv4Addr, time::Duration};

use itertools::Itertools;
use mooring_crds::GatewayRef;
use tokio::sync::watch;

use super::{
    State, TunnelId,
    plan::{Gateway, Plan},
    prober::States,
    topology::Topology,
};

/// What the router's tasks have last published.
#[derive(Clone)]
pub struct Sight {
    pub(super) plan: watch::Receiver<Plan>,
    pub(super) topology: watch::Receiver<Topology>,
    pub(super) states: watch::Receiver<States>,
    pub(super) round_trips: watch::Receiver<BTreeMap<TunnelId, Duration>>,
}

/// One gateway through one of its nodes.
pub struct Way {
    pub tunnel: TunnelId,
    pub node: String,
    pub state: State,
    pub draining: bool,
    /// The address that the node gives the gateway's traffic.
    pub source: Option<Ipv4Addr>,
    pub round_trip: Option<Duration>,
}

impl Sight {
    /// The gateways that the node has a grant for, and those that its pods name.
    pub fn gateways(&self) -> BTreeMap<GatewayRef, Gateway> {
        self.plan.borrow().gateways.clone()
    }

    /// How many pods name each gateway.
    pub fn pods(&self) -> impl Fn(&Gateway) -> usize + use<> {
        let counts = self.plan.borrow().links.values().flat_map(|link| &link.legs).counts_by(|leg| leg.number);
        move |gateway| counts.get(&gateway.number).copied().unwrap_or_default()
    }

    /// The gateway that the node has this grant for.
    pub fn granted(&self, address: Ipv4Addr) -> Option<GatewayRef> {
        self.topology.borrow().grants.iter().find(|(_, grant)| **grant == address).map(|(name, _)| name.clone())
    }

    /// A gateway's nodes. There are none without a grant.
    pub fn ways(&self, gateway: &GatewayRef) -> Vec<Way> {
        let (topology, states, round_trips) = (self.topology.borrow(), self.states.borrow(), self.round_trips.borrow());
        let ways = topology.tunnels.iter().filter_map(|(&tunnel, (name, node))| {
            let state = states.get(&(tunnel, *topology.grants.get(gateway)?)).copied().unwrap_or(State::Suspect);
            Some(Way {
                tunnel,
                node: name.clone(),
                state,
                draining: *node.draining.get(gateway)?,
                source: node.sources.get(gateway).copied(),
                round_trip: round_trips.get(&tunnel).copied().filter(|_| state.answers()),
            })
        });
        ways.collect()
    }
}
