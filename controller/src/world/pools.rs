//! Which pool a gateway means, and what each pool's reconcile is told.

use std::collections::{BTreeMap, BTreeSet};

use mooring_crds::{
    gateway::GatewaySpec,
    names::GATEWAY_LABELS,
    node::{EgressAddress, GatewayNodeStatus},
};

use super::{Gateway, State, World};
use crate::{
    azure::ResourceId,
    pool::{Input, Life, Member, Outcome, PoolId, Role, Tenant},
    problem::{Problem, Reason, Severity},
    settings::given,
};

/// The pool that a gateway's status records.
pub(super) fn home(gateway: &Gateway) -> Option<PoolId> {
    PoolId::of_status(gateway.status.as_ref()?.pool.as_ref()?)
}

pub(super) fn previous(gateway: &Gateway) -> impl Iterator<Item = PoolId> {
    gateway.status.iter().flat_map(|status| &status.previous_pools).filter_map(PoolId::of_status)
}

/// Whether the spec means `pool`, whose node pool is `nodepool`.
fn means(spec: &GatewaySpec, pool: &PoolId, nodepool: Option<&str>) -> bool {
    let same = |a: &str, b: &str| a.to_lowercase() == b.to_lowercase();
    match (given(&spec.gateway_nodepool_name), &spec.gateway_vmss_profile, pool) {
        (Some(name), _, _) => nodepool.is_some_and(|nodepool| same(nodepool, name)),
        (None, Some(profile), PoolId::ScaleSet(id)) => {
            same(id.name(), profile.vmss_name.trim())
                && given(&profile.vmss_resource_group).is_none_or(|group| same(id.group().name(), group))
        }
        _ => false,
    }
}

impl World {
    /// The pools to reconcile: those with gateway nodes, and those that a gateway records.
    pub(crate) fn pools(&self) -> BTreeSet<PoolId> {
        let state = self.state();
        let marked = state.gateway_nodes.iter().filter_map(|name| state.nodes[name].pool.clone());
        let recorded = state.gateways.values().flat_map(|gateway| previous(gateway).chain(home(gateway)));
        marked.chain(recorded).filter(|_| state.halted.is_none()).collect()
    }

    pub(crate) fn input(&self, pool: &PoolId) -> Input {
        let state = self.state();
        let members: Vec<_> = state.members(pool).filter_map(|name| state.member(name)).collect();
        let tenants = state.gateways.values().filter_map(|gateway| {
            let role = match home(gateway)? {
                home if home == *pool => Role::Home,
                home => previous(gateway).any(|left| left == *pool).then(|| state.handover(gateway, &home))?,
            };
            Some(Tenant { gateway: gateway.clone(), role })
        });
        Input {
            pool: pool.clone(),
            tenants: tenants.collect(),
            marked: !members.is_empty() || !state.pools.contains_key(pool),
            members,
            gateways: state.gateways.values().cloned().collect(),
        }
    }

    /// If some gateway's pool has no node: the groups to list, by id and by name.
    pub(crate) fn search(&self) -> Option<(Vec<ResourceId>, Vec<String>)> {
        let state = self.state();
        let lost: Vec<_> = state.gateways.values().filter(|gateway| state.by_nodes(&gateway.spec).is_empty()).collect();
        let profiles = lost.iter().filter_map(|gateway| gateway.spec.gateway_vmss_profile.as_ref());
        let names = profiles.filter_map(|profile| given(&profile.vmss_resource_group)).map(Into::into).collect();
        let groups =
            state.pools.keys().cloned().chain(lost.iter().filter_map(|gateway| home(gateway))).map(|pool| pool.group());
        (!lost.is_empty() && state.halted.is_none()).then(|| (groups.collect(), names))
    }
}

impl State {
    /// The names of a pool's gateway nodes.
    fn members(&self, pool: &PoolId) -> impl Iterator<Item = &String> {
        self.gateway_nodes.iter().filter(move |name| self.nodes[*name].pool.as_ref() == Some(pool))
    }

    fn member(&self, name: &String) -> Option<Member> {
        let node = &self.nodes[name];
        Some(Member {
            name: name.clone(),
            machine: node.machine.clone()?,
            life: Life { uid: node.uid.clone(), boot: node.boot.clone(), ready: node.ready },
            cordoned: node.cordoned,
            published: self.egress_nodes.get(name).map(|current| current.spec.addresses.clone()).unwrap_or_default(),
            serving: self.daemon(name).map(|daemon| daemon.serving.clone()).unwrap_or_default(),
        })
    }

    pub(super) fn daemon(&self, node: &str) -> Option<&GatewayNodeStatus> {
        self.egress_nodes.get(node)?.gateway_role()
    }

