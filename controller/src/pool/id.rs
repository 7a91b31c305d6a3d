//! Which pool a machine is in.

use std::fmt;

use mooring_crds::gateway::{PoolKind, PoolStatus};

use crate::azure::ResourceId;

/// A set of machines that is reconciled as one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PoolId {
    /// A scale set.
    ScaleSet(ResourceId),
    /// The virtual machines of one node pool in one resource group. The name is in lower case.
    Machines { group: ResourceId, name: String },
}

impl PoolId {
    /// The pool of the machine behind a node's `providerID`. Only its node pool's name groups a standalone one.
    pub fn of_machine(machine: &ResourceId, nodepool: Option<&str>) -> Option<Self> {
        match machine.ancestor("virtualMachineScaleSets") {
            Some(set) => Some(Self::ScaleSet(set)),
            None => Some(Self::Machines { group: machine.group(), name: nodepool?.to_lowercase() }),
        }
    }

    /// The pool that a gateway's status records.
    pub fn of_status(status: &PoolStatus) -> Option<Self> {
        let id = status.id.parse().ok()?;
        Some(match status.kind {
            PoolKind::ScaleSet => Self::ScaleSet(id),
            PoolKind::VirtualMachines => Self::Machines { group: id, name: status.name.to_lowercase() },
        })
    }

    /// The pool as a gateway's status records it.
    pub fn status(&self) -> PoolStatus {
        let (kind, id, name) = match self {
            Self::ScaleSet(id) => (PoolKind::ScaleSet, id, id.name()),
            Self::Machines { group, name } => (PoolKind::VirtualMachines, group, name.as_str()),
        };
        PoolStatus { kind, name: name.into(), resource_group: id.group().name().into(), id: id.to_string() }
    }

    /// The pool's own resource group.
    pub fn group(&self) -> ResourceId {
        let (Self::ScaleSet(id) | Self::Machines { group: id, .. }) = self;
        id.group()
    }
}

impl fmt::Display for PoolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ScaleSet(id) => write!(f, "scale set {} in {}", id.name(), id.group().name()),
            Self::Machines { group, name } => write!(f, "virtual machine pool {name} in {}", group.name()),
        }
    }
}
