//! Builders for the parts of a cluster's world. They make ordinary requests, so they obey the same rules.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Azure, Error,
    id::Id,
    json::text,
    lab::{self, LOCATION},
};

/// A node image in a subscription that nobody here may read, as AKS's are.
const GALLERY_IMAGE: &str = "/subscriptions/00000000-0000-0000-0000-0000000000aa/resourceGroups/AKS-Ubuntu/providers\
    /Microsoft.Compute/galleries/AKSUbuntu/images/2204gen2containerd/versions/202501.12.0";
const VM_SIZE: &str = "Standard_D2s_v3";

/// A node pool. Start from [`Pool::scale_set`] or [`Pool::virtual_machines`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pool {
    /// The pool's name.
    pub name: String,
    /// The name of its resource group.
    pub group: String,
    /// The name of its scale set, or none for a pool of VMs.
    pub scale_set: Option<String>,
    /// The number of machines.
    pub size: u32,
    /// The gateway NICs of a VM pool that have no VM yet.
    pub spare_nics: u32,
    /// The value of the prefix-size tag.
    pub prefix_size: Option<u8>,
    /// The id of its subnet.
    pub subnet: String,
    /// The id of a load balancer's pool that its primary ipConfigurations are in.
    pub backend_pool: Option<String>,
    /// The id of its NICs' security group.
    pub security_group: Option<String>,
    /// What comes before the number in its machines' host names. Empty means the pool's name and a hyphen.
    pub hostname: String,
    /// Whether it runs Windows.
    pub windows: bool,
    /// The zones over which its machines are spread.
    pub zones: Vec<String>,
    /// Whether it has AKS's tags, or none at all.
    pub aks_tags: bool,
}

impl Default for Pool {
    fn default() -> Self {
        Self::virtual_machines("pool", 1)
    }
}

impl Pool {
    /// A Linux scale set in the lab's node group and subnet.
    pub fn scale_set(name: &str, size: u32) -> Self {
        Self { scale_set: Some(format!("aks-{name}-24028985-vmss")), ..Self::virtual_machines(name, size) }
    }

    /// Linux VMs `aks-<name>-vm<n>` with NICs `aks-<name>-nic<n>`, in the lab's node group and subnet.
    pub fn virtual_machines(name: &str, size: u32) -> Self {
        Self {
            name: name.to_owned(),
            group: lab::NODE_GROUP.to_owned(),
            scale_set: None,
            size,
            spare_nics: 0,
            prefix_size: None,
            subnet: lab::SUBNET_ID.to_owned(),
            backend_pool: None,
            security_group: None,
            hostname: String::new(),
            windows: false,
            zones: ["1", "2", "3"].map(str::to_owned).into(),
            aks_tags: true,
        }
    }

    fn hostname(&self) -> String {
        if self.hostname.is_empty() { format!("{}-", self.name) } else { self.hostname.clone() }
    }

    /// The pool's tags and `more`.
    fn tags(&self, mut more: Value) -> Value {
        more["aks-managed-poolName"] = json!(self.name);
        more["aks-managed-gatewayIPPrefixSize"] = json!(self.prefix_size.map(|size| size.to_string()));
        if self.aks_tags { more } else { Value::Null }
    }

    fn nic(&self) -> Value {
        json!({
            "primary": true,
            "enableIPForwarding": true,
            "networkSecurityGroup": self.security_group.as_ref().map(|id| json!({"id": id})),
            "ipConfigurations": [{"name": "ipconfig1", "properties": {
                "primary": true,
                "subnet": {"id": self.subnet},
                "loadBalancerBackendAddressPools": self.backend_pool.as_ref().map(|id| json!([{"id": id}])),
            }}],
        })
    }

    fn machine(&self, mut os: Value, network: Value) -> Value {
        let (os_type, settings) =
            if self.windows { ("Windows", "windowsConfiguration") } else { ("Linux", "linuxConfiguration") };
        os[settings] = json!({"provisionVMAgent": true});
        os["adminUsername"] = json!("azureuser");
        json!({
            "osProfile": os,
            "storageProfile": {
                "osDisk": {"osType": os_type, "createOption": "FromImage"},
                "imageReference": {"id": GALLERY_IMAGE},
            },
            "networkProfile": network,
        })
    }

    /// The id of a NIC in a pool of VMs.
    pub fn nic_id(&self, number: u32) -> String {
        lab::id(&self.group, &format!("Microsoft.Network/networkInterfaces/aks-{}-nic{number}", self.name))
    }
}

impl Azure {
    /// Adds a resource group, and returns its id.
    pub fn add_group(&self, name: &str) -> Result<String, Error> {
        self.create(lab::group_id(name), json!({}))
    }

