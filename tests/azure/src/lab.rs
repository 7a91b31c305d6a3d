//! The lab's world and its names.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use crate::{Azure, Error, Pool, id::Id};

/// The only subscription.
pub const SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000001";
/// The only tenant.
pub const TENANT: &str = "00000000-0000-0000-0000-000000000002";
/// The controller's client id.
pub const CLIENT_ID: &str = "00000000-0000-0000-0000-000000000003";
/// The controller's client secret.
pub const CLIENT_SECRET: &str = "simulated-client-secret";
/// The region of everything that the builders make.
pub const LOCATION: &str = "eastus";
/// The group that the cloud config names.
pub const GROUP: &str = "lab";
/// The virtual network's group.
pub const NETWORK_GROUP: &str = "lab-network";
/// The scale sets' group.
pub const NODE_GROUP: &str = "MC_lab_lab_eastus";
/// The virtual network, 10.224.0.0/12.
const VNET: &str = "lab-vnet";
/// The nodes' subnet, 10.224.0.0/16.
const SUBNET: &str = "nodes";
/// The gateway pool, tagged for a /30.
pub const POOL: &str = "gwpool";
/// The gateway pool's scale set.
pub const SCALE_SET: &str = "aks-gwpool-24028985-vmss";
/// The worker pool.
pub const WORKER_POOL: &str = "workers";
/// The source address of traffic that has no public address of its own.
pub const ORDINARY_EGRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// The id of the nodes' subnet.
pub const SUBNET_ID: &str = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/lab-network\
    /providers/Microsoft.Network/virtualNetworks/lab-vnet/subnets/nodes";
/// The id of [`SCALE_SET`].
pub const SCALE_SET_ID: &str = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/MC_lab_lab_eastus\
    /providers/Microsoft.Compute/virtualMachineScaleSets/aks-gwpool-24028985-vmss";
/// The id of the worker pool's scale set.
pub const WORKER_SCALE_SET_ID: &str = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups\
    /MC_lab_lab_eastus/providers/Microsoft.Compute/virtualMachineScaleSets/aks-workers-24028985-vmss";
/// The id of the load balancer's pool that every node is in, as on AKS.
pub const OUTBOUND_POOL_ID: &str = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups\
    /MC_lab_lab_eastus/providers/Microsoft.Network/loadBalancers/kubernetes/backendAddressPools/aksOutboundBackendPool";

/// The id of a resource group.
pub fn group_id(group: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{group}")
}

/// The id of a resource such as `Microsoft.Network/publicIPPrefixes/mine` in a group.
pub fn id(group: &str, resource: &str) -> String {
    format!("{}/providers/{resource}", group_id(group))
}

/// The `azure.json` for a simulator at `endpoint`.
pub fn cloud_config(endpoint: &str) -> Value {
    json!({
        "cloud": "AzurePublicCloud",
        "resourceManagerEndpoint": endpoint,
        "tenantId": TENANT,
        "subscriptionId": SUBSCRIPTION,
        "aadClientId": CLIENT_ID,
        "aadClientSecret": CLIENT_SECRET,
        "useManagedIdentityExtension": false,
        "resourceGroup": GROUP,
        "location": LOCATION,
        "vnetName": VNET,
        "vnetResourceGroup": NETWORK_GROUP,
        "subnetName": SUBNET,
    })
}

impl Azure {
    /// The lab's world, with nodes `worker-0`… and `gateway-0`… at addresses from 10.224.0.4 up.
    ///
    /// # Panics
    /// If a pool is larger than a scale set can be.
    pub fn lab(workers: u32, gateways: u32) -> Self {
        let azure = Self::new();
        azure.build_lab(workers, gateways).expect("the lab's pools fit in scale sets");
        azure
    }

    fn build_lab(&self, workers: u32, gateways: u32) -> Result<(), Error> {
        for group in [GROUP, NETWORK_GROUP, NODE_GROUP] {
            self.add_group(group)?;
        }
        let network = json!({"properties": {
            "addressSpace": {"addressPrefixes": ["10.224.0.0/12"]},
            "subnets": [{"name": SUBNET, "properties": {"addressPrefix": "10.224.0.0/16"}}],
        }});
        self.create(id(NETWORK_GROUP, &format!("Microsoft.Network/virtualNetworks/{VNET}")), network)?;

        let outbound = Id::new(OUTBOUND_POOL_ID);
        let pools = json!({"backendAddressPools": [{"name": outbound.name()}]});
        self.create(outbound.parent().to_string(), json!({"sku": {"name": "Standard"}, "properties": pools}))?;
        let pool = |name, hostname: &str, size| Pool {
            hostname: hostname.to_owned(),
            backend_pool: Some(outbound.to_string()),
            ..Pool::scale_set(name, size)
        };
        self.add_pool(&pool(WORKER_POOL, "worker-", workers))?;
        self.add_pool(&Pool { prefix_size: Some(30), ..pool(POOL, "gateway-", gateways) })?;
        Ok(())
    }
}
