//! The world at a glance, for metrics and for the `EgressCluster`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use mooring_crds::{GatewayRef, cluster::NodePool, standing::Duty};

use super::{Gateway, World, pools::home};
use crate::{
    pool::PoolId,
    problem::{Problem, Severity},
};

/// What the cluster says about its pools, and what fails for more than one gateway.
pub struct Summary {
    /// The pools that have nodes or gateways.
    pub pools: BTreeMap<PoolId, NodePool>,
    /// Why nothing at all is done in Azure.
    pub halted: Option<Problem>,
    /// Pools that cannot be read, and ranges that cannot be told.
    pub problems: Vec<Problem>,
}

impl World {
    /// Every gateway.
    pub fn all_gateways(&self) -> Vec<Arc<Gateway>> {
        self.state().gateways.values().cloned().collect()
    }

    /// What each gateway node does for each gateway that it has an address of.
    pub fn duties(&self) -> Vec<(GatewayRef, Duty)> {
        let state = self.state();
        let each = state.gateway_nodes.iter().filter_map(|name| Some((state.egress_nodes.get(name)?, name)));
        let duties = each.flat_map(|(node, name)| node.duties(state.nodes[name].ready));
        duties.map(|(address, duty)| (address.gateway.clone(), duty)).collect()
    }

    /// Its cost grows with the pools and gateways, and not with the workers.
    pub fn summary(&self) -> Summary {
        let mut state = self.state();
        let doubt = state.ranges(&self.settings).doubt.clone().filter(|doubt| doubt.severity() > Severity::Progress);
        let homes: Vec<_> = state.gateways.values().filter_map(|gateway| home(gateway)).collect();
        let known = state.pools.keys().chain(&homes).collect::<BTreeSet<_>>();
        let pools = known.into_iter().filter(|id| !state.reports.get(id).is_some_and(|report| report.gone)).map(|id| {
            let (azure, nodes) = (id.status(), state.pools.get(id));
            let label = nodes.and_then(BTreeSet::first).and_then(|name| state.nodes[name].nodepool.clone());
            let marked = state.gateway_nodes.iter().filter(|name| nodes.is_some_and(|nodes| nodes.contains(*name)));
            let pool = NodePool {
                name: label.unwrap_or_else(|| azure.name.clone()),
                azure,
                nodes: nodes.map_or(0, BTreeSet::len) as u32,
                gateway_nodes: marked.count() as u32,
                gateways: homes.iter().filter(|home| *home == id).count() as u32,
            };
            (id.clone(), pool)
        });
        let failures = state.reports.values().filter_map(|report| report.failure.clone());
        Summary { pools: pools.collect(), halted: state.halted.clone(), problems: failures.chain(doubt).collect() }
    }
}
