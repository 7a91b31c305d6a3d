//! Each objection on its own, from a cluster that has none. The lab's test has those that need a live upstream.

use kube::core::ObjectMeta;
use mooring_crds::upstream;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Goal, facts::Facts, objections};

type Fault = (&'static str, fn(&mut Facts));

fn object<K: DeserializeOwned>(name: &str, mut rest: Value) -> K {
    rest["metadata"]["name"] = name.into();
    rest["metadata"]["namespace"] = "shop".into();
    serde_json::from_value(rest).unwrap()
}

/// One gateway, which is upstream's or, for the way back, has been taken over.
fn cluster(goal: Goal) -> Facts {
    let spec = json!({"gatewayNodepoolName": "gwpool", "gatewayVmssProfile": {}, "provisionPublicIps": true});
    let takeover = (goal == Goal::Undo).then(|| json!({"name": "egressgateway-1", "stage": "Reversible"}));
    let status = json!({"egressIpPrefix": "198.18.0.0/30", "takeover": takeover});
    let gateway = json!({"metadata": {"finalizers": [upstream::FINALIZER]}, "spec": spec, "status": status});
    let pod = |part: &str| {
        let labels = json!({"kube-egress-gateway-control-plane": part});
        object(part, json!({"metadata": {"labels": labels}, "spec": {"nodeName": "worker", "containers": []}}))
    };
    Facts {
        gateways: vec![object("partner", gateway)],
        defined: true,
        mooring: vec![object("mooring", json!({"status": {"readyReplicas": 1}}))],
        nodes: [("worker".into(), object("worker", json!({"spec": {}, "status": {"chained": true}})))].into(),
        controllers: vec![Default::default()],
        cni_managers: vec![Default::default()],
        daemon_managers: vec![Default::default()],
        pods: vec![pod("controller-manager"), pod("cni-manager")],
        machines: [("shop/partner".into(), object("partner", json!({"metadata": {"uid": "1"}, "spec": spec})))].into(),
        ..Facts::default()
    }
}

fn assert_each_is_the_only_objection(goal: Goal, faults: &[Fault]) {
    let all = |facts: &Facts| [objections::rivals(facts, goal), objections::others(facts, goal)].concat();
    assert_eq!(all(&cluster(goal)), [""; 0]);
    for (words, fault) in faults {
        let mut facts = cluster(goal);
        fault(&mut facts);
        assert!(matches!(&all(&facts)[..], [only] if only.contains(words)), "{words}: {:?}", all(&facts));
    }
}

fn child(facts: &mut Facts) -> &mut ObjectMeta {
    &mut facts.machines.get_mut("shop/partner").unwrap().metadata
}

fn delete_child(facts: &mut Facts) {
    child(facts).deletion_timestamp = serde_json::from_value(json!("2026-01-01T00:00:00Z")).unwrap();
}

#[test]
fn the_switch_refuses_what_mooring_could_not_carry_on() {
    assert_each_is_the_only_objection(
        Goal::Switch,
        &[
            ("CRD is not this Mooring's", |facts| facts.defined = false),
            ("controller is not ready", |facts| facts.mooring[0].status = None),
            ("reports PermissionMissing", |facts| {
                let problems = json!({"problems": [{"reason": "PermissionMissing", "message": ""}]});
                facts.overview = serde_json::from_value(problems).unwrap();
            }),
            ("daemon is not ready on worker", |facts| facts.nodes.values_mut().for_each(|node| node.status = None)),
            ("may run elsewhere", |facts| facts.controllers.clear()),
            ("opts a pod out", |facts| facts.gateways[0].metadata.name = Some("none".into())),
            ("\"10.0.0.0/33\"", |facts| facts.gateways[0].spec.exclude_cidrs = vec!["10.0.0.0/33".into()]),
            ("has no GatewayVMConfiguration", |facts| facts.machines.clear()),
            ("has not applied", |facts| facts.gateways[0].spec.gateway_nodepool_name = "other".into()),
            ("is deleting shop/partner", delete_child),
            ("shop/second names the prefix of shop/first", |facts| {
                let metadata = json!({"finalizers": [upstream::FINALIZER]});
                let bring = |(name, id)| object(name, json!({"metadata": metadata, "spec": {"publicIpPrefixId": id}}));
                facts.gateways.extend([("second", "/A "), ("first", "/a")].map(bring));
            }),
        ],
    );
}

#[test]
fn the_way_back_refuses_what_would_cost_an_address() {
    assert_each_is_the_only_objection(
        Goal::Undo,
        &[
            ("has lost the GatewayVMConfiguration", |facts| child(facts).uid = Some("2".into())),
            ("has lost the GatewayVMConfiguration", |facts| facts.machines.clear()),
            ("could delete the prefix", |facts| facts.gateways[0].spec.gateway_nodepool_name = "other".into()),
            ("destinationCidrs", |facts| facts.gateways[0].spec.destination_cidrs = vec!["203.0.113.0/24".into()]),
            ("would delete its prefix", delete_child),
            ("is gone", |facts| facts.daemon_managers.clear()),
        ],
    );
}
