//! Process 1 of a node.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
};

use anyhow::{Result, ensure};
use nix::{
    sys::{
        resource::{Resource, getrlimit},
        wait::wait,
    },
    unistd::sethostname,
};
use serde_json::json;

use super::{SHARED, STATE, TOOLS, mounts};
use crate::{
    Node,
    addresses::{PODS, PODS_V6},
    lifecycle::Plan,
    process::{Run, wait_for, write},
};

/// kubelet would write these for the whole machine, so it is shown the values that it wants.
const KERNEL_SETTINGS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

const CONTAINERD: &str = r#"version = 2
disabled_plugins = ["io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.zfs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:lab"
  restrict_oom_score_adj = true # The machine may withhold CAP_SYS_RESOURCE.
  disable_apparmor = true # Profiles are machine-wide.
  disable_hugetlb_controller = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/opt/cni/bin"
    conf_dir = "/etc/cni/net.d"
"#;

const PRIMARY_CNI: &str = r#"#!/bin/sh
# ptp, less the second or two that it waits for IPv6 duplicate address detection.
[ "$CNI_COMMAND" != ADD ] || nsenter --net="$CNI_NETNS" sh -c 'echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad'
exec "${0%/*}/ptp"
"#;

/// Sets up the node's file systems, starts containerd, kubelet and kube-proxy, and reaps processes from then on.
pub fn boot(node: &Node) -> Result<()> {
    let name = &node.name;
    sethostname(name)?;
    Plan::read(Path::new(STATE))?.cgroups.enter(name)?;
    let disk = Path::new(STATE).join("nodes").join(name);
    let first_boot = !disk.exists();
    mount_disk(&disk)?;
    if first_boot {
        provision(node)?;
    }

    let log = |program: &str| Path::new(STATE).join(format!("log/{name}-{program}.log"));
    let tool = |program: &str| {
        let mut command = Command::new(format!("{TOOLS}/bin/{program}"));
        command.arg(format!("--hostname-override={name}"));
        command
    };
    Command::new("containerd").start(&log("containerd"))?;
    wait_for("containerd", 60, || {
        ensure!(Path::new("/run/containerd/containerd.sock").exists(), "it has no socket");
        Ok(())
    })?;
    if first_boot {
        for image in fs::read_dir(format!("{STATE}/images"))? {
            Command::new("ctr").args(["--namespace=k8s.io", "images", "import"]).arg(image?.path()).run()?;
        }
    }
    tool("kubelet")
        .args(["--config=/etc/kubelet.json", "--register-node=false"])
        .args([
            format!("--kubeconfig={STATE}/pki/{name}.conf"),
            format!("--node-ip={},{}", node.address, node.address_v6),
        ])
        .start(&log("kubelet"))?;
    tool("kube-proxy")
        .args([format!("--kubeconfig={STATE}/pki/proxy.conf"), format!("--cluster-cidr={PODS},{PODS_V6}")])
        // The size of the connection table is machine-wide.
        .args(["--proxy-mode=nftables", "--conntrack-max-per-core=0", "--oom-score-adj=0"])
        .start(&log("kube-proxy"))?;
    loop {
        wait()?;
    }
}

/// Gives the node its own copies of the standard paths, so that charts need no overrides.
fn mount_disk(disk: &Path) -> Result<()> {
    for directory in ["etc", "etc.work", "opt", "lib", "log"] {
        fs::create_dir_all(disk.join(directory))?;
    }
    mounts::fresh("overlay", "/etc", &format!("lowerdir=/etc,upperdir={0}/etc,workdir={0}/etc.work", disk.display()))?;
    for (directory, target) in [("opt", "/opt"), ("lib", "/var/lib"), ("log", "/var/log")] {
        mounts::bind(disk.join(directory), target)?;
    }
    mounts::new_run(&[(Path::new(SHARED), SHARED)])?;
    for (setting, value) in KERNEL_SETTINGS {
        let shown = disk.join("sysctl").join(setting);
        write(&shown, value)?;
        mounts::bind(shown, Path::new("/proc/sys").join(setting))?;
    }
    mounts::share_all()
}

fn provision(node: &Node) -> Result<()> {
    let name = &node.name;
    // Some are links into the machine's own directories.
    Command::new("rm")
        .current_dir("/etc")
        .args(["-rf", "cni", "containerd", "hosts", "machine-id", "resolv.conf"])
        .run()?;
    write("/etc/resolv.conf", "")?;
    write("/etc/hosts", format!("127.0.0.1 localhost {name}\n"))?;
    write("/etc/machine-id", format!("{:032x}\n", node.address.to_bits()))?;
    write("/etc/containerd/config.toml", CONTAINERD)?;

    write("/opt/cni/bin/lab-ptp", PRIMARY_CNI)?;
    fs::set_permissions("/opt/cni/bin/lab-ptp", Permissions::from_mode(0o755))?;
    for plugin in fs::read_dir(format!("{TOOLS}/lib/cni"))? {
        let plugin = plugin?;
        symlink(plugin.path(), Path::new("/opt/cni/bin").join(plugin.file_name()))?;
    }
    let ipam = json!({
        "type": "host-local",
        // As in a real cluster, a reboot frees the pods' addresses.
        "dataDir": "/run/cni-ipam",
        "ranges": node.pods.map(|range| json!([{ "subnet": range }])),
        "routes": [{ "dst": "0.0.0.0/0" }, { "dst": "::/0" }],
    });
    let chain = json!({ "cniVersion": "1.0.0", "name": "lab", "plugins": [{ "type": "lab-ptp", "ipam": ipam }] });
    write(crate::CHAIN, format!("{chain:#}\n"))?;

    let identity = format!("{STATE}/pki/{name}.pem");
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": { "x509": { "clientCAFile": format!("{STATE}/pki/ca.crt") } },
        "tlsCertFile": identity,
        "tlsPrivateKeyFile": identity,
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": false,
        "failSwapOn": false,
        "protectKernelDefaults": true,
        "oomScoreAdj": 0,
        "maxOpenFiles": getrlimit(Resource::RLIMIT_NOFILE)?.1.min(1_000_000),
        "maxPods": 250,
        "volumePluginDir": "/var/lib/kubelet/flex",
        // On a full disk kubelet would delete images that it cannot pull again.
        "evictionHard": { "memory.available": "100Mi", "nodefs.available": "0%", "imagefs.available": "0%" },
        "imageGCHighThresholdPercent": 100,
        // Tests kill the same container many times.
        "featureGates": { "KubeletCrashLoopBackOffMax": true },
        "crashLoopBackOff": { "maxContainerRestartPeriod": "1s" },
    });
    write("/etc/kubelet.json", format!("{kubelet:#}\n"))
}
