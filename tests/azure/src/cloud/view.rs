//! Resources as Azure shows them: the stored body, plus what follows from the rest of the subscription.

use serde_json::{Value, json};

use super::{Cloud, Resource, State, addresses::Attachment, guid, public::prefix_of, scale_set::model};
use crate::{
    id::{Id, Kind},
    json::{fill, items, items_mut, references, text},
};

impl Resource {
    pub(super) fn etag(&self) -> String {
        if self.id.kind().is_compute() {
            format!("\"{}\"", self.version)
        } else {
            format!("W/\"{}\"", guid(self.serial << 20 | self.version))
        }
    }

    fn mac_address(&self) -> String {
        let [.., a, b, c] = self.serial.to_be_bytes();
        format!("00-0D-3A-{a:02X}-{b:02X}-{c:02X}")
    }

    pub(super) fn instance_view(&self) -> Value {
        let provisioning = match &self.state {
            State::Failed(error) => json!({
                "code": format!("ProvisioningState/failed/{}", error.code), "level": "Error", "message": error.message,
            }),
            state => json!({"code": format!("ProvisioningState/{}", state.name().to_lowercase()), "level": "Info"}),
        };
        let power = self.provisioned.then(|| json!({"code": "PowerState/running", "level": "Info"}));
        json!({
            "computerName": self.body["properties"]["osProfile"]["computerName"],
            "statuses": std::iter::once(provisioning).chain(power).collect::<Value>(),
        })
    }
}

/// Sets a list of references, which Azure leaves out when it is empty.
fn link_all<'a>(properties: &mut Value, field: &str, ids: impl Iterator<Item = &'a Id>) {
    let links: Vec<_> = ids.map(|id| json!({"id": id})).collect();
    if !links.is_empty() {
        properties[field] = links.into();
    }
}

impl Cloud {
    pub(super) fn view(&self, resource: &Resource) -> Value {
        let (id, kind) = (&resource.id, resource.id.kind());
        let mut view = resource.body.clone();
        view["id"] = json!(id);
        view["type"] = json!(id.resource_type());
        view["name"] = match kind {
            Kind::Instance => json!(format!("{}_{}", id.parent().name(), id.name())),
            _ => json!(id.name()),
        };
        if kind != Kind::Group {
            view["etag"] = json!(resource.etag());
        }
        let properties = &mut view["properties"];
        properties["provisioningState"] = json!(resource.state.name());
        match kind {
            Kind::ScaleSet => properties["uniqueId"] = json!(guid(resource.serial)),
            Kind::Instance | Kind::Vm => properties["vmId"] = json!(guid(resource.serial)),
            Kind::Group | Kind::Other | Kind::Subnet | Kind::Route | Kind::BackendPool => {}
            _ => properties["resourceGuid"] = json!(guid(resource.serial)),
        }
        if let Some(collection) = kind.embedded() {
            properties[collection] = self.below(id).map(|child| self.view(child)).collect();
        }
        self.derive(resource, properties);
        view
    }

