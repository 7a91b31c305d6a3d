//! Models, instances and their operations.

use mooring_azure_sim::{Azure, Egress, Overlap, lab};
use serde_json::{Value, json};

use crate::client::*;

#[test]
fn the_lab_has_its_fixed_names() {
    let azure = Azure::lab(2, 2);
    assert_eq!(names(&azure), ["worker-0", "worker-1", "gateway-0", "gateway-1"]);
    let gateway = machine(&azure, "gateway-1");
    assert_eq!(
        gateway.provider_id,
        "azure:///subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/mc_lab_lab_eastus/providers\
         /Microsoft.Compute/virtualMachineScaleSets/aks-gwpool-24028985-vmss/virtualMachines/1"
    );
    assert_eq!((gateway.primary.to_string(), gateway.zone), ("10.224.0.7".into(), Some("2".into())));
    assert_eq!(gateway.primary_egress.source(), Some(lab::ORDINARY_EGRESS));
    let tags = json!({"aks-managed-poolName": "gwpool", "aks-managed-gatewayIPPrefixSize": "30"});
    assert_eq!(azure.get(SET).unwrap()["tags"], tags);
    assert_eq!(azure.get(lab::WORKER_SCALE_SET_ID).unwrap()["tags"]["aks-managed-poolName"], lab::WORKER_POOL);
    assert!(azure.log().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_write_to_the_wrong_group_is_a_failed_create() {
    let (azure, _, profile) = world(30);
    let wrong = SET.replace(lab::NODE_GROUP, lab::GROUP);
    let mut body = set_body(&azure, &profile);
    assert_eq!(send(&azure, "PUT", &wrong, Some("\"1\""), &body).await.outcome(), (412, "PreconditionFailed"));
    assert_eq!(put(&azure, &wrong, &body).await.body["error"]["target"], "osProfile");
    body["sku"].take();
    let reply = put(&azure, &wrong, &body).await;
    assert_eq!(reply.outcome(), (400, "InvalidParameter"));
    assert_eq!(reply.body["error"]["message"], "Required parameter 'sku' is missing (null).");
    assert_eq!(azure.get(&wrong), None);
}

#[tokio::test(start_paused = true)]
async fn a_stale_capacity_deletes_nodes_unless_the_etag_stops_it() {
    for scaling_moves_etag in [true, false] {
        let (azure, _, profile) = world(30);
        azure.configure(|behaviour| behaviour.scaling_moves_etag = scaling_moves_etag);
        let (read, body) = (get(&azure, SET).await, set_body(&azure, &profile));
        azure.scale(SET, 3).unwrap();
        let reply = send(&azure, "PUT", SET, read.header("etag"), &body).await;
        azure.settle();
        assert_eq!(reply.status, if scaling_moves_etag { 412 } else { 200 });
        assert_eq!(names(&azure).contains(&"gateway-2".into()), scaling_moves_etag);
    }
}

#[tokio::test(start_paused = true)]
async fn a_sku_without_capacity_is_refused_or_keeps_the_size() {
    let (azure, _, profile) = world(30);
    let mut body = set_body(&azure, &profile);
    body["sku"]["capacity"].take();
    assert_eq!(put(&azure, SET, &body).await.outcome(), (400, "InvalidParameter"));
    azure.configure(|behaviour| behaviour.sku_needs_capacity = false);
    assert_eq!(put(&azure, SET, &body).await.body["sku"]["capacity"], 2);
}

#[tokio::test(start_paused = true)]
async fn a_model_reaches_only_new_and_reimaged_instances() {
    let (azure, _, profile) = world(30);
    assert_eq!(wait(&azure, put(&azure, SET, &set_body(&azure, &profile)).await).await["status"], "Succeeded");
    assert_eq!(azure.get(SET).unwrap()["tags"]["aks-managed-poolName"], "gwpool", "the write merges");
    assert_eq!(azure.get(&instance(0)).unwrap()["properties"]["latestModelApplied"], false);

    azure.scale(SET, 3).unwrap();
    azure.reimage(&instance(1)).unwrap();
    let counts = ["gateway-0", "gateway-1", "gateway-2"].map(|name| machine(&azure, name).secondaries.len());
    assert_eq!(counts, [0, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn an_address_shows_at_once_and_works_when_the_operation_ends() {
    let (azure, prefix, profile) = world(30);
    let mut wiring = azure.wiring();
    let started = tokio::time::Instant::now();
    azure.configure(|behaviour| behaviour.speed = 5.0);
    assert_eq!(
        put(&azure, &instance(0), &instance_body(&profile)).await.body["properties"]["provisioningState"],
        "Updating"
    );
    let shown = get(&azure, &format!("{SET}/publicipaddresses")).await.body["value"][0]["properties"].take();
    assert_eq!(shown["provisioningState"], "Updating");
    assert!(!wiring.has_changed().unwrap());

    wiring.changed().await.unwrap();
    assert_eq!(started.elapsed().as_secs(), 3);
    let address = shown["ipAddress"].as_str().unwrap().parse().unwrap();
    assert_eq!(machine(&azure, "gateway-0").secondaries[0].egress, Egress::Public(address));
    let prefix = azure.get(&prefix).unwrap()["properties"].take();
    assert!(prefix["ipPrefix"].as_str().unwrap().parse::<ipnet::Ipv4Net>().unwrap().contains(&address));
    assert!(prefix["publicIPAddresses"][0]["id"].as_str().unwrap().starts_with(&instance(0)));
}

#[tokio::test(start_paused = true)]
async fn a_full_prefix_fails_the_operation_and_spares_the_others() {
    let (azure, _, profile) = wired(31);
    let before = azure.machines();
    let error = azure.surge(SET, 0).unwrap_err();
    assert_eq!(error.code, "PublicIpPrefixOutOfIpAddressesForVMScaleSet");
    assert_eq!(azure.machines(), before);

    let status = wait(&azure, put(&azure, &instance(2), &instance_body(&profile)).await).await;
    assert_eq!((&status["status"], &status["error"]["code"]), (&json!("Failed"), &json!(error.code)));
    assert_eq!(azure.get(&instance(2)).unwrap()["properties"]["provisioningState"], "Failed");

    azure.delete(&instance(0)).unwrap();
    assert_eq!(wait(&azure, put(&azure, &instance(2), &instance_body(&profile)).await).await["status"], "Succeeded");
    assert_eq!(machine(&azure, "gateway-2").secondaries[0].public, before[1].secondaries[0].public);
}

#[test]
fn a_surge_replaces_an_instance_and_keeps_the_capacity() {
    let (azure, ..) = wired(30);
    azure.surge(SET, 0).unwrap();
    assert_eq!(names(&azure), ["worker-0", "gateway-1", "gateway-2"]);
    assert_eq!(azure.get(SET).unwrap()["sku"]["capacity"], 2);
}

#[test]
fn addresses_move_on_a_reimage_or_a_rewrite_only_under_the_switch() {
    for keeps in [true, false] {
        let (azure, _, mut profile) = wired(29);
        azure.configure(|behaviour| behaviour.keeps_addresses = keeps);
        let public = || machine(&azure, "gateway-0").secondaries[0].public;
        let first = public();
        azure.put(&instance(0), instance_body(&profile)).unwrap();
        assert_eq!(public(), first, "writing the same again is no rewrite");
        azure.reimage(&instance(0)).unwrap();
        let second = public();
        assert_eq!(second == first, keeps);
        let entry = &mut profile.pointer_mut(CONFIGURATIONS).unwrap()[1]["properties"];
        entry["publicIPAddressConfiguration"]["properties"]["idleTimeoutInMinutes"] = json!(9);
        azure.put(&instance(0), instance_body(&profile)).unwrap();
        assert_eq!(public() == second, keeps);
    }
}

#[tokio::test(start_paused = true)]
async fn bad_profiles_are_refused_and_change_nothing() {
    let (azure, _, profile) = world(30);
    let mut elsewhere = prefix_body(30);
    elsewhere["location"] = json!("westus");
    azure.put(&prefix_id("west"), elsewhere).unwrap();
    let public = "/1/properties/publicIPAddressConfiguration";
    let drawing = |name| json!({"name": "a", "properties": {"publicIPPrefix": {"id": prefix_id(name)}}});
    let cases = [
        ("/0/properties/primary", Value::Null, "NetworkInterfaceMustHaveOnePrimaryIpConfiguration"),
        ("/1/name", json!("IPCONFIG1"), "DuplicateResourceName"),
        ("/1/name", json!("x".repeat(81)), "InvalidResourceName"),
        ("/1/properties", json!("text"), "InvalidRequestContent"),
        ("/1/properties/subnet", Value::Null, "InvalidJsonReferenceWrongType"),
        (public, json!({"name": "a", "sku": {"name": "Standard"}}), "InvalidParameter"),
        (public, drawing("missing"), "InvalidResourceReference"),
        (public, drawing("west"), "InvalidResourceReference"),
    ];
    let before = azure.get(SET);
    for (pointer, value, code) in cases {
        let mut profile = profile.clone();
        *profile.pointer_mut(&format!("{CONFIGURATIONS}{pointer}")).unwrap() = value;
        assert_eq!(put(&azure, SET, &set_body(&azure, &profile)).await.outcome(), (400, code));
        assert_eq!(put(&azure, &instance(0), &instance_body(&profile)).await.outcome(), (400, code));
    }
    assert_eq!(azure.get(SET), before);
}

#[test]
fn a_prefix_may_need_a_load_balancer() {
    let (azure, _, mut profile) = world(30);
    azure.configure(|behaviour| behaviour.prefix_needs_load_balancer = true);
    azure.put(SET, set_body(&azure, &profile)).unwrap();
    profile.pointer_mut(CONFIGURATIONS).unwrap()[0]["properties"]["loadBalancerBackendAddressPools"] = json!([]);
    assert_eq!(azure.put(SET, set_body(&azure, &profile)).unwrap_err().code, "PublicIPAndLBSkuDoNotMatch");
}

#[tokio::test(start_paused = true)]
async fn patch_erases_the_prefix_and_the_whole_object_is_refused() {
    let (azure, _, profile) = wired(30);
    assert_eq!(put(&azure, SET, &azure.get(SET).unwrap()).await.outcome(), (403, "LinkedAuthorizationFailed"));
    let patched = send(&azure, "PATCH", SET, None, &set_body(&azure, &profile)).await;
    assert!(patched.body.to_string().contains("publicIPAddressConfiguration"));
    assert!(!patched.body.to_string().contains("publicIPPrefix"));
    assert_eq!(send(&azure, "PATCH", &instance(0), None, &json!({})).await.status, 405);
}

#[tokio::test(start_paused = true)]
async fn overlapping_writes_run_conflict_or_preempt() {
    let cases = [
        (Overlap::Allow, 200, "Succeeded"),
        (Overlap::Conflict, 409, "Succeeded"),
        (Overlap::Preempt, 200, "Canceled"),
    ];
    for (overlap, second, first) in cases {
        let (azure, _, profile) = world(30);
        azure.configure(|behaviour| behaviour.overlap = overlap);
        let accepted = put(&azure, &instance(0), &instance_body(&profile)).await;
        assert_eq!(put(&azure, &instance(1), &instance_body(&profile)).await.status, second);
        assert_eq!(wait(&azure, accepted).await["status"], first);
        assert_eq!(machine(&azure, "gateway-0").secondaries.is_empty(), first == "Canceled");
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_that_is_busy_or_going_refuses_writes() {
    let (azure, _, profile) = world(30);
    let body = set_body(&azure, &profile);
    put(&azure, SET, &body).await;
    assert_eq!(put(&azure, SET, &body).await.outcome(), (409, "Conflict"));
    azure.settle();
    assert_eq!(azure.request("DELETE", SET, Value::Null).status, 202);
    assert_eq!(put(&azure, &instance(0), &instance_body(&profile)).await.outcome(), (409, "OperationNotAllowed"));
    azure.settle();
    assert_eq!(names(&azure), ["worker-0"]);
    assert_eq!(get(&azure, &format!("{SET}/networkInterfaces")).await.outcome(), (404, "ParentResourceNotFound"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_instance_recovers_when_it_is_written_again() {
    let (azure, _, profile) = wired(30);
    azure.fail(&instance(0)).unwrap();
    let view = get(&azure, &format!("{}/instanceView", instance(0))).await.body;
    assert_eq!(view["statuses"][0]["code"], "ProvisioningState/failed/InternalExecutionError");
    wait(&azure, put(&azure, &instance(0), &instance_body(&profile)).await).await;
    assert_eq!(azure.get(&instance(0)).unwrap()["properties"]["provisioningState"], "Succeeded");
}

#[test]
fn an_upgrade_brings_the_model_to_old_instances() {
    let (azure, _, profile) = world(30);
    let counts = || ["gateway-0", "gateway-1"].map(|name| machine(&azure, name).secondaries.len());
    azure.put(SET, set_body(&azure, &profile)).unwrap();
    assert_eq!(azure.request("POST", &format!("{SET}/manualupgrade"), json!({"instanceIds": ["1"]})).status, 202);
    azure.settle();
    assert_eq!(counts(), [0, 1]);
    azure.edit(SET, |set| set["properties"]["upgradePolicy"]["mode"] = json!("Automatic")).unwrap();
    azure.strip(SET).unwrap();
    assert_eq!(counts(), [0, 0]);
}

#[test]
fn a_nic_holds_256_addresses() {
    let (azure, _, mut profile) = world(30);
    let mut write = |count: usize| {
        let all = profile.pointer_mut(CONFIGURATIONS).unwrap().as_array_mut().unwrap();
        let entry = |number| json!({"name": format!("c{number}"), "properties": {"subnet": {"id": lab::SUBNET_ID}}});
        all.extend((all.len()..count).map(entry));
        azure.put(&instance(0), instance_body(&profile))
    };
    write(256).unwrap();
    assert_eq!(write(257).unwrap_err().code, "IpConfigurationsPerNicLimitReached");
    assert_eq!(machine(&azure, "gateway-0").secondaries.len(), 255);
}
