//! Prefixes, subnets, routes and the parts of a VM pool.

use std::time::Duration;

use mooring_azure_sim::{Azure, Egress, Pool, lab};
use serde_json::{Value, json};

use crate::client::*;

#[tokio::test(start_paused = true)]
async fn a_prefix_gets_its_range_late_and_never_another() {
    let (azure, id) = (Azure::lab(0, 0), prefix_id("a"));
    let range = || azure.get(&id).unwrap()["properties"]["ipPrefix"].take();
    let accepted = put(&azure, &id, &prefix_body(30)).await;
    assert_eq!((accepted.status, range()), (201, Value::Null));
    assert_eq!(put(&azure, &id, &prefix_body(30)).await.outcome(), (409, "AnotherOperationInProgress"));
    let early = set_body(&azure, &profile(&azure, &id));
    assert_eq!(put(&azure, SET, &early).await.outcome(), (400, "ReferencedResourceNotProvisioned"));
    wait(&azure, accepted).await;
    assert_eq!(range(), "198.18.0.4/30");
    assert_eq!(put(&azure, &id, &prefix_body(29)).await.outcome(), (400, "PublicIpPrefixLengthCannotBeChanged"));

    wait(&azure, delete(&azure, &id).await).await;
    assert_eq!(delete(&azure, &id).await.status, 204);
    azure.put(&id, prefix_body(30)).unwrap();
    assert_eq!(range(), "198.18.0.8/30");
}

#[test]
fn prefixes_obey_the_limits_on_length_tags_and_quota() {
    let azure = Azure::lab(0, 0);
    let refusal = |length, tags: Value| {
        let mut body = prefix_body(length);
        body["tags"] = tags;
        azure.put(&prefix_id("a"), body).unwrap_err().code
    };
    assert_eq!(refusal(27, json!({})), "PublicIpPrefixLengthOutOfRange");
    assert_eq!(refusal(32, json!({})), "PublicIpPrefixLengthOutOfRange");
    assert_eq!(refusal(30, json!({"a/b": "c"})), "InvalidTagNameCharacters");
    assert_eq!(refusal(30, json!({"a": "c".repeat(257)})), "InvalidTagValueLength");
    assert_eq!(refusal(30, json!({"a": "1", "A": "2"})), "DuplicateTagKey");
    azure.configure(|behaviour| behaviour.public_address_quota = 5);
    azure.add_prefix(lab::GROUP, "first", 30).unwrap();
    assert_eq!(refusal(31, json!({})), "PublicIPCountLimitReached");
}

#[tokio::test(start_paused = true)]
async fn a_prefix_is_in_use_until_a_while_after_its_last_user_left() {
    let (azure, prefix, _) = wired(30);
    for user in [instance(0), SET.to_owned(), instance(1)] {
        tokio::time::sleep(Duration::from_secs(60)).await;
        assert_eq!(delete(&azure, &prefix).await.outcome(), (400, "InUsePublicIpPrefixCannotBeDeleted"));
        azure.strip(&user).unwrap();
    }
    assert_eq!(delete(&azure, &prefix).await.outcome(), (400, "InUsePublicIpPrefixCannotBeDeleted"));
    tokio::time::sleep(Duration::from_secs(20)).await;
    assert_eq!(delete(&azure, &prefix).await.status, 202);
}

#[test]
fn a_backend_pool_in_use_cannot_be_removed() {
    let azure = Azure::lab(1, 0);
    let balancer = lab::id(lab::NODE_GROUP, "Microsoft.Network/loadBalancers/kubernetes");
    let empty = || azure.edit(&balancer, |balancer| balancer["properties"]["backendAddressPools"] = json!([]));
    assert_eq!(empty().unwrap_err().code, "LoadBalancerBackendAddressPoolInUseByVirtualMachineScaleSet");
    azure.delete(SET).unwrap();
    azure.delete(lab::WORKER_SCALE_SET_ID).unwrap();
    assert_eq!(empty().unwrap()["properties"]["backendAddressPools"], json!([]));
}

#[test]
fn a_deleted_group_takes_its_prefix_from_its_users() {
    let (azure, prefix, _) = wired(30);
    azure.delete(&lab::group_id(lab::GROUP)).unwrap();
    assert_eq!(azure.request("GET", &prefix, Value::Null).body["error"]["code"], "ResourceGroupNotFound");
    assert_eq!(machine(&azure, "gateway-0").secondaries[0].egress, Egress::Ordinary);
}

#[test]
fn a_small_subnet_fills_up() {
    let azure = Azure::lab(0, 0);
    let subnet = azure.add_subnet("small", "10.225.0.0/29").unwrap();
    let set = azure.add_pool(&Pool { subnet, ..Pool::scale_set("tiny", 3) }).unwrap();
    assert_eq!(machine(&azure, "tiny-2").primary.to_string(), "10.225.0.6");
    assert_eq!(azure.scale(&set, 4).unwrap_err().code, "SubnetIsFull");
}

