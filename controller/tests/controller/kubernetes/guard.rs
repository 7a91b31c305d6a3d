//! The pod that holds a gateway node's eviction.

use super::*;

#[test]
fn each_gateway_node_has_a_guard_that_ends_when_the_flows_have() -> Result<()> {
    let cluster = Cluster::start(json!({"gatewayControllerManager": {"drainTimeoutSeconds": 77}}))?;
    let api = cluster.api();
    api.patch("/api/v1/nodes/gateway-0", &json!({"spec": {"unschedulable": true}}))?;
    let _controller = cluster.replica("a")?;
    let pods = cluster.until(&format!("/api/v1/namespaces/{NAMESPACE}/pods"), |pods| pods["items"][0].is_object())?;
    let [pod] = items(&pods["items"]) else { panic!("a cordoned node or a worker has a guard: {pods}") };
    assert_eq!(
        (&pod["spec"]["nodeName"], &pod["spec"]["terminationGracePeriodSeconds"]),
        (&json!("gateway-1"), &json!(77))
    );
    assert_eq!(pod["metadata"]["ownerReferences"][0]["controller"], true);

    cluster.apply("gw", json!({}))?;
    cluster.serve(1)?;
    let stop = |node: &str| {
        let mut command = cluster.program("mooring-guard", node)?;
        let guard = cluster.spawn(node, command.env("NODE_NAME", node).arg("guard"))?;
        guard.until_logged("guarding")?;
        guard.terminate().map(|()| guard)
    };
    let (mut draining, mut serving) = (stop("gateway-0")?, stop("gateway-1")?);
    serving.until_ended().context("a node that is not draining has nothing to wait for")?;
    draining.until_logged("waiting for the flows")?;
    assert!(draining.process.try_wait()?.is_none());

    let mut idle = api.get(&egress_path("gateway-0"))?["status"].take();
    idle["gateway"]["serving"][0]["flows"] = 0.into();
    cluster.report("gateway-0", idle)?;
    draining.until_ended()
}
