//! Scale sets: the model, and the instances that each carry a copy of it.

use serde_json::{Value, json};

use super::{Cloud, State, interfaces::is_primary, unsupported};
use crate::{
    Answer, Error,
    id::{Id, Kind},
    json::{fill, items, text},
    message::Request,
};

/// The most instances that Azure lets one scale set have.
const MAX_CAPACITY: u64 = 1000;

/// The network profile that a scale set gives its new instances.
pub(super) fn model(set: &Value) -> &Value {
    &set["properties"]["virtualMachineProfile"]["networkProfile"]
}

impl Cloud {
    /// Merges a write into a scale set or creates one, and returns the instances that this affects.
    pub(super) fn put_scale_set(&mut self, id: &Id, change: Value, third_party: bool) -> Result<Vec<Id>, Error> {
        let old = self.body(id).clone();
        let mut body = merge(&old, &change, &["properties", "virtualMachineProfile"]);
        if body["sku"].is_null() {
            return Err(Error::missing_parameter("sku"));
        }
        for part in ["osProfile", "storageProfile", "networkProfile"] {
            if body["properties"]["virtualMachineProfile"][part].is_null() {
                return Err(Error::missing_parameter(part));
            }
        }
        if body["sku"]["name"].is_null() {
            return Err(Error::missing_parameter("sku.name"));
        }
        if !self.behaviour.sku_needs_capacity {
            fill(&mut body["sku"], &json!({"capacity": old["sku"]["capacity"]}));
        }
        let Some(capacity) = body["sku"]["capacity"].as_u64().filter(|capacity| *capacity <= MAX_CAPACITY) else {
            let message = format!("Parameter 'sku.capacity' is required, from 0 to {MAX_CAPACITY}.");
            return Err(Error::parameter("sku.capacity", message));
        };
        self.accept_profile(id, &mut body["properties"]["virtualMachineProfile"]["networkProfile"])?;
        let properties = json!({"orchestrationMode": "Uniform", "upgradePolicy": {"mode": "Manual"}});
        fill(&mut body, &json!({"sku": {"tier": "Standard"}, "properties": properties}));

        let only_scaled = old.is_object() && old != body && merge(&body, &json!({"sku": old["sku"]}), &[]) == old;
        let unnoticed = only_scaled && third_party && !self.behaviour.scaling_moves_etag;
        self.store(id, body.clone(), State::Updating).version -= u64::from(unnoticed);

        let mut kept = self.instances(id);
        let mut members = kept.split_off(kept.len().min(capacity as usize));
        members.iter().for_each(|surplus| self.set_state(surplus, State::Deleting));
        if body["properties"]["upgradePolicy"]["mode"] == "Automatic" && model(&old) != model(&body) {
            kept.iter().for_each(|instance| self.reconfigure(instance, Some(model(&body)), false));
            members.extend(kept.iter().cloned());
        }
        for _ in kept.len()..capacity as usize {
            members.extend(self.add_instance(id));
        }
        Ok(members)
    }

    /// The instances that are not being deleted, oldest first.
    fn instances(&self, set: &Id) -> Vec<Id> {
        let staying = self.below(set).filter(|instance| instance.state != State::Deleting);
        let mut instances: Vec<_> = staying.map(|instance| (instance.serial, instance.id.clone())).collect();
        instances.sort();
        instances.into_iter().map(|(_, id)| id).collect()
    }

    /// Brings a set's capacity in line after one of its instances was deleted by name.
    pub(super) fn count_instances(&mut self, set: &Id) {
        let count = self.instances(set).len();
        if let Some(set) = self.resources.get_mut(set) {
            set.body["sku"]["capacity"] = json!(count);
            set.version += u64::from(self.behaviour.scaling_moves_etag);
        }
    }

