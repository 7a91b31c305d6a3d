//! Roles, deny assignments and policies.

use mooring_azure_sim::{Policy, lab};
use serde_json::json;

use crate::client::*;

const WRITE_ACTIONS: [&str; 4] = [
    "Microsoft.Compute/virtualMachineScaleSets/write",
    "Microsoft.Network/loadBalancers/backendAddressPools/join/action",
    "Microsoft.Network/publicIPPrefixes/join/action",
    "Microsoft.Network/virtualNetworks/subnets/join/action",
];

#[tokio::test(start_paused = true)]
async fn a_write_needs_exactly_its_own_action_and_the_linked_ones() {
    let subscription = format!("/subscriptions/{}", lab::SUBSCRIPTION);
    for missing in WRITE_ACTIONS {
        let (azure, _, profile) = world(30);
        let body = set_body(&azure, &profile);
        azure.assign_role(&json!({"Actions": ["Microsoft.*"], "NotActions": [missing]}), &[&subscription]).unwrap();
        let reply = put(&azure, SET, &body).await;
        let code = if missing.ends_with("write") { "AuthorizationFailed" } else { "LinkedAuthorizationFailed" };
        assert_eq!(reply.outcome(), (403, code));
        assert!(reply.body["error"]["message"].as_str().unwrap().contains(missing));

        let role = json!({"properties": {"permissions": [{"actions": [missing.to_uppercase()]}]}});
        azure.assign_role(&role, &[&subscription]).unwrap();
        assert_eq!(wait(&azure, put(&azure, SET, &body).await).await["status"], "Succeeded");
        assert_eq!(Vec::from_iter(azure.actions_used()), WRITE_ACTIONS);
    }
}

#[tokio::test(start_paused = true)]
async fn a_role_ends_at_its_scope() {
    let (azure, prefix, _) = world(30);
    azure.add_prefix(lab::NETWORK_GROUP, "hidden", 30).unwrap();
    assert_eq!(azure.assign_role(&json!({"Name": "empty"}), &[]).unwrap_err().code, "InvalidRoleDefinition");
    azure.assign_role(&json!({"Actions": ["*/read"]}), &[&lab::group_id(lab::GROUP)]).unwrap();
    assert_eq!(get(&azure, &prefix).await.status, 200);
    assert_eq!(get(&azure, lab::SUBNET_ID).await.status, 403, "'lab' is not 'lab-network'");

    let all = format!("/subscriptions/{}/providers/Microsoft.Network/publicIPPrefixes", lab::SUBSCRIPTION);
    assert_eq!(get(&azure, &all).await.body["value"].as_array().unwrap().len(), 1);
    azure.configure(|behaviour| behaviour.lists_are_filtered = false);
    assert_eq!(get(&azure, &all).await.outcome(), (403, "AuthorizationFailed"));
}

#[tokio::test(start_paused = true)]
async fn deny_assignments_and_policies_block_writes() {
    let (azure, _, profile) = world(30);
    azure.deny(&lab::group_id(lab::NODE_GROUP));
    assert_eq!(get(&azure, SET).await.status, 200);
    let body = set_body(&azure, &profile);
    assert_eq!(put(&azure, SET, &body).await.outcome(), (403, "DenyAssignmentAuthorizationFailed"));

    let resource_type = "Microsoft.Network/publicIPPrefixes".to_owned();
    azure.forbid(Policy { name: "need-owner".into(), resource_type, unless_tag: Some("owner".into()) });
    let mut prefix = prefix_body(30);
    assert_eq!(put(&azure, &prefix_id("a"), &prefix).await.outcome(), (403, "RequestDisallowedByPolicy"));
    prefix["tags"] = json!({"Owner": "networks"});
    assert_eq!(put(&azure, &prefix_id("a"), &prefix).await.status, 201);

    azure.clear_access();
    assert_eq!(put(&azure, SET, &body).await.status, 200);
}
