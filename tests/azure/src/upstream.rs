//! What kube-egress-gateway's controller does in Azure for one gateway.

use std::hash::Hasher;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Azure, Error, Machine,
    id::{Id, Kind},
    json::{items, text},
    lab,
};

/// Upstream names each part of its load balancer by a UUID.
const PART: &str = "7c1f0d2e-93ab-4c55-8e10-5b6a2f4d9c01";

/// One of upstream's gateways.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upstream {
    /// The UID of its `GatewayVMConfiguration`.
    pub uid: String,
    /// The group in upstream's cloud config.
    pub group: String,
    /// Its pool's name.
    pub pool: String,
    /// Whether it has public addresses.
    pub public: bool,
    /// The id of the user's own prefix.
    pub prefix: Option<String>,
}

impl Upstream {
    /// The name of its ipConfigurations, and of the prefix that upstream makes.
    pub fn name(&self) -> String {
        format!("egressgateway-{}", self.uid)
    }

    /// The id of the load balancer that all gateways share.
    pub fn balancer(&self) -> String {
        lab::id(&self.group, "Microsoft.Network/loadBalancers/kubeegressgateway-ilb")
    }

    /// The id of the prefix that upstream makes.
    pub fn own_prefix(&self) -> String {
        lab::id(&self.group, &format!("Microsoft.Network/publicIPPrefixes/{}", self.name()))
    }
}

impl Azure {
    /// Makes what the gateway lacks, and returns its `egressIpPrefix`.
    pub fn provide_upstream(&self, gateway: &Upstream) -> Result<String, Error> {
        if self.get(&gateway.balancer()).is_none() {
            let parts = json!({"frontendIPConfigurations": [{"name": PART}], "backendAddressPools": [{"name": PART}]});
            self.create(gateway.balancer(), json!({"sku": {"name": "Standard"}, "properties": parts}))?;
        }
        let prefix = gateway.public.then(|| gateway.prefix.clone().unwrap_or_else(|| gateway.own_prefix()));
        if prefix.as_ref().is_some_and(|id| self.get(id).is_none()) {
            self.add_prefix(&gateway.group, &gateway.name(), 30)?;
        }
        let (name, backend) =
            (gateway.name(), json!({"id": format!("{}/backendAddressPools/{PART}", gateway.balancer())}));
        for holder in self.holders(gateway) {
            let mut entry = json!({"name": name, "properties": {"primary": false, "subnet": {"id": lab::SUBNET_ID}}});
            match &prefix {
                Some(prefix) if Id::new(&holder).kind() == Kind::Nic => {
                    entry["properties"]["publicIPAddress"] = json!({"id": self.address_for(gateway, prefix, &holder)?});
                }
                Some(prefix) => {
                    let public = json!({"name": name, "properties": {"publicIPPrefix": {"id": prefix}}});
                    entry["properties"]["publicIPAddressConfiguration"] = public;
                }
                None => {}
            }
            self.edit_configurations(&holder, |all| {
                let primary = &mut all[0]["properties"];
                let mut pools = items(&primary["loadBalancerBackendAddressPools"]).to_vec();
                if !pools.contains(&backend) {
                    pools.push(backend.clone());
                }
                (primary["primary"], primary["loadBalancerBackendAddressPools"]) = (json!(true), json!(pools));
                if all.iter().all(|each| each["name"] != name) {
                    all.push(entry.clone());
                }
            })?;
        }
        let secondaries = self.members(gateway).into_iter().flat_map(|machine| machine.secondaries);
        let private: Vec<_> =
            secondaries.filter(|each| each.name == name).map(|each| each.private.to_string()).collect();
        let range = prefix.and_then(|id| self.get(&id)).map(|prefix| text(&prefix["properties"]["ipPrefix"]).into());
        Ok(range.unwrap_or(private.join(",")))
    }

    /// Removes the gateway's ipConfigurations, and deletes the prefix that upstream made.
    pub fn withdraw_upstream(&self, gateway: &Upstream) -> Result<(), Error> {
        for holder in self.holders(gateway) {
            self.edit_configurations(&holder, |all| all.retain(|each| each["name"] != gateway.name()))?;
        }
        self.erase(&gateway.own_prefix());
        Ok(())
    }

    fn members(&self, gateway: &Upstream) -> Vec<Machine> {
        self.machines().into_iter().filter(|machine| machine.pool == gateway.pool).collect()
    }

    /// A scale set and its instances, or else the pool's interfaces, the spare ones included.
    fn holders(&self, gateway: &Upstream) -> Vec<String> {
        let machines: Vec<_> = self.members(gateway).into_iter().map(|machine| machine.id).collect();
        if let Some(instance) = machines.first().map(|id| Id::new(id)).filter(|id| id.kind() == Kind::Instance) {
            return [instance.parent().as_str().into()].into_iter().chain(machines).collect();
        }
        let interfaces = self.list(&lab::id(&gateway.group, "Microsoft.Network/networkInterfaces"));
        let own = interfaces.iter().filter(|nic| nic["tags"]["aks-managed-poolName"] == gateway.pool);
        own.map(|nic| text(&nic["id"]).into()).collect()
    }

    fn address_for(&self, gateway: &Upstream, prefix: &str, nic: &str) -> Result<String, Error> {
        let mut hash = fnv::FnvHasher::default();
        hash.write(Id::new(nic).name().as_bytes());
        let name = format!("{}-{:x}", Id::new(prefix).name(), hash.finish());
        let properties = json!({"publicIPAllocationMethod": "Static", "publicIPPrefix": {"id": prefix}});
        let id = lab::id(&gateway.group, &format!("Microsoft.Network/publicIPAddresses/{name}"));
        self.create(id, json!({"sku": {"name": "Standard"}, "properties": properties}))
    }
}
