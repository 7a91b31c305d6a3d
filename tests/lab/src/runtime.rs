//! Plays the container runtime on a node, to call the real plugins faster and less tidily than containerd does.

use std::{fs, net::Ipv4Addr, process::Command};

use anyhow::{Context, Result};
use mooring_netns::Netns;
use serde_json::{Value, json};

use crate::{Host, Namespace, Run, process::ip, tools};

/// Makes sandboxes for one pod.
pub struct Runtime {
    /// The pod's node.
    pub node: Host,
    /// `CNI_ARGS`.
    arguments: String,
    annotations: Value,
}

impl Namespace {
    /// A runtime for the pod of that name, which must have a node.
    pub fn runtime(&self, pod: &str) -> Result<Runtime> {
        let object = self.api.get(&self.pod_path(pod))?;
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).with_context(|| format!("no {pointer}"));
        let (namespace, uid) = (&self.name, text("/metadata/uid")?);
        Ok(Runtime {
            node: self.lab.host(text("/spec/nodeName")?)?,
            arguments: format!("IgnoreUnknown=1;K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={pod};K8S_POD_UID={uid}"),
            annotations: json!(object["metadata"]["annotations"].as_object().cloned().unwrap_or_default()),
        })
    }
}

impl Runtime {
    /// Makes an empty sandbox.
    pub fn create(&self, id: &str) -> Result<Netns> {
        let pin = format!("/run/netns/{id}");
        fs::write(self.node.path(&pin), "")?;
        self.node.command("unshare").args([&format!("--net={pin}"), "true"]).run()?;
        Ok(Netns::open(self.node.path(&pin))?)
    }

    /// Makes a sandbox as a primary CNI leaves it, but with its cable loose: only the gateway leads anywhere.
    pub fn create_loose(&self, id: &str, address: Ipv4Addr) -> Result<Netns> {
        let netns = self.create(id)?;
        let commands = format!(
            "link add eth0 up type veth peer name loose\nlink set loose up\naddress add {address}/24 dev eth0
            route add default via 169.254.1.1 dev eth0 onlink"
        );
        ip(&netns, &commands)?;
        Ok(netns)
    }

    /// Unpins a sandbox.
    pub fn destroy(&self, id: &str) -> Result<()> {
        // Unlinking from outside the node's mount namespace also unmounts it there.
        Ok(fs::remove_file(self.node.path("/run/netns").join(id))?)
    }

    /// Calls Mooring's plugin.
    pub fn call(&self, command: &str, id: &str) -> Result<()> {
        let config = json!({
            "type": "mooring-cni",
            "stateDir": self.node.path("/run/mooring"),
            "prevResult": { "cniVersion": "1.0.0" },
            "runtimeConfig": { "io.kubernetes.cri.pod-annotations": self.annotations },
        });
        let mut plugin = Command::new(self.node.path("/opt/cni/bin/mooring-cni"));
        self.execute(plugin.env("CNI_NETNS", format!("/var/run/netns/{id}")), command, id, config)
    }

    /// Calls `ptp` with `host-local`, for an IPv4 range that the lab's own pods do not use.
    pub fn call_ptp(&self, command: &str, id: &str) -> Result<()> {
        let ipam = json!({
            "type": "host-local",
            "dataDir": self.node.path("/run/cni-ipam-ptp"),
            "subnet": "10.244.252.0/22",
            "routes": [{ "dst": "0.0.0.0/0" }],
        });
        let plugins = tools::dir()?.join("lib/cni");
        let mut plugin = Command::new(plugins.join("ptp"));
        plugin.env("CNI_PATH", plugins).env("CNI_NETNS", self.node.path("/run/netns").join(id));
        self.execute(&mut plugin, command, id, json!({ "type": "ptp", "ipam": ipam }))
    }

    fn execute(&self, plugin: &mut Command, command: &str, id: &str, mut config: Value) -> Result<()> {
        (config["cniVersion"], config["name"]) = (json!("1.0.0"), json!("lab"));
        plugin.envs([("CNI_COMMAND", command), ("CNI_CONTAINERID", id), ("CNI_IFNAME", "eth0")]);
        plugin.env("CNI_ARGS", &self.arguments);
        self.node.enter(|| plugin.feed(&config.to_string()))?.map(drop).with_context(|| format!("{command} {id}"))
    }
}
