//! What cannot work is refused or held, and says why where the user looks.

use anyhow::Context;
use mooring_lab::{EGRESS_NODES, PodSpec, addresses::INTERNET};
use serde_json::json;

use crate::{
    checks::{becomes_unready, is_held},
    harness::{exclusive, shared},
};

#[test]
fn an_unknown_gateway_holds_the_pod_with_an_event_until_it_is_made() {
    shared(|t| {
        t.apply(PodSpec::new("early").gateway("latecomer").0)?;
        let message = t.event("early", "latecomer")?;
        assert!(message.contains("does not exist"), "{message}");
        is_held(t, "early")?;
        let gateway = t.gateway("latecomer", json!({}))?;
        assert!(gateway.owns(t.running_pod("early")?.seen_by(INTERNET)?));
        Ok(())
    });
}

#[test]
fn an_unready_gateway_holds_the_pod_with_an_event_that_gives_the_gateways_reason() {
    shared(|t| {
        t.apply_gateway("stranded", json!({ "gatewayNodepoolName": "nosuchpool" }))?;
        becomes_unready(t, "stranded", "nosuchpool")?;
        t.apply(PodSpec::new("waiting").gateway("stranded").0)?;
        let message = t.event("waiting", "nosuchpool")?;
        assert!(message.contains("stranded"), "{message}");
        is_held(t, "waiting")
    });
}

#[test]
fn a_node_with_all_the_grants_that_it_can_have_holds_the_pod_and_names_the_limit() {
    exclusive(|t| {
        t.gateway("partner", json!({}))?;
        // The webhook needs a controller, and a controller would take away grants that no pod has asked for.
        let mut pod = PodSpec::new("one-more").gateway("partner").on("worker-0").0;
        pod["spec"]["schedulingGates"] = json!([{ "name": "lab/later" }]);
        t.apply(pod)?;
        t.lab.scale_controller(0)?;
        let grant = |number| json!({ "gateway": format!("other/g{number}"), "address": format!("250.0.0.{number}") });
        let grants: Vec<_> = (0..255).map(grant).collect();
        t.api.patch(&format!("{EGRESS_NODES}/worker-0"), &json!({ "spec": { "grants": grants } }))?;
        t.api.patch(&t.pod_path("one-more"), &json!({ "spec": { "schedulingGates": null } }))?;
        t.event("one-more", "255 other gateways, which is the limit")?;
        is_held(t, "one-more")
    });
}

#[test]
fn a_bad_gateway_is_refused_when_applied_with_the_fields_name() {
    shared(|t| {
        let prefix = mooring_azure_sim::lab::id("lab", "Microsoft.Network/publicIPPrefixes/mine");
        for (spec, field) in [
            (json!({ "gatewayNodepoolName": "" }), "gatewayNodepoolName"),
            (json!({ "gatewayNodepoolName": "a", "gatewayVmssProfile": { "vmssName": "b" } }), "gatewayVmssProfile"),
            (json!({ "provisionPublicIps": false, "publicIpPrefixId": prefix }), "provisionPublicIps"),
            (json!({ "publicIpPrefixId": "mine" }), "publicIpPrefixId"),
            (json!({ "publicIpPrefixSize": 24 }), "publicIpPrefixSize"),
            (json!({ "excludeCidrs": ["10.0.0.0/8", "10.0.0.0/33"] }), "excludeCidrs[1]"),
            (json!({ "defaultRoute": "elsewhere" }), "defaultRoute"),
            (json!({ "reclaimPolicy": "Recycle" }), "reclaimPolicy"),
        ] {
            let refusal = t.apply_gateway("bad", spec.clone()).err().with_context(|| format!("{spec} was accepted"))?;
            let refusal = refusal.to_string();
            assert!(refusal.contains("422") && refusal.contains(field), "{spec}: {refusal}");
        }
        Ok(())
    });
}
