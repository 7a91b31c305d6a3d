//! A live kube-egress-gateway, written from what is known of it: a Helm release, its objects, its Azure resources and
//! its state on the nodes and in the pods.
//!
//! Threads do each component's work for as long as that component's pod runs. So stopping things in the wrong order has
//! the real consequences: a deleted prefix, dead tunnels, or pods that cannot start.

mod controller;
mod nodes;

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use mooring_lab::{API_VERSION, Gateway, Lab, Run, checkout, items, wait_for};
use serde_json::{Value, json};

pub use self::nodes::{COPY, FRONTEND};
use crate::harness::Test;

/// The release's name and namespace.
pub const RELEASE: &str = "upstream";
const TICK: Duration = Duration::from_millis(200);

/// Runs `body` in a lab where upstream is installed and at work.
pub fn installed(t: &Test, body: impl FnOnce() -> Result<()>) -> Result<()> {
    /// Ends the threads also when the test panics.
    struct Ending<'a>(&'a AtomicBool);
    impl Drop for Ending<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let mut helm = t.lab.control_plane()?.command("helm");
    helm.args(["install", RELEASE, "--namespace", RELEASE, "--create-namespace"]);
    helm.arg(checkout().join("tests/lab/tests/e2e/upstream/chart")).run()?;
    let (lab, nodes, ended) = (&t.lab, t.lab.nodes()?, &AtomicBool::new(false));
    thread::scope(|scope| {
        let _ending = Ending(ended);
        let repeat = |pause: Duration, mut turn: Box<dyn FnMut() -> Result<()> + Send>| {
            scope.spawn(move || {
                while !ended.load(Ordering::Relaxed) {
                    turn().unwrap_or_else(|error| eprintln!("upstream tries again: {error:#}"));
                    thread::sleep(pause);
                }
            })
        };
        repeat(TICK, Box::new(controller::new(lab.clone())?));
        repeat(TICK, Box::new(nodes::managers(lab.clone(), nodes.clone())));
        for node in nodes.iter().filter(|node| !node.gateway) {
            repeat(TICK / 10, Box::new(nodes::agent(lab.clone(), node.name.clone())?));
        }
        for node in &nodes {
            let ready = if node.gateway { "ip link show host-gateway".into() } else { format!("test -f {COPY}") };
            wait_for("upstream to start", 60, || lab.host(&node.name)?.sh(&ready))?;
        }
        body()
    })
}

/// Applies a gateway as upstream stores it, and waits until upstream has given it its addresses.
pub fn gateway(t: &Test, name: &str, mut spec: Value) -> Result<Gateway> {
    spec["provisionPublicIps"] = json!(spec["provisionPublicIps"] != false);
    spec["gatewayNodepoolName"] = json!(mooring_azure_sim::lab::POOL);
    spec["gatewayVmssProfile"] = json!({});
    t.apply_gateway(name, spec)?;
    wait_for("upstream to give the gateway its addresses", 60, || {
        let gateway = t.api.get(&t.gateway_path(name))?;
        ensure!(gateway["status"]["gatewayServerProfile"].is_object(), "its status is {}", gateway["status"]);
        Gateway::new(gateway)
    })
}

/// The UID of a component's pod on each node where one runs.
fn running(lab: &Lab, component: &str) -> Result<BTreeMap<String, String>> {
    let query =
        format!("labelSelector=kube-egress-gateway-control-plane={component}&fieldSelector=status.phase=Running");
    let pods = lab.api()?.get(&format!("/api/v1/namespaces/{RELEASE}/pods?{query}"))?;
    Ok(items(&pods["items"])
        .iter()
        .map(|pod| (text(&pod["spec"]["nodeName"]), text(&pod["metadata"]["uid"])))
        .collect())
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// An object of one of upstream's kinds, with the name and namespace of its owner.
fn owned(kind: &str, owner: &Value, spec: &Value) -> Value {
    let of = &owner["metadata"];
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": of["name"], "uid": of["uid"], "controller": true});
    let metadata = json!({"name": of["name"], "namespace": of["namespace"], "ownerReferences": [reference]});
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec})
}
