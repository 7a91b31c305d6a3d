//! The cluster's own address ranges: services, pods and the subnets that hold nodes, and nothing wider.

use std::{net::IpAddr, sync::Arc};

use ipnet::IpNet;

use super::{Node, State};
use crate::{
    problem::{Problem, Reason},
    settings::Settings,
};

/// What the API server says about the cluster's ranges, beside what its Nodes do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Discovered {
    /// The service ranges.
    pub services: Vec<IpNet>,
    /// The pod ranges that the network plugin publishes.
    pub pods: Vec<IpNet>,
    /// The address of one pod. A plugin may ignore the Nodes' `podCIDR`, and this gives it away.
    pub witness: Option<IpAddr>,
}

pub(super) struct Ranges {
    found: Vec<IpNet>,
    /// The network's subnets, whether or not they hold nodes.
    subnets: Vec<IpNet>,
    /// Why `found` may not be all of them.
    pub doubt: Option<Problem>,
}

impl Ranges {
    /// Whether they would be the same with `node` in the cluster.
    pub fn cover(&self, node: &Node) -> bool {
        let subnet_of = |address: &IpAddr| subnet_of(&self.subnets, address).unwrap_or((*address).into());
        let mut needed = node.pod_ranges.iter().copied().chain(node.addresses.iter().map(subnet_of));
        self.doubt.is_none() && needed.all(|needed| self.found.iter().any(|range| range.contains(&needed)))
    }

    /// The ranges for a status that has `known`. In doubt none is taken away, and a first list is not given.
    pub fn for_status(&self, known: &[String]) -> Vec<String> {
        let ranges = match self.doubt {
            None => self.found.clone(),
            Some(_) if known.is_empty() => Vec::new(),
            Some(_) => IpNet::aggregate(
                &known.iter().filter_map(|range| range.parse().ok()).chain(self.found.clone()).collect(),
            ),
        };
        ranges.iter().map(ToString::to_string).collect()
    }
}

impl State {
    pub(super) fn ranges(&mut self, settings: &Settings) -> Arc<Ranges> {
        let ranges = self.ranges.take().unwrap_or_else(|| Arc::new(self.find_ranges(settings)));
        self.ranges.insert(ranges).clone()
    }

    fn find_ranges(&self, settings: &Settings) -> Ranges {
        let Discovered { services, pods: mut found, witness } = self.discovered.clone().unwrap_or_default();
        let subnets: Vec<_> =
            self.reports.values().filter_map(|report| report.subnets.as_ref()).flatten().copied().collect();
        let subnet_of = |address: &IpAddr| subnet_of(&subnets, address);

        found.extend(self.nodes.values().flat_map(|node| &node.pod_ranges));
        // Under Azure CNI without overlay, pods have addresses from a subnet.
        found.extend(witness.as_ref().and_then(subnet_of));
        let pods_known =
            witness.map_or(!found.is_empty(), |witness| found.iter().any(|range| range.contains(&witness)));
        let nodes = self.nodes.values().flat_map(|node| &node.addresses);
        found.extend(nodes.map(|address| subnet_of(address).unwrap_or((*address).into())));
        found.extend(services.iter().chain(&settings.exception_cidrs));

        let unknown = [(services.is_empty(), "service"), (!pods_known, "pod")];
        let unknown: Vec<_> = unknown.into_iter().filter_map(|(missing, kind)| missing.then_some(kind)).collect();
        let doubt = if self.discovered.is_none() || subnets.is_empty() {
            Some(Reason::Provisioning.because("waiting for the cluster's address ranges"))
        } else {
            (!unknown.is_empty() && settings.exception_cidrs.is_empty()).then(|| {
                Reason::ClusterRangesUnknown.because(format!(
                    "cannot tell the cluster's {} range; list it in the chart's gatewayCNIManager.exceptionCidrs",
                    unknown.join(" and ")
                ))
            })
        };
        Ranges { found: IpNet::aggregate(&found), subnets, doubt }
    }
}

fn subnet_of(subnets: &[IpNet], address: &IpAddr) -> Option<IpNet> {
    subnets.iter().find(|subnet| subnet.contains(address)).copied()
}