    /// Adds a pool, and returns the id of its scale set, or of its group for a pool of VMs.
    pub fn add_pool(&self, pool: &Pool) -> Result<String, Error> {
        let Some(name) = &pool.scale_set else {
            for number in 0..pool.size + pool.spare_nics {
                let tags = pool.tags(json!({"aks-managed-static-gateway-nic": "true"}));
                self.create(pool.nic_id(number), json!({"tags": tags, "properties": pool.nic()}))?;
            }
            (0..pool.size).try_for_each(|number| self.add_virtual_machine(pool, number).map(drop))?;
            return Ok(lab::group_id(&pool.group));
        };
        let network = json!({"networkInterfaceConfigurations": [{"name": name, "properties": pool.nic()}]});
        let profile = pool.machine(json!({"computerNamePrefix": pool.hostname()}), network);
        let body = json!({
            "tags": pool.tags(json!({})),
            "zones": Some(&pool.zones).filter(|zones| !zones.is_empty()),
            "sku": {"name": VM_SIZE, "capacity": pool.size},
            "properties": {"overprovision": false, "singlePlacementGroup": false, "virtualMachineProfile": profile},
        });
        self.create(lab::id(&pool.group, &format!("Microsoft.Compute/virtualMachineScaleSets/{name}")), body)
    }

    /// Starts a VM on the pool's NIC with this number, and returns its id.
    pub fn add_virtual_machine(&self, pool: &Pool, number: u32) -> Result<String, Error> {
        let nic = Id::new(&pool.nic_id(number));
        let network = json!({"networkInterfaces": [{"id": nic, "properties": {"primary": true}}]});
        let mut properties = pool.machine(json!({"computerName": format!("{}{number}", pool.hostname())}), network);
        properties["hardwareProfile"] = json!({"vmSize": VM_SIZE});
        let body = json!({
            "tags": pool.tags(json!({"aks-managed-nic-name": nic.name()})),
            "zones": pool.zones.iter().cycle().nth(number as usize).map(|zone| [zone]),
            "properties": properties,
        });
        let name = format!("Microsoft.Compute/virtualMachines/aks-{}-vm{number}", pool.name);
        self.create(lab::id(&pool.group, &name), body)
    }

    /// Adds a public IP prefix, and returns its id.
    pub fn add_prefix(&self, group: &str, name: &str, length: u8) -> Result<String, Error> {
        let body = json!({"sku": {"name": "Standard"}, "properties": {"prefixLength": length}});
        self.create(lab::id(group, &format!("Microsoft.Network/publicIPPrefixes/{name}")), body)
    }

    /// Adds a subnet to the lab's network, and returns its id.
    pub fn add_subnet(&self, name: &str, range: &str) -> Result<String, Error> {
        let id = Id::new(lab::SUBNET_ID).parent().child("subnets", name).to_string();
        self.put(&id, json!({"properties": {"addressPrefix": range}}))?;
        Ok(id)
    }

    /// Puts a NAT gateway on a subnet, and returns the address that traffic then leaves from.
    pub fn add_nat_gateway(&self, subnet: &str) -> Result<Ipv4Addr, Error> {
        let address = json!({"sku": {"name": "Standard"}, "properties": {"publicIPAllocationMethod": "Static"}});
        let address = self.create(beside(subnet, "publicIPAddresses"), address)?;
        let gateway = json!({"sku": {"name": "Standard"}, "properties": {"publicIpAddresses": [{"id": address}]}});
        let gateway = self.create(beside(subnet, "natGateways"), gateway)?;
        self.edit(subnet, |subnet| subnet["properties"]["natGateway"] = json!({"id": gateway}))?;
        let shown = self.get(&address).unwrap_or_default();
        Ok(text(&shown["properties"]["ipAddress"]).parse().expect("a static address is given when it is made"))
    }

    /// Gives a subnet a route table whose default route has this type of next hop, such as `VirtualAppliance`.
    pub fn add_default_route(&self, subnet: &str, next_hop: &str) -> Result<(), Error> {
        let route = json!({"name": "default", "properties": {
            "addressPrefix": "0.0.0.0/0",
            "nextHopType": next_hop,
            "nextHopIpAddress": (next_hop == "VirtualAppliance").then_some("10.239.0.4"),
        }});
        let table = self.create(beside(subnet, "routeTables"), json!({"properties": {"routes": [route]}}))?;
        self.edit(subnet, |subnet| subnet["properties"]["routeTable"] = json!({"id": table})).map(drop)
    }

    pub(crate) fn create(&self, id: String, mut body: Value) -> Result<String, Error> {
        body["location"] = json!(LOCATION);
        self.put(&id, body)?;
        Ok(id)
    }
}

/// The id of a network resource that has a subnet's group and name.
fn beside(subnet: &str, collection: &str) -> String {
    let subnet = Id::new(subnet);
    lab::id(subnet.truncate(4).name(), &format!("Microsoft.Network/{collection}/{}", subnet.name()))
}
