//! What Azure has beside the pools in use: other scale sets, and prefixes that no gateway names. It is for showing only.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use mooring_crds::{
    StaticGatewayConfiguration as Gateway,
    cluster::{EgressClusterStatus, NodePool, RetainedPrefix},
};

use super::{PoolId, directory, document::State, observe, plan::Defaults, retained};
use crate::{
    azure::{Azure, ResourceId},
    problem::{Problem, Reason},
    settings::Settings,
};

/// The last reading. What could not be read stays as it was.
#[derive(Default)]
pub struct Survey {
    /// The scale sets in the groups that hold nodes, by id in Azure's spelling, with their node pools' names.
    sets: BTreeMap<ResourceId, Option<String>>,
    /// By resource group. A group is remembered for as long as it holds a prefix of this cluster.
    retained: BTreeMap<ResourceId, Vec<RetainedPrefix>>,
    /// Why the reading is incomplete.
    pub problems: Vec<Problem>,
}

impl Survey {
    /// Carries on from what an earlier leader published.
    pub fn resume(status: &EgressClusterStatus) -> Self {
        let within = |group: &ResourceId| {
            let inside = |prefix: &&RetainedPrefix| prefix.id.parse().is_ok_and(|id: ResourceId| id.is_within(group));
            status.retained_prefixes.iter().filter(inside).cloned().collect()
        };
        let groups = status.prefix_groups.iter().filter_map(|group| group.parse().ok());
        let sets = status.pools.iter().filter_map(|pool| match PoolId::of_status(&pool.azure)? {
            PoolId::ScaleSet(id) => Some((id, Some(pool.name.clone()))),
            PoolId::Machines { .. } => None,
        });
        Self {
            sets: sets.collect(),
            retained: groups.map(|group: ResourceId| (group.clone(), within(&group))).collect(),
            problems: Vec::new(),
        }
    }

    /// Makes later readings cover the group of a prefix that Mooring made.
    pub fn include(&mut self, prefix: &ResourceId) {
        self.retained.entry(prefix.group()).or_default();
    }

    /// Reads again, with one list for each group of nodes and for each group of prefixes.
    pub async fn read(
        &mut self,
        azure: &Azure,
        settings: &Settings,
        node_groups: &BTreeSet<ResourceId>,
        gateways: &[Arc<Gateway>],
    ) {
        self.problems.clear();
        let Ok(config) = azure.config().map_err(|problem| self.problems.push(problem)) else { return };
        self.sets.retain(|id, _| node_groups.contains(&id.group()));
        for group in node_groups {
            match directory::scale_sets(azure, group).await {
                Ok(sets) => {
                    self.sets.retain(|id, _| !id.is_within(group));
                    self.sets.extend(sets.into_iter().map(|set| (set.id, set.nodepool)));
                }
                Err(problem) => self.problems.push(problem),
            }
        }

        let defaults = Defaults::new(settings, &config);
        let usual = ResourceId::of_group(config.group.subscription(), &defaults.group).ok();
        let allowed = settings.allowed_public_ip_prefixes.iter().flatten().map(|allowance| &allowance.scope);
        let allowed = allowed.filter(|scope| scope.segments().count() == 4).cloned();
        for group in self.retained.keys().cloned().chain(usual).chain(allowed).collect::<BTreeSet<_>>() {
            match own_prefixes(azure, &group, &defaults).await {
                Ok(own) if own.is_empty() => drop(self.retained.remove(&group)),
                Ok(mut own) => {
                    let named: BTreeSet<_> =
                        gateways.iter().flat_map(|gateway| defaults.named(gateway, group.subscription())).collect();
                    own.retain(|id, _| !named.contains(id));
                    self.retained.insert(group, own.into_values().collect());
                }
                // Those who bring their own prefixes need give Mooring no right to any group.
                Err(problem) if problem.reason == Reason::PermissionMissing && !self.retained.contains_key(&group) => {}
                Err(problem) => self.problems.push(problem),
            }
        }
    }

    /// The cluster's `pools` in Azure's spelling, and the node pools that have no node at present.
    pub fn pools(&self, mut pools: BTreeMap<PoolId, NodePool>) -> Vec<NodePool> {
        for (id, nodepool) in &self.sets {
            let id = PoolId::ScaleSet(id.clone());
            let azure = id.status();
            match (pools.get_mut(&id), nodepool.clone()) {
                (Some(pool), name) => {
                    let unnamed = pool.name.eq_ignore_ascii_case(&azure.name);
                    pool.name = name.filter(|_| unnamed).unwrap_or_else(|| pool.name.clone());
                    pool.azure = azure;
                }
                (None, Some(name)) => {
                    pools.insert(id, NodePool { name, azure, nodes: 0, gateway_nodes: 0, gateways: 0 });
                }
                (None, None) => {}
            }
        }
        let mut pools: Vec<_> = pools.into_values().collect();
        pools.sort_by(|a, b| a.name.cmp(&b.name));
        pools
    }

    /// The retained prefixes, but for those that have been `claimed` since.
    pub fn retained(&self, claimed: &BTreeSet<ResourceId>) -> Vec<RetainedPrefix> {
        let free = |prefix: &&RetainedPrefix| prefix.id.parse().is_ok_and(|id| !claimed.contains(&id));
        self.retained.values().flatten().filter(free).cloned().collect()
    }

    /// The groups that hold prefixes of this cluster.
    pub fn groups(&self) -> Vec<String> {
        self.retained.keys().map(ToString::to_string).collect()
    }
}

async fn own_prefixes(
    azure: &Azure,
    group: &ResourceId,
    defaults: &Defaults,
) -> Result<BTreeMap<ResourceId, RetainedPrefix>, Problem> {
    let mut own = BTreeMap::new();
    for document in azure.list(&group.child("providers/Microsoft.Network/publicIPPrefixes")).await?.iter().flatten() {
        let prefix = observe::prefix(document)?;
        let described = retained::describe(&prefix, defaults).filter(|_| prefix.state != State::Deleting);
        own.extend(described.map(|described| (prefix.id, described)));
    }
    Ok(own)
}
