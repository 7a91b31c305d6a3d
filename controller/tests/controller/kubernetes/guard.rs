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
        let mut command = Command::new(env!("CARGO_BIN_EXE_mooring-controller"));
        command.env_clear().env("KUBECONFIG", cluster.kubeconfig("mooring-guard", node)?).env("NODE_NAME", node);
        let guard = cluster.spawn(node, command.arg("guard"))?;
        wait_for("the guard", PATIENCE, || guard.log().contains("guarding").then_some(()).context("not started"))?;
        signal(&guard.process, Signal::SIGTERM).map(|()| guard)
    };
    let ends =
        |guard: &mut Replica| wait_for("the guard's end", PATIENCE, || guard.process.try_wait()?.context("it runs"));
    let (mut draining, mut serving) = (stop("gateway-0")?, stop("gateway-1")?);
    assert!(ends(&mut serving)?.success(), "a node that is not draining has nothing to wait for");
    wait_for("the wait", PATIENCE, || {
        draining.log().contains("waiting for the flows").then_some(()).context("not yet")
    })?;
    assert!(draining.process.try_wait()?.is_none());

    let mut idle = api.get(&egress_path("gateway-0"))?["status"].take();
    idle["gateway"]["serving"][0]["flows"] = 0.into();
    cluster.report("gateway-0", idle)?;
    assert!(ends(&mut draining)?.success());
    Ok(())
}
