//! How a gateway stands, worked out in one way for metrics and for people.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::{
    EgressNode, StaticGatewayConfiguration,
    gateway::{DEGRADED, PoolKind, READY, RECONCILING, STALLED},
    node::{EgressAddress, GatewayNodeStatus, Serving},
};

/// What a gateway node does for one gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Duty {
    /// It takes new flows.
    Healthy,
    /// It takes them only if no other node does.
    Draining,
    /// It has an address and does not serve it.
    Down,
}

impl Duty {
    /// Every value.
    pub const ALL: [Self; 3] = [Self::Healthy, Self::Draining, Self::Down];

    /// The value as a label or a table spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Draining => "draining",
            Self::Down => "down",
        }
    }
}

impl EgressNode {
    /// What its daemon reports of the gateway role.
    pub fn gateway_role(&self) -> Option<&GatewayNodeStatus> {
        self.status.as_ref()?.gateway.as_ref()
    }

    /// The addresses that its daemon has set up.
    pub fn serving(&self) -> impl Iterator<Item = &Serving> {
        self.gateway_role().into_iter().flat_map(|role| &role.serving)
    }

    /// Each address that the node has been given. A dead node's last report stays, so `alive` must come from elsewhere.
    pub fn duties(&self, alive: bool) -> impl Iterator<Item = (&EgressAddress, Duty)> {
        let serving: BTreeSet<_> = self.serving().map(|each| (&each.gateway, each.private_ip)).collect();
        self.spec.addresses.iter().map(move |address| {
            let duty = match alive && serving.contains(&(&address.gateway, address.private_ip)) {
                true if address.draining => Duty::Draining,
                true => Duty::Healthy,
                false => Duty::Down,
            };
            (address, duty)
        })
    }
}

impl StaticGatewayConfiguration {
    fn holding(&self, kind: &str) -> Option<&Condition> {
        self.status.as_ref()?.condition(kind).filter(|condition| condition.status == "True")
    }

    /// Whether some node sends from the right address.
    pub fn is_ready(&self) -> bool {
        self.holding(READY).is_some()
    }

    /// The condition that says what the gateway suffers from or waits for.
    pub fn trouble(&self) -> Option<&Condition> {
        [STALLED, DEGRADED, RECONCILING].into_iter().find_map(|kind| self.holding(kind))
    }

    /// What belongs on an allow-list: one prefix, or the private addresses. It is empty until they are published.
    pub fn published(&self) -> impl Iterator<Item = &str> {
        self.status.iter().flat_map(|status| status.egress_ip_prefix.split(',')).filter(|part| !part.is_empty())
    }

    /// How many more nodes could get an address, unless only the subnet limits that.
    pub fn spare_addresses(&self) -> Option<u32> {
        let status = self.status.as_ref()?;
        let size = match &status.prefix {
            Some(prefix) => 1u32.checked_shl(32u32.checked_sub(prefix.length?.into())?)?,
            None => self.spec.private_addresses().ok().filter(|chosen| !chosen.is_empty())?.len() as u32,
        };
        // A spare interface holds its address for the next machine.
        let ahead = status.pool.as_ref()?.kind == PoolKind::VirtualMachines;
        let taken = status.addresses.iter().filter(|address| !ahead || address.node.is_some()).count();
        Some(size.saturating_sub(taken as u32))
    }
}
