//! The address stays: who gets a prefix, and who may delete one.

use super::*;

/// Deletes a gateway, and returns what its last event said.
async fn delete(rig: &mut Rig, name: &str) -> String {
    rig.delete(name);
    rig.converge().await;
    rig.farewells.pop().map(|farewell| farewell.to_string()).unwrap_or_default()
}

#[tokio::test(start_paused = true)]
async fn a_gateway_made_again_gets_its_prefix_back_also_in_a_rebuilt_cluster() {
    let mut rig = serving(2, json!({})).await;
    let (range, id) = (rig.status("gw").egress_ip_prefix, rig.prefix("gw"));
    assert_says(&delete(&mut rig, "gw").await, &["PrefixRetained", &range, &format!("kubectl mooring release {id}")]);

    // This one is deleted before it has published anything, but the prefix is not its own to throw away.
    rig.apply("gw", json!({}));
    rig.until(10, |rig| rig.status("gw").prefix.is_some()).await;
    assert_says(&delete(&mut rig, "gw").await, &["PrefixRetained"]);

    rig.apply("gw", json!({}));
    rig.converge().await;
    assert_eq!(rig.status("gw").egress_ip_prefix, range);

    rig.azure.delete(SET).unwrap();
    rig.azure.add_pool(&Pool::scale_set("rebuilt", 3)).unwrap();
    let mut rebuilt = Rig::on(&rig.azure, &["rebuilt"], json!({}));
    rebuilt.apply("gw", json!({"gatewayNodepoolName": "rebuilt"}));
    rebuilt.converge().await;
    assert_eq!(rebuilt.status("gw").egress_ip_prefix, range);
}