    /// Each node that has been given an address for the gateway, with that address and whether the node serves it.
    pub(super) fn posts<'a>(&'a self, gateway: &Gateway) -> Vec<(&'a String, &'a EgressAddress, bool)> {
        let reference = gateway.reference();
        let post = |name: &'a String| {
            let address = self.egress_nodes.get(name)?.spec.addresses.iter().find(|each| each.gateway == reference)?;
            let mut serving = self.daemon(name).into_iter().flat_map(|daemon| &daemon.serving);
            let serves = serving.any(|each| each.private_ip == address.private_ip && each.gateway == reference);
            Some((name, address, serves && self.nodes[name].ready))
        };
        self.gateway_nodes.iter().filter_map(post).collect()
    }

    /// What `pool` last said of the gateway as it is now.
    pub(super) fn outcome(&self, pool: &PoolId, gateway: &Gateway) -> Option<&Outcome> {
        self.reports.get(pool)?.gateways.get(&gateway.reference()).filter(|outcome| outcome.is_about(gateway))
    }

    /// How far the gateway's new pool has taken over. One that is in trouble is given nothing.
    fn handover(&self, gateway: &Gateway, home: &PoolId) -> Role {
        let calm =
            |outcome: &Outcome| outcome.problem.as_ref().is_none_or(|problem| problem.severity() == Severity::Progress);
        let able: Vec<_> = self.members(home).filter(|name| self.nodes[*name].ready).collect();
        let serving = self.posts(gateway).iter().filter(|(name, _, serves)| *serves && able.contains(name)).count();
        let healthy = self.reports.get(home).is_some_and(|report| report.failure.is_none())
            && self.outcome(home, gateway).is_some_and(calm);
        Role::Leaving { serving, wanted: if healthy { able.len() } else { 0 } }
    }

    fn nodepool(&self, pool: &PoolId) -> Option<&str> {
        self.nodes[self.pools.get(pool)?.first()?].nodepool.as_deref()
    }

    /// The pools that the cluster has nodes of, unless Azure says that they are gone.
    fn living_pools(&self) -> impl Iterator<Item = &PoolId> {
        self.pools.keys().filter(|pool| !self.reports.get(pool).is_some_and(|report| report.gone))
    }

    fn by_nodes(&self, spec: &GatewaySpec) -> Vec<PoolId> {
        self.living_pools().filter(|pool| means(spec, pool, self.nodepool(pool))).cloned().collect()
    }

    /// The pool that the gateway's spec means, if it may be used.
    pub(super) fn resolve(&self, gateway: &Gateway) -> Result<PoolId, Problem> {
        let (mut found, mut windows) = (self.by_nodes(&gateway.spec), false);
        if found.is_empty() {
            let waiting = || Reason::WaitingForAzure.because("waiting for Azure to list the cluster's scale sets");
            for listed in self.directory.as_ref().ok_or_else(waiting)?.as_ref().map_err(Clone::clone)? {
                let pool = PoolId::ScaleSet(listed.id.clone());
                if means(&gateway.spec, &pool, listed.nodepool.as_deref()) {
                    windows |= listed.windows;
                    found.push(pool);
                }
            }
        }
        let home = home(gateway).filter(|home| found.contains(home));
        let pool = match (home.as_ref(), found.as_slice()) {
            (Some(pool), _) | (None, [pool]) => pool,
            (None, []) => return Err(self.not_found(&gateway.spec)),
            (None, several) => {
                let names: Vec<_> = several.iter().map(ToString::to_string).collect();
                let advice = "choose one with gatewayVmssProfile's vmssName and vmssResourceGroup";
                return Err(Reason::PoolAmbiguous.because(format!("the spec fits {}; {advice}", names.join(" and "))));
            }
        };
        let nodes = self.pools.get(pool);
        windows |= nodes.and_then(BTreeSet::first).is_some_and(|name| !self.nodes[name].linux);
        if windows || self.reports.get(pool).is_some_and(|report| report.windows) {
            return Err(Reason::WindowsPool.because(format!("{pool} runs Windows; name a Linux pool")));
        }
        // A node of this cluster is also the proof that the pool is not another cluster's of the same name.
        if self.members(pool).next().is_none() && (nodes.is_some() || home.is_none()) {
            let labels = GATEWAY_LABELS.map(|(name, value)| format!("{name}={value}")).join(" or ");
            let message =
                format!("{pool} has no node in this cluster with the label {labels}; label the pool, or name another");
            return Err(Reason::PoolNotMarked.because(message));
        }
        Ok(pool.clone())
    }

    fn not_found(&self, spec: &GatewaySpec) -> Problem {
        let listed = self
            .directory
            .iter()
            .flatten()
            .flatten()
            .map(|each| (PoolId::ScaleSet(each.id.clone()), each.nodepool.as_deref()));
        let with_nodes = self.living_pools().map(|pool| (pool.clone(), self.nodepool(pool)));
        let pools: BTreeMap<_, _> = listed.chain(with_nodes).collect();
        let names: Vec<_> =
            pools.iter().map(|(pool, name)| format!("{} ({pool})", name.unwrap_or("unnamed"))).collect();
        let wanted = match (given(&spec.gateway_nodepool_name), &spec.gateway_vmss_profile) {
            (None, Some(profile)) => format!("scale set {:?}", profile.vmss_name),
            (name, _) => format!("node pool {:?}", name.unwrap_or_default()),
        };
        let existing = if names.is_empty() { "none".into() } else { names.join(", ") };
        Reason::PoolNotFound
            .because(format!("there is no {wanted}; create it, or name one of those that exist: {existing}"))
    }
}