    fn derive(&self, resource: &Resource, properties: &mut Value) {
        let id = &resource.id;
        let range = resource.range.filter(|_| resource.provisioned);
        let users = |kind| self.users(id, kind).map(|user| &user.id);
        let shown = || self.resources.keys().flat_map(|owner| self.shown(owner));
        match id.kind() {
            Kind::Instance => {
                let profile = &resource.body["properties"]["networkProfileConfiguration"];
                let nics = items(&profile["networkInterfaceConfigurations"]).iter();
                let nics: Value =
                    nics.map(|nic| json!({"id": id.child("networkInterfaces", text(&nic["name"]))})).collect();
                properties["latestModelApplied"] = json!(profile == model(self.body(&id.parent())));
                properties["networkProfile"] = json!({"networkInterfaces": nics});
            }
            Kind::Prefix => {
                if let Some(range) = range {
                    properties["ipPrefix"] = json!(range);
                }
                let drawn = self.attachments().filter_map(|attachment| attachment.public.as_ref());
                let drawn = drawn.filter(|public| public.prefix.as_ref() == Some(id)).map(|public| &public.id);
                let all: std::collections::BTreeSet<_> = drawn.chain(users(Kind::PublicAddress)).collect();
                link_all(properties, "publicIPAddresses", all.into_iter());
                if let Some(gateway) = users(Kind::NatGateway).next() {
                    properties["natGateway"] = json!({"id": gateway});
                }
            }
            Kind::PublicAddress => {
                if let Some(range) = range {
                    properties["ipAddress"] = json!(range.addr());
                }
                if let Some(user) = shown().find(|it| it.public.as_ref().is_some_and(|public| public.id == *id)) {
                    properties["ipConfiguration"] = json!({"id": user.id});
                }
            }
            Kind::Nic => {
                for configuration in items_mut(properties, "/ipConfigurations") {
                    let own = id.child("ipConfigurations", text(&configuration["name"]));
                    if let Some(attachment) = self.shown(id).iter().find(|attachment| attachment.id == own) {
                        configuration["properties"]["privateIPAddress"] = json!(attachment.private);
                    }
                    let state = json!({"provisioningState": resource.state.name()});
                    let added =
                        json!({"id": own, "type": own.resource_type(), "etag": resource.etag(), "properties": state});
                    fill(configuration, &added);
                }
                if let Some(vm) = users(Kind::Vm).next() {
                    let added = json!({"virtualMachine": {"id": vm}, "macAddress": resource.mac_address()});
                    fill(properties, &added);
                    properties["primary"] = json!(super::wiring::primary_nic(self.body(vm)).as_ref() == Some(id));
                }
            }
            Kind::Subnet => {
                link_all(properties, "ipConfigurations", shown().filter(|it| it.subnet == *id).map(|it| &it.id));
            }
            Kind::RouteTable | Kind::NatGateway => link_all(properties, "subnets", users(Kind::Subnet)),
            _ => {}
        }
    }

    /// The resources of one kind that refer to `id`.
    fn users<'a>(&'a self, id: &'a Id, kind: Kind) -> impl Iterator<Item = &'a Resource> {
        self.resources.values().filter(move |user| user.id.kind() == kind && references(&user.body).contains(id))
    }

    /// The NICs of an instance.
    pub(super) fn instance_nics(&self, instance: &Resource) -> Vec<Value> {
        let state = self.network_state(instance);
        let nic = |attachments: &[Attachment]| {
            let id = attachments[0].id.parent();
            let configurations: Value = attachments.iter().map(|it| configuration_view(it, state)).collect();
            json!({"id": id, "name": id.name(), "properties": {
                "provisioningState": state,
                "primary": attachments[0].on_primary_nic,
                "macAddress": instance.mac_address(),
                "virtualMachine": {"id": instance.id},
                "ipConfigurations": configurations,
            }})
        };
        self.shown(&instance.id).chunk_by(|a, b| a.id.parent() == b.id.parent()).map(nic).collect()
    }

    /// The public addresses of an instance.
    pub(super) fn instance_public_addresses(&self, instance: &Resource) -> Vec<Value> {
        let address = |attachment: &Attachment| {
            let (public, written) = (attachment.public.as_ref()?, &attachment.written["publicIPAddressConfiguration"]);
            let mut view = json!({"id": public.id, "name": public.id.name(), "properties": {
                "provisioningState": self.network_state(instance),
                "ipAddress": public.address,
                "ipConfiguration": {"id": attachment.id},
                "publicIPAllocationMethod": if prefix_of(written).is_some() { "Static" } else { "Dynamic" },
            }});
            fill(&mut view["properties"], &written["properties"]);
            Some(view)
        };
        self.shown(&instance.id).iter().filter_map(address).collect()
    }

    fn network_state(&self, instance: &Resource) -> &'static str {
        if self.pending.contains_key(&instance.id) { "Updating" } else { "Succeeded" }
    }
}

fn configuration_view(attachment: &Attachment, state: &str) -> Value {
    let mut properties = json!({
        "provisioningState": state,
        "primary": attachment.primary,
        "privateIPAddress": attachment.private,
        "privateIPAddressVersion": "IPv4",
        "privateIPAllocationMethod": "Dynamic",
        "subnet": {"id": attachment.subnet},
    });
    if let Some(public) = &attachment.public {
        properties["publicIPAddress"] = json!({"id": public.id});
    }
    if let Some(pools) = attachment.written.get("loadBalancerBackendAddressPools") {
        properties["loadBalancerBackendAddressPools"] = pools.clone();
    }
    json!({"id": attachment.id, "name": attachment.id.name(), "properties": properties})
}
