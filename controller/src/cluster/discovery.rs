//! Asks the API server for its version and for the cluster's ranges. Every API that is newer than 1.30 is optional.

use std::time::Duration;

use ipnet::IpNet;
use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::version::Info};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams},
};
use serde_json::{Value, json};
use tokio::time::{sleep, sleep_until};

use super::Replica;
use crate::{
    backoff::Backoff,
    problem::{Problem, Reason},
    world::{Discovered, World},
};

/// The first version with ValidatingAdmissionPolicy and a webhook's `matchConditions` as stable APIs.
const OLDEST: (u32, u32) = (1, 30);
/// A cluster gains a range rarely, and its nodes' own ranges are watched.
const INTERVAL: Duration = Duration::from_secs(60);

/// Halts the world if the server is too old.
pub async fn check_version(client: &Client, world: &World) {
    if let Some(problem) = unsupported(&persist("the API server's version", || client.apiserver_version()).await) {
        tracing::error!("{problem}");
        world.halt(problem);
    }
}

fn unsupported(server: &Info) -> Option<Problem> {
    // Managed services report a minor version such as "30+".
    let number = |text: &str| text.trim_end_matches('+').parse::<u32>().ok();
    (number(&server.major).zip(number(&server.minor))? < OLDEST).then(|| {
        Reason::UnsupportedKubernetes.because(format!(
            "the API server is Kubernetes {}.{}, and Mooring needs {}.{} or later; upgrade the cluster and restart the controller",
            server.major, server.minor, OLDEST.0, OLDEST.1
        ))
    })
}

pub async fn run(replica: &Replica, world: &World) {
    let client = &replica.client;
    loop {
        let services = persist("the service ranges", || services(client)).await;
        let pods = persist("the pod ranges", || pods(client)).await;
        world.set_discovered(Discovered { services, pods, witness: replica.address });
        sleep(INTERVAL).await;
    }
}

async fn persist<T, F: Future<Output = kube::Result<T>>>(what: &str, read: impl Fn() -> F) -> T {
    let mut backoff = Backoff::default();
    loop {
        match read().await {
            Ok(value) => return value,
            Err(error) => tracing::warn!("cannot read {what}: {error}"),
        }
        sleep_until(backoff.fail()).await;
    }
}

/// The ranges that `pick` finds in each object of a kind that the server may not have.
async fn ranges(
    client: &Client,
    kind: GroupVersionKind,
    pick: impl Fn(&Value) -> Vec<&Value>,
) -> kube::Result<Vec<IpNet>> {
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
    let (mut page, mut found) = (ListParams::default().limit(500), Vec::new());
    loop {
        let list = match api.list(&page).await {
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(found),
            other => other?,
        };
        found.extend(
            list.items.iter().flat_map(|item| pick(&item.data)).filter_map(|text| text.as_str()?.parse::<IpNet>().ok()),
        );
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(IpNet::aggregate(&found));
        }
    }
}

/// Azure CNI's overlay gives nodes no `podCIDR`, and publishes the range here.
async fn pods(client: &Client) -> kube::Result<Vec<IpNet>> {
    ranges(client, GroupVersionKind::gvk("acn.azure.com", "v1alpha", "NodeNetworkConfig"), |config| {
        let containers = config["status"]["networkContainers"].as_array().into_iter().flatten();
        containers.map(|container| &container["subnetAddressSpace"]).collect()
    })
    .await
}

async fn services(client: &Client) -> kube::Result<Vec<IpNet>> {
    let kind = GroupVersionKind::gvk("networking.k8s.io", "v1", "ServiceCIDR");
    let mut found =
        ranges(client, kind, |range| range["spec"]["cidrs"].as_array().into_iter().flatten().collect()).await?;
    if !found.is_empty() {
        return Ok(found);
    }
    // Before 1.33 the server tells its range only when it refuses an address outside it.
    for (family, outside) in [("IPv4", "192.0.2.1"), ("IPv6", "2001:db8::1")] {
        let spec = json!({"ipFamilies": [family], "clusterIP": outside, "ports": [{"port": 443}]});
        let probe = serde_json::from_value(json!({"metadata": {"name": "mooring-probe"}, "spec": spec}))
            .map_err(kube::Error::SerdeError)?;
        match Api::<Service>::default_namespaced(client.clone())
            .create(&PostParams { dry_run: true, field_manager: None }, &probe)
            .await
        {
            Err(kube::Error::Api(status)) if status.code < 429 => {
                found.extend(
                    status
                        .message
                        .split_once("valid IPs is ")
                        .and_then(|(_, range)| range.trim().parse::<IpNet>().ok()),
                );
            }
            other => drop(other?),
        }
    }
    Ok(found)
}
