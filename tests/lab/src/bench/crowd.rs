//! A large cluster around the lab's real nodes: API objects, written as their kubelets and daemons would write them.

use std::{net::Ipv4Addr, ops::Range};

use anyhow::{Result, ensure};
use mooring_azure_sim::{Command, lab};
use serde_json::{Value, json};
use wireguard_control::Key;

use super::starts::together;
use crate::{Api, EGRESS_NODES, Gateway, Namespace, PodSpec, condition, items, wait_for, workload::VERSION};

/// Each simulated worker has this many pods, each of another gateway.
pub const PODS_PER_WORKER: u32 = 10;

/// The gateway node that really runs.
pub const GATEWAY_NODE: &str = "gateway-0";

/// How large a cluster is.
#[derive(Clone, Copy, Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Size {
    pub workers: u32,
    pub gateways: u32,
    pub gateway_nodes: u32,
}

/// The simulated part of the cluster. All of it is in one namespace.
pub struct Crowd {
    pub namespace: Namespace,
    pub size: Size,
}

pub fn gateway_name(number: u32) -> String {
    format!("partner-{number}")
}

impl Crowd {
    pub fn new(namespace: Namespace) -> Result<Self> {
        namespace.lab.freeze()?;
        namespace.lab.simulate(Command::Configure(json!({ "public_address_quota": 10_000, "page_size": 1000 })))?;
        Ok(Self { namespace, size: Size::default() })
    }

    /// Adds gateway nodes, all but one gateway, and workers. Their pods come with [`Self::add_pods`].
    pub fn grow(&mut self, size: Size) -> Result<Range<u32>> {
        let old = std::mem::replace(&mut self.size, size);
        self.namespace.lab.scale_gateways(size.gateway_nodes)?;
        (old.gateways..size.gateways - 1).try_for_each(|number| self.apply_gateway(number))?;
        self.serve(size.gateways - 1)?;
        self.in_bulk(old.workers..size.workers, |api, number| self.add_worker(api, number))?;
        let last = format!("{EGRESS_NODES}/{}", worker_name(size.workers - 1));
        wait_for("the controller to take in the workers", 300, || {
            ensure!(self.namespace.api.get(&last)?["metadata"]["ownerReferences"].is_array(), "it has not");
            Ok(old.workers..size.workers)
        })
    }

    pub fn apply_gateway(&self, number: u32) -> Result<()> {
        let profile = json!({ "vmssName": lab::SCALE_SET, "publicIpPrefixSize": 28 });
        self.namespace.apply_gateway(&gateway_name(number), json!({ "gatewayVmssProfile": profile })).map(drop)
    }

    /// Deletes the gateway that no simulated worker uses, and returns its name with its namespace.
    pub fn remove_last_gateway(&mut self) -> Result<String> {
        self.size.gateways -= 1;
        let name = gateway_name(self.size.gateways);
        self.namespace.api.delete(&self.namespace.gateway_path(&name))?;
        self.serve(self.size.gateways).map(|()| format!("{}/{name}", self.namespace.name))
    }

    pub fn gateway(&self, number: u32) -> Result<Gateway> {
        self.namespace.ready_gateway(&gateway_name(number))
    }

    /// Plays the daemons of the gateway nodes without power, until `gateways` have settled.
    pub fn serve(&self, gateways: u32) -> Result<()> {
        let api = &self.namespace.api;
        for name in (1..self.size.gateway_nodes).map(|number| format!("gateway-{number}")) {
            let path = format!("{EGRESS_NODES}/{name}");
            let node = wait_for(&format!("{name}'s addresses"), 600, || {
                let node = api.get(&path)?;
                let count = items(&node["spec"]["addresses"]).len();
                ensure!(count == gateways as usize, "it has {count} of {gateways}");
                Ok(node)
            })?;
            let serving = items(&node["spec"]["addresses"]).iter();
            let serving = serving.map(|each| json!({ "gateway": each["gateway"], "privateIp": each["privateIp"] }));
            let mut status = node["status"]["gateway"].clone();
            if status.is_null() {
                status =
                    json!({ "publicKey": key(), "address": self.namespace.lab.node(&name)?.address, "port": 51871 });
            }
            status["serving"] = serving.collect();
            api.patch(&format!("{path}/status"), &json!({ "status": { "chained": true, "gateway": status } }))?;
        }
        (0..gateways).try_for_each(|number| {
            wait_for("the gateways to settle", 600, || {
                let gateway = api.get(&self.namespace.gateway_path(&gateway_name(number)))?;
                ensure!(condition(&gateway, "Reconciling")["status"] == "False", "{}", gateway["status"]["conditions"]);
                Ok(())
            })
        })
    }

