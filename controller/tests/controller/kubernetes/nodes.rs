//! What workers are given: grants, the ready label, and pods.

use std::net::Ipv4Addr;

use k8s_openapi::ByteString;
use mooring_crds::{
    names::{GATEWAY_ANNOTATION, NODE_READY_LABEL, STARTUP_TAINT},
    node::GRANT_ADDRESSES,
};

use super::*;

fn pod(name: &str, gateway: Option<&str>, mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "main", "image": "none"}]);
    let annotations = gateway.map(|gateway| json!({GATEWAY_ANNOTATION: gateway}));
    let metadata = json!({"name": name, "namespace": "default", "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

impl Cluster {
    /// Asks for each gateway, with the pod of the same name as evidence.
    fn request(&self, node: &str, gateways: &[&str]) -> Result<()> {
        let requests = gateways
            .iter()
            .map(|name| json!({"gateway": format!("default/{name}"), "podNamespace": "default", "podName": name}));
        self.report(node, json!({"worker": {"publicKey": KEY, "requests": requests.collect::<Vec<_>>()}}))
    }

    /// Waits until the node has exactly these grants, and returns their addresses.
    fn grants(&self, node: &str, gateways: &[&str]) -> Result<Vec<Ipv4Addr>> {
        let wanted: Vec<_> = gateways.iter().map(|name| format!("default/{name}")).collect();
        let node = self.until(&egress_path(node), |node| {
            items(&node["spec"]["grants"]).iter().map(|grant| &grant["gateway"]).eq(wanted.iter())
        })?;
        items(&node["spec"]["grants"])
            .iter()
            .map(|grant| Ok(serde_json::from_value(grant["address"].clone())?))
            .collect()
    }
}

#[test]
fn a_grant_needs_evidence_and_no_azure_and_its_address_is_never_reused() -> Result<()> {
    let cluster = Cluster::start(json!({}))?;
    let api = cluster.api();
    cluster.azure.on_request(|_, _| Some(mooring_azure_sim::Effect::Hang));
    let controller = cluster.replica("a")?;
    for (name, named, spec) in [
        ("a", Some(" A "), json!({"nodeName": "worker-0"})),
        ("b", Some("b"), json!({"nodeName": "worker-1"})),
        ("late", Some("late"), json!({"nodeName": "worker-0"})),
        ("plain", None, json!({"nodeName": "worker-0"})),
        ("other", Some("a"), json!({"nodeName": "worker-0"})),
    ] {
        let mut pod = pod(name, named, spec);
        pod["spec"]["nodeSelector"] = json!({NODE_READY_LABEL: "true"});
        api.apply(&pod)?;
    }
    ["a", "b", "plain", "other", "absent"].into_iter().try_for_each(|name| cluster.apply(name, json!({})).map(drop))?;
    cluster.until(&gateway_path("absent"), |gateway| gateway["status"].is_object())?;
    cluster.request("worker-1", &["b"])?;
    let b = cluster.grants("worker-1", &["b"])?;
    let bystander = api.get(&egress_path("worker-1"))?;

    // All are answered in one write, so the others have been refused when the last is granted.
    cluster.request("worker-0", &["b", "plain", "other", "absent", "late", "a"])?;
    let a = cluster.grants("worker-0", &["a"])?;
    cluster.apply("late", json!({}))?;
    let first = cluster.grants("worker-0", &["a", "late"])?;
    assert_eq!((first[0], &api.get(&egress_path("worker-1"))?), (a[0], &bystander));

    // A grant outlives its evidence and the controller, and ends with its request or its gateway.
    api.delete("/api/v1/namespaces/default/pods/a?gracePeriodSeconds=0")?;
    cluster.request("worker-0", &["a"])?;
    cluster.grants("worker-0", &["a"])?;
    drop(controller);
    let _controller = cluster.replica("a")?;
    cluster.request("worker-0", &["a", "late"])?;
    let second = cluster.grants("worker-0", &["a", "late"])?;
    assert_eq!(second[0], a[0]);
    let all = std::collections::BTreeSet::from([a[0], b[0], first[1], second[1]]);
    assert!(all.len() == 4 && all.iter().all(|address| GRANT_ADDRESSES.contains(address)), "{all:?}");
    api.delete(&gateway_path("a"))?;
    cluster.grants("worker-0", &["late"])?;

    // A pod cannot vouch for the gateway of another namespace, although it names one of the same name.
    let mut foreign = cluster.apply("b", json!({}))?;
    foreign["metadata"] = json!({"name": "b", "namespace": "kube-system"});
    api.apply(&foreign)?;
    cluster.until(&Api::path(&foreign)?, |gateway| gateway["status"].is_object())?;
    let request = json!({"gateway": "kube-system/b", "podNamespace": "default", "podName": "b"});
    cluster.report("worker-1", json!({"worker": {"requests": [request]}}))?;
    cluster.grants("worker-1", &[]).map(drop)
}

#[test]
fn annotated_pods_keep_to_chained_nodes_and_plain_pods_need_no_controller() -> Result<()> {
    let cluster = Cluster::start(json!({}))?;
    let api = cluster.api();
    // No pod backs the Service here, so the API server is sent to loopback.
    let listen = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/mooring-webhook";
    let mut webhooks = api.get(path)?["webhooks"].take();
    webhooks[0]["clientConfig"] = json!({"url": format!("https://{listen}/pods")});
    api.patch(path, &json!({"webhooks": webhooks}))?;
    let create = |gateway| {
        api.post(
            "/api/v1/namespaces/default/pods?dryRun=All",
            &pod("p", gateway, json!({"nodeSelector": {"disk": "ssd"}})),
        )
    };
    let down = || {
        wait_for("a refusal", PATIENCE, || {
            create(Some("gw")).err().filter(|error| error.to_string().contains("webhook")).context("accepted")
        })?;
        assert_eq!(create(None)?["spec"]["nodeSelector"], json!({"disk": "ssd"}));
        anyhow::Ok(())
    };
    down()?;

    // The replica that serves is not the leader, and has its certificate from the other.
    let _leader = cluster.replica("leader")?;
    let trusting =
        cluster.until(path, |configuration| configuration["webhooks"][0]["clientConfig"]["caBundle"].is_string())?;
    cluster.until(&egress_path("worker-0"), |_| true)?;
    let follower = cluster.spawn("follower", cluster.command("follower")?.args(["--listen", &listen.to_string()]))?;
    let bundle: ByteString = serde_json::from_value(trusting["webhooks"][0]["clientConfig"]["caBundle"].clone())?;
    let name = format!("mooring-webhook.{NAMESPACE}.svc");
    let client = reqwest::Client::builder().no_proxy().resolve(&name, listen);
    let client = client.tls_certs_only([reqwest::Certificate::from_pem(&bundle.0)?]).build()?;
    let ready =
        async || client.get(format!("https://{name}:{}/readyz", listen.port())).send().await?.error_for_status();
    wait_for("the follower", PATIENCE, || Ok(cluster.runtime.block_on(ready())?))?;

    // A certificate that someone puts in the Secret is taken up; this one is for the address above.
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let data = json!({"stringData": {"tls.crt": own.cert.pem(), "tls.key": own.signing_key.serialize_pem()}});
    api.patch(&format!("/api/v1/namespaces/{NAMESPACE}/secrets/mooring-webhook"), &data)?;
    let placed = wait_for("admission", PATIENCE, || create(Some("gw")))?;
    assert_eq!(placed["spec"]["nodeSelector"], json!({"disk": "ssd", NODE_READY_LABEL: "true"}));
    drop(follower);
    down()?;

    let node = "/api/v1/nodes/worker-0";
    let taints = [STARTUP_TAINT, "theirs"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
    api.patch(node, &json!({"spec": {"taints": taints}}))?;
    cluster.report("worker-0", json!({"chained": true}))?;
    cluster.until(node, |node| {
        node["metadata"]["labels"][NODE_READY_LABEL] == "true" && node["spec"]["taints"] == json!([taints[1]])
    })?;
    assert!(api.get("/api/v1/nodes/worker-1")?["metadata"]["labels"][NODE_READY_LABEL].is_null());
    cluster.report("worker-0", json!({"chained": false}))?;
    cluster.until(node, |node| node["metadata"]["labels"][NODE_READY_LABEL].is_null())?;
    Ok(())
}