#[test]
fn routes_and_nat_gateways_win_over_a_public_address() {
    let (azure, ..) = wired(30);
    let secondary = || machine(&azure, "gateway-0").secondaries.remove(0);
    let public = secondary().public.unwrap();
    azure.configure(|behaviour| behaviour.bgp_default_route = true);
    assert_eq!(secondary().egress.source(), Some(lab::ORDINARY_EGRESS));
    azure.add_default_route(lab::SUBNET_ID, "Internet").unwrap();
    assert_eq!(secondary().egress, Egress::Public(public));
    let nat = azure.add_nat_gateway(lab::SUBNET_ID).unwrap();
    assert_eq!(secondary().egress, Egress::NatGateway(nat));
    azure.add_default_route(lab::SUBNET_ID, "VirtualAppliance").unwrap();
    assert_eq!(secondary().egress, Egress::Appliance([10, 239, 0, 4].into()));
    azure.add_default_route(lab::SUBNET_ID, "None").unwrap();
    assert_eq!((secondary().egress, secondary().public), (Egress::Dropped, Some(public)));
}

fn vm_pool() -> (Azure, Pool) {
    let (azure, pool) = (Azure::lab(0, 0), Pool { spare_nics: 1, ..Pool::virtual_machines("vms", 1) });
    azure.add_pool(&pool).unwrap();
    (azure, pool)
}

fn nic(number: u32) -> String {
    Pool::virtual_machines("vms", 0).nic_id(number)
}

/// A NIC as read, with one more ipConfiguration.
fn extended(azure: &Azure, number: u32, mut properties: Value) -> Value {
    let mut body = azure.get(&nic(number)).unwrap();
    properties["subnet"] = json!({"id": lab::SUBNET_ID});
    body["properties"]["ipConfigurations"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "egress", "properties": properties}));
    body
}

#[tokio::test(start_paused = true)]
async fn a_vm_pools_public_address_outlives_its_configuration() {
    let (azure, pool) = vm_pool();
    let (prefix, mut zonal) = (prefix_id("zonal"), prefix_body(31));
    zonal["zones"] = json!(["1"]);
    azure.put(&prefix, zonal).unwrap();
    let address = |name: &str| lab::id(lab::GROUP, &format!("Microsoft.Network/publicIPAddresses/{name}"));
    let properties = json!({"publicIPAllocationMethod": "Static", "publicIPPrefix": {"id": prefix}});
    let body = json!({"location": "eastus", "sku": {"name": "Standard"}, "properties": properties});
    for name in ["a", "b"] {
        assert_eq!(azure.put(&address(name), body.clone()).unwrap()["zones"], json!(["1"]));
    }
    assert_eq!(put(&azure, &address("c"), &body).await.outcome(), (400, "PublicIpPrefixOutOfIpAddressesForPublicIp"));
    assert_eq!(put(&azure, &address("a"), &body).await.outcome(), (400, "ResourceAvailabilityZonesCannotBeModified"));

    let using = |number| extended(&azure, number, json!({"publicIPAddress": {"id": address("a")}}));
    assert_eq!(put(&azure, &nic(1), &using(1)).await.status, 200);
    assert_eq!(put(&azure, &nic(0), &using(0)).await.outcome(), (400, "PublicIPAddressInUse"));
    assert_eq!(names(&azure), ["vms-0"], "a spare NIC is no machine");
    let vm = azure.add_virtual_machine(&pool, 1).unwrap();
    assert_eq!(azure.get(&nic(1)).unwrap()["properties"]["virtualMachine"]["id"], vm);
    assert_eq!(machine(&azure, "vms-1").secondaries[0].egress, Egress::Public([198, 18, 0, 2].into()));

    assert_eq!(delete(&azure, &address("a")).await.outcome(), (400, "PublicIPAddressCannotBeDeleted"));
    azure.strip(&nic(1)).unwrap();
    azure.delete(&address("b")).unwrap();
    assert_eq!(azure.delete(&prefix).unwrap_err().code, "InUsePublicIpPrefixCannotBeDeleted");
    azure.delete(&address("a")).unwrap();
    azure.delete(&prefix).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_static_private_address_must_be_free_and_usable() {
    let (azure, _) = vm_pool();
    let cases = [
        ("10.9.0.9", "PrivateIPAddressNotInSubnet"),
        ("10.224.0.3", "PrivateIPAddressInReservedRange"),
        ("10.224.0.5", "PrivateIPAddressInUse"),
        ("10.224.9.9", ""),
    ];
    for (address, code) in cases {
        let body = extended(&azure, 0, json!({"privateIPAllocationMethod": "Static", "privateIPAddress": address}));
        assert_eq!(put(&azure, &nic(0), &body).await.outcome().1, code);
    }
    azure.edit(&nic(0), |_| ()).unwrap();
    assert_eq!(machine(&azure, "vms-0").secondaries[0].private.to_string(), "10.224.9.9");
}

#[tokio::test(start_paused = true)]
async fn a_write_replaces_a_nic_and_may_ignore_its_etag() {
    let (azure, _) = vm_pool();
    let mut body = extended(&azure, 0, json!({}));
    body["tags"].take();
    assert_eq!(send(&azure, "PUT", &nic(0), Some("stale"), &body).await.status, 412);
    azure.configure(|it| (it.nic_honours_if_match, it.nic_writes_finish_at_once) = (false, false));
    let accepted = send(&azure, "PUT", &nic(0), Some("stale"), &body).await;
    assert_eq!(machine(&azure, "vms-0").secondaries, []);
    wait(&azure, accepted).await;
    assert_eq!(machine(&azure, "vms-0").secondaries.len(), 1);
    assert_eq!(azure.get(&nic(0)).unwrap()["tags"], Value::Null);
}
