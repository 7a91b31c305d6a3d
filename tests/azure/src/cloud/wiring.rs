//! What the subscription's state means for packets.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cloud, Resource, addresses::Attachment, interfaces::is_primary};
use crate::{
    id::{Id, Kind},
    json::{items, reference, text},
    lab,
};

/// The destination for which routes are looked up: the lab's internet.
const INTERNET: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 10);

/// A scale set's instance or a VM that has come up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// Its host name, which is its node's name.
    pub name: String,
    /// Its pool's name from the tag, or empty.
    pub pool: String,
    /// Its resource id.
    pub id: String,
    /// Its node's `spec.providerID`.
    pub provider_id: String,
    /// Its availability zone, such as `1`.
    pub zone: Option<String>,
    /// Whether it runs Windows.
    pub windows: bool,
    /// The address that DHCP gives it.
    pub primary: Ipv4Addr,
    /// How packets from the primary address reach the internet.
    pub primary_egress: Egress,
    /// The other addresses that work on its primary NIC.
    pub secondaries: Vec<Secondary>,
}

/// A secondary ipConfiguration that works.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secondary {
    /// The ipConfiguration's name.
    pub name: String,
    /// The address that the guest may send from.
    pub private: Ipv4Addr,
    /// The public address that Azure shows for it.
    pub public: Option<Ipv4Addr>,
    /// How its packets really reach the internet.
    pub egress: Egress,
}

/// The way from a private address to the internet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Egress {
    /// From its own public address.
    Public(Ipv4Addr),
    /// From the address of the subnet's NAT gateway.
    NatGateway(Ipv4Addr),
    /// From the cluster's ordinary address.
    Ordinary,
    /// Through this next hop, which is unspecified for a virtual network gateway.
    Appliance(Ipv4Addr),
    /// Not at all.
    Dropped,
}

impl Egress {
    /// The source address that the internet sees. An appliance is taken to use the ordinary one.
    pub fn source(self) -> Option<Ipv4Addr> {
        match self {
            Self::Public(address) | Self::NatGateway(address) => Some(address),
            Self::Ordinary | Self::Appliance(_) => Some(lab::ORDINARY_EGRESS),
            Self::Dropped => None,
        }
    }
}

/// The primary NIC of a standalone VM.
pub(super) fn primary_nic(vm: &Value) -> Option<Id> {
    let nics = items(&vm["properties"]["networkProfile"]["networkInterfaces"]);
    nics.iter().find(|nic| is_primary(nic, nics)).and_then(reference)
}

impl Cloud {
    /// Every machine, oldest first.
    pub fn wiring(&self) -> Vec<Machine> {
        let mut machines: Vec<_> =
            self.resources.values().filter_map(|it| Some((it.serial, self.machine(it)?))).collect();
        machines.sort_by_key(|(serial, _)| *serial);
        machines.into_iter().map(|(_, machine)| machine).collect()
    }

    fn machine(&self, Resource { id, body, provisioned, .. }: &Resource) -> Option<Machine> {
        let owner = match id.kind() {
            Kind::Instance => id.clone(),
            Kind::Vm if *provisioned => primary_nic(body)?,
            _ => return None,
        };
        let attachments = || self.live.get(&owner).into_iter().flatten().filter(|it| it.on_primary_nic);
        let primary = attachments().find(|attachment| attachment.primary)?;
        let secondary = |attachment: &Attachment| Secondary {
            name: attachment.id.name().to_owned(),
            private: attachment.private,
            public: attachment.public.as_ref().map(|public| public.address),
            egress: self.egress(attachment),
        };
        Some(Machine {
            name: text(&body["properties"]["osProfile"]["computerName"]).to_owned(),
            pool: text(&body["tags"]["aks-managed-poolName"]).to_owned(),
            id: id.to_string(),
            provider_id: format!("azure://{}", id.respell_group(str::to_ascii_lowercase)),
            zone: body["zones"][0].as_str().map(str::to_owned),
            windows: !body["properties"]["osProfile"]["windowsConfiguration"].is_null(),
            primary: primary.private,
            primary_egress: self.egress(primary),
            secondaries: attachments().filter(|attachment| !attachment.primary).map(secondary).collect(),
        })
    }

    /// A route wins over a NAT gateway, and that over the ipConfiguration's own public address.
    fn egress(&self, attachment: &Attachment) -> Egress {
        let subnet = &self.body(&attachment.subnet)["properties"];
        if let Some(diverted) = self.diversion(reference(&subnet["routeTable"])) {
            return diverted;
        }
        if let Some(gateway) = reference(&subnet["natGateway"]) {
            let gateway = &self.body(&gateway)["properties"];
            let sources = items(&gateway["publicIpAddresses"]).iter().chain(items(&gateway["publicIpPrefixes"]));
            let range = sources.filter_map(reference).find_map(|source| self.resources.get(&source)?.range);
            return range.map_or(Egress::Dropped, |range| Egress::NatGateway(range.addr()));
        }
        attachment.public.as_ref().map_or(Egress::Ordinary, |public| Egress::Public(public.address))
    }

    /// Where routes send internet traffic, if not to the internet.
    fn diversion(&self, table: Option<Id>) -> Option<Egress> {
        let routes = table.iter().flat_map(|table| self.below(table)).map(|route| &route.body["properties"]);
        let matching = routes.filter_map(|route| {
            let range = text(&route["addressPrefix"]).parse::<Ipv4Net>().ok()?;
            range.contains(&INTERNET).then_some((range.prefix_len(), route))
        });
        let Some((_, route)) = matching.max_by_key(|(length, _)| *length) else {
            let deaf = table.iter().any(|table| self.body(table)["properties"]["disableBgpRoutePropagation"] == true);
            return (self.behaviour.bgp_default_route && !deaf).then_some(Egress::Appliance(Ipv4Addr::UNSPECIFIED));
        };
        match text(&route["nextHopType"]).to_ascii_lowercase().as_str() {
            "internet" => None,
            "virtualappliance" | "virtualnetworkgateway" => {
                Some(Egress::Appliance(text(&route["nextHopIpAddress"]).parse().unwrap_or(Ipv4Addr::UNSPECIFIED)))
            }
            _ => Some(Egress::Dropped),
        }
    }
}
