//! Upstream's controller: finalizers, children, keys, and what they stand for in Azure.

use std::collections::BTreeMap;

use anyhow::Result;
use mooring_azure_sim::{Command, Upstream, lab};
use mooring_lab::{API_VERSION, Api, Lab, items};
use serde_json::{Value, json};

use super::{FRONTEND, RELEASE, owned, running, text};

const FINALIZER: &str = "static-gateway-configuration-controller.microsoft.com";
const CHILDREN: [(&str, &str); 2] = [
    ("GatewayLBConfiguration", "gateway-lb-configuration-controller.microsoft.com"),
    ("GatewayVMConfiguration", "gateway-vm-configuration-controller.microsoft.com"),
];

/// One turn of the controller. A new pod looks at every gateway again.
pub fn new(lab: Lab) -> Result<impl FnMut() -> Result<()>> {
    let (api, mut seen) = (lab.api()?, BTreeMap::new());
    Ok(move || {
        let Some((_, pod)) = running(&lab, "controller-manager")?.pop_first() else { return Ok(()) };
        for gateway in items(&api.get(&format!("/apis/{API_VERSION}/staticgatewayconfigurations"))?["items"]) {
            let children = children(&api, gateway)?;
            let objects = || children.iter().chain([gateway]).map(|each| &each["metadata"]);
            let state = json!([pod, objects().map(|each| [&each["uid"], &each["generation"]]).collect::<Vec<_>>()]);
            if objects().any(|each| !each["deletionTimestamp"].is_null()) {
                withdraw(&lab, gateway, &children)?;
            } else if seen.get(&text(&gateway["metadata"]["uid"])) != Some(&state) {
                provide(&lab, gateway, &children[1])?;
                seen.insert(text(&gateway["metadata"]["uid"]), state);
            }
        }
        Ok(())
    })
}

/// Makes those that are missing, each owned by the one before.
fn children(api: &Api, gateway: &Value) -> Result<Vec<Value>> {
    let (mut owner, mut children) = (gateway.clone(), Vec::new());
    for (kind, finalizer) in CHILDREN {
        let mut child = owned(kind, &owner, &gateway["spec"]);
        child["metadata"]["finalizers"] = json!([finalizer]);
        owner = api.apply(&child)?;
        children.push(owner.clone());
    }
    Ok(children)
}

fn in_azure(machines: &Value) -> Upstream {
    let spec = &machines["spec"];
    Upstream {
        uid: text(&machines["metadata"]["uid"]),
        group: lab::GROUP.into(),
        pool: text(&spec["gatewayNodepoolName"]),
        public: spec["provisionPublicIps"] == true,
        prefix: spec["publicIpPrefixId"].as_str().map(Into::into),
    }
}

fn set_finalizer(api: &Api, object: &Value, finalizer: &str, present: bool) -> Result<()> {
    let mut all = items(&object["metadata"]["finalizers"]).to_vec();
    all.retain(|each| each != finalizer);
    all.extend(present.then(|| json!(finalizer)));
    api.patch(&Api::path(object)?, &json!({"metadata": {"finalizers": all}})).map(drop)
}

fn provide(lab: &Lab, gateway: &Value, machines: &Value) -> Result<()> {
    let (api, azure, metadata) = (lab.api()?, in_azure(machines), &gateway["metadata"]);
    set_finalizer(&api, gateway, FINALIZER, true)?;
    let owner = json!({"egressgateway.kubernetes.azure.com/owning-gateway-config-name": metadata["name"]});
    let secret = json!({"name": format!("sgw-{}", text(&metadata["uid"])), "namespace": RELEASE});
    let mut key = json!({"apiVersion": "v1", "kind": "Secret", "metadata": secret});
    key["metadata"]["labels"] = owner;
    api.apply(&key)?;
    if !azure.public || azure.prefix.is_some() {
        lab.simulate(Command::Erase { id: azure.own_prefix() })?;
    }
    let addresses = lab.simulate(Command::ProvideUpstream(azure.clone()))?;

    let wiring = lab.wiring()?;
    let profiles = wiring.iter().filter_map(|machine| {
        let secondary = machine.secondaries.iter().find(|each| each.name == azure.name())?;
        Some(json!({"nodeName": machine.name, "primaryIP": machine.primary, "secondaryIP": secondary.private}))
    });
    let profiles = json!({"egressIpPrefix": addresses, "gatewayVMProfiles": profiles.collect::<Vec<_>>()});
    let server = json!({"ip": FRONTEND, "port": 6000, "privateKeySecretRef": secret});
    for (object, status) in
        [(machines, profiles), (gateway, json!({"egressIpPrefix": addresses, "gatewayServerProfile": server}))]
    {
        api.patch(&format!("{}/status", Api::path(object)?), &json!({"status": status}))?;
    }
    Ok(())
}

/// The deletion of a gateway or of either child takes the prefix with it.
fn withdraw(lab: &Lab, gateway: &Value, children: &[Value]) -> Result<()> {
    let api = lab.api()?;
    lab.simulate(Command::WithdrawUpstream(in_azure(&children[1])))?;
    for (child, (_, finalizer)) in children.iter().zip(CHILDREN).rev() {
        set_finalizer(&api, child, finalizer, false)?;
        api.delete(&Api::path(child)?)?;
    }
    set_finalizer(&api, gateway, FINALIZER, false)
}
