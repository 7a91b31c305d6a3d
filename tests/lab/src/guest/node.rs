//! A guest in the place of one of the lab's nodes.

use std::{
    fs,
    os::fd::{AsFd, AsRawFd},
    path::Path,
    process,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Guest,
    container::{self, IMAGE, SERVICE_ACCOUNT, quote, text},
};
use crate::{
    Api, CHAIN, Lab, NAMESPACE, Namespace, Node, PodSpec,
    images::{self, Image, system_program},
    items,
    process::{ip, wait_for, write},
    tools,
};

const DAEMON_LOG: &str = "/daemon.log";

/// A node as if it had been given another disk and kernel: the same Node object, addresses, cable and firewall, and the
/// same daemon pod. The old node runs on with no link, and does not come back.
#[derive(Debug)]
pub struct GuestNode {
    /// The machine.
    pub guest: Guest,
    /// The node that it replaces.
    pub node: Node,
    /// The command that runs the daemon's container.
    daemon: String,
    _heartbeat: Sender<()>,
}

impl Lab {
    /// Boots a guest, moves the cable of the node `name` to it, and starts Mooring's daemon there. The program `caller`
    /// is put on its `PATH`.
    pub fn replace_with_guest(&self, name: &str, caller: &Path) -> Result<GuestNode> {
        let (api, node, host) = (self.api()?, self.node(name)?, self.host(name)?);
        let pod = &self.pod_of("mooring-daemon", name)?;
        let guest = Guest::boot(&self.log_dir().join(format!("{name}-guest.log")), |image| {
            image.add(caller, "usr/local/bin/caller")?;
            self.furnish(image, &node, pod)
        })?;

        let mac = host.sh("ip -json link show eth0")?;
        let mac = text(&serde_json::from_str::<Value>(&mac)?[0]["address"])?.to_owned();
        let (routes, firewall) = (host.sh("ip route show default")?, host.sh("nft list table inet host")?);
        let patch_panel = format!("/proc/{}/fd/{}", process::id(), guest.netns.as_fd().as_raw_fd());
        ip(&host.netns()?, &format!("link set eth0 netns {patch_panel}"))?;
        // A bridge keeps frames for its own ports' addresses to itself, so the port gives up the node's.
        ip(
            &guest.netns,
            "link add patch up type bridge
            link set eth0 address 02:ff:00:00:00:00 master patch up
            link set cable master patch",
        )?;
        guest.sh(&format!(
            "hostname {name}
            ip link set eth0 address {mac}; ip link set eth0 up
            ip address add {}/16 dev eth0; /usr/sbin/ip route add {routes}
            sysctl -w net.ipv4.ip_forward=1 net.ipv4.conf.all.rp_filter=1
            mkdir /run/netns; mount --bind /run/netns /run/netns
            echo {} | /usr/sbin/nft -f /dev/stdin",
            node.address,
            quote(&firewall)
        ))?;

        for init in items(&pod["spec"]["initContainers"]) {
            guest.sh(&(container::create(pod, init)? + &container::command(pod, init)?))?;
        }
        let main = &pod["spec"]["containers"][0];
        guest.sh(&container::create(pod, main)?)?;
        let node = GuestNode { guest, daemon: container::command(pod, main)?, _heartbeat: heartbeat(api, name), node };
        node.start_daemon()?;
        Ok(node)
    }

    /// Puts on the guest's disk what a node has before Mooring comes, Mooring's image, and the pod's credentials.
    fn furnish(&self, image: &Image, node: &Node, pod: &Value) -> Result<()> {
        let root = image.root();
        for program in ["nft", "setpriv"] {
            image.add(&system_program(program)?, &format!("usr/sbin/{program}"))?;
        }
        for plugin in ["ptp", "host-local"] {
            image.add(&tools::dir()?.join("lib/cni").join(plugin), &format!("opt/cni/bin/{plugin}"))?;
        }
        let ipam = json!({ "type": "host-local", "subnet": node.pods[0], "routes": [{ "dst": "0.0.0.0/0" }] });
        let chain = json!({ "cniVersion": "1.0.0", "name": "lab", "plugins": [{ "type": "ptp", "ipam": ipam }] });
        write(root.join(&CHAIN[1..]), chain.to_string())?;

        images::unpack(&self.dir.join("images/mooring.tar"), &root.join(IMAGE))?;

        let secrets = root.join(SERVICE_ACCOUNT);
        write(secrets.join("token"), self.token_of(pod)?)?;
        write(secrets.join("namespace"), NAMESPACE)?;
        write(secrets.join("ca.crt"), fs::read(self.dir.join("pki/ca.crt"))?)
    }
}

