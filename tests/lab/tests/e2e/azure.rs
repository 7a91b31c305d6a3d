//! What the controller does in Azure, judged by the simulator's log and state.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use mooring_azure_sim::lab;
use mooring_lab::{Gateway, items, wait_for};
use serde_json::{Value, json};

use crate::harness::{Test, shared};

/// Makes a gateway, and returns every PUT to a scale set or one of its instances so far, with its path in lower case.
fn compute_writes(t: &Test) -> Result<Vec<(String, Value)>> {
    t.gateway("partner", json!({}))?;
    let puts = t.lab.azure_log()?.into_iter().filter(|entry| entry["method"] == "PUT");
    let puts = puts.map(|entry| (entry["path"].as_str().unwrap_or_default().to_lowercase(), entry));
    Ok(puts.filter(|(path, _)| path.contains("/virtualmachinescalesets/")).collect())
}

/// Each node that sends from one of the gateway's addresses, with the private and the public address.
fn wired(t: &Test, gateway: &Gateway) -> Result<Vec<(String, Ipv4Addr, Ipv4Addr)>> {
    let machines = t.lab.wiring()?;
    let all = machines.iter().flat_map(|machine| {
        machine.secondaries.iter().filter_map(|address| Some((machine.name.clone(), address.private, address.public?)))
    });
    Ok(all.filter(|(_, _, public)| gateway.owns((*public).into())).collect())
}

#[test]
fn the_resource_group_comes_from_the_scale_set_and_not_from_the_cloud_config() {
    shared(|t| {
        let writes = compute_writes(t)?;
        let own = format!("{}/", lab::group_id(lab::NODE_GROUP).to_lowercase());
        let instances = writes.iter().filter(|(path, _)| path.contains("/virtualmachines/")).count();
        assert!(0 < instances && instances < writes.len(), "both the model and instances are written");
        for (path, _) in writes {
            assert!(path.starts_with(&own), "{path}");
        }
        Ok(())
    });
}

#[test]
fn every_scale_set_put_carries_the_sku_under_an_etag() {
    shared(|t| {
        let mut writes = compute_writes(t)?;
        writes.retain(|(path, _)| !path.contains("/virtualmachines/"));
        assert!(!writes.is_empty());
        let sku = &t.lab.azure("GET", lab::SCALE_SET_ID, Value::Null)?["sku"];
        for (_, entry) in &writes {
            let sent = &entry["body"]["sku"];
            assert!(
                sent["name"] == sku["name"] && sent["capacity"].is_u64() && entry["if_match"].is_string(),
                "{entry}"
            );
        }
        assert_eq!(&writes[writes.len() - 1].1["body"]["sku"], sku);
        Ok(())
    });
}

#[test]
fn status_shows_the_scale_set_and_each_nodes_addresses() {
    shared(|t| {
        let status = t.gateway("partner", json!({}))?.object["status"].take();
        for (field, expected) in
            [("name", lab::SCALE_SET), ("resourceGroup", lab::NODE_GROUP), ("id", lab::SCALE_SET_ID)]
        {
            assert!(
                status["pool"][field].as_str().is_some_and(|shown| shown.eq_ignore_ascii_case(expected)),
                "{status}"
            );
        }
        wait_for("status to agree with Azure", 60, || {
            let gateway = t.ready_gateway("partner")?;
            let (shown, real) = (items(&gateway.object["status"]["addresses"]), wired(t, &gateway)?);
            ensure!(shown.len() == 2 && real.len() == 2, "{shown:?} and {real:?}");
            for (node, private, public) in real {
                ensure!(
                    shown.contains(&json!({ "node": node, "privateIp": private, "publicIp": public })),
                    "{shown:?}"
                );
            }
            Ok(())
        })
    });
}

#[test]
fn deleting_a_gateway_removes_its_ip_configurations_and_keeps_its_prefix_for_its_return() {
    shared(|t| {
        let gateway = t.gateway("pruned", json!({}))?;
        let id = gateway.prefix_id()?;
        let model_uses_prefix = || {
            let model = t.lab.azure("GET", lab::SCALE_SET_ID, Value::Null)?.to_string();
            anyhow::Ok(model.to_lowercase().contains(&id.to_lowercase()))
        };
        assert!(model_uses_prefix()? && !wired(t, &gateway)?.is_empty());
        t.remove(&t.gateway_path("pruned"))?;
        assert!(!model_uses_prefix()?);
        assert_eq!(wired(t, &gateway)?, []);
        assert_eq!(t.lab.azure("GET", id, Value::Null)?["properties"]["ipPrefix"], json!(gateway.ranges[0]));
        assert_eq!(t.gateway("pruned", json!({}))?.ranges, gateway.ranges);
        Ok(())
    });
}

#[test]
fn deleting_a_gateway_releases_its_prefix_when_the_owner_asked_for_that() {
    shared(|t| {
        let gateway = t.gateway("released", json!({ "reclaimPolicy": "Delete" }))?;
        let status = || anyhow::Ok(t.lab.azure_request("GET", gateway.prefix_id()?, Value::Null)?.status);
        assert_eq!(status()?, 200);
        t.remove(&t.gateway_path("released"))?;
        assert_eq!(status()?, 404);
        Ok(())
    });
}
