//! Replays recordings of real traffic, and compares the simulator's answers with Azure's.

use std::fs;

use mooring_azure_sim::{Azure, arm_data, lab};
use serde_json::Value;

use crate::client::*;

/// The recordings have every GUID zeroed.
const SCRUBBED: &str = "00000000-0000-0000-0000-000000000000";

/// Fields whose values are Azure's own choice or prose. Compute ETags are compared through the header.
const FREE: [&str; 12] = [
    "etag",
    "resourceGuid",
    "uniqueId",
    "vmId",
    "ipPrefix",
    "ipAddress",
    "message",
    "startTime",
    "endTime",
    "computerName",
    "macAddress",
    "statuses",
];

/// Fields that a client acts on, which the simulator must have wherever Azure has them.
const NEEDED: [&str; 20] = [
    "value",
    "id",
    "name",
    "type",
    "etag",
    "location",
    "sku",
    "capacity",
    "properties",
    "provisioningState",
    "status",
    "error",
    "code",
    "details",
    "ipPrefix",
    "ipAddress",
    "ipConfigurations",
    "privateIPAddress",
    "primary",
    "subnet",
];

/// Parts that the simulator stores without Azure's defaults, since Mooring does not act on them.
const OPAQUE: [&str; 3] = ["storageProfile", "frontendIPConfigurations", "identity"];

/// Lists where the simulator says what Azure did not, or leaves out what matters.
fn compare(ours: &Value, real: &Value, at: &str, differences: &mut Vec<String>) {
    match (ours, real) {
        (Value::Object(ours), Value::Object(real)) => {
            let missing = NEEDED.iter().filter(|name| real.contains_key(**name) && !ours.contains_key(**name));
            differences.extend(missing.map(|name| format!("{at}/{name} is missing")));
            for (name, field) in ours.iter().filter(|(name, _)| !OPAQUE.contains(&name.as_str())) {
                match real.get(name) {
                    Some(_) if FREE.contains(&name.as_str()) => {}
                    Some(Value::String(guid)) if guid == lab::SUBSCRIPTION => {}
                    Some(real) => compare(field, real, &format!("{at}/{name}"), differences),
                    None => differences.push(format!("{at}/{name} is invented")),
                }
            }
        }
        (Value::Array(ours), Value::Array(real)) if ours.len() == real.len() => {
            for (index, (ours, real)) in ours.iter().zip(real).enumerate() {
                compare(ours, real, &format!("{at}/{index}"), differences);
            }
        }
        _ if ours == real => {}
        _ => differences.push(format!("{at} is {ours}, not {real}")),
    }
}

async fn replay(recording: &Value, differences: &mut Vec<String>) {
    let azure = Azure::new();
    azure.configure(|behaviour| behaviour.vary_case = false);
    let parse = |body: &Value| serde_json::from_str(body.as_str().unwrap()).unwrap_or(Value::Null);
    let mut operation = String::new();
    for interaction in recording["interactions"].as_array().unwrap() {
        let (request, real) = (&interaction["request"], &interaction["response"]);
        let (method, url) = (request["method"].as_str().unwrap(), request["url"].as_str().unwrap());
        let mut path = &url[url.find("/subscriptions").unwrap()..url.find('?').unwrap()];
        // The recordings keep only an operation's last poll.
        if path.contains("/operation") {
            azure.settle();
            path = &operation;
        }
        let ours =
            send(&azure, method, path, request["headers"]["If-Match"][0].as_str(), &parse(&request["body"])).await;
        let at = format!("{method} {}: ", path.replace(lab::SUBSCRIPTION, "…"));
        // Azure accepted the deletion of one NIC with 200, and of another with 202.
        let either = method == "DELETE" && path.contains("/networkInterfaces/") && real["code"] == 202;
        compare(&ours.status.into(), &if either { 200.into() } else { real["code"].clone() }, &at, differences);
        compare(&ours.body, &parse(&real["body"]), &at, differences);
        for header in ["Azure-Asyncoperation", "Location", "Etag"] {
            let (ours, real) = (ours.header(header), real["headers"][header][0].as_str());
            if ours.is_some() != real.is_some() || real.is_some_and(|real| real.starts_with('"')) && ours != real {
                differences.push(format!("{at}{header} is {ours:?}, not {real:?}"));
            }
        }
        if let Some(url) = ours.header("azure-asyncoperation").or(ours.header("location")) {
            operation = url.to_owned();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_simulator_answers_as_azure_did() {
    let Some(folder) = arm_data("recordings") else { return };
    let (mut differences, mut replayed) = (Vec::new(), 0);
    for client in fs::read_dir(folder.join("pkg/azclient")).unwrap() {
        let text = fs::read_to_string(client.unwrap().path().join("testdata/AZURECLOUD.yaml")).unwrap();
        let recording: Value = serde_saphyr::from_str(&text.replace(SCRUBBED, lab::SUBSCRIPTION)).unwrap();
        replay(&recording, &mut differences).await;
        replayed += recording["interactions"].as_array().unwrap().len();
    }
    assert!(replayed > 0);
    assert!(differences.is_empty(), "in {replayed} requests:\n{}", differences.join("\n"));
}
