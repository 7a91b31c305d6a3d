//! One write to one object.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams},
    core::ObjectMeta,
};
use mooring_crds::path;
use serde_json::{Value, json};

use crate::{output::plain, read::AT_ONCE};

pub enum Action {
    Patch(Value),
    Status(Value),
    Delete,
}

pub struct Change {
    resource: ApiResource,
    object: ObjectMeta,
    action: Action,
    /// What to say afterwards, such as `stopped`.
    done: &'static str,
}

impl Change {
    pub fn of<K: Resource<DynamicType = ()>>(object: &K, done: &'static str, action: Action) -> Self {
        Self::dynamic(ApiResource::erase::<K>(&()), object.meta(), done, action)
    }

    pub fn dynamic(resource: ApiResource, object: &ObjectMeta, done: &'static str, action: Action) -> Self {
        Self { resource, object: object.clone(), action, done }
    }

    /// A patch holds only for the version that it was planned on. One that loses is planned again.
    async fn apply(self, client: &Client) -> Result<()> {
        let Self { resource, object, action, done } = self;
        let api = match &object.namespace {
            Some(namespace) => Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource),
            None => Api::all_with(client.clone(), &resource),
        };
        let (name, params) = (object.name.clone().unwrap_or_default(), PatchParams::default());
        let conditional = |mut patch: Value| {
            patch["metadata"]["resourceVersion"] = json!(object.resource_version);
            Patch::Merge(patch)
        };
        let outcome = match action {
            Action::Patch(patch) => api.patch(&name, &params, &conditional(patch)).await.map(drop),
            Action::Status(status) => {
                api.patch_status(&name, &params, &conditional(json!({"status": status}))).await.map(drop)
            }
            Action::Delete => api.delete(&name, &DeleteParams::background()).await.map(drop),
        };
        let subject = format!("{} {}", resource.kind, path(&object));
        match outcome {
            Ok(()) => eprintln!("{}: {done}", plain(&subject)),
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {}
            Err(error) => return Err(error).context(format!("cannot change the {subject}")),
        }
        Ok(())
    }
}

pub async fn apply(client: &Client, changes: Vec<Change>) -> Result<()> {
    stream::iter(changes).map(|change| change.apply(client)).buffer_unordered(AT_ONCE).try_collect().await
}

/// The change that takes the finalizers with this ending off an object, if it has any.
pub fn release(resource: ApiResource, object: &impl ResourceExt, ending: &str) -> Option<Change> {
    let others: Vec<_> = object.finalizers().iter().filter(|each| !each.ends_with(ending)).collect();
    let patch = Action::Patch(json!({"metadata": {"finalizers": others}}));
    (others.len() < object.finalizers().len()).then(|| Change::dynamic(resource, object.meta(), "released", patch))
}
