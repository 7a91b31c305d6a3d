//! Keeps one node for each of the simulator's Linux machines.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv6Addr,
    path::Path,
    process::{Child, Command},
};

use anyhow::{Context, Result};
use mooring_azure_sim::{Machine, lab};
use serde_json::{Value, json};

use super::{
    PROGRAM, STATE,
    fabric::{Fabric, Nic},
    network::Network,
};
use crate::{
    Node,
    addresses::{NETWORK, NODES_V6, PODS, PODS_V6},
    api_server::Servers,
    cgroup::Cgroups,
    process::{Run, remove_tree},
};

const GATEWAY_MODE: &str = "kubeegressgateway.azure.com/mode";

/// The nodes, and what they hang on.
pub(super) struct Machines {
    pub servers: Servers,
    fabric: Fabric,
    cgroups: Cgroups,
    members: BTreeMap<String, Member>,
    /// Nodes that have gone and that Kubernetes does not know to be gone.
    departed: BTreeSet<String>,
    frozen: bool,
}

struct Member {
    nic: Nic,
    /// Numbers the node's pod ranges and its IPv6 address.
    index: u8,
    /// The Node object, until Kubernetes has it.
    unregistered: Option<Value>,
    process: Option<Child>,
}

impl Machines {
    pub fn new(servers: Servers, fabric: Fabric, cgroups: Cgroups) -> Self {
        Self { servers, fabric, cgroups, members: BTreeMap::new(), departed: BTreeSet::new(), frozen: false }
    }

    pub fn nodes(&self) -> Vec<&Node> {
        self.members.values().map(|member| &member.nic.node).collect()
    }

    /// Adds and removes nodes to match `wiring`, and programs the fabric from it.
    pub fn follow(&mut self, wiring: &[Machine]) -> Result<()> {
        let linux = || wiring.iter().filter(|machine| !machine.windows);
        let lives = |node: &Node| linux().any(|machine| machine.name == node.name && machine.primary == node.address);
        let gone: Vec<_> = self.nodes().into_iter().filter(|node| !lives(node)).map(|node| node.name.clone()).collect();
        for name in gone {
            self.stop(&name)?;
            remove_tree(&Path::new(STATE).join("nodes").join(&name))?;
            self.members.remove(&name);
            self.departed.insert(name);
        }
        for machine in linux() {
            if !self.members.contains_key(&machine.name) {
                self.add(machine)?;
            }
            let secondaries = machine.secondaries.iter().map(|secondary| (secondary.private, secondary.egress));
            self.member(&machine.name)?.nic.addresses =
                secondaries.chain([(machine.primary, machine.primary_egress)]).collect();
        }
        self.program()
    }

    /// Does what a cloud's node controller does. It fails while the API server is down.
    pub fn register(&mut self) -> Result<()> {
        while let Some(name) = self.departed.first() {
            self.servers.api.delete(&format!("/api/v1/nodes/{name}"))?;
            self.departed.pop_first();
        }
        for member in self.members.values_mut() {
            if let Some(object) = &member.unregistered {
                self.servers.api.apply(object)?;
                member.unregistered = None;
            }
        }
        Ok(())
    }

    pub fn plug(&mut self, name: &str, plugged: bool) -> Result<()> {
        self.member(name)?.nic.node.plugged = plugged;
        self.program()
    }

    pub fn power(&mut self, name: &str, on: bool) -> Result<()> {
        if on {
            self.start(name)?
        } else {
            self.stop(name)?
        }
        self.program()
    }

    pub fn freeze(&mut self) -> Result<()> {
        self.frozen = true;
        self.servers.end_controllers()
    }

    fn member(&mut self, name: &str) -> Result<&mut Member> {
        let names = self.members.keys().cloned().collect::<Vec<_>>().join(", ");
        self.members.get_mut(name).with_context(|| format!("{name:?} is not among the nodes [{names}]"))
    }

    fn program(&mut self) -> Result<()> {
        self.fabric.program(&self.members.values().map(|member| member.nic.clone()).collect::<Vec<_>>())
    }

