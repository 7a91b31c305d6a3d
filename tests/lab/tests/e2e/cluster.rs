//! The cluster stays reachable from an annotated pod, with default values and whatever the gateway says.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use mooring_lab::{
    PodSpec,
    addresses::{INTERNET, KUBERNETES_SERVICE, NODES_V6, PODS, PODS_V6, SERVICES, SERVICES_V6},
    items, net, wait_for,
};
use serde_json::{Value, json};

use crate::{
    checks::pair,
    harness::{Test, shared},
};

const NODE_SUBNET: &str = "10.224.0.0/16";

#[test]
fn services_pods_and_nodes_are_reachable_when_the_gateway_is_the_default_route() {
    shared(|t| reaches_the_cluster(t, json!({})));
}

#[test]
fn services_pods_and_nodes_are_reachable_when_the_gateways_ranges_cover_them() {
    shared(|t| reaches_the_cluster(t, json!({ "defaultRoute": "azureNetworking", "excludeCidrs": ["0.0.0.0/0"] })));
}

fn reaches_the_cluster(t: &Test, spec: Value) -> Result<()> {
    t.apply_gateway("partner", spec)?;
    let service = t.apply(json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": { "name": "server" },
        "spec": { "selector": { "app": "server" }, "ports": [{ "port": 80 }], "ipFamilyPolicy": "RequireDualStack" },
    }))?;
    let service: Vec<IpAddr> = serde_json::from_value(service["spec"]["clusterIPs"].clone())?;
    let [server, plain] =
        t.pods([PodSpec::new("server").on("worker-1").serving("hello"), PodSpec::new("plain").on("worker-0")])?;
    let gateway = t.ready_gateway("partner")?;
    let pod = t.pod(PodSpec::new("annotated").gateway("partner").on("worker-0"))?;
    assert!(gateway.owns(pod.seen_by(INTERNET)?));

    for &address in service.iter().chain(&server.addresses) {
        // The plain pod waits for kube-proxy, so that the annotated one gets a single attempt.
        wait_for("the service", 30, || Ok(plain.enter(|| net::http_get((address, 80)))??))?;
        assert_eq!(pod.enter(|| net::http_get((address, 80)))?.context(address)?, "hello");
    }
    pod.enter(|| net::connect((KUBERNETES_SERVICE, 443)))?.context("the kubernetes service")?;
    for node in t.lab.nodes()? {
        for (address, own) in [node.address.into(), IpAddr::from(node.address_v6)].into_iter().zip(&pod.addresses) {
            let (_near, far) = pair(&pod.netns, &t.lab.host(&node.name)?.netns()?, address)?;
            assert_eq!(far.peer_addr()?.ip(), *own, "as seen by {}", node.name);
        }
    }
    Ok(())
}

#[test]
fn status_shows_the_clusters_ranges_and_nothing_wider() {
    shared(|t| {
        let gateway = t.gateway("partner", json!({}))?;
        let shown =
            items(&gateway.object["status"]["clusterCidrs"]).iter().map(|range| serde_json::from_value(range.clone()));
        let shown: Vec<IpNet> = shown.collect::<Result<_, _>>()?;
        let parse = |range: &str| range.parse::<IpNet>().unwrap();
        let widest = [SERVICES, SERVICES_V6, PODS, PODS_V6, NODE_SUBNET, NODES_V6].map(parse);
        for range in &shown {
            assert!(widest.iter().any(|widest| widest.contains(range)), "{range} is wider than the cluster");
        }
        let nodes = t.lab.nodes()?;
        for needed in
            [SERVICES, SERVICES_V6, NODE_SUBNET].map(parse).iter().chain(nodes.iter().flat_map(|node| &node.pods))
        {
            assert!(shown.iter().any(|range| range.contains(needed)), "{shown:?} lacks {needed}");
        }
        Ok(())
    });
}
