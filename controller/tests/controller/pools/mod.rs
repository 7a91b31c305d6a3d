//! The pool reconcile against the simulator, in process and on a paused clock, so that hours cost milliseconds.

mod addresses;
mod drift;
mod faults;
mod identity;
mod isolation;
mod kinds;
mod moves;
mod reasons;
mod rig;
mod role;
mod takeover;

use mooring_azure_sim::{Azure, Behaviour, Effect, Fault, Pool, lab};
use rig::Rig;
use serde_json::{Value, json};

const SET: &str = lab::SCALE_SET_ID;
const GROUPS: [&str; 3] = [lab::GROUP, lab::NODE_GROUP, lab::NETWORK_GROUP];

/// The lab's cluster with `size` gateway nodes, once it serves the gateway `gw`.
async fn serving(size: u32, spec: Value) -> Rig {
    let mut rig = Rig::lab(size);
    rig.apply("gw", spec);
    rig.converge().await;
    rig
}

fn instance(number: u32) -> String {
    format!("{SET}/virtualMachines/{number}")
}

fn prefixes(azure: &Azure) -> Vec<Value> {
    azure.list(&format!("/subscriptions/{}/providers/Microsoft.Network/publicIPPrefixes", lab::SUBSCRIPTION))
}

/// The method and path of each write that the controller has sent.
fn writes(azure: &Azure) -> Vec<String> {
    azure
        .log()
        .iter()
        .filter(|entry| entry.method != "GET")
        .map(|entry| format!("{} {}", entry.method, entry.path))
        .collect()
}

/// The names of the ipConfigurations in a scale set's model, an instance or a standalone interface.
fn entry_names(azure: &Azure, id: &str) -> Vec<String> {
    let properties = &azure.get(id).unwrap()["properties"];
    let profiles = [&properties["virtualMachineProfile"]["networkProfile"], &properties["networkProfileConfiguration"]];
    let interfaces = profiles.map(|profile| &profile["networkInterfaceConfigurations"][0]["properties"]);
    let entries = interfaces.into_iter().chain([properties]).find_map(|each| each["ipConfigurations"].as_array());
    entries.unwrap().iter().map(|each| each["name"].as_str().unwrap().into()).collect()
}

/// The standalone public addresses, which only a pool of virtual machines has.
fn public_addresses(azure: &Azure) -> Vec<Value> {
    azure.list(&lab::id(lab::NODE_GROUP, "Microsoft.Network/publicIPAddresses"))
}

/// A role from `docs/roles`.
fn shipped_role(name: &str) -> Value {
    let file = mooring_lab::checkout().join(format!("docs/roles/{name}.json"));
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}

/// Assigns a role on some resource groups.
fn assign(azure: &Azure, role: &Value, groups: &[&str]) {
    for group in groups {
        azure.assign_role(role, &[&lab::group_id(group)]).unwrap();
    }
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.to_lowercase().contains(&part.to_lowercase()), "{part:?} is not in: {message}");
    }
}
