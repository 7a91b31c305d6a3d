//! Starts pods' sandboxes by hand, and times each plugin's ADD.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use mooring_netns::Netns;
use serde_json::json;

use crate::{Gateway, Lab, Namespace, PodSpec, Runtime, addresses::INTERNET, net};

pub const WORKER: &str = "worker-0";

/// Keeps the worker's kubelet from starting pods from now on.
pub fn take_over(lab: &Lab) -> Result<()> {
    lab.freeze()?;
    lab.signal(WORKER, "kubelet", "STOP")
}

/// A real pod on the worker, with its sandbox.
pub struct Sandbox {
    /// Also the pod's name.
    pub id: String,
    runtime: Runtime,
    pub netns: Netns,
}

impl Sandbox {
    /// Makes the pod, and a sandbox that no plugin has seen.
    pub fn new(namespace: &Namespace, gateway: Option<&str>) -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let id = format!("pod-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let mut pod = gateway.into_iter().fold(PodSpec::new(&id), PodSpec::gateway).0;
        pod["spec"]["nodeName"] = json!(WORKER);
        namespace.apply(pod)?;
        let runtime = namespace.runtime(&id)?;
        Ok(Self { netns: runtime.create(&id)?, id, runtime })
    }

    /// How long the primary plugin's ADD takes.
    pub fn add_primary(&self) -> Result<Duration> {
        timed(|| self.runtime.call_ptp("ADD", &self.id))
    }

    /// How long Mooring's ADD takes.
    pub fn add(&self) -> Result<Duration> {
        timed(|| self.runtime.call("ADD", &self.id))
    }

    /// Runs the chain, and fails unless the first connection then leaves from `gateway`. Returns Mooring's time and the
    /// primary plugin's.
    pub fn start(&self, gateway: &Gateway) -> Result<[Duration; 2]> {
        let (primary, ours) = (self.add_primary()?, self.add()?);
        self.leaves_from(gateway)?;
        Ok([ours, primary])
    }

    pub fn leaves_from(&self, gateway: &Gateway) -> Result<()> {
        let seen = self.netns.enter(|| net::seen_by(INTERNET))??;
        ensure!(gateway.owns(seen), "{} left from {seen}", self.id);
        Ok(())
    }

    /// Ends the sandbox and its pod.
    pub fn remove(self, namespace: &Namespace) -> Result<()> {
        self.runtime.call("DEL", &self.id)?;
        self.runtime.call_ptp("DEL", &self.id)?;
        self.runtime.destroy(&self.id)?;
        namespace.api.delete(&namespace.pod_path(&self.id))
    }
}

/// Does `work` for all of `items` at once.
pub fn together<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("it does not panic")).collect()
    })
}

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let started = Instant::now();
    work().map(|_| started.elapsed())
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
