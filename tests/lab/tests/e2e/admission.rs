//! An annotated pod does not run where the plugin is not in the chain, and is caught if it does.

use std::fs;

use anyhow::{Context, ensure};
use mooring_lab::{
    CHAIN, EGRESS_NODES, PodSpec,
    addresses::{INTERNET, ORDINARY_EGRESS},
    condition, items, wait_for,
};
use serde_json::json;

use crate::{
    checks::*,
    harness::{exclusive, shared},
};

const READY_LABEL: &str = "egressgateway.kubernetes.azure.com/cni-ready";
const STARTUP_TAINT: &str = "egressgateway.kubernetes.azure.com/cni-not-ready";
const NODE: &str = "/api/v1/nodes/worker-1";

#[test]
fn an_annotated_pod_on_the_hosts_network_or_on_windows_is_refused_with_the_reason() {
    shared(|t| {
        for (field, value, reason) in [
            ("hostNetwork", json!(true), "hostnetwork"),
            ("os", json!({ "name": "windows" }), "windows"),
            ("nodeSelector", json!({ "kubernetes.io/os": "windows" }), "windows"),
        ] {
            let mut plain = PodSpec::new(&field.to_lowercase());
            plain.0["spec"][field] = value;
            let refusal = t.apply(plain.clone().gateway("partner").0).err().context(format!("{field} was accepted"))?;
            assert!(
                refusal.root_cause().to_string().rsplit("denied").next().unwrap().to_lowercase().contains(reason),
                "{refusal}"
            );
            t.apply(plain.0)?;
        }
        Ok(())
    });
}

#[test]
fn a_node_takes_annotated_pods_only_once_mooring_has_marked_it_and_loses_its_start_up_taint() {
    exclusive(|t| {
        let gateway = t.gateway("partner", json!({}))?;
        // A node as it is when it joins: its daemon has not reported.
        t.lab.stop_daemon("worker-1")?;
        let own = &format!("{EGRESS_NODES}/worker-1/status");
        t.api.patch(own, &json!({ "status": { "chained": false } }))?;
        t.api.patch(NODE, &json!({ "metadata": { "labels": { READY_LABEL: null } } }))?;
        t.apply(PodSpec::new("annotated").gateway("partner").on("worker-1").0)?;
        t.pod(PodSpec::new("plain").on("worker-1"))?;
        let scheduled = condition(&t.api.get(&t.pod_path("annotated"))?, "PodScheduled").clone();
        assert_eq!(scheduled["reason"], "Unschedulable", "{scheduled}");

        t.api.patch(
            NODE,
            &json!({ "spec": { "taints": [{ "key": STARTUP_TAINT, "value": "true", "effect": "NoSchedule" }] } }),
        )?;
        t.lab.start_daemon("worker-1")?;
        assert!(gateway.owns(t.running_pod("annotated")?.seen_by(INTERNET)?));
        assert!(items(&t.api.get(NODE)?["spec"]["taints"]).is_empty());

        let daemons = t.api.get("/apis/apps/v1/namespaces/mooring-system/daemonsets/mooring-daemon")?;
        let tolerations = items(&daemons["spec"]["template"]["spec"]["tolerations"]);
        assert!(tolerations.contains(&json!({ "operator": "Exists" })), "{tolerations:?}");
        Ok(())
    });
}

#[test]
fn a_pod_that_started_outside_the_chain_is_attached_when_the_daemon_starts() {
    exclusive(|t| {
        let gateway = t.gateway("partner", json!({}))?;
        t.lab.stop_daemon("worker-1")?;
        t.lab.unchain("worker-1")?;
        let pod = t.pod(PodSpec::new("late").gateway("partner").on("worker-1"))?;
        assert_eq!(pod.seen_by(INTERNET)?, ORDINARY_EGRESS, "the test did not open the window");

        t.lab.start_daemon("worker-1")?;
        comes_to_use(&pod, &gateway)?;
        wait_for("the event and the chain", 30, || {
            let events = t.api.get(&format!("{}/events?fieldSelector=reason=AttachedLate", t.path()))?;
            ensure!(items(&events["items"]).iter().any(|event| event["involvedObject"]["name"] == "late"), "no event");
            ensure!(
                fs::read_to_string(t.lab.host("worker-1")?.path(CHAIN))?.contains("mooring-cni"),
                "the plugin is not in the chain"
            );
            Ok(())
        })
    });
}

#[test]
fn after_a_reboot_an_annotated_pod_waits_for_the_daemon_and_a_plain_one_does_not() {
    exclusive(|t| {
        let (gateway, port) = (t.gateway("partner", json!({}))?, t.port());
        let script = format!("nc -w 1 {INTERNET} {port}");
        let pods = [PodSpec::new("annotated").gateway("partner").script(&script), PodSpec::new("plain")];
        t.pods(pods.map(|pod| pod.on("worker-1")))?;
        let before = t.flows_to(port)?.len();
        t.lab.stop_daemon("worker-1")?;
        t.lab.reboot("worker-1")?;
        t.event("annotated", "mooring-daemon")?;
        assert_eq!(t.running_pod("plain")?.seen_by(INTERNET)?, ORDINARY_EGRESS);
        assert_eq!(t.flows_to(port)?.len(), before);

        t.lab.start_daemon("worker-1")?;
        wait_for("the pod's first act", 90, || (t.flows_to(port)?.len() > before).then_some(()).context("none"))?;
        came_only_from(t, port, &[&gateway])
    });
}
