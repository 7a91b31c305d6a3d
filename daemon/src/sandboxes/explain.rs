//! What becomes of a pod's new connection. It takes the steps of the pod's and the router's `rules.nft` in their order,
//! with the route from the pod's own kernel and the entries that the router has loaded.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use ipnet::IpNet;
use itertools::Itertools;
use mooring_crds::{
    GatewayRef,
    trace::{
        EgressTraceSpec, Path, Tunnel,
        Verdict::{self, Bypass, Dropped, Waiting},
    },
    upstream::Custody,
};

use super::{
    Sandboxes,
    record::{Egress, Record},
};
use crate::{
    addresses::{INTERNAL, find, local_ranges},
    cluster::objects::Pod,
    kernel::Net,
    pod::EGRESS,
    router::{Sight, State, Steering, Way},
};

impl Sandboxes {
    /// The answer to `question`, which was asked with rights in `namespace`.
    pub(super) fn explain(&self, sight: &Sight, namespace: &str, question: &EgressTraceSpec) -> Vec<Path> {
        let paths =
            || match self.record_of(&question.pod_uid)?.filter(|record| record.egress.pod.namespace == namespace) {
                Some(record) => self.follow(sight, &record, question),
                None => Ok(vec![self.unattached(sight, namespace, &question.pod_uid)]),
            };
        paths().unwrap_or_else(|error: anyhow::Error| vec![Path::new(Verdict::Unknown, "Failed", format!("{error:#}"))])
    }

    /// The pod's living sandbox.
    fn record_of(&self, uid: &str) -> Result<Option<Record>> {
        let links =
            self.router.links.borrow().iter().filter(|(_, link)| link.pod_uid == uid).map(|(id, _)| *id).collect_vec();
        let ids = self
            .index()
            .attached
            .iter()
            .filter(|(_, handle)| links.contains(&handle.link))
            .map(|(id, _)| id.clone())
            .collect_vec();
        let records: Vec<Option<Record>> = ids.iter().map(|id| self.records.load(id.as_str())).try_collect()?;
        Ok(records.into_iter().flatten().find(|record| matches!(record.netns(&self.node), Ok(Some(_)))))
    }

    fn unattached(&self, sight: &Sight, namespace: &str, uid: &str) -> Path {
        let waiting = |why: String| Path::new(Waiting, "NotAttached", why);
        match self.pod(uid) {
            Ok(Pod::Plain) => return Path::new(Bypass, "Plain", "the pod uses no gateway"),
            Ok(Pod::OptedIn(pod)) if pod.namespace == namespace => {
                if self.custody(uid) == Some(Custody::Upstream) {
                    return Path::new(Verdict::Unknown, "Upstream", "its gateway is kube-egress-gateway's");
                }
            }
            _ => return waiting("the node's daemon knows of no such pod; can it reach the API server?".into()),
        }
        let egress = match self.entitled(uid) {
            Ok(egress) => egress,
            Err(obstacle) => return waiting(obstacle.1),
        };
        let mut gateways = egress.pod.gateways.iter().flatten();
        if let Some(gateway) = gateways.find(|gateway| !sight.ways(gateway).iter().any(|way| way.state.answers())) {
            return through(sight, gateway, waiting(self.silent(gateway).1));
        }
        let unstarted = "the pod has no sandbox that the daemon knows of; its events say why it has not started";
        waiting(self.node.report.problem("running pods").unwrap_or(unstarted.into()))
    }

    fn follow(&self, sight: &Sight, record: &Record, question: &EgressTraceSpec) -> Result<Vec<Path>> {
        let Some(steering) = self.router.steering.borrow().get(&record.link).cloned() else {
            let why = self.node.report.problem("router").unwrap_or("the router has not taken it in yet".into());
            return Ok(vec![Path::new(Waiting, "NotAttached", why)]);
        };
        let trip = Trip { all: self, sight, egress: &record.egress, steering: &steering };
        let Some(destination) = &question.address else {
            return Ok((0..steering.legs.len()).map(|claim| trip.leave(claim, trip.reach(claim))).collect());
        };
        let destination: IpAddr = destination.trim().parse().context("spec.address is not an address")?;
        let guarded = find(&steering.routing.routed, |span| *span, destination).is_some();
        let IpAddr::V4(address) = destination else {
            let refused = Path::new(Dropped, "IPv6", "it belongs to a gateway, and gateways have no IPv6 address");
            return Ok(vec![if guarded { refused } else { trip.bypass(destination) }]);
        };
        let mut pod = Net::open(&record.netns(&self.node)?.context("the pod's sandbox has ended")?)?;
        let link = pod.link_towards(address)?.map(|index| pod.link_at(index)).transpose()?.map(|link| link.name);
        let path = match link.as_deref() {
            None => Path::new(Dropped, "NoRoute", "the pod has no route to it"),
            Some(EGRESS) => trip.route(address, question),
            Some("lo") => Path::new(Bypass, "Local", "it is the pod's own address"),
            Some(other) if other != record.sandbox.interface => {
                Path::new(Bypass, "OtherNetwork", "the pod routes it by a link that Mooring does not guard")
            }
            Some(_) if guarded => Path::new(
                Dropped,
                "Guard",
                "the pod routes it past its gateway, so the guard refuses it; its routes were changed",
            ),
            Some(_) => trip.bypass(destination),
        };
        Ok(vec![Path { link, ..path }])
    }
}

/// One attached pod.
struct Trip<'a> {
    all: &'a Sandboxes,
    sight: &'a Sight,
    egress: &'a Egress,
    steering: &'a Steering,
}

