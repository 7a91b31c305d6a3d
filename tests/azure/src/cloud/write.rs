//! PUT and PATCH: the checks that every resource gets, and the resources with no rules of their own.

use serde_json::{Value, json};

use super::{Cloud, Resource, State, unsupported};
use crate::{
    Answer, Error,
    id::{Id, Kind},
    json::{each_object, fill, items, references, respell_references, take, text},
    message::Request,
};

impl Cloud {
    pub(super) fn put(&mut self, request: &Request, body: Value) -> Result<Answer, Error> {
        let id = self.spelling(&request.path);
        let kind = id.kind();
        if matches!(kind, Kind::SetNic | Kind::SetPublicAddress) || id.group().is_none() {
            return Err(unsupported(request));
        }
        let mut body = clean(kind, body)?;
        self.check_preconditions(request)?;
        if id.is_nested() {
            self.resource(&if kind == Kind::Instance { id.clone() } else { id.parent() })
                .map_err(|_| self.not_found(&id))?;
        } else {
            self.check_location(&id, &mut body)?;
        }
        let before = self.resources.get(&id).map(|resource| resource.state.clone());
        if before.is_none() && kind != Kind::Group {
            check_name(id.name())?;
        }
        check_tags(&body["tags"])?;
        self.link(&id, &mut body)?;
        self.make_way(&id)?;

        let mut members = Vec::new();
        match kind {
            Kind::ScaleSet => members = self.put_scale_set(&id, body, request.third_party)?,
            Kind::Instance => self.put_instance(&id, &body)?,
            Kind::Nic => self.put_nic(&id, body)?,
            Kind::Prefix => self.put_prefix(&id, body)?,
            Kind::PublicAddress => self.put_public_address(&id, body)?,
            _ => members = self.put_plain(&id, body)?,
        }
        if before.is_none() && kind.is_compute() {
            self.set_state(&id, State::Creating);
        }

        let (at_once, announced) = match kind {
            _ if request.doomed => (false, true),
            Kind::ScaleSet | Kind::Instance => (false, true),
            Kind::Group | Kind::Other => (true, false),
            Kind::Nic => (self.behaviour.nic_writes_finish_at_once, !self.behaviour.nic_writes_finish_at_once),
            Kind::Vm => (before == Some(State::Succeeded), before != Some(State::Succeeded)),
            Kind::LoadBalancer => (true, true),
            _ => (before == Some(State::Succeeded), true),
        };
        let operation = self.begin(request, &id, members);
        if at_once && kind != Kind::Vm {
            self.finish(operation);
        }
        let mut answer = self.show(request, &id)?;
        // A VM answers `Updating` even where there is nothing to wait for.
        if at_once && kind == Kind::Vm {
            self.finish(operation);
        }
        answer.status = if before.is_some() { 200 } else { 201 };
        if !kind.is_compute() {
            answer.headers.remove("etag");
        }
        Ok(if announced { self.announce(request, operation, answer) } else { answer })
    }

    /// A scale set's PATCH has no `publicIPPrefix` in its schema, and so erases it. Elsewhere PATCH sets the tags.
    pub(super) fn patch(&mut self, request: &Request) -> Result<Answer, Error> {
        let id = &request.path;
        let mut body = self.view(self.resource(id)?);
        let mut change = clean(id.kind(), request.body.clone())?;
        match id.kind() {
            Kind::Instance => return Err(unsupported(request)),
            Kind::ScaleSet => {
                each_object(&mut change, &mut |fields| drop(fields.remove("publicIPPrefix")));
                fill(&mut change, &json!({"location": body["location"], "sku": body["sku"]}));
                body = change;
            }
            _ => body["tags"] = change["tags"].take(),
        }
        self.put(request, body)
    }

    /// The id as Azure spells it: as it was created, or else below its parent as that was created.
    fn spelling(&self, id: &Id) -> Id {
        match self.resources.get(id).or_else(|| self.resources.get(&id.parent())) {
            Some(Resource { id: known, .. }) => Id::new(&format!("{known}{}", &id.as_str()[known.as_str().len()..])),
            None if id.kind() == Kind::Group => id.parent().child("resourceGroups", id.name()),
            None => id.clone(),
        }
    }

    pub(super) fn check_preconditions(&self, request: &Request) -> Result<(), Error> {
        let id = &request.path;
        if id.kind() == Kind::Nic && !self.behaviour.nic_honours_if_match {
            return Ok(());
        }
        match (request.header("if-match"), self.resources.get(id).map(Resource::etag)) {
            (Some(sent), None) => Err(Error::precondition(id, sent, "(none)")),
            (Some(sent), Some(etag)) if sent != "*" && sent != etag => Err(Error::precondition(id, sent, &etag)),
            (_, Some(_)) if request.header("if-none-match") == Some("*") => {
                Err(Error::new(412, "PreconditionFailed", format!("Resource {id} already exists.")))
            }
            _ => Ok(()),
        }
    }

    fn check_location(&self, id: &Id, body: &mut Value) -> Result<(), Error> {
        let (sent, current) = (text(&body["location"]).replace(' ', "").to_ascii_lowercase(), self.location(id));
        if sent.is_empty() {
            return Err(Error::bad("LocationRequired", "The location property is required for this definition."));
        }
        if !current.is_empty() && (sent != current || body["extendedLocation"] != self.body(id)["extendedLocation"]) {
            let message = format!("The resource '{}' already exists in another location than '{sent}'.", id.name());
            return Err(Error::new(409, "InvalidResourceLocation", message));
        }
        body["location"] = json!(sent);
        Ok(())
    }

