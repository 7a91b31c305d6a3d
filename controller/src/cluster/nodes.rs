//! Writes each node's `EgressNode`, and marks the Node once its plugin is in place.

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use mooring_crds::{
    EgressNode,
    names::{GATEWAY_ROLE_LABEL, NODE_READY_LABEL, STARTUP_TAINT},
    node::Grant,
};
use serde_json::json;

use super::{
    grants::{self, Addresses},
    unless_outdated,
};
use crate::world::{Desired, World};

pub async fn run(client: &Client, world: &World) {
    let addresses = &Addresses::new(client);
    let serve = world.stale_nodes.serve(|name| async move {
        let Some(mut desired) = world.desired(&name) else { return Ok(()) };
        // What the daemon of an earlier node with this name reported says nothing about this one. The garbage
        // collector removes it.
        if desired
            .current
            .iter()
            .flat_map(|current| current.owner_references())
            .any(|owner| owner.uid != desired.node.uid)
        {
            return Ok(());
        }
        // One refused request holds up no other; it is looked at again later, like any failure.
        let mut refusal = grants::review(client, world, &name, &mut desired.spec.grants).await;
        for request in std::mem::take(&mut desired.unanswered) {
            let granted = async {
                let namespace = grants::check(client, world, &name, &request).await?;
                anyhow::Ok(Grant { gateway: request.gateway.clone(), address: addresses.next(world).await?, namespace })
            };
            match granted.await {
                Ok(grant) => desired.spec.grants.push(grant),
                Err(error) => refusal = Err(error.context(format!("no grant for {}", request.gateway))),
            }
        }
        write(client, &name, &desired).await?;
        mark(client, &name, &desired).await?;
        refusal
    });
    serve.await;
}

async fn write(client: &Client, name: &str, desired: &Desired) -> kube::Result<()> {
    let api = Api::<EgressNode>::all(client.clone());
    let current = desired.current.as_deref();
    let mut object = current.cloned().unwrap_or_else(|| EgressNode::new(name, Default::default()));
    object.spec = desired.spec.clone();
    object.metadata.owner_references = Some(vec![OwnerReference {
        api_version: "v1".into(),
        kind: "Node".into(),
        name: name.into(),
        uid: desired.node.uid.clone(),
        ..Default::default()
    }]);
    object.labels_mut().remove(GATEWAY_ROLE_LABEL);
    object.labels_mut().extend(desired.gateway.then(|| (GATEWAY_ROLE_LABEL.into(), "true".into())));
    let same = |current: &EgressNode| {
        current.spec == object.spec
            && current.labels() == object.labels()
            && current.owner_references() == object.owner_references()
    };
    let written = match current {
        Some(current) if same(current) => return Ok(()),
        Some(_) => api.replace(name, &PostParams::default(), &object).await,
        None => api.create(&PostParams::default(), &object).await,
    };
    unless_outdated(written).map(drop)
}

/// Keeps the ready label equal to what the daemon reports, and lifts the start-up taint.
async fn mark(client: &Client, name: &str, desired: &Desired) -> kube::Result<()> {
    let Some(chained) = desired.current.as_ref().and_then(|current| Some(current.status.as_ref()?.chained)) else {
        return Ok(());
    };
    let api = Api::<core::Node>::all(client.clone());
    let mut patch = json!({"metadata": {"labels": {NODE_READY_LABEL: chained.then_some("true")}}});
    if chained && desired.node.tainted {
        // Taints are replaced as a whole.
        let node = api.get(name).await?;
        patch["metadata"]["resourceVersion"] = json!(node.resource_version());
        let taints = node.spec.and_then(|spec| spec.taints).into_iter().flatten();
        patch["spec"]["taints"] = json!(taints.filter(|taint| taint.key != STARTUP_TAINT).collect::<Vec<_>>());
    } else if chained == desired.node.labelled_ready {
        return Ok(());
    }
    api.patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}
