//! A gateway's life as the API server shows it.

use super::*;

#[test]
fn a_gateway_becomes_ready_survives_a_restart_and_says_what_it_retains() -> Result<()> {
    let cluster = Cluster::start(json!({"config": {"echoUrl": " https://echo.test/ip "}}))?;
    let api = cluster.api();
    let controller = cluster.replica("a")?;
    cluster.apply("gw", json!({}))?;
    let waiting = cluster.until(&gateway_path("gw"), |gateway| gateway["status"]["addresses"][1].is_object())?;
    cluster.until_reason("gw", "WaitingForNodes")?;
    assert_eq!(condition(&waiting, "Reconciling")["status"], "True");
    cluster.serve(1)?;
    let ready = cluster.until(&gateway_path("gw"), |gateway| condition(gateway, "Reconciling")["status"] == "False")?;
    let status = &ready["status"];
    assert_eq!([&condition(&ready, "Ready")["status"], &condition(&ready, "Stalled")["status"]], ["True", "False"]);
    assert_eq!(status["observedGeneration"], ready["metadata"]["generation"]);
    assert!(status["pool"]["id"].as_str().context("no pool")?.eq_ignore_ascii_case(lab::SCALE_SET_ID));
    let prefix = status["prefix"]["id"].as_str().context("no prefix")?;
    assert_eq!(cluster.azure.get(prefix).context("no prefix")?["properties"]["ipPrefix"], status["egressIpPrefix"]);
    assert_eq!(status["clusterCidrs"], json!(["10.96.0.0/16", "10.224.0.0/16", "10.244.0.0/22", "fd00:10:96::/112"]));
    let (node, worker) = (api.get(&egress_path("gateway-0"))?, api.get(&egress_path("worker-0"))?);
    assert_eq!(node["metadata"]["labels"], json!({"egressgateway.kubernetes.azure.com/gateway": "true"}));
    assert_eq!(node["spec"]["echoUrl"], "https://echo.test/ip");
    assert_eq!((&worker["spec"], &worker["metadata"]["labels"]), (&json!({"zone": "eastus-1"}), &Value::Null));

    // The new process has done its work once it has acted on the cordon; nothing else may have changed by then.
    drop(controller);
    cluster.azure.clear_log();
    let _controller = cluster.replica("a")?;
    wait_for("Azure to be read", PATIENCE, || {
        cluster.azure.log().iter().find(|entry| entry.path.ends_with("publicIPPrefixes")).map(drop).context("not yet")
    })?;
    api.patch("/api/v1/nodes/gateway-1", &json!({"spec": {"unschedulable": true}}))?;
    cluster.until(&egress_path("gateway-1"), |node| node["spec"]["addresses"][0]["draining"] == true)?;
    assert_eq!(api.get(&egress_path("gateway-0"))?["metadata"]["generation"], node["metadata"]["generation"]);
    assert_eq!(api.get(&gateway_path("gw"))?["metadata"]["resourceVersion"], ready["metadata"]["resourceVersion"]);
    api.patch(
        "/api/v1/nodes/gateway-0",
        &json!({"metadata": {"annotations": {"egressgateway.kubernetes.azure.com/drain": ""}}}),
    )?;
    cluster.until(&egress_path("gateway-0"), |node| node["spec"]["addresses"][0]["draining"] == true)?;

    api.delete(&gateway_path("gw"))?;
    cluster.serve(0)?;
    let event = cluster.event("gw", "PrefixRetained")?;
    assert!(event.contains(&format!("kubectl mooring release {prefix}")), "{event}");
    assert!(api.find(&gateway_path("gw"))?.is_none() && cluster.azure.get(prefix).is_some());
    assert!(cluster.azure.machines().iter().all(|machine| machine.secondaries.is_empty()));
    Ok(())
}
