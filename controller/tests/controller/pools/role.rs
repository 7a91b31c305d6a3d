//! The shipped roles are enough and no more, and what is sent under them fits Azure's specification.

use std::collections::BTreeSet;

use mooring_azure_sim::Specification;

use super::*;

async fn life_cycle(role: &str, pool: Pool, lists_are_filtered: bool) {
    let azure = Azure::lab(1, 0);
    azure.configure(|behaviour| behaviour.lists_are_filtered = lists_are_filtered);
    let security_group = lab::id(lab::NODE_GROUP, "Microsoft.Network/networkSecurityGroups/nodes");
    azure.put(&security_group, json!({"location": lab::LOCATION})).unwrap();
    azure.add_default_route(lab::SUBNET_ID, "Internet").unwrap();
    let backend_pool = Some(lab::OUTBOUND_POOL_ID.into());
    let chosen = if pool.scale_set.is_none() { vec!["10.224.9.1", "10.224.9.2"] } else { vec![] };
    azure.add_pool(&Pool { security_group: Some(security_group), backend_pool, ..pool }).unwrap();
    let role = shipped_role(role);
    assign(&azure, &role, &GROUPS);

    let mut rig = Rig::on(&azure, &["p"], json!({}));
    rig.apply("gw", json!({"gatewayNodepoolName": "p"}));
    rig.apply(
        "private",
        json!({"gatewayNodepoolName": "p", "provisionPublicIps": false, "privateIpAddresses": chosen}),
    );
    rig.converge().await;
    rig.apply("gw", json!({"gatewayNodepoolName": "p", "tags": {"a": "b"}, "reclaimPolicy": "Delete"}));
    rig.converge().await;
    ["gw", "private"].into_iter().for_each(|name| rig.delete(name));
    rig.converge().await;

    let granted: BTreeSet<_> =
        role["Actions"].as_array().unwrap().iter().map(|action| action.as_str().unwrap().to_lowercase()).collect();
    assert_eq!(azure.actions_used().iter().map(|action| action.to_lowercase()).collect::<BTreeSet<_>>(), granted);
    assert!(azure.log().iter().all(|entry| entry.status != 403));
    let Some(specification) = Specification::find() else { return };
    for entry in azure.log().iter().filter(|entry| entry.method == "PUT") {
        assert_eq!(specification.validate("PUT", &entry.path, &entry.body), Ok(()), "{}", entry.path);
    }
}

#[tokio::test(start_paused = true)]
async fn for_scale_sets() {
    for filtered in [true, false] {
        life_cycle("scale-sets", Pool::scale_set("p", 2), filtered).await;
    }
}

#[tokio::test(start_paused = true)]
async fn for_virtual_machines() {
    for filtered in [true, false] {
        life_cycle("virtual-machines", Pool::virtual_machines("p", 2), filtered).await;
    }
}
