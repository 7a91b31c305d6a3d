//! The main job: which address `internet` sees.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use mooring_azure_sim::{Command, lab};
use mooring_lab::{
    PodSpec,
    addresses::{INTERNET, INTERNET_2, ORDINARY_EGRESS, PEER},
    items, net, wait_for,
};
use serde_json::{Value, json};

use crate::{checks::*, harness::shared};

#[test]
fn an_annotated_pod_leaves_from_the_prefix_from_its_first_packet_and_a_plain_pod_does_not() {
    shared(|t| {
        let gateway = t.gateway("partner", json!({}))?;
        assert_eq!(gateway.ranges.iter().map(|range| range.prefix_len()).collect::<Vec<_>>(), [30], "the pool's tag");
        // One attempt, as the pod's first act.
        let first = |name| PodSpec::new(name).on("worker-0").script(&format!("wget -qO- http://{INTERNET}/"));
        let [annotated, _] = t.pods([first("annotated").gateway("partner"), first("plain")])?;
        let seen = t.first_line("annotated")?;
        assert!(gateway.owns(seen.parse().context(seen.clone())?), "{seen}");
        assert_eq!(t.first_line("plain")?, ORDINARY_EGRESS.to_string());

        let port = t.port();
        annotated.enter(|| datagram(port))??;
        came_only_from(t, port, &[&gateway])?;
        assert_eq!(annotated.enter(|| net::upload(INTERNET, 2 << 20))??, 2 << 20);
        assert_eq!(annotated.enter(|| net::download(INTERNET, 2 << 20))??, 2 << 20);
        nothing_untranslated(t, &annotated)
    });
}

#[test]
fn a_users_own_prefix_is_used_and_outlives_the_gateway_whatever_its_policy() {
    shared(|t| {
        let id = t.lab.simulate(Command::AddPrefix {
            group: lab::NETWORK_GROUP.into(),
            name: t.name.clone(),
            length: 30,
        })?;
        let id = id.as_str().context("no id")?;
        let range = || anyhow::Ok(t.lab.azure("GET", id, Value::Null)?["properties"]["ipPrefix"].clone());
        let before = range()?;
        let gateway = t.gateway("own", json!({ "publicIpPrefixId": id, "reclaimPolicy": "Delete" }))?;
        assert_eq!(json!(gateway.ranges[0]), before);
        let seen = t.pod(PodSpec::new("annotated").gateway("own"))?.seen_by(INTERNET)?;
        assert!(gateway.owns(seen), "{seen}");
        t.remove(&t.gateway_path("own"))?;
        assert_eq!(range()?, before);
        Ok(())
    });
}

#[test]
fn an_annotated_pod_answers_callers_from_inside_and_outside_the_cluster() {
    shared(|t| {
        t.gateway("partner", json!({}))?;
        let server = PodSpec::new("server").gateway("partner").on("worker-0").serving("hello");
        let [server, neighbour] = t.pods([server, PodSpec::new("neighbour").on("worker-1")])?;
        let target = SocketAddr::from((server.address(), 80));
        wait_for("the server to listen", 20, || Ok(server.enter(|| net::connect(target))??))?;
        assert_eq!(neighbour.enter(|| net::http_get(target))??, "hello");
        for host in ["worker-0", "worker-1", "internet"] {
            assert_eq!(t.lab.host(host)?.enter(|| net::http_get(target))?.context(host)?, "hello");
        }
        Ok(())
    });
}

#[test]
fn excluded_ranges_bypass_the_gateway() {
    shared(|t| {
        let gateway = t.gateway("partner", json!({ "excludeCidrs": [format!("{INTERNET_2}/32")] }))?;
        let pod = t.pod(PodSpec::new("annotated").gateway("partner"))?;
        assert!(gateway.owns(pod.seen_by(INTERNET)?));
        assert_eq!(pod.seen_by(INTERNET_2)?, ORDINARY_EGRESS);
        Ok(())
    });
}

#[test]
fn two_gateways_keep_their_pods_apart_on_one_worker() {
    shared(|t| {
        t.apply_gateway("by-pool", json!({ "gatewayNodepoolName": lab::POOL.to_uppercase() }))?;
        let profile =
            json!({ "vmssResourceGroup": lab::NODE_GROUP, "vmssName": lab::SCALE_SET, "publicIpPrefixSize": 29 });
        let by_set = t.gateway("by-set", json!({ "gatewayVmssProfile": profile }))?;
        let by_pool = t.ready_gateway("by-pool")?;
        assert_eq!(by_set.ranges[0].prefix_len(), 29);
        let pods = t.pods(["by-pool", "by-set"].map(|name| PodSpec::new(name).gateway(name).on("worker-1")))?;
        for (pod, (own, other)) in pods.iter().zip([(&by_pool, &by_set), (&by_set, &by_pool)]) {
            let seen = pod.seen_by(INTERNET)?;
            assert!(own.owns(seen) && !other.owns(seen), "{} was seen as {seen}", pod.name);
        }
        Ok(())
    });
}

#[test]
fn under_azure_networking_only_listed_ranges_use_a_private_gateway() {
    shared(|t| {
        let listed = format!("{PEER}/32");
        let spec = json!({ "provisionPublicIps": false, "defaultRoute": "azureNetworking", "excludeCidrs": [listed] });
        t.apply_gateway("private", spec)?;
        let gateway = wait_for("an address on each gateway node", 60, || {
            let gateway = t.ready_gateway("private")?;
            ensure!(gateway.ranges.len() == 2, "it has {:?}", gateway.ranges);
            Ok(gateway)
        })?;
        assert!(items(&gateway.object["status"]["addresses"]).iter().all(|address| address["publicIp"].is_null()));
        let pod = t.pod(PodSpec::new("annotated").gateway("private"))?;
        let seen = pod.seen_by(PEER)?;
        assert!(gateway.owns(seen) && t.lab.nodes()?.iter().all(|node| node.address != seen), "{seen}");
        assert_eq!(pod.seen_by(INTERNET)?, ORDINARY_EGRESS);
        Ok(())
    });
}