    fn add_instance(&mut self, set: &Id) -> Option<Id> {
        let set = self.resources.get_mut(set)?;
        let number = set.next_instance;
        set.next_instance += 1;
        let id = set.id.child("virtualMachines", &number.to_string());
        let (set, profile) = (&set.body, &set.body["properties"]["virtualMachineProfile"]);
        let mut os = profile["osProfile"].as_object().cloned().unwrap_or_default();
        let prefix = os.remove("computerNamePrefix").unwrap_or_default();
        os.insert("computerName".to_owned(), json!(format!("{}{number}", text(&prefix))));
        let mut body = json!({
            "location": set["location"],
            "instanceId": number.to_string(),
            "sku": {"name": set["sku"]["name"], "tier": set["sku"]["tier"]},
            "properties": {
                "modelDefinitionApplied": "VirtualMachineScaleSet",
                "hardwareProfile": {"vmSize": set["sku"]["name"]},
                "osProfile": os,
                "storageProfile": profile["storageProfile"],
                "networkProfileConfiguration": profile["networkProfile"],
            },
        });
        if let Some(tags) = set.get("tags") {
            body["tags"] = tags.clone();
        }
        if let Some(zone) = items(&set["zones"]).iter().cycle().nth(number as usize) {
            body["zones"] = json!([zone]);
        }
        self.store(&id, body, State::Creating);
        self.reconfigure(&id, None, false);
        self.set_state(&id, State::Creating);
        Some(id)
    }

    /// Applies a write to an instance. Of its fields, only the network profile is modelled as writable.
    pub(super) fn put_instance(&mut self, id: &Id, change: &Value) -> Result<(), Error> {
        let mut profile = change["properties"].get("networkProfileConfiguration").cloned();
        if let Some(profile) = &mut profile {
            self.accept_profile(id, profile)?;
        }
        self.reconfigure(id, profile.as_ref(), false);
        Ok(())
    }

    /// Stores an instance's profile and finds its addresses. A lack of them shows only when the operation ends.
    fn reconfigure(&mut self, id: &Id, profile: Option<&Value>, reimaged: bool) {
        let mut body = self.body(id).clone();
        if let Some(profile) = profile {
            body["properties"]["networkProfileConfiguration"] = profile.clone();
        }
        let all = items(&body["properties"]["networkProfileConfiguration"]["networkInterfaceConfigurations"]);
        let nics: Vec<_> = all
            .iter()
            .map(|nic| (id.child("networkInterfaces", text(&nic["name"])), nic, is_primary(nic, all)))
            .collect();
        let attachments = self.allocate(id, &nics, reimaged);
        self.pending.insert(id.clone(), attachments);
        self.store(id, body, State::Updating);
    }

    /// Serves `{instance}/reimage` and `{set}/manualupgrade`, which both give instances the model.
    pub(super) fn act(&mut self, request: &Request) -> Result<Answer, Error> {
        let target = self.resource(&request.path.parent())?.id.clone();
        let members = match (target.kind(), request.path.name().to_ascii_lowercase().as_str()) {
            (Kind::Instance, "reimage") => Vec::new(),
            (Kind::ScaleSet, "manualupgrade") => {
                items(&request.body["instanceIds"]).iter().map(|it| target.child("virtualMachines", text(it))).collect()
            }
            _ => return Err(unsupported(request)),
        };
        let reimaged = target.kind() == Kind::Instance;
        let instances = if reimaged { std::slice::from_ref(&target) } else { &members };
        for instance in instances {
            self.resource(instance)?;
            self.make_way(instance)?;
        }
        let profile = model(self.body(&target.root())).clone();
        instances.iter().for_each(|instance| self.reconfigure(instance, Some(&profile), reimaged));
        let operation = self.begin(request, &target, members);
        Ok(self.announce(request, operation, Answer::new(202, Value::Null)))
    }

    /// Leaves a resource `Failed`, as a failed extension would, with its addresses working.
    pub fn fail(&mut self, id: &Id) -> Result<(), Error> {
        self.resource(id)?;
        self.set_state(id, State::Failed(Error::new(500, "InternalExecutionError", "An internal error occurred.")));
        Ok(())
    }
}

/// Replaces the fields that `change` has, going down only through `path`.
fn merge(old: &Value, change: &Value, path: &[&str]) -> Value {
    let mut merged = old.as_object().cloned().unwrap_or_default();
    for (name, value) in change.as_object().into_iter().flatten() {
        let value = match path {
            [next, rest @ ..] if next == name => merge(&old[name], value, rest),
            _ => value.clone(),
        };
        merged.insert(name.clone(), value);
    }
    Value::Object(merged)
}
