//! The rules for network interfaces, whether in a scale set's profile or on their own.

use serde_json::{Value, json};

use super::{Cloud, State, write::check_name};
use crate::{
    Error,
    id::{Id, Kind},
    json::{fill, items, items_mut, reference, take, text},
};

/// The most addresses that Azure lets one NIC hold.
const ADDRESSES_PER_NIC: usize = 256;

/// Whether an entry is the primary one of its list. A lone entry need not say so.
pub(super) fn is_primary(entry: &Value, list: &[Value]) -> bool {
    list.len() == 1 || entry["properties"]["primary"] == true
}

impl Cloud {
    /// Checks the network profile of a scale set or an instance, and adds Azure's defaults.
    pub(super) fn accept_profile(&self, id: &Id, profile: &mut Value) -> Result<(), Error> {
        let nics = items(&profile["networkInterfaceConfigurations"]);
        if nics.iter().filter(|nic| is_primary(nic, nics)).count() != 1 {
            let message = format!("{id} must have one network interface set as the primary.");
            return Err(Error::bad("VirtualMachineMustHaveOneNetworkInterfaceAsPrimary", message));
        }
        for nic in items_mut(profile, "/networkInterfaceConfigurations") {
            check_name(text(&nic["name"]))?;
            check_configurations(id, nic)?;
            let balanced = items(&nic["properties"]["ipConfigurations"]).iter().any(|configuration| {
                !items(&configuration["properties"]["loadBalancerBackendAddressPools"]).is_empty()
            });
            for configuration in items_mut(nic, "/properties/ipConfigurations") {
                fill(configuration, &json!({"properties": {"privateIPAddressVersion": "IPv4"}}));
                if let Some(public) = configuration["properties"].get_mut("publicIPAddressConfiguration") {
                    self.accept_public_configuration(id, public, balanced)?;
                }
            }
            let defaults = json!({
                "enableAcceleratedNetworking": false,
                "disableTcpStateTracking": false,
                "enableIPForwarding": false,
                "dnsSettings": {"dnsServers": []},
            });
            fill(&mut nic["properties"], &defaults);
        }
        Ok(())
    }

    fn accept_public_configuration(&self, id: &Id, public: &mut Value, balanced: bool) -> Result<(), Error> {
        check_name(text(&public["name"]))?;
        if !public["sku"].is_null() {
            return Err(Error::parameter("sku", "A publicIPAddressConfiguration of a scale set cannot have a sku."));
        }
        let prefix = &public["properties"]["publicIPPrefix"];
        if !prefix.is_null() {
            required(prefix, Kind::Prefix, "publicIPPrefix")?;
            if self.behaviour.prefix_needs_load_balancer && !balanced {
                let message = format!("{id} must be in a Standard load balancer to use a public IP prefix.");
                return Err(Error::bad("PublicIPAndLBSkuDoNotMatch", message));
            }
        }
        let defaults = json!({"idleTimeoutInMinutes": 4, "ipTags": [], "publicIPAddressVersion": "IPv4"});
        fill(&mut public["properties"], &defaults);
        Ok(())
    }

    /// Replaces a standalone NIC: what the body leaves out is gone.
    pub(super) fn put_nic(&mut self, id: &Id, mut body: Value) -> Result<(), Error> {
        check_configurations(id, &body)?;
        let lone = items(&body["properties"]["ipConfigurations"]).len() == 1;
        for configuration in items_mut(&mut body, "/properties/ipConfigurations") {
            take(configuration, "id");
            take(configuration, "type");
            let properties = &mut configuration["properties"];
            let defaults =
                json!({"primary": lone, "privateIPAddressVersion": "IPv4", "privateIPAllocationMethod": "Dynamic"});
            fill(properties, &defaults);
            properties["subnet"] = json!({"id": properties["subnet"]["id"]});
            if !text(&properties["privateIPAllocationMethod"]).eq_ignore_ascii_case("Static") {
                take(properties, "privateIPAddress");
            } else if properties["privateIPAddress"].is_null() {
                return Err(Error::bad("PrivateIPAddressMissing", "A static ipConfiguration needs an address."));
            }
            if !properties["publicIPAddress"].is_null() {
                required(&properties["publicIPAddress"], Kind::PublicAddress, "publicIPAddress")?;
            }
        }
        let defaults = json!({
            "enableAcceleratedNetworking": false,
            "enableIPForwarding": false,
            "disableTcpStateTracking": false,
            "dnsSettings": {"dnsServers": [], "appliedDnsServers": []},
            "nicType": "Standard",
        });
        fill(&mut body["properties"], &defaults);
        let attachments = self.allocate(id, &[(id.clone(), &body, true)], false)?;
        self.pending.insert(id.clone(), Ok(attachments));
        self.store(id, body, State::Updating);
        Ok(())
    }
}

/// The target of a reference that must be there and of one kind.
fn required(link: &Value, kind: Kind, field: &str) -> Result<Id, Error> {
    let target = reference(link).filter(|target| target.kind() == kind);
    target
        .ok_or_else(|| Error::bad("InvalidJsonReferenceWrongType", format!("'{field}' is missing or of a wrong type.")))
}

fn check_configurations(id: &Id, nic: &Value) -> Result<(), Error> {
    let all = items(&nic["properties"]["ipConfigurations"]);
    if all.len() > ADDRESSES_PER_NIC {
        let message = format!("A network interface of {id} has more than {ADDRESSES_PER_NIC} IP configurations.");
        return Err(Error::bad("IpConfigurationsPerNicLimitReached", message));
    }
    let primaries: Vec<_> = all.iter().filter(|configuration| is_primary(configuration, all)).collect();
    let [primary] = primaries[..] else {
        let message = format!("A network interface of {id} must have exactly one primary IP configuration.");
        return Err(Error::bad("NetworkInterfaceMustHaveOnePrimaryIpConfiguration", message));
    };
    let subnet = required(&primary["properties"]["subnet"], Kind::Subnet, "subnet")?;
    for (at, configuration) in all.iter().enumerate() {
        let name = text(&configuration["name"]);
        check_name(name)?;
        if all[..at].iter().any(|earlier| text(&earlier["name"]).eq_ignore_ascii_case(name)) {
            return Err(Error::bad("DuplicateResourceName", format!("{id} has two IP configurations named {name}.")));
        }
        if required(&configuration["properties"]["subnet"], Kind::Subnet, "subnet")? != subnet {
            let message = format!("The IP configurations of one network interface of {id} are in different subnets.");
            return Err(Error::bad("IpConfigurationsOnSameNicCannotUseDifferentSubnets", message));
        }
    }
    Ok(())
}
