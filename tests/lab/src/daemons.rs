//! Stopping and starting Mooring's processes behind Kubernetes' back, as a crash does.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::{Lab, NAMESPACE, mooring_pod_path, process::wait_for};

/// The primary CNI's configuration on a node.
pub const CHAIN: &str = "/etc/cni/net.d/10-lab.conflist";
const IMAGES: &str = "ctr --namespace=k8s.io images";
const IMAGE: &str = "localhost/mooring:lab";
/// The image's name on a node where nothing may start from it.
const HELD: &str = "localhost/mooring:held";

impl Lab {
    /// The ids, on `node`, of the processes that run `program`.
    pub fn processes(&self, node: &str, program: &str) -> Result<Vec<u32>> {
        let entries = fs::read_dir(self.host(node)?.path("/proc"))?.flatten();
        let matching =
            entries.filter(|entry| fs::read_link(entry.path().join("exe")).is_ok_and(|exe| exe.ends_with(program)));
        Ok(matching.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    /// Sends `signal`, such as `KILL`, `STOP` or `CONT`, to the daemon on `node`. kubelet restarts one that dies;
    /// [`start_daemon`](Self::start_daemon) hurries that up.
    pub fn signal_daemon(&self, node: &str, signal: &str) -> Result<()> {
        self.signal(node, "mooring-daemon", signal)
    }

    pub(crate) fn signal(&self, node: &str, program: &str, signal: &str) -> Result<()> {
        let processes = self.processes(node, program)?;
        ensure!(!processes.is_empty(), "no {program} runs on {node}");
        processes.iter().try_for_each(|pid| self.host(node)?.sh(&format!("kill -{signal} {pid}")).map(drop))
    }

    /// Kills the daemon on `node`, and keeps it from starting again, also after a reboot. Its pod stays.
    pub fn stop_daemon(&self, node: &str) -> Result<()> {
        self.host(node)?.sh(&format!("{IMAGES} tag --force {IMAGE} {HELD}; {IMAGES} remove {IMAGE}"))?;
        wait_for("the daemon to end", 30, || {
            if !self.processes(node, "mooring-daemon")?.is_empty() {
                self.signal_daemon(node, "KILL")?;
                bail!("it still runs");
            }
            Ok(())
        })
    }

    /// Undoes [`stop_daemon`](Self::stop_daemon) and a `STOP` signal if need be, without waiting.
    pub fn release_daemon(&self, node: &str) -> Result<()> {
        let host = self.host(node)?;
        // It fails where none runs.
        drop(self.signal_daemon(node, "CONT"));
        if wait_for("containerd", 60, || host.sh(&format!("{IMAGES} list --quiet")))?.contains(HELD) {
            host.sh(&format!("{IMAGES} tag --force {HELD} {IMAGE}; {IMAGES} remove {HELD}"))?;
        }
        Ok(())
    }

    /// Undoes [`stop_daemon`](Self::stop_daemon) if need be, and returns as soon as the daemon's process is there.
    pub fn start_daemon(&self, node: &str) -> Result<()> {
        self.release_daemon(node)?;
        wait_for("the daemon to start", 90, || {
            if self.processes(node, "mooring-daemon")?.is_empty() {
                // kubelet tries again at any change to the pod. Without an API server, it does so every 10 to 15 s.
                let touch = json!({ "metadata": { "annotations": { "lab/started": jiff::Timestamp::now() } } });
                self.api()?.patch(&mooring_pod_path(&self.pod_of("mooring-daemon", node)?), &touch)?;
                bail!("none runs on {node}");
            }
            Ok(())
        })
    }

    /// Writes the primary CNI's file on `node` again, as that CNI would: without Mooring's plugin.
    pub fn unchain(&self, node: &str) -> Result<()> {
        let file = self.host(node)?.path(CHAIN);
        let mut chain: Value = serde_json::from_slice(&fs::read(&file)?)?;
        chain["plugins"].as_array_mut().context("no plugins")?.truncate(1);
        fs::write(file.with_extension("new"), format!("{chain:#}\n"))?;
        Ok(fs::rename(file.with_extension("new"), &file)?)
    }

    /// Sets the number of controllers. With 0, it returns when the last has gone.
    pub fn scale_controller(&self, replicas: u32) -> Result<()> {
        let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/mooring-controller/scale");
        self.api()?.patch(&path, &json!({ "spec": { "replicas": replicas } }))?;
        wait_for("the controllers to start or end", 90, || {
            let mut running = 0;
            // On gateway nodes the same program runs as the drain guard.
            for node in self.nodes()?.iter().filter(|node| node.pid.is_some() && !node.gateway) {
                running += self.processes(&node.name, "mooring-controller")?.len();
            }
            ensure!(running == replicas as usize, "{running} run");
            Ok(())
        })
    }
}
