//! The resources of one subscription and the rules of their providers. Nothing here knows who is asking.

mod addresses;
mod delete;
mod interfaces;
mod operations;
mod public;
mod read;
mod scale_set;
mod view;
pub(crate) mod wiring;
mod write;

use std::collections::BTreeMap;

use axum::http::Method;
use ipnet::Ipv4Net;
use serde_json::Value;
use tokio::time::Instant;

use self::{addresses::Attachment, operations::Operation};
use crate::{
    Answer, Behaviour, Error,
    id::{Id, Kind},
    json::text,
    lab,
    message::Request,
};

/// A resource as it was last written. What Azure derives is added when it is read.
struct Resource {
    /// The id as it was spelled at creation.
    id: Id,
    body: Value,
    state: State,
    /// The source of the ETag.
    version: u64,
    /// The source of the GUIDs and the MAC address.
    serial: u64,
    /// The public range of a prefix or an address.
    range: Option<Ipv4Net>,
    /// Whether an operation on it has ever succeeded.
    provisioned: bool,
    /// The next instance id of a scale set. Ids are never reused.
    next_instance: u32,
}

#[derive(Clone, Debug, PartialEq)]
enum State {
    Creating,
    Updating,
    Deleting,
    Succeeded,
    Failed(Error),
}

impl State {
    fn name(&self) -> &'static str {
        match self {
            Self::Creating => "Creating",
            Self::Updating => "Updating",
            Self::Deleting => "Deleting",
            Self::Succeeded => "Succeeded",
            Self::Failed(_) => "Failed",
        }
    }
}

/// One subscription.
#[derive(Default)]
pub(crate) struct Cloud {
    pub behaviour: Behaviour,
    resources: BTreeMap<Id, Resource>,
    /// The addresses that work, by instance or standalone NIC.
    live: BTreeMap<Id, Vec<Attachment>>,
    /// What a running operation will make of them, or why it will fail.
    pending: BTreeMap<Id, Result<Vec<Attachment>, Error>>,
    /// When each prefix last had an address freed.
    freed: BTreeMap<Id, Instant>,
    operations: Vec<Operation>,
    /// How much of the public range has been handed out.
    public_cursor: u32,
    serial: u64,
}

impl Cloud {
    /// Answers a request whose caller has been let in. A list holds only what is `visible`.
    pub fn answer(&mut self, request: &Request, visible: &dyn Fn(&Id) -> bool) -> Result<Answer, Error> {
        let path = &request.path;
        if !path.key().starts_with("/subscriptions/") {
            return Err(Error::new(404, "MissingSubscription", "The request did not have a subscription."));
        }
        if path.truncate(2).name() != lab::SUBSCRIPTION {
            let message = format!("The subscription '{}' could not be found.", path.truncate(2).name());
            return Err(Error::new(404, "SubscriptionNotFound", message));
        }
        check_api_version(request)?;
        if let Some(group) = path.group()
            && !self.resources.contains_key(&group)
            && !(group == *path && request.method == Method::PUT)
        {
            return Err(self.not_found(&group));
        }
        match request.method {
            Method::GET if is_operation(path) => self.poll(request),
            Method::GET => self.read(request, visible),
            Method::PUT if !path.is_collection() => self.put(request, request.body.clone()),
            Method::PATCH if !path.is_collection() => self.patch(request),
            Method::DELETE if !path.is_collection() => self.delete(request),
            Method::POST if path.is_collection() => self.act(request),
            _ => Err(unsupported(request)),
        }
    }

    fn resource(&self, id: &Id) -> Result<&Resource, Error> {
        self.resources.get(id).ok_or_else(|| self.not_found(id))
    }

    /// The body of a resource, or null.
    fn body(&self, id: &Id) -> &Value {
        self.resources.get(id).map_or(&Value::Null, |resource| &resource.body)
    }

    /// The region of a resource or of the one that it is nested in.
    fn location(&self, id: &Id) -> &str {
        text(&self.body(&id.root())["location"])
    }

