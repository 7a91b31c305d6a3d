//! Holds a gateway node's eviction until its flows have ended.
//!
//! A drain does not wait for a DaemonSet's pods, but it does wait for others to end. So each gateway node has a guard
//! pod that is slow to end, and whose grace period is the deadline. A disruption budget would need the controller to
//! lift it, and so could block an upgrade for ever.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, PodTemplate};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
};
use mooring_crds::{EgressNode, pod::has_ended};
use tokio::time::sleep;

use super::unless_outdated;
use crate::world::World;

/// The name of the chart's PodTemplate, and the value of its pods' name label.
const NAME: &str = "mooring-guard";
/// On a guard pod: the version of the template that it was made from.
const VERSION_ANNOTATION: &str = "egressgateway.kubernetes.azure.com/template";
const INTERVAL: Duration = Duration::from_secs(10);
/// A drain evicts straight after it cordons, and the controller needs a moment to pass the cordon on.
const CORDON_DELAY: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(500);

/// Keeps one guard pod on each gateway node.
pub(super) async fn run(client: &Client, world: &World) {
    loop {
        if let Err(error) = place(client, world).await {
            tracing::warn!("cannot place the guard pods: {error}");
        }
        sleep(INTERVAL).await;
    }
}

async fn place(client: &Client, world: &World) -> kube::Result<()> {
    // Without the template, the garbage collector removes its pods.
    let Some(template) = Api::<PodTemplate>::default_namespaced(client.clone()).get_opt(NAME).await? else {
        return Ok(());
    };
    let api = Api::<Pod>::default_namespaced(client.clone());
    let pods = api.list(&ListParams::default().labels(&format!("app.kubernetes.io/name={NAME}"))).await?;
    let (mut unguarded, version) = (world.gateway_nodes(), template.resource_version().unwrap_or_default());
    for pod in pods {
        let cordoned = pod.spec.as_ref().and_then(|spec| unguarded.remove(spec.node_name.as_ref()?));
        let outdated = pod.annotations().get(VERSION_ANNOTATION) != Some(&version);
        let unwanted = has_ended(&pod) || cordoned.is_none_or(|cordoned| outdated && !cordoned);
        if unwanted && pod.metadata.deletion_timestamp.is_none() {
            unless_outdated(api.delete(&pod.name_any(), &DeleteParams::default()).await)?;
        }
    }
    // A cordoned node gets no new guard, or its drain would never end.
    for (node, _) in unguarded.into_iter().filter(|(_, cordoned)| !cordoned) {
        let parts = template.template.clone().unwrap_or_default();
        let mut pod = Pod { metadata: parts.metadata.unwrap_or_default(), spec: parts.spec, status: None };
        pod.metadata.generate_name = Some(format!("{NAME}-"));
        pod.annotations_mut().insert(VERSION_ANNOTATION.into(), version.clone());
        // `kubectl drain` refuses a pod that has no controller.
        pod.owner_references_mut().extend(template.controller_owner_ref(&()));
        pod.spec.get_or_insert_default().node_name = Some(node);
        api.create(&PostParams::default(), &pod).await?;
    }
    Ok(())
}

/// What a guard pod does once it has been told to end: waits until no flow uses a draining address of `node`.
pub async fn hold(client: Client, node: &str) {
    let (api, mut told) = (Api::<EgressNode>::all(client), false);
    sleep(CORDON_DELAY).await;
    loop {
        match api.get(node).await {
            Ok(node) if !has_draining_flows(&node) => return,
            Ok(_) if !std::mem::replace(&mut told, true) => {
                tracing::info!("waiting for the flows through {node} to end")
            }
            Ok(_) => {}
            // The node is gone, or Mooring has been uninstalled.
            Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403 | 404) => return,
            Err(error) => tracing::warn!("cannot read the flows through {node}: {error}"),
        }
        sleep(POLL).await;
    }
}

fn has_draining_flows(node: &EgressNode) -> bool {
    let draining = |ip| node.spec.addresses.iter().any(|address| address.draining && address.private_ip == ip);
    node.serving().any(|each| each.flows != Some(0) && draining(each.private_ip))
}
