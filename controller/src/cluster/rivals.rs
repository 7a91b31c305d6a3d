//! Watches for a running kube-egress-gateway.

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{Api, Client, Resource, runtime::watcher::Config};
use mooring_crds::upstream;
use tokio::sync::Barrier;

use super::watch::mirror_some;
use crate::world::{Rival, World};

/// Waits at `listed` once for each of its two kinds.
pub async fn run(client: &Client, world: &World, listed: &Barrier) {
    let named = |name| Config::default().fields(&format!("metadata.name={name}"));
    let controllers = mirror_some(Api::all(client.clone()), named(upstream::CONTROLLER), listed, key, |path, found| {
        world.set_rival(path, found.filter(upstream::runs).map(|_| Rival::Installed))
    });
    // Of AKS's add-on, only the DaemonSets can be seen from inside the cluster.
    let agents = mirror_some(Api::all(client.clone()), named(upstream::CNI_MANAGER), listed, key, |path, found| {
        world.set_rival(path, found.filter(|set: &DaemonSet| upstream::is_add_on(&set.metadata)).map(|_| Rival::AddOn))
    });
    tokio::join!(controllers, agents);
}

fn key(workload: &impl Resource) -> String {
    mooring_crds::path(workload.meta())
}
