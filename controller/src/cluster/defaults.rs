//! Labels each namespace that has a default, for the webhook, and says on it whether every node has that default.

use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use mooring_crds::names::{DEFAULT_STATUS_ANNOTATION, HAS_DEFAULT_LABEL};
use serde_json::json;
use tokio::time::sleep;

use super::unless_outdated;
use crate::world::World;

/// Thousands of nodes report a new default one by one, and that must not cost a write for each.
const INTERVAL: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_secs(5);

pub async fn run(client: &Client, world: &World) {
    let api = Api::<Namespace>::all(client.clone());
    loop {
        let mut pause = INTERVAL;
        for (name, status) in world.unmarked_namespaces() {
            let labels = json!({HAS_DEFAULT_LABEL: status.as_ref().map(|_| "true")});
            let patch = json!({"metadata": {"labels": labels, "annotations": {DEFAULT_STATUS_ANNOTATION: status}}});
            if let Err(error) =
                unless_outdated(api.patch_metadata(&name, &PatchParams::default(), &Patch::Merge(patch)).await)
            {
                tracing::warn!("cannot mark the namespace {name}: {error}");
                pause = AFTER_FAILURE;
            }
        }
        sleep(pause).await;
    }
}