impl Trip<'_> {
    /// Why no gateway takes `destination`.
    fn bypass(&self, destination: IpAddr) -> Path {
        let claims = || self.steering.routing.claims.iter();
        if let Some(range) = holding(&local_ranges(), destination) {
            return Path::new(Bypass, "Local", format!("{range} means something else on another node"));
        }
        if let Some(range) = claims().find_map(|claim| holding(&claim.destinations.cluster, destination)) {
            return Path::new(Bypass, "Cluster", format!("{range} is one of the cluster's own ranges"));
        }
        match claims().find_map(|claim| Some((claim, holding(&claim.destinations.excluded, destination)?))) {
            Some((claim, range)) => {
                let path = Path::new(Bypass, "Excluded", format!("{range} is in the gateway's excludeCidrs"));
                Path { gateway: claim.gateway.clone(), ..path }
            }
            None => Path::new(Bypass, "NotListed", "it is in no range of the pod's gateways"),
        }
    }

    /// What the router does.
    fn route(&self, address: Ipv4Addr, question: &EgressTraceSpec) -> Path {
        let Steering { routing, allowed, legs, .. } = self.steering;
        if INTERNAL.contains(&address) || holding(&local_ranges(), address.into()).is_some() {
            return Path::new(Dropped, "Forbidden", "no gateway carries traffic to such an address");
        }
        let Some(index) = routing.division.claim_for(address.into()) else {
            return Path::new(
                Dropped,
                "Ambiguous",
                routing.division.ambiguity.as_deref().unwrap_or("no gateway takes it"),
            );
        };
        let claim = &routing.claims[index];
        let mut why = match holding(&claim.destinations.targets, address.into()) {
            Some(range) => format!("the gateway's range {range} holds it"),
            None => "the pod's own routes send it to the gateway".into(),
        };
        let open = allowed.as_ref().filter(|_| legs[index].enforces_policy);
        if let Some(ports) = open.and_then(|allowed| allowed.ports_to(address.into(), question.protocol)) {
            let listed = ports.iter().map(|ports| [ports.start(), ports.end()].iter().dedup().join("-")).join(", ");
            let only = format!("NetworkPolicy allows only the ports {listed} there");
            if !ports.iter().any(|ports| question.port.is_none_or(|port| ports.contains(&port))) {
                let why = if ports.is_empty() {
                    "a NetworkPolicy selects the pod, and no egress rule allows it"
                } else {
                    &only
                };
                return Path { gateway: claim.gateway.clone(), ..Path::new(Dropped, "NetworkPolicy", why) };
            }
            why = format!("{why}; {only}");
        }
        self.leave(index, why)
    }

    /// What one claim takes, in words.
    fn reach(&self, index: usize) -> String {
        let Steering { routing, allowed, legs, .. } = self.steering;
        let ranges =
            routing.claims[index].destinations.targets.iter().filter(|range| range.addr().is_ipv4()).collect_vec();
        let mut reach = match ranges.len() {
            0 => "it takes no destination".into(),
            1..=4 => format!("it takes {}, less exceptions", ranges.iter().join(", ")),
            many => format!("it takes {many} ranges, less exceptions"),
        };
        if allowed.is_some() && legs[index].enforces_policy {
            reach += "; NetworkPolicy restricts the pod";
        }
        routing.division.ambiguity.iter().fold(reach, |reach, ambiguity| format!("{reach}; {ambiguity}"))
    }

    /// What becomes of a connection that a claim takes, for the reason `why`.
    fn leave(&self, index: usize, why: String) -> Path {
        let (leg, trouble) = (self.steering.legs[index], self.egress.trouble.as_deref());
        let Some(gateway) = &self.steering.routing.claims[index].gateway else {
            return Path::new(Dropped, "Blocked", trouble.unwrap_or("one of its gateways has never been ready"));
        };
        let path = match (leg.grant, leg.path) {
            _ if self.egress.terms.get(index).is_some_and(|terms| !terms.consented) => {
                Path::new(Dropped, "NotAllowed", trouble.unwrap_or("the gateway does not allow the pod's namespace"))
            }
            (None, _) => Path::new(Dropped, "NoGrant", self.all.ungranted(gateway).1),
            _ if self.sight.gateways().get(gateway).is_some_and(|known| known.crowded) => {
                Path::new(Dropped, "Crowded", "the gateway has used its share of the node's connection table")
            }
            (_, None | Some((_, State::Suspect))) => Path::new(Dropped, "NoNode", self.all.silent(gateway).1),
            (_, Some((tunnel, _))) => {
                let way = self.sight.ways(gateway).into_iter().find(|way| way.tunnel == tunnel);
                let (address, gateway_node) = way.map(|way| (way.source, way.node)).unzip();
                Path { gateway_node, address: address.flatten(), ..Path::new(Verdict::Gateway, "Routed", why) }
            }
        };
        // A namespace that may not use a gateway learns nothing about it.
        if leg.grant.is_some() {
            through(self.sight, gateway, path)
        } else {
            Path { gateway: Some(gateway.clone()), ..path }
        }
    }
}

/// Adds the gateway and its nodes to `path`.
fn through(sight: &Sight, gateway: &GatewayRef, path: Path) -> Path {
    let tunnels = sight.ways(gateway).into_iter().map(|Way { node, state, draining, source, round_trip, .. }| Tunnel {
        node,
        state: state.name(),
        draining,
        address: source,
        round_trip_micros: round_trip.and_then(|time| time.as_micros().try_into().ok()),
    });
    Path { gateway: Some(gateway.clone()), tunnels: tunnels.collect(), ..path }
}

/// The narrowest of `ranges` that holds `address`.
fn holding<'a>(ranges: impl IntoIterator<Item = &'a IpNet>, address: IpAddr) -> Option<IpNet> {
    ranges.into_iter().filter(|range| range.contains(&address)).max_by_key(|range| range.prefix_len()).copied()
}
