//! The validator, and the simulator's answers under it.

use mooring_azure_sim::{Pool, Specification, lab};
use serde_json::json;

use crate::client::*;

#[test]
fn the_validator_passes_good_bodies_and_names_each_mistake() {
    let Some(specification) = Specification::find() else { return };
    let (azure, prefix, profile) = world(30);
    let validate = |path: &str, body| specification.validate("PUT", path, &body);
    assert_eq!(validate(SET, set_body(&azure, &profile)), Ok(()));
    assert_eq!(validate(&instance(0), instance_body(&profile)), Ok(()));
    assert_eq!(validate(&prefix, prefix_body(30)), Ok(()));
    assert_eq!(specification.validate("GET", SET, &json!(null)), Ok(()));

    let cases = [
        (SET, json!({}), "/location: is required"),
        (SET, json!({"location": "eastus", "sku": {"capacity": "2"}}), "/sku/capacity: is not of type integer"),
        (&instance(0), json!({"sku": {}}), "/sku: is read-only"),
        (&prefix, json!({"properties": {"prefixlength": 30}}), "/properties/prefixlength: is unknown"),
        (&prefix, json!({"sku": {"name": "Basic"}}), r#"/sku/name: "Basic" is not one of ["Standard"]"#),
        (&prefix, json!({"tags": {"a": 1}}), "/tags/a: is not of type string"),
        (&prefix, json!({"zones": [1]}), "/zones/0: is not of type string"),
    ];
    for (path, body, mistake) in cases {
        assert_eq!(validate(path, body), Err(vec![mistake.to_owned()]));
    }
    assert!(specification.validate("PATCH", &instance(0), &json!({})).unwrap_err()[0].contains("no operation"));
}

#[tokio::test(start_paused = true)]
async fn the_simulators_answers_fit_the_specification() {
    let Some(specification) = Specification::find() else { return };
    let (azure, ..) = wired(30);
    azure.add_pool(&Pool { windows: true, ..Pool::virtual_machines("vms", 1) }).unwrap();
    azure.add_nat_gateway(lab::SUBNET_ID).unwrap();
    azure.add_default_route(lab::SUBNET_ID, "VirtualAppliance").unwrap();
    let compute = ["virtualMachineScaleSets", "virtualMachines"].map(|name| format!("Compute/{name}"));
    let network =
        ["networkInterfaces", "publicIPPrefixes", "publicIPAddresses", "virtualNetworks", "routeTables", "natGateways"];
    let types = compute.into_iter().chain(network.map(|name| format!("Network/{name}")));
    let lists = types.map(|name| format!("/subscriptions/{}/providers/Microsoft.{name}", lab::SUBSCRIPTION));
    let nested = ["virtualMachines", "networkInterfaces", "publicipaddresses"].map(|name| format!("{SET}/{name}"));
    for path in lists.chain(nested) {
        let body = get(&azure, &path).await.body;
        assert!(body["value"][0].is_object(), "{path}");
        assert_eq!(specification.validate_answer(&path, &body), Ok(()), "{path}");
    }
}
