//! What `EgressNode`s say about a drain.

use std::fmt;

use itertools::Itertools;
use mooring_crds::{EgressNode, GatewayRef};

/// How far a node's drain has come.
#[derive(Debug, PartialEq)]
pub enum Progress {
    /// Not every address is marked as draining yet.
    AwaitsController,
    /// The node has not counted its flows yet.
    AwaitsDaemon,
    /// The gateways that still have flows, and how many.
    Flows(Vec<(GatewayRef, u32)>),
}

impl Progress {
    /// Reads it from a node that has been asked to drain.
    pub fn of(node: &EgressNode) -> Self {
        if node.spec.addresses.iter().any(|address| !address.draining) {
            return Self::AwaitsController;
        }
        let current = node.status.as_ref().and_then(|status| status.observed_generation) == node.metadata.generation;
        let counts: Option<Vec<_>> = node.serving().map(|each| Some((each.gateway.clone(), each.flows?))).collect();
        match counts {
            Some(counts) if current || (counts.is_empty() && node.spec.addresses.is_empty()) => {
                Self::Flows(counts.into_iter().filter(|(_, flows)| *flows > 0).collect())
            }
            _ => Self::AwaitsDaemon,
        }
    }

    /// Whether no flow remains.
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Flows(counts) if counts.is_empty())
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AwaitsController => write!(f, "waiting for Mooring's controller to begin the drain"),
            Self::AwaitsDaemon => write!(f, "waiting for the node's daemon to count its flows"),
            Self::Flows(counts) => {
                let each = counts.iter().map(|(gateway, flows)| format!("{gateway}: {flows}")).join(", ");
                match counts.iter().map(|(_, flows)| u64::from(*flows)).sum() {
                    0 => write!(f, "no flows remain"),
                    1 => write!(f, "1 flow remains ({each})"),
                    total => write!(f, "{total} flows remain ({each})"),
                }
            }
        }
    }
}

/// The gateways that `node` serves, and for which none of `others` takes new flows.
pub fn stranded(node: &EgressNode, others: &[&EgressNode]) -> Vec<GatewayRef> {
    let takes = |other: &EgressNode, gateway: &GatewayRef| {
        other.spec.addresses.iter().any(|address| address.gateway == *gateway && !address.draining)
            && other.serving().any(|each| each.gateway == *gateway)
    };
    let gateways = node.serving().map(|each| each.gateway.clone());
    gateways.filter(|gateway| !others.iter().any(|other| takes(other, gateway))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(draining: bool, observed: i64, flows: Option<u32>) -> EgressNode {
        let serving = [json!({ "gateway": "shop/partner", "privateIp": "10.0.0.5", "flows": flows })];
        let gateway = json!({ "publicKey": "", "address": "10.0.0.4", "port": 1, "serving": serving });
        let object = json!({
            "metadata": { "generation": 2 },
            "spec": { "addresses": [{ "gateway": "shop/partner", "privateIp": "10.0.0.5", "draining": draining }] },
            "status": { "observedGeneration": observed, "gateway": gateway },
        });
        serde_json::from_value(object).unwrap()
    }

    #[test]
    fn only_a_current_count_of_zero_ends_a_drain() {
        assert_eq!(Progress::of(&node(false, 2, None)), Progress::AwaitsController);
        assert_eq!(Progress::of(&node(true, 2, None)), Progress::AwaitsDaemon);
        assert_eq!(Progress::of(&node(true, 1, Some(0))), Progress::AwaitsDaemon);
        assert_eq!(Progress::of(&node(true, 2, Some(3))).to_string(), "3 flows remain (shop/partner: 3)");
        assert!(Progress::of(&node(true, 2, Some(0))).is_done());
    }

    #[test]
    fn a_node_that_drains_or_does_not_serve_yet_is_no_substitute() {
        let own = node(false, 2, None);
        assert_eq!(stranded(&own, &[&own]), []);
        assert_eq!(stranded(&own, &[&node(true, 2, Some(0)), &EgressNode { status: None, ..own.clone() }]).len(), 1);
    }
}