    /// The resources strictly below `scope`.
    fn below<'a>(&'a self, scope: &'a Id) -> impl Iterator<Item = &'a Resource> {
        self.resources.values().filter(move |resource| resource.id.within(scope) && resource.id != *scope)
    }

    fn set_state(&mut self, id: &Id, state: State) {
        if let Some(resource) = self.resources.get_mut(id) {
            resource.state = state;
        }
    }

    /// Creates or replaces a resource. As in the recordings, writing the same again moves only a VM's ETag.
    fn store(&mut self, id: &Id, body: Value, state: State) -> &mut Resource {
        self.serial += 1;
        let resource = self.resources.entry(id.clone()).or_insert_with(|| Resource {
            id: id.clone(),
            body: Value::Null,
            state: State::Creating,
            version: 0,
            serial: self.serial,
            range: None,
            provisioned: false,
            next_instance: 0,
        });
        resource.version += u64::from(resource.body != body || id.kind() == Kind::Vm);
        resource.body = body;
        resource.state = state;
        resource
    }

    /// A refusal because something is in use, full or over quota.
    fn refusal(&self, code: &str, message: String) -> Error {
        Error::new(self.behaviour.refusal_status, code, message)
    }

    fn not_found(&self, id: &Id) -> Error {
        let (name, resource_type) = (id.name(), id.resource_type());
        let orphan = id.is_nested() && !self.resources.contains_key(&id.root());
        match id.kind() {
            Kind::Group => {
                Error::new(404, "ResourceGroupNotFound", format!("Resource group '{name}' could not be found."))
            }
            Kind::Instance if !orphan && name.parse::<u32>().is_err() => {
                Error::parameter("instanceId", "Virtual Machine Scale Set VM instanceId must be a number.")
            }
            Kind::Instance if !orphan && !self.behaviour.gone_instance_is_not_found => Error::parameter(
                "instanceIds",
                format!("The provided instanceId {name} is not an active Virtual Machine Scale Set VM instanceId."),
            ),
            kind if orphan || kind == Kind::Instance => Error::new(
                404,
                "ParentResourceNotFound",
                format!("Can not perform requested operation on nested resource. Parent resource of {id} not found."),
            ),
            _ if id.is_nested() => {
                Error::new(404, "NotFound", format!("Resource {id} not found.")).with("details", Value::Array(vec![]))
            }
            _ => Error::new(
                404,
                "ResourceNotFound",
                format!(
                    "The Resource '{resource_type}/{name}' under resource group '{}' was not found.",
                    id.truncate(4).name()
                ),
            ),
        }
    }
}

/// Whether a path is that of an operation's status or result.
pub(crate) fn is_operation(path: &Id) -> bool {
    let resource_type = path.resource_type().to_ascii_lowercase();
    path.group().is_none() && (resource_type.ends_with("/operations") || resource_type.ends_with("/operationresults"))
}

fn api_version(path: &Id) -> Option<&'static str> {
    let resource_type = path.resource_type().to_ascii_lowercase();
    match path.kind() {
        Kind::SetNic | Kind::SetPublicAddress => Some("2018-10-01"),
        _ if resource_type.starts_with("microsoft.compute/") => Some("2024-07-01"),
        _ if resource_type.starts_with("microsoft.network/") => Some("2024-03-01"),
        _ => None,
    }
}

fn check_api_version(request: &Request) -> Result<(), Error> {
    match (request.parameter("api-version"), api_version(&request.path)) {
        _ if request.third_party => Ok(()),
        (None, _) => Err(Error::bad("MissingApiVersionParameter", "The api-version query parameter is required.")),
        (Some(sent), Some(known)) if sent != known => Err(Error::bad(
            "NoRegisteredProviderFound",
            format!("API version '{sent}' is not served for {}. Use '{known}'.", request.path.resource_type()),
        )),
        _ => Ok(()),
    }
}

fn unsupported(request: &Request) -> Error {
    Error::new(405, "MethodNotAllowed", format!("The simulator does not serve {} {}.", request.method, request.path))
}

/// A well-formed GUID that is the same in every run.
fn guid(serial: u64) -> String {
    format!("5e1f0000-0000-4000-8000-{serial:012x}")
}