    /// Checks that what a body refers to is there, ready and in the same region, and spells it as Azure does.
    fn link(&self, id: &Id, body: &mut Value) -> Result<(), Error> {
        let location = if id.is_nested() { self.location(id) } else { text(&body["location"]) };
        for link in references(body).iter().filter(|link| link.kind().is_joined() && !link.within(&id.root())) {
            let Some(resource) = self.resources.get(link).filter(|_| self.location(link) == location) else {
                let message = format!(
                    "Resource {link} referenced by resource {id} was not found. Please make sure that the referenced \
                     resource exists, and that both resources are in the same region."
                );
                return Err(Error::bad("InvalidResourceReference", message));
            };
            if !resource.provisioned || resource.state == State::Deleting {
                let message = format!("Resource {link} used by resource {id} is in {} state.", resource.state.name());
                return Err(Error::bad("ReferencedResourceNotProvisioned", message));
            }
        }
        respell_references(body, |link| Some(self.resources.get(link)?.id.to_string()));
        Ok(())
    }

    /// Replaces a resource, and with it the children that its body holds, which it returns.
    fn put_plain(&mut self, id: &Id, mut body: Value) -> Result<Vec<Id>, Error> {
        let mut members = Vec::new();
        if let Some(collection) = id.kind().embedded() {
            let mut children = Vec::new();
            for child in items(&take(&mut body["properties"], collection).unwrap_or_default()) {
                check_name(text(&child["name"]))?;
                let child_id = id.child(collection, text(&child["name"]));
                children.push((clean(child_id.kind(), child.clone())?, child_id));
            }
            let dropped = self.below(id).map(|old| old.id.clone());
            let dropped: Vec<_> = dropped.filter(|old| children.iter().all(|(_, new)| new != old)).collect();
            dropped.iter().try_for_each(|old| self.check_unused(old))?;
            dropped.iter().for_each(|old| self.erase(old));
            for (child, child_id) in children {
                self.store(&child_id, child, State::Updating);
                members.push(child_id);
            }
        }
        self.store(id, body, State::Updating);
        Ok(members)
    }
}

/// Checks a body's shape, and drops its nulls and what only Azure may set.
fn clean(kind: Kind, mut body: Value) -> Result<Value, Error> {
    const NEVER_STORED: [&str; 6] = ["etag", "provisioningState", "resourceGuid", "uniqueId", "vmId", "adminPassword"];
    const OBJECTS: [&str; 6] = [
        "properties",
        "tags",
        "virtualMachineProfile",
        "networkProfile",
        "networkProfileConfiguration",
        "publicIPAddressConfiguration",
    ];
    const LISTS: [&str; 5] =
        ["networkInterfaceConfigurations", "ipConfigurations", "subnets", "routes", "backendAddressPools"];
    let mut malformed = (!body.is_object()).then(|| "the body".to_owned());
    if !body["sku"].is_null() && !body["sku"].is_object() {
        malformed = Some("sku".to_owned());
    }
    each_object(&mut body, &mut |fields| {
        fields.retain(|name, value| !value.is_null() && !NEVER_STORED.contains(&&**name));
        for (name, value) in fields.iter() {
            let list_of_objects = value.as_array().is_some_and(|list| list.iter().all(Value::is_object));
            if OBJECTS.contains(&&**name) && !value.is_object() || LISTS.contains(&&**name) && !list_of_objects {
                malformed = Some(name.clone());
            }
        }
    });
    if let Some(part) = malformed {
        return Err(Error::bad("InvalidRequestContent", format!("The request content is invalid: check {part}.")));
    }
    for field in ["id", "name", "type"] {
        take(&mut body, field);
    }
    fill(&mut body, &json!({"properties": {}}));
    let derived: &[&str] = match kind {
        Kind::Prefix => &["ipPrefix", "publicIPAddresses", "natGateway"],
        Kind::PublicAddress => &["ipAddress", "ipConfiguration", "natGateway"],
        Kind::Nic => &["virtualMachine", "macAddress", "primary"],
        Kind::Subnet => &["ipConfigurations"],
        Kind::RouteTable | Kind::NatGateway => &["subnets"],
        Kind::Instance => &["networkProfile"],
        _ => &[],
    };
    for field in derived {
        take(&mut body["properties"], field);
    }
    Ok(body)
}

/// The network provider's rule for names.
pub(super) fn check_name(name: &str) -> Result<(), Error> {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let characters = name.chars().all(|c| word(c) || c == '.' || c == '-');
    if name.len() <= 80 && characters && name.starts_with(word) && name.ends_with(word) {
        return Ok(());
    }
    let message = format!(
        "Resource name '{name}' is invalid. The name can be up to 80 characters long. It must begin and end with a \
         word character, and may contain word characters, '.' and '-'."
    );
    Err(Error::bad("InvalidResourceName", message))
}

fn check_tags(tags: &Value) -> Result<(), Error> {
    let Some(tags) = tags.as_object() else { return Ok(()) };
    if tags.len() > 50 {
        return Err(Error::bad("TooManyTags", "A resource can have at most 50 tags."));
    }
    for (name, value) in tags {
        if name.is_empty() || name.chars().count() > 512 || name.contains(['<', '>', '%', '&', '\\', '?', '/']) {
            let message = format!("The tag name '{name}' is too long or has reserved characters '<,>,%,&,\\,?,/'.");
            return Err(Error::bad("InvalidTagNameCharacters", message));
        }
        if value.as_str().is_none_or(|value| value.chars().count() > 256) {
            let message = format!("The value of tag '{name}' must be a string of at most 256 characters.");
            return Err(Error::bad("InvalidTagValueLength", message));
        }
        if tags.keys().any(|other| other != name && other.eq_ignore_ascii_case(name)) {
            return Err(Error::bad("DuplicateTagKey", format!("The tag '{name}' is given twice, in different cases.")));
        }
    }
    Ok(())
}
