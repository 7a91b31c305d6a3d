//! How long each `kubectl mooring` command takes in a large cluster.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    crowd::{Crowd, GATEWAY_NODE},
    starts::{milliseconds, timed},
};
use crate::{Api, PodSpec, addresses::INTERNET, wait_for};

/// The label of kube-egress-gateway's pods.
const COMPONENT: &str = "kube-egress-gateway-control-plane";

/// Passes each command's title and milliseconds to `note`. `pod` is attached on the real worker. The crowd loses a gateway.
pub fn time(crowd: &mut Crowd, pod: &str, mut note: impl FnMut(&str, f64)) -> Result<()> {
    let (host, namespace) = (crowd.namespace.lab.control_plane()?, crowd.namespace.name.clone());
    let plugin = |line: &str| host.sh(&format!("kubectl mooring {line}"));
    let mut time = |title: &str, work: &dyn Fn() -> Result<String>| {
        timed(work).map(|time| note(&format!("kubectl mooring {title}"), milliseconds(time)))
    };

    for line in ["status -A", "addresses -A", "pools", "doctor", "completion bash"] {
        // 3 is an answer too: the simulated nodes are not well.
        time(line, &|| plugin(&format!("{line} || test $? = 3")))?;
    }
    time("explain", &|| plugin(&format!("explain {pod} -n {namespace} --to {INTERNET}:80")))?;
    for (title, words) in [("status, completing a gateway", "status"), ("explain, completing a pod", "explain")] {
        let complete = format!("(exec -a kubectl_complete-mooring kubectl-mooring {words} -n {namespace} p)");
        // After three seconds it offers nothing.
        time(title, &|| host.sh(&format!("bash -c '{complete} | grep ^p || test $SECONDS -ge 3'")))?;
    }
    time("drain, of a node with no flows", &|| plugin(&format!("drain {GATEWAY_NODE} --force")))?;
    plugin(&format!("drain {GATEWAY_NODE} --undo"))?;

    let agents = add_upstream(crowd)?;
    time("migrate --dry-run", &|| plugin("migrate --dry-run"))?;
    // Nothing here would end them when their DaemonSet is stopped.
    crowd.namespace.api.delete(&agents)?;
    for line in ["migrate", "migrate --finish"] {
        time(line, &|| {
            let said = plugin(&format!("{line} --yes 2>&1"))?;
            ensure!(said.contains(" marked\n"), "{line} changed no node: {said}");
            Ok(said)
        })?;
    }

    let retained = crowd.remove_last_gateway()?;
    wait_for("the prefix to be retained", 120, || time("release", &|| plugin(&format!("release {retained} --yes"))))
}

/// Adds a kube-egress-gateway that has no gateways and no running controller. Returns the path of its pods, one on each worker.
fn add_upstream(crowd: &Crowd) -> Result<String> {
    let (namespace, labels) = (&crowd.namespace, json!({ COMPONENT: "cni-manager" }));
    let mut agent = PodSpec::new("agent").0;
    agent["metadata"] = json!({ "generateName": "agent-", "labels": labels });
    agent["spec"]["hostNetwork"] = json!(true);
    for (kind, part) in [("Deployment", "controller-manager"), ("DaemonSet", "cni-manager")] {
        let template =
            json!({ "metadata": { "labels": labels }, "spec": { "containers": agent["spec"]["containers"] } });
        let mut spec = json!({ "selector": { "matchLabels": labels }, "template": template });
        if kind == "Deployment" {
            spec["replicas"] = json!(0);
        }
        let metadata = json!({ "name": format!("kube-egress-gateway-{part}") });
        let stored =
            namespace.apply(json!({ "apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec }))?;
        let status = json!({ "status": { "observedGeneration": stored["metadata"]["generation"] } });
        namespace.api.patch(&format!("{}/status", Api::path(&stored)?), &status)?;
    }
    crowd.add_pods(0..crowd.size.workers, |_| vec![agent.clone()])?;
    Ok(format!("/api/v1/namespaces/{}/pods?labelSelector={COMPONENT}", namespace.name))
}
