//! Every wait and failure names its cause, the resource and what to do, and passes when the cause does.

use mooring_azure_sim::Policy;
use mooring_controller::world::Discovered;

use super::*;

async fn stalls(rig: &mut Rig, spec: Value, reason: &str, parts: &[&str]) {
    rig.apply("gw", spec);
    assert_says(&rig.until_reason("gw", reason).await, parts);
    assert!(rig.is("gw", "Stalled") && !rig.is("gw", "Reconciling"), "{reason}");
}

#[tokio::test(start_paused = true)]
async fn a_missing_pool_lists_those_that_exist() {
    let mut rig = Rig::lab(2);
    rig.azure.add_pool(&Pool::scale_set("empty", 0)).unwrap();
    stalls(
        &mut rig,
        json!({"gatewayNodepoolName": "typo"}),
        "PoolNotFound",
        &["typo", lab::SCALE_SET, "workers", "empty"],
    )
    .await;
    rig.delete("gw");
    rig.converge().await;
}

#[tokio::test(start_paused = true)]
async fn two_pools_of_one_name_are_not_guessed_between() {
    let mut rig = Rig::lab(2);
    rig.azure.add_pool(&Pool { group: lab::GROUP.into(), ..Pool::scale_set(lab::POOL, 1) }).unwrap();
    stalls(&mut rig, json!({}), "PoolAmbiguous", &[lab::NODE_GROUP, "vmssResourceGroup"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_wait_says_for_what() {
    let mut rig = Rig::lab(2);
    rig.apply("gw", json!({}));
    for resource in ["/publicIPPrefixes/mooring-default-gw".into(), format!("update {SET}"), instance(0)] {
        rig.until(60, |rig| {
            rig.trouble("gw")
                .is_some_and(|(reason, message)| reason == "WaitingForAzure" && message.contains(&resource))
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn refusals_of_access() {
    let mut rig = Rig::lab(2);
    let subscription = format!("/subscriptions/{}", lab::SUBSCRIPTION);
    let action = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/write";
    rig.azure.forbid(Policy {
        name: "needs-owner".into(),
        resource_type: "Microsoft.Network/publicIPPrefixes".into(),
        unless_tag: Some("owner".into()),
    });
    stalls(&mut rig, json!({}), "PolicyRefused", &["needs-owner", "publicIPPrefixes/mooring-", "spec.tags"]).await;
    rig.azure.deny(&lab::group_id(lab::NODE_GROUP));
    stalls(&mut rig, json!({"tags": {"owner": "me"}}), "DenyAssignment", &[lab::NODE_GROUP, "lockdown"]).await;
    rig.azure.clear_access();
    rig.azure.assign_role(&json!({"actions": ["*"], "notActions": [action]}), &[&subscription]).unwrap();
    stalls(&mut rig, json!({}), "PermissionMissing", &[action, &format!("scope '{SET}")]).await;
    rig.azure.clear_access();
    rig.converge().await;
}

#[tokio::test(start_paused = true)]
async fn a_full_quota_or_subnet() {
    let azure = Azure::lab(1, 0);
    // Azure keeps five of the eight addresses, and the machines have two.
    let subnet = azure.add_subnet("tiny", "10.225.0.0/29").unwrap();
    azure.add_pool(&Pool { subnet, ..Pool::scale_set("tiny", 2) }).unwrap();
    azure.configure(|behaviour| behaviour.public_address_quota = 1);
    let (mut rig, spec) = (Rig::on(&azure, &["tiny"], json!({})), json!({"gatewayNodepoolName": "tiny"}));
    stalls(&mut rig, spec.clone(), "QuotaExceeded", &["publicIPPrefixes/mooring-", "quota"]).await;
    azure.configure(|behaviour| behaviour.public_address_quota = 10);
    stalls(&mut rig, spec, "SubnetFull", &["aks-tiny", "subnet"]).await;
    rig.until(60, |rig| rig.is("gw", "Ready") && rig.senders("gw").len() == 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_users_prefix_that_is_missing_elsewhere_or_too_small() {
    let mut rig = Rig::lab(3);
    let id = lab::id(lab::GROUP, "Microsoft.Network/publicIPPrefixes/far");
    stalls(&mut rig, json!({"publicIpPrefixId": id}), "PrefixNotFound", &[&id]).await;
    rig.azure
        .put(&id, json!({"location": "westus", "sku": {"name": "Standard"}, "properties": {"prefixLength": 30}}))
        .unwrap();
    stalls(&mut rig, json!({"publicIpPrefixId": id}), "PrefixUnusable", &[&id, "westus", "eastus"]).await;
    assert_eq!(writes(&rig.azure), [""; 0]);
    let small = rig.azure.add_prefix(lab::GROUP, "small", 31).unwrap();
    stalls(&mut rig, json!({"publicIpPrefixId": small}), "PrefixTooSmall", &[&small, "gateway-2"]).await;
    rig.until(60, |rig| rig.is("gw", "Ready") && rig.senders("gw").len() == 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_group_for_the_prefix_that_does_not_exist() {
    stalls(
        &mut Rig::lab(2),
        json!({"publicIpPrefixResourceGroup": "none"}),
        "AzureRefused",
        &["/none/", "create the resource group"],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_where_the_subnet_would_replace_the_address() {
    for (cause, later) in
        [("NAT gateway", false), ("NAT gateway", true), ("VirtualAppliance", false), ("VirtualAppliance", true)]
    {
        let mut rig = Rig::lab(2);
        rig.apply("private", json!({"provisionPublicIps": false}));
        if later {
            rig.apply("gw", json!({}));
            rig.converge().await;
            rig.strict = false;
        }
        match cause {
            "NAT gateway" => drop(rig.azure.add_nat_gateway(lab::SUBNET_ID).unwrap()),
            hop => rig.azure.add_default_route(lab::SUBNET_ID, hop).unwrap(),
        }
        stalls(&mut rig, json!({}), "EgressOverridden", &[cause, "subnets/nodes"]).await;
        rig.until(30, |rig| rig.is_done("private") && !rig.is("gw", "Ready")).await;
        assert!(rig.egress.values().flat_map(|node| &node.spec.addresses).all(|address| address.public_ip.is_none()));
    }
    let mut rig = Rig::lab(2);
    rig.azure.add_default_route(lab::SUBNET_ID, "Internet").unwrap();
    rig.apply("gw", json!({}));
    rig.converge().await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_the_echo_url_sees_at_another_address() {
    let mut rig = Rig::lab(2);
    rig.refusing = ["gateway-0".into(), "gateway-1".into()].into();
    stalls(&mut rig, json!({}), "EchoMismatch", &["192.0.2.1", "gateway-0", "BGP"]).await;
    assert!(!rig.is("gw", "Ready"));
    rig.refusing.pop_first();
    rig.until(5, |rig| rig.is("gw", "Ready") && rig.is("gw", "Degraded")).await;
}

#[tokio::test(start_paused = true)]
async fn the_clusters_ranges_are_no_wider_than_they_are_and_are_asked_for_if_unknown() {
    let azure = Azure::lab(1, 2);
    azure.add_subnet("databases", "10.225.0.0/24").unwrap();
    let found = |pods: &[&str], witness: &str| Discovered {
        services: vec!["10.96.0.0/16".parse().unwrap()],
        pods: pods.iter().map(|range| range.parse().unwrap()).collect(),
        witness: witness.parse().ok(),
    };
    let mut rig = Rig::on(&azure, &[lab::POOL], json!({}));
    rig.tick().await;
    rig.world.set_discovered(found(&[], "192.168.0.9"));
    stalls(&mut rig, json!({}), "ClusterRangesUnknown", &["pod range", "exceptionCidrs"]).await;
    rig.run_for(60).await;
    assert!(rig.status("gw").cluster_cidrs.is_empty() && !rig.is("gw", "Ready"));

    let usual = ["10.96.0.0/16", "10.224.0.0/16", "10.244.0.0/23", "10.244.2.0/24"];
    rig.world.set_discovered(found(&["192.168.0.0/16"], "192.168.0.9"));
    rig.converge().await;
    assert_eq!(rig.status("gw").cluster_cidrs, [&usual[..], &["192.168.0.0/16"]].concat());

    rig.settings = serde_json::from_value(json!({"exceptionCidrs": [" 172.16.0.1/12", ""]})).unwrap();
    rig.restart();
    rig.tick().await;
    rig.world.set_discovered(found(&[], "192.168.0.9"));
    rig.run_for(2).await;
    assert!(rig.is_done("gw"));
    assert_eq!(rig.status("gw").cluster_cidrs, [&usual[..], &["172.16.0.0/12"]].concat());
}
