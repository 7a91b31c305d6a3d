//! Every kind of pool, and what its prefix's size follows from.

use super::*;

fn rig_of(pool: Pool) -> Rig {
    let azure = Azure::lab(1, 0);
    azure.add_group("elsewhere").unwrap();
    azure.configure(|behaviour| behaviour.null_fields = true);
    azure.add_pool(&pool).unwrap();
    Rig::on(&azure, &[&pool.name], json!({}))
}

/// The spec of a private gateway on the pool `vms`.
fn choosing(addresses: &[&str]) -> Value {
    json!({"gatewayNodepoolName": "vms", "provisionPublicIps": false, "privateIpAddresses": addresses})
}

#[tokio::test(start_paused = true)]
async fn the_size_is_the_users_prefix_then_the_spec_then_the_tag_then_the_pool_and_a_surge_node() {
    for (nodes, tag, spec, brought, expected) in [
        (2, Some(29), 31, Some(28), "/28"),
        (2, Some(29), 31, None, "/31"),
        (2, Some(29), 0, None, "/29"),
        (1, None, 0, None, "/31"),
        (3, None, 0, None, "/30"),
        (4, None, 0, None, "/29"),
    ] {
        let mut rig = rig_of(Pool { prefix_size: tag, ..Pool::scale_set("p", nodes) });
        let id = brought.map(|length| rig.azure.add_prefix("elsewhere", "mine", length).unwrap()).unwrap_or_default();
        rig.apply("gw", json!({"gatewayNodepoolName": "P", "publicIpPrefixSize": spec, "publicIpPrefixId": id}));
        rig.converge().await;
        assert_says(&rig.status("gw").egress_ip_prefix, &[expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn plain_pools_in_other_groups_with_the_longest_names_work() {
    let (pool, name) = ("twelveletter", format!("{}/{}", "n".repeat(63), "a.".repeat(126) + "z"));
    for kind in [Pool::scale_set(pool, 2), Pool::virtual_machines(pool, 2)] {
        let mut rig = rig_of(Pool { aks_tags: false, group: "elsewhere".into(), ..kind });
        rig.apply(&name, json!({"gatewayNodepoolName": pool}));
        rig.apply("private", json!({"gatewayNodepoolName": pool, "provisionPublicIps": false}));
        rig.converge().await;
        assert_eq!((rig.senders(&name).len(), rig.senders("private").len()), (2, 2));
        let status = rig.status("private");
        assert_eq!(
            status.egress_ip_prefix,
            format!("{},{}", status.addresses[0].private_ip, status.addresses[1].private_ip)
        );
        assert_eq!(
            (status.private_addresses_stable, status.pool.unwrap().resource_group.to_lowercase()),
            (Some(false), "elsewhere".into())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_scale_set_is_found_by_name_with_or_without_its_group() {
    let mut rig = Rig::lab(2);
    rig.apply("a", json!({"gatewayVmssProfile": {"vmssName": lab::SCALE_SET.to_uppercase()}}));
    rig.apply("b", json!({"gatewayVmssProfile": {"vmssName": lab::SCALE_SET, "vmssResourceGroup": lab::NODE_GROUP}}));
    rig.converge().await;
    assert_eq!(rig.status("a").pool.unwrap().id, SET);
    rig.apply("c", json!({"gatewayVmssProfile": {"vmssName": lab::SCALE_SET, "vmssResourceGroup": lab::GROUP}}));
    rig.until_reason("c", "PoolNotFound").await;
}

#[tokio::test(start_paused = true)]
async fn chosen_private_addresses_outlast_their_machines() {
    let pool = Pool { spare_nics: 1, ..Pool::virtual_machines("vms", 2) };
    let mut rig = rig_of(pool.clone());
    rig.apply("gw", choosing(&["10.224.9.1"]));
    assert_says(&rig.until_reason("gw", "AddressesExhausted").await, &["privateIpAddresses", "vms-1"]);
    rig.apply("gw", choosing(&["10.224.9.1", " 10.224.9.2"]));
    rig.converge().await;
    assert_eq!(
        (rig.status("gw").egress_ip_prefix.as_str(), rig.status("gw").private_addresses_stable),
        ("10.224.9.1,10.224.9.2", Some(true))
    );

    // AKS replaces a machine by starting another on the spare interface.
    rig.azure.add_virtual_machine(&pool, 2).unwrap();
    rig.azure.delete(&lab::id(lab::NODE_GROUP, "Microsoft.Compute/virtualMachines/aks-vms-vm0")).unwrap();
    rig.until(60, |rig| rig.senders("gw") == ["vms-1", "vms-2"] && rig.is_done("gw")).await;
    assert_eq!(rig.status("gw").egress_ip_prefix, "10.224.9.1,10.224.9.2");
}

#[tokio::test(start_paused = true)]
async fn a_choice_of_private_addresses_that_drops_a_published_one_changes_nothing() {
    let mut rig = rig_of(Pool::virtual_machines("vms", 2));
    rig.apply("gw", choosing(&[]));
    rig.converge().await;
    let published = rig.status("gw").egress_ip_prefix;
    let (first, second) = published.split_once(',').unwrap();
    rig.azure.clear_log();
    rig.apply("gw", choosing(&[first, "10.224.9.1"]));
    assert_says(&rig.until_reason("gw", "InvalidSpec").await, &[second, "on purpose"]);
    rig.run_for(60).await;
    assert!(rig.is("gw", "Ready") && rig.senders("gw").len() == 2);
    rig.apply("gw", choosing(&["10.224.9.1", second, first]));
    rig.converge().await;
    assert_eq!((rig.status("gw").egress_ip_prefix, writes(&rig.azure)), (published, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_zonal_prefix_serves_machines_first_and_spare_interfaces_with_the_rest() {
    let mut rig = rig_of(Pool { spare_nics: 3, ..Pool::virtual_machines("vms", 2) });
    let id = lab::id("elsewhere", "Microsoft.Network/publicIPPrefixes/zonal");
    let prefix = json!({
        "location": lab::LOCATION,
        "zones": ["1", "2", "3"],
        "sku": {"name": "Standard"},
        "properties": {"prefixLength": 30},
    });
    rig.azure.put(&id, prefix).unwrap();
    rig.apply("gw", json!({"gatewayNodepoolName": "vms", "publicIpPrefixId": id}));
    rig.converge().await;
    assert_eq!((rig.senders("gw").len(), rig.status("gw").addresses.len()), (2, 4));
    rig.delete("gw");
    rig.converge().await;
    assert!(public_addresses(&rig.azure).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_scale_set_cannot_have_chosen_addresses() {
    let mut rig = Rig::lab(2);
    rig.apply("gw", json!({"provisionPublicIps": false, "privateIpAddresses": ["10.224.9.1"]}));
    assert_says(&rig.until_reason("gw", "InvalidSpec").await, &["spec.privateIpAddresses", "virtual machines"]);
}

#[tokio::test(start_paused = true)]
async fn only_marked_linux_pools_of_this_cluster_are_written() {
    let azure = Azure::lab(1, 2);
    azure.add_pool(&Pool { windows: true, ..Pool::scale_set("win", 1) }).unwrap();
    azure.add_pool(&Pool { windows: true, ..Pool::scale_set("win0", 0) }).unwrap();
    let mut rig = Rig::on(&azure, &["win"], json!({}));
    // The lab's gateway pool has AKS's tags, but its nodes are some other cluster's.
    for (pool, reason) in [
        ("win", "WindowsPool"),
        ("win0", "WindowsPool"),
        (lab::WORKER_POOL, "PoolNotMarked"),
        (lab::POOL, "PoolNotMarked"),
    ] {
        rig.apply(pool, json!({"gatewayNodepoolName": pool}));
        assert_says(&rig.until_reason(pool, reason).await, &[pool]);
    }
    rig.run_for(60).await;
    assert_eq!((writes(&azure), rig.egress.keys().collect::<Vec<_>>()), (vec![], vec![&"worker-0".to_owned()]));
}

#[tokio::test(start_paused = true)]
async fn a_scale_set_is_found_by_its_tag_where_no_label_names_it() {
    let mut rig = Rig::lab(2);
    rig.azure.edit(SET, |set| set["tags"]["aks-managed-poolName"] = "Alias".into()).unwrap();
    rig.pools.insert("Alias".into(), true);
    rig.labelled = false;
    rig.apply("gw", json!({"gatewayNodepoolName": "alias"}));
    rig.converge().await;
    assert_eq!(rig.senders("gw").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_gateway_past_a_pools_limit_is_refused_and_the_others_serve() {
    let mut rig = Rig::lab(1);
    (0..=255).for_each(|number| rig.apply(&format!("gw{number}"), json!({"provisionPublicIps": false})));
    assert_says(&rig.until_reason("gw255", "QuotaExceeded").await, &["255 gateways"]);
    rig.until(60, |rig| (0..255).all(|number| rig.is_done(&format!("gw{number}")))).await;
}
