//! DELETE, and what keeps a resource from being deleted.

use serde_json::{Value, json};

use super::{Cloud, State};
use crate::{
    Answer, Error,
    id::{Id, Kind},
    json::references,
    message::Request,
};

impl Cloud {
    pub(super) fn delete(&mut self, request: &Request) -> Result<Answer, Error> {
        let id = &request.path;
        if !self.resources.contains_key(id) {
            return Ok(Answer::new(204, Value::Null));
        }
        self.check_preconditions(request)?;
        if id.kind() != Kind::Group {
            self.check_unused(id)?;
        }
        self.make_way(id)?;
        self.set_state(id, State::Deleting);
        if id.kind() == Kind::Instance {
            self.count_instances(&id.parent());
        }
        let operation = self.begin(request, id, Vec::new());
        let status = if id.kind() == Kind::Nic { 200 } else { 202 };
        Ok(self.announce(request, operation, Answer::new(status, Value::Null)))
    }

    /// Refuses while anything refers to the resource, in its desired state or on the wire.
    pub(super) fn check_unused(&self, id: &Id) -> Result<(), Error> {
        let uses = |body: &Value| references(body).iter().any(|link| link.kind().is_joined() && link.within(id));
        let desired = self.resources.values().find(|other| !other.id.within(id) && uses(&other.body));
        let attached = self.attachments().find(|attachment| !attachment.id.within(id) && uses(&attachment.written));
        let linger = self.behaviour.scaled(self.behaviour.prefix_linger_seconds);
        let lingering = self.freed.get(id).filter(|freed| freed.elapsed() < linger);
        let user = desired.map(|other| other.id.as_str()).or(attached.map(|attachment| attachment.id.as_str()));
        let Some(user) = user.or(lingering.map(|_| "a public address")) else { return Ok(()) };
        let code = match id.kind() {
            Kind::Prefix => "InUsePublicIpPrefixCannotBeDeleted",
            Kind::PublicAddress => "PublicIPAddressCannotBeDeleted",
            Kind::Nic => "NicInUse",
            Kind::Network | Kind::Subnet => "InUseSubnetCannotBeDeleted",
            Kind::LoadBalancer | Kind::BackendPool => "LoadBalancerBackendAddressPoolInUseByVirtualMachineScaleSet",
            Kind::RouteTable => "InUseRouteTableCannotBeDeleted",
            Kind::NatGateway => "InUseNatGatewayCannotBeDeleted",
            _ => "InUseNetworkSecurityGroupCannotBeDeleted",
        };
        let message = format!("Resource {id} is in use by {user} and cannot be deleted.");
        Err(self.refusal(code, message).with("details", json!([])))
    }

    /// Removes a resource and all below it, whatever uses them.
    pub fn erase(&mut self, id: &Id) {
        let owners: Vec<_> = self.live.keys().filter(|owner| owner.within(id)).cloned().collect();
        for owner in owners {
            self.connect(&owner, Vec::new());
        }
        let gone = self.resources.values().filter(|resource| resource.id.within(id));
        let sources: Vec<_> = gone.filter_map(|resource| super::public::prefix_of(&resource.body)).collect();
        self.freed.extend(sources.into_iter().map(|prefix| (prefix, tokio::time::Instant::now())));
        self.resources.retain(|other, _| !other.within(id));
        self.live.retain(|owner, _| !owner.within(id));
        self.pending.retain(|owner, _| !owner.within(id));
        for attachment in self.live.values_mut().chain(self.pending.values_mut().flatten()).flatten() {
            attachment.public.take_if(|public| public.id.within(id) || public.prefix.iter().any(|it| it.within(id)));
        }
    }
}