impl GuestNode {
    /// Starts the daemon's container, and does not wait for it.
    pub fn start_daemon(&self) -> Result<()> {
        self.guest.sh(&format!("{} >>{DAEMON_LOG} 2>&1 & echo $! >/daemon.pid", self.daemon)).map(drop)
    }

    /// Ends the daemon with `signal`, such as `TERM` or `KILL`, and waits until it has gone.
    pub fn stop_daemon(&self, signal: &str) -> Result<()> {
        let script =
            format!("pid=$(cat /daemon.pid); kill -{signal} $pid; while [ -e /proc/$pid/exe ]; do sleep 0.1; done");
        self.guest.sh(&script).map(drop)
    }

    /// What the daemon has written.
    pub fn daemon_log(&self) -> Result<String> {
        self.guest.sh(&format!("cat {DAEMON_LOG}"))
    }

    /// Binds a pod to the node, and runs the node's CNI chain on a new network namespace with the pod's name.
    pub fn add_pod(&self, namespace: &Namespace, mut spec: PodSpec) -> Result<()> {
        spec.0["spec"]["nodeName"] = json!(self.node.name);
        let metadata = &namespace.apply(spec.0)?["metadata"];
        let (name, uid) = (text(&metadata["name"])?, text(&metadata["uid"])?);
        self.guest.sh(&format!("/usr/sbin/ip netns add {name}; /usr/sbin/ip -n {name} link set lo up"))?;
        let chain: Value = serde_json::from_str(&self.guest.sh(&format!("cat {CHAIN}"))?)?;
        let mut result = None::<Value>;
        for plugin in items(&chain["plugins"]) {
            let mut input = plugin.clone();
            for field in ["cniVersion", "name"] {
                input[field] = chain[field].clone();
            }
            input["runtimeConfig"] = json!({ "io.kubernetes.cri.pod-annotations": metadata["annotations"] });
            if let Some(result) = result {
                input["prevResult"] = result;
            }
            let call = format!(
                "export CNI_COMMAND=ADD CNI_CONTAINERID={uid} CNI_NETNS=/var/run/netns/{name} CNI_IFNAME=eth0
                export CNI_ARGS='IgnoreUnknown=1;K8S_POD_NAMESPACE={};K8S_POD_NAME={name};K8S_POD_UID={uid}'
                echo {} | CNI_PATH=/opt/cni/bin /opt/cni/bin/{}",
                namespace.name,
                quote(&input.to_string()),
                text(&plugin["type"])?
            );
            // As kubelet does, while a daemon is still starting.
            let output = wait_for("the CNI plugin to succeed", 60, || self.guest.sh(&call))?;
            result = Some(serde_json::from_str(&output).context(output)?);
        }
        Ok(())
    }

    /// Runs a script in a pod's network namespace.
    pub fn in_pod(&self, pod: &str, script: &str) -> Result<String> {
        self.guest.sh(&format!("nsenter -n/run/netns/{pod} sh -ec {}", quote(script)))
    }
}

/// Keeps the node Ready in kubelet's place, until the result is dropped.
fn heartbeat(api: Api, node: &str) -> Sender<()> {
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}");
    let (alive, ended) = mpsc::channel();
    thread::spawn(move || {
        while ended.recv_timeout(Duration::from_secs(5)) == Err(RecvTimeoutError::Timeout) {
            drop(api.patch(&lease, &json!({ "spec": { "renewTime": format!("{:.6}", Timestamp::now()) } })));
        }
    });
    alive
}