    fn add(&mut self, machine: &Machine) -> Result<()> {
        let free = (1..=u8::MAX).find(|index| self.members.values().all(|member| member.index != *index));
        let index = free.context("every pod range is taken")?;
        let node = Node {
            name: machine.name.clone(),
            gateway: machine.pool != lab::WORKER_POOL,
            id: machine.id.clone(),
            address: machine.primary,
            address_v6: Ipv6Addr::new(0xfd00, 0x10, 0x224, 0, 0, 0, 0, index.into()),
            pods: [format!("10.244.{index}.0/24").parse()?, format!("fd00:10:244:{index}::/64").parse()?],
            plugged: true,
            pid: None,
        };
        let hosts = [node.address.to_string(), node.address_v6.to_string()];
        self.servers.pki.issue(&node.name, &format!("system:node:{}", node.name), Some("system:nodes"), &hosts)?;
        let unregistered = Some(object(machine, &node));
        let nic = Nic { addresses: [(node.address, machine.primary_egress)].into(), node };
        self.members.insert(machine.name.clone(), Member { nic, index, unregistered, process: None });
        if self.frozen { Ok(()) } else { self.start(&machine.name) }
    }

    fn start(&mut self, name: &str) -> Result<()> {
        let node = self.member(name)?.nic.node.clone();
        if node.pid.is_some() {
            return Ok(());
        }
        let network = Network::create(name)?;
        self.fabric.connect(&node, &network)?;
        network.sysctl(&["ipv4/ip_forward=1", "ipv6/conf/all/forwarding=1", "ipv4/conf/all/rp_filter=1"])?;
        network.nft(&firewall(&node))?;
        let mut unshare = Command::new("unshare");
        unshare.args(["--pid", "--fork", "--kill-child", "--mount-proc", "--uts", "--ipc", PROGRAM, "boot"]);
        unshare.arg(json!(node).to_string());
        let process = network.0.enter(|| unshare.start(&Path::new(STATE).join(format!("log/{name}.log"))))??;
        let member = self.member(name)?;
        member.nic.node.pid = Some(process.id());
        member.process = Some(process);
        Ok(())
    }

    fn stop(&mut self, name: &str) -> Result<()> {
        let member = self.member(name)?;
        let Some(mut process) = member.process.take() else { return Ok(()) };
        member.nic.node.pid = None;
        // The cable goes first: a machine without power sends no farewell for its sockets.
        let node = member.nic.node.clone();
        self.fabric.disconnect(&node)?;
        process.kill()?;
        process.wait()?;
        Command::new("ip").args(["netns", "delete", name]).run()?;
        self.cgroups.remove_node(name)
    }
}

/// The Node object, as AKS labels it.
fn object(machine: &Machine, node: &Node) -> Value {
    let zone = machine.zone.as_ref().map_or("0".into(), |zone| format!("{}-{zone}", lab::LOCATION));
    let mut object = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": { "name": node.name, "labels": {
            "agentpool": machine.pool,
            "kubernetes.azure.com/agentpool": machine.pool,
            "kubernetes.azure.com/cluster": lab::NODE_GROUP,
            "kubernetes.io/arch": crate::tools::architecture(),
            "kubernetes.io/hostname": node.name,
            "kubernetes.io/os": "linux",
            "topology.kubernetes.io/region": lab::LOCATION,
            "topology.kubernetes.io/zone": zone,
        }},
        "spec": { "providerID": machine.provider_id, "podCIDR": node.pods[0], "podCIDRs": node.pods },
    });
    if node.gateway {
        object["metadata"]["labels"][GATEWAY_MODE] = json!("true");
        object["spec"]["taints"] = json!([{ "key": GATEWAY_MODE, "value": "true", "effect": "NoSchedule" }]);
    }
    object
}

/// A worker masquerades what its pods send out of the cluster. A gateway node is as unfriendly as real ones get: it
/// masquerades everything, and forwards only for its own pods.
fn firewall(node: &Node) -> String {
    let [pods, pods_v6] = node.pods;
    let (policy, catch_all) = if node.gateway { ("drop", r#"oifname "eth0" masquerade"#) } else { ("accept", "") };
    format!(
        "table inet host {{
            chain forward {{
                type filter hook forward priority filter; policy {policy}
                ip saddr {pods} accept
                ip daddr {pods} accept
                ip6 saddr {pods_v6} accept
                ip6 daddr {pods_v6} accept
            }}
            chain outbound {{
                type nat hook postrouting priority srcnat + 1
                ip saddr {pods} ip daddr != {{ {PODS}, {NETWORK} }} masquerade
                ip6 saddr {pods_v6} ip6 daddr != {{ {PODS_V6}, {NODES_V6} }} masquerade
                {catch_all}
            }}
        }}"
    )
}
