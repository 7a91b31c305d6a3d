//! Replacing the pool or the cluster keeps the prefix.

use super::*;

async fn two_pools(new: Pool, size: u8) -> Rig {
    let azure = Azure::lab(1, 2);
    azure.add_pool(&new).unwrap();
    let mut rig = Rig::on(&azure, &[lab::POOL, "new"], json!({}));
    rig.apply("gw", json!({"publicIpPrefixSize": size}));
    rig.converge().await;
    rig
}

fn draining(rig: &Rig) -> Vec<&str> {
    rig.egress
        .iter()
        .filter(|(_, node)| node.spec.addresses.iter().any(|each| each.draining))
        .map(|(name, _)| &**name)
        .collect()
}

async fn move_without_a_gap(rig: &mut Rig, pool: &str) {
    rig.apply("gw", json!({"gatewayNodepoolName": pool}));
    rig.until(1200, |rig| {
        assert!(!rig.senders("gw").is_empty() && rig.is("gw", "Ready"));
        rig.is_done("gw")
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn with_room_the_new_pool_serves_before_the_old_one_drains() {
    let mut rig = two_pools(Pool::scale_set("new", 2), 30).await;
    rig.flows = 3;
    rig.apply("gw", json!({"gatewayNodepoolName": "new"}));
    rig.until(60, |rig| !draining(rig).is_empty()).await;
    rig.restart();
    rig.run_for(200).await;
    assert_eq!((draining(&rig), rig.senders("gw").len()), (vec!["gateway-0", "gateway-1"], 4));
    assert_eq!(rig.trouble("gw").unwrap().0, "Moving");
    rig.flows = 0;
    rig.until(30, |rig| rig.is_done("gw")).await;
    assert_eq!((rig.senders("gw"), entry_names(&rig.azure, SET).len()), (vec!["new-0", "new-1"], 1));
}

#[tokio::test(start_paused = true)]
async fn a_full_prefix_moves_node_by_node_and_back_even_if_flows_never_end() {
    for new in [Pool::scale_set("new", 2), Pool::virtual_machines("new", 2)] {
        let mut rig = two_pools(new, 31).await;
        rig.flows = 1;
        rig.apply("gw", json!({"gatewayNodepoolName": "new"}));
        rig.run_for(200).await;
        assert_eq!((draining(&rig), rig.senders("gw").len()), (vec!["gateway-0"], 2));
        move_without_a_gap(&mut rig, "new").await;
        assert_eq!(rig.senders("gw"), ["new-0", "new-1"]);
        rig.flows = 0;
        move_without_a_gap(&mut rig, lab::POOL).await;
        assert_eq!((rig.senders("gw"), prefixes(&rig.azure).len()), (vec!["gateway-0", "gateway-1"], 1));
    }
}

#[tokio::test(start_paused = true)]
async fn the_old_pool_may_be_gone_already() {
    let mut rig = two_pools(Pool::scale_set("new", 2), 31).await;
    rig.azure.delete(SET).unwrap();
    rig.until_reason("gw", "PoolNotFound").await;
    rig.apply("gw", json!({"gatewayNodepoolName": "new"}));
    rig.converge().await;
    assert_eq!((rig.senders("gw"), rig.status("gw").previous_pools), (vec!["new-0", "new-1"], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_pool_made_again_under_its_name_is_followed() {
    let mut rig = serving(2, json!({"publicIpPrefixSize": 31})).await;
    rig.azure.delete(SET).unwrap();
    rig.azure.add_pool(&Pool { scale_set: Some("aks-gwpool-2-vmss".into()), ..Pool::scale_set(lab::POOL, 2) }).unwrap();
    rig.until(90, |rig| rig.senders("gw") == ["gwpool-0", "gwpool-1"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_mistyped_or_broken_new_pool_takes_nothing_from_the_old_one() {
    let mut rig = two_pools(Pool::scale_set("new", 2), 30).await;
    rig.azure.deny(&lab::id(lab::NODE_GROUP, "Microsoft.Compute/virtualMachineScaleSets/aks-new-24028985-vmss"));
    for (pool, reason) in [("nwe", "PoolNotFound"), ("new", "DenyAssignment")] {
        rig.apply("gw", json!({"gatewayNodepoolName": pool}));
        rig.until_reason("gw", reason).await;
        rig.run_for(120).await;
        assert!(
            rig.senders("gw") == ["gateway-0", "gateway-1"] && draining(&rig).is_empty() && rig.is("gw", "Stalled")
        );
    }
    move_without_a_gap(&mut rig, lab::POOL).await;
}

#[tokio::test(start_paused = true)]
async fn another_cluster_waits_for_the_prefix_takes_it_over_and_gives_it_back() {
    let azure = Azure::lab(1, 2);
    let green_set = azure.add_pool(&Pool::scale_set("green", 2)).unwrap();
    let (mut blue, mut green) =
        (Rig::on(&azure, &[lab::POOL], json!({})), Rig::on(&azure, &["green"], json!({"clusterId": "green"})));
    blue.apply("gw", json!({}));
    blue.converge().await;
    let (range, id) = (blue.status("gw").egress_ip_prefix, blue.prefix("gw"));

    green.apply("gw", json!({"gatewayNodepoolName": "green", "publicIpPrefixId": id, "reclaimPolicy": "Delete"}));
    assert_says(&green.until_reason("gw", "PrefixHeld").await, &[SET]);
    green.run_for(60).await;
    assert_eq!(entry_names(&azure, &green_set).len(), 1);
    blue.delete("gw");
    blue.converge().await;
    green.converge().await;
    assert_eq!(green.status("gw").egress_ip_prefix, range);

    blue.apply("gw", json!({}));
    assert_says(&blue.until_reason("gw", "PrefixHeld").await, &[&green_set]);
    green.delete("gw");
    green.converge().await;
    blue.converge().await;
    assert_eq!(blue.status("gw").egress_ip_prefix, range);
}