    /// Gives each of `workers` the pods that `pods` makes from its number.
    pub fn add_pods(&self, workers: Range<u32>, pods: impl Fn(u32) -> Vec<Value> + Sync) -> Result<()> {
        let path = format!("/api/v1/namespaces/{}/pods", self.namespace.name);
        self.in_bulk(workers, |api, worker| {
            pods(worker).into_iter().try_for_each(|mut pod| {
                pod["spec"]["nodeName"] = json!(worker_name(worker));
                api.post(&path, &pod).map(drop)
            })
        })
    }

    /// The pods for which a worker has its grants.
    pub fn clients(&self, worker: u32) -> Vec<Value> {
        self.uses(worker).map(|(name, gateway)| PodSpec::new(&name).gateway(&gateway).0).collect()
    }

    /// Their names, and the gateway of each.
    fn uses(&self, worker: u32) -> impl Iterator<Item = (String, String)> {
        let numbers = worker * PODS_PER_WORKER..(worker + 1) * PODS_PER_WORKER;
        numbers.map(|number| (format!("client-{number}"), gateway_name(number % (self.size.gateways - 1))))
    }

    /// The Node comes last, so that the controller meets a worker that has its grants already.
    fn add_worker(&self, api: &Api, number: u32) -> Result<()> {
        let (name, namespace) = (worker_name(number), &self.namespace.name);
        // Downwards, because the controller goes on from the highest that it has seen.
        let first = Ipv4Addr::new(250, 0, 0, 0).to_bits() - number * PODS_PER_WORKER;
        let addresses = (first..).map(Ipv4Addr::from_bits);
        let (grants, requests): (Vec<_>, Vec<_>) = (self.uses(number).zip(addresses))
            .map(|((pod, gateway), address)| {
                let gateway = format!("{namespace}/{gateway}");
                let request = json!({ "gateway": gateway, "podNamespace": namespace, "podName": pod });
                (json!({ "gateway": gateway, "address": address }), request)
            })
            .unzip();
        let (metadata, spec) = (json!({ "name": name }), json!({ "grants": grants }));
        api.post(
            EGRESS_NODES,
            &json!({ "apiVersion": VERSION, "kind": "EgressNode", "metadata": metadata, "spec": spec }),
        )?;
        let worker = json!({ "publicKey": key(), "requests": requests });
        let status =
            json!({ "version": env!("CARGO_PKG_VERSION"), "backend": "kernel", "chained": true, "worker": worker });
        api.patch(&format!("{EGRESS_NODES}/{name}/status"), &json!({ "status": status }))?;
        api.post("/api/v1/nodes", &node(number)).map(drop)
    }

    fn in_bulk(&self, numbers: Range<u32>, work: impl Fn(&Api, u32) -> Result<()> + Sync) -> Result<()> {
        const WRITERS: usize = 8;
        let write = |first| {
            let api = self.namespace.api.persistent()?;
            numbers.clone().skip(first).step_by(WRITERS).try_for_each(|number| work(&api, number))
        };
        together(0..WRITERS, write).map(drop)
    }
}

fn worker_name(number: u32) -> String {
    format!("aks-crowd-24028985-vmss{number:06x}")
}

fn key() -> String {
    Key::generate_private().get_public().to_base64()
}

/// As on AKS with an overlay network, it has no `podCIDR`.
fn node(number: u32) -> Value {
    let scale_set = lab::id(lab::NODE_GROUP, "Microsoft.Compute/virtualMachineScaleSets/aks-crowd-24028985-vmss");
    let address = Ipv4Addr::from_bits(Ipv4Addr::new(10, 224, 128, 0).to_bits() + number);
    json!({
        "metadata": { "name": worker_name(number), "labels": {
            "kubernetes.azure.com/agentpool": "crowd",
            "kubernetes.io/os": "linux",
            "topology.kubernetes.io/zone": format!("eastus-{}", number % 3 + 1),
        }},
        "spec": { "providerID": format!("azure://{scale_set}/virtualMachines/{number}") },
        "status": { "addresses": [{ "type": "InternalIP", "address": address }] },
    })
}
