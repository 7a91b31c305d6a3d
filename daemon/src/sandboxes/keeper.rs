//! The task that keeps one sandbox as its record says.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{sync::watch, task::block_in_place, time::Instant};
use tracing::info;

use super::{Sandboxes, record::Record};
use crate::{
    cluster::publish,
    kernel::{Net, nft::Table},
    pod::{self, PodNet},
};

/// How soon something that was deleted from a pod is back, and a sandbox whose DEL was lost is forgotten.
const REPAIR: Duration = Duration::from_secs(7);
const RETRY: Duration = Duration::from_secs(1);

/// How the last attempt to set the sandbox up ended, if there has been one. The channel closes when the task ends.
pub type Progress = watch::Receiver<Option<Result<(), String>>>;

pub struct Keeper {
    pub all: Arc<Sandboxes>,
    pub record: Record,
    /// Whether the pod ran before it was attached.
    pub late: bool,
    pub progress: watch::Sender<Option<Result<(), String>>>,
    /// Becomes true when the sandbox is to be forgotten.
    pub leave: watch::Receiver<bool>,
}

impl Keeper {
    pub async fn run(mut self) {
        let all = self.all.clone();
        let (mut cluster, mut mtu) = (all.node.cluster.clone(), all.router.mtu.subscribe());
        let (mut table, mut due, mut rules_changed) = (pod::table(), Instant::now(), true);
        while !*self.leave.borrow_and_update() {
            let before = self.record.clone();
            let waiting = cluster.pods.borrow().is_none();
            let opted_in = self.record.update(&cluster, rules_changed);
            if !opted_in || self.record != before || Instant::now() >= due {
                let Ok(_turn) = all.turns.acquire().await else { return };
                let (save, mtu) = (self.record != before, *mtu.borrow_and_update());
                let outcome = block_in_place(|| self.converge(&mut table, opted_in, save, mtu));
                match outcome {
                    Ok(false) => break,
                    Ok(true) => due = Instant::now() + REPAIR,
                    Err(_) => due = Instant::now() + RETRY,
                }
                if mtu.is_some() || outcome.is_err() {
                    self.tell(outcome.map(drop).map_err(|error| format!("cannot attach the pod: {error:#}")));
                }
            }
            rules_changed = tokio::select! {
                _ = self.leave.changed() => waiting,
                () = tokio::time::sleep_until(due) => waiting,
                _ = mtu.changed() => { due = Instant::now(); waiting }
                // `update` does nothing until every list is in, and the pods' may be the last.
                _ = cluster.pods.changed() => waiting,
                _ = cluster.gateways.changed() => true,
                _ = cluster.policies.changed() => true,
            };
        }
        all.router.links.send_modify(|links| drop(links.remove(&self.record.link)));
        while let Ok(_turn) = all.turns.acquire().await {
            // The guard stays: a pod that still runs must be cut off, and not fall back to the node's address.
            let removed = block_in_place(|| {
                Net::open(&all.router.netns)?.remove_link(&self.record.link.name())?;
                all.records.remove(self.record.sandbox.id.as_str())
            });
            if all.node.report.outcome("sandboxes", removed.map_err(Into::into)).is_some() {
                return all.forget(&self.record.sandbox.id);
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Returns false if the sandbox has gone or is a plain one again.
    fn converge(&mut self, table: &mut Table, opted_in: bool, save: bool, mtu: Option<u32>) -> Result<bool> {
        let (all, record) = (&self.all, &mut self.record);
        let Some(netns) = record.netns(&all.node)? else { return Ok(false) };
        let mut pod = PodNet::open(&netns, &all.node.sysctl, table)?;
        if !opted_in {
            pod.restore()?;
            info!(namespace = record.pod.namespace, pod = record.pod.name, "detached");
            return Ok(false);
        }
        let learn = record.clients.is_none();
        if learn {
            record.clients = Some(pod.learn_connections()?);
        }
        if save || learn || !all.records.path(record.sandbox.id.as_str()).exists() {
            all.records.save(record.sandbox.id.as_str(), record)?;
        }
        let link = record.pod_link();
        all.router.links.send_if_modified(|links| links.insert(record.link, link.clone()) != Some(link));
        let Some(primary) = pod.primary_link(&record.sandbox.interface)? else { return Ok(false) };
        pod.guard(&primary, &record.routing, record.clients.as_ref().unwrap_or(&Default::default()))?;
        // The guard does not wait for the router, but the link must.
        let Some(mtu) = mtu else { return Ok(true) };
        let egress = pod.link(&all.router.netns, record.link, record.address, mtu)?;
        pod.route(&primary, &egress, &record.routing)?;
        Ok(true)
    }

    fn tell(&mut self, outcome: Result<(), String>) {
        let (events, record) = (&self.all.node.events, &self.record);
        match &outcome {
            Ok(()) if std::mem::take(&mut self.late) => {
                let note = match &record.pod.gateway {
                    Ok(gateway) => format!(
                        "the pod was running before it was attached to the gateway {gateway}, because the annotation \
                         came later or the plugin was not in the node's chain; until now it used its node's address"
                    ),
                    Err(error) => format!("{error}; the pod cannot reach anything outside the cluster"),
                };
                events.on_pod(&record.pod, &record.sandbox.pod_uid, "AttachedLate", note);
            }
            Err(error) if self.progress.borrow().as_ref() != Some(&outcome) => {
                events.on_pod(&record.pod, &record.sandbox.pod_uid, "AttachFailed", error.clone());
            }
            _ => {}
        }
        publish(&self.progress, Some(outcome));
    }
}