#[tokio::test(start_paused = true)]
async fn delete_takes_only_a_prefix_that_is_provably_this_clusters_and_that_nobody_names() {
    for case in ["ours", "brought", "untagged", "other cluster's", "named"] {
        let mut rig = Rig::lab(2);
        let brought = (case == "brought").then(|| rig.azure.add_prefix(lab::GROUP, "mine", 30).unwrap());
        rig.apply("gw", json!({"reclaimPolicy": "Delete", "publicIpPrefixId": brought.unwrap_or_default()}));
        rig.converge().await;
        let id = rig.prefix("gw");
        match case {
            "untagged" => drop(rig.azure.edit(&id, |prefix| prefix["tags"] = json!({})).unwrap()),
            "other cluster's" => {
                drop(rig.azure.edit(&id, |prefix| prefix["tags"]["mooring-cluster"] = "x".into()).unwrap())
            }
            "named" => rig.apply("heir", json!({"publicIpPrefixId": id})),
            _ => {}
        }
        assert_says(&delete(&mut rig, "gw").await, &[if case == "ours" { "PrefixDeleted" } else { "PrefixRetained" }]);
        assert_eq!(rig.azure.get(&id).is_none(), case == "ours", "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_prefix_that_was_never_published_is_not_left_behind() {
    let mut rig = Rig::lab(2);
    rig.azure.deny(SET);
    rig.apply("gw", json!({"publicIpPrefixSize": 31}));
    rig.until_reason("gw", "DenyAssignment").await;
    rig.apply("gw", json!({"publicIpPrefixSize": 29}));
    rig.until(60, |rig| rig.status("gw").prefix.is_some_and(|prefix| prefix.length == Some(29))).await;
    assert_eq!(prefixes(&rig.azure).len(), 1);
    assert_says(&delete(&mut rig, "gw").await, &["PrefixDeleted"]);
    assert!(prefixes(&rig.azure).is_empty());
}

#[tokio::test(start_paused = true)]
async fn tags_are_passed_on_and_foreign_ones_kept() {
    let mut rig = serving(2, json!({"tags": {"Team": "a"}})).await;
    rig.azure.edit(&rig.prefix("gw"), |prefix| prefix["tags"]["Owner"] = "them".into()).unwrap();
    rig.apply("gw", json!({"tags": {"team": "b", "cost": " 7 "}}));
    rig.converge().await;
    let tags = rig.azure.get(&rig.prefix("gw")).unwrap()["tags"].take();
    assert_eq!([&tags["Team"], &tags["Owner"], &tags["cost"], &tags["mooring-gateway"]], ["b", "them", " 7 ", "gw"]);
    assert!(tags["team"].is_null());
}

#[tokio::test(start_paused = true)]
async fn the_group_is_the_users_choice_and_one_that_dies_with_the_cluster_is_flagged() {
    let azure = Azure::lab(1, 2);
    azure.add_group("addresses").unwrap();
    let mut rig = Rig::on(&azure, &[lab::POOL], json!({"publicIpPrefixResourceGroup": " addresses "}));
    rig.apply("safe", json!({}));
    rig.apply("doomed", json!({"publicIpPrefixResourceGroup": lab::NODE_GROUP}));
    rig.converge().await;
    let safe = rig.status("safe").prefix.unwrap();
    assert!(
        safe.id.contains("/addresses/")
            && !safe.deleted_with_cluster
            && rig.status("doomed").prefix.unwrap().deleted_with_cluster
    );

    // Other defaults are for new gateways only.
    rig.settings = serde_json::from_value(json!({"clusterId": "renamed"})).unwrap();
    rig.restart();
    azure.clear_log();
    rig.run_for(60).await;
    assert_eq!((rig.prefix("safe"), writes(&azure)), (safe.id, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_retained_prefix_of_another_size_is_neither_replaced_nor_used() {
    let mut rig = serving(2, json!({})).await;
    delete(&mut rig, "gw").await;
    rig.azure.clear_log();
    rig.apply("gw", json!({"publicIpPrefixSize": 28}));
    assert_says(&rig.until_reason("gw", "PrefixSizeMismatch").await, &["/30", "remove publicIpPrefixSize"]);
    rig.run_for(60).await;
    assert_eq!(writes(&rig.azure), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn two_gateways_cannot_claim_one_prefix() {
    let mut rig = Rig::lab(2);
    let id = rig.azure.add_prefix(lab::GROUP, "mine", 28).unwrap();
    rig.apply("z/first", json!({"publicIpPrefixId": id}));
    rig.apply("a/second", json!({"publicIpPrefixId": id.to_uppercase()}));
    assert_says(&rig.until_reason("a/second", "PrefixClaimed").await, &["z/first"]);
    rig.until(60, |rig| rig.is_done("z/first")).await;
    assert!(rig.senders("a/second").is_empty() && entry_names(&rig.azure, SET).len() == 2);
    delete(&mut rig, "z/first").await;
    assert_eq!(rig.senders("a/second").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_retained_prefix_is_not_handed_to_another_namespace() {
    let mut rig = Rig::lab(2);
    rig.apply("shop/gw", json!({}));
    rig.converge().await;
    let id = rig.prefix("shop/gw");
    delete(&mut rig, "shop/gw").await;
    rig.apply("other/gw", json!({"publicIpPrefixId": id, "reclaimPolicy": "Delete"}));
    assert_says(&rig.until_reason("other/gw", "PrefixNotAllowed").await, &["namespace shop"]);
    rig.apply("shop/gw", json!({}));
    delete(&mut rig, "other/gw").await;
    assert_eq!(rig.prefix("shop/gw"), id);
    assert!(!writes(&rig.azure).iter().any(|write| write.starts_with("DELETE")));
}

#[tokio::test(start_paused = true)]
async fn an_administrator_restricts_which_prefixes_may_be_named() {
    let azure = Azure::lab(1, 2);
    let [listed, unlisted] = ["p", "p2"].map(|name| azure.add_prefix(lab::GROUP, name, 30).unwrap());
    let mut rig =
        Rig::on(&azure, &[lab::POOL], json!({"allowedPublicIpPrefixes": [{"scope": listed, "namespaces": ["shop"]}]}));
    rig.apply("other/early", json!({"publicIpPrefixId": listed}));
    rig.apply("shop/unlisted", json!({"publicIpPrefixId": unlisted}));
    rig.apply("shop/group", json!({"publicIpPrefixResourceGroup": lab::NETWORK_GROUP}));
    rig.apply("shop/listed", json!({"publicIpPrefixId": listed}));
    rig.apply("other/managed", json!({}));
    rig.until(60, |rig| rig.is_done("shop/listed") && rig.is_done("other/managed")).await;
    for name in ["other/early", "shop/unlisted", "shop/group"] {
        assert_says(&rig.until_reason(name, "PrefixNotAllowed").await, &["allowedPublicIpPrefixes"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_published_prefix_that_has_gone_is_not_silently_replaced() {
    let mut rig = serving(2, json!({})).await;
    rig.strict = false;
    for id in [SET, &instance(0), &instance(1)] {
        rig.azure.strip(id).unwrap();
    }
    rig.azure.erase(&rig.prefix("gw"));
    assert_says(&rig.until_reason("gw", "PrefixLost").await, &[&rig.prefix("gw"), "make it again"]);
    rig.run_for(60).await;
    assert!(prefixes(&rig.azure).is_empty() && !rig.is("gw", "Ready"));
    delete(&mut rig, "gw").await;
}

#[tokio::test(start_paused = true)]
async fn deletion_finishes_when_the_pool_or_its_group_has_gone() {
    for (gone, prefix_group) in [
        (SET.into(), lab::GROUP),
        (lab::group_id(lab::NODE_GROUP), lab::GROUP),
        (lab::group_id(lab::NODE_GROUP), lab::NODE_GROUP),
    ] {
        let mut rig = serving(2, json!({"reclaimPolicy": "Delete", "publicIpPrefixResourceGroup": prefix_group})).await;
        rig.azure.delete(&gone).unwrap();
        rig.restart();
        assert_says(&delete(&mut rig, "gw").await, &["PrefixDeleted"]);
        assert!(prefixes(&rig.azure).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_prefix_that_cannot_be_read_holds_up_only_a_deletion_that_is_to_take_it() {
    let mut rig = serving(2, json!({"reclaimPolicy": "Delete"})).await;
    assign(&rig.azure, &json!({"actions": ["*"]}), &[lab::NODE_GROUP, lab::NETWORK_GROUP]);
    rig.delete("gw");
    rig.run_for(120).await;
    assert_says(&rig.until_reason("gw", "PermissionMissing").await, &["publicIPPrefixes/read"]);
    rig.apply("gw", json!({"reclaimPolicy": "Retain"}));
    rig.converge().await;
    assert_eq!((rig.farewells[0].reason.name(), prefixes(&rig.azure).len()), ("PrefixRetained", 1));
}
