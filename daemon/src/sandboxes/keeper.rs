//! The task that keeps one sandbox as its record says.

use std::{mem, sync::Arc, time::Duration};

use anyhow::Result;
use itertools::Itertools;
use mooring_crds::upstream::Custody;
use tokio::{
    sync::watch,
    task::block_in_place,
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::info;

use super::{Origin, Sandboxes, record::Record};
use crate::{
    cluster::publish,
    kernel::{Net, Tripwire, nft::Table},
    pod::{self, PodNet},
};

/// How soon something that was deleted from a pod is back, and a sandbox whose DEL was lost is forgotten.
const REPAIR: Duration = Duration::from_secs(7);
const RETRY: Duration = Duration::from_secs(1);
/// How long a pod may go unread while nothing seems to change. The kernel announces no change of most settings.
const TRUST: Duration = Duration::from_secs(600);

/// How the last attempt to set the sandbox up ended, if there has been one. The channel closes when the task ends.
pub type Progress = watch::Receiver<Option<Result<(), String>>>;

pub(super) struct Keeper {
    pub all: Arc<Sandboxes>,
    pub record: Record,
    pub origin: Origin,
    pub progress: watch::Sender<Option<Result<(), String>>>,
    /// Becomes true when the sandbox is to be forgotten.
    pub leave: watch::Receiver<bool>,
}

/// What tells, without reading a pod's routes, that it is as we left it. Both parts keep its namespace alive.
struct Seals {
    table: Table,
    /// It was set at that time, before the pod was last read.
    tripwire: Option<(Tripwire, Instant)>,
}

impl Keeper {
    pub async fn run(mut self) {
        let all = self.all.clone();
        let (mut cluster, mut mtu) = (all.node.cluster.clone(), all.router.mtu.subscribe());
        // These receivers are copies of ones that nobody reads, and so begin as changed.
        cluster.policies.mark_unchanged();
        let mut seals = Seals { table: pod::table(), tripwire: None };
        let (mut due, mut unsaved, mut policies_changed) = (Instant::now(), false, true);
        if self.origin == Origin::Late {
            self.warn_of_trouble();
        }
        while !*self.leave.borrow_and_update() {
            let updated = cluster.view(|view| self.record.update(view, mem::take(&mut policies_changed)));
            let opted_in = !matches!(updated, Some(Err(_)));
            let earlier = updated.and_then(Result::ok).flatten();
            if earlier.as_ref().is_some_and(|earlier| earlier.trouble != self.record.egress.trouble) {
                self.warn_of_trouble();
            }
            if earlier.as_ref().is_some_and(|earlier| earlier.routing != self.record.egress.routing) {
                self.lead_with_router().await;
            }
            unsaved |= earlier.is_some();
            let changed = !opted_in || earlier.is_some();
            if !changed && Instant::now() >= due && self.is_intact(&mut seals) {
                due = all.tick_before(REPAIR);
            }
            if changed || Instant::now() >= due {
                let Ok(_turn) = all.turns.acquire().await else { return };
                let mtu = *mtu.borrow_and_update();
                let outcome = block_in_place(|| self.converge(&mut seals, opted_in, &mut unsaved, mtu));
                match outcome {
                    Ok(false) => break,
                    Ok(true) => due = all.tick_before(REPAIR),
                    Err(_) => (due, seals.tripwire) = (Instant::now() + RETRY, None),
                }
                if mtu.is_some() || outcome.is_err() {
                    self.tell(outcome.map(drop).map_err(|error| format!("cannot attach the pod: {error:#}")));
                }
            }
            tokio::select! {
                _ = self.leave.changed() => {}
                () = sleep_until(due) => {}
                _ = mtu.changed() => (due, seals.tripwire) = (Instant::now(), None),
                _ = cluster.pods.changed() => {}
                _ = cluster.gateways.changed() => {}
                _ = cluster.namespaces.changed() => {}
                _ = cluster.policies.changed() => policies_changed = true,
            }
        }
        all.router.links.send_modify(|links| drop(links.remove(&self.record.link)));
        let mut seals = Some(seals);
        while let Ok(_turn) = all.turns.acquire().await {
            // The guard stays: a pod that still runs must be cut off, and not fall back to the node's address.
            let removed = block_in_place(|| {
                Net::open(&all.router.netns)?.remove_link(&self.record.link.name())?;
                drop(seals.take());
                all.records.remove(self.record.sandbox.id.as_str())
            });
            if all.node.report.outcome("sandboxes", removed.map_err(Into::into)).is_some() {
                return all.forget(&self.record.sandbox.id);
            }
            sleep(RETRY).await;
        }
    }

    /// Lets the router learn a running pod's new routing first, or it would give a new destination to an old gateway.
    async fn lead_with_router(&self) {
        let (router, record) = (&self.all.router, &self.record);
        if router.links.borrow().contains_key(&record.link) {
            router.serve(record.link, record.pod_link());
            let mut steering = router.steering.subscribe();
            let known =
                steering.wait_for(|all| all.get(&record.link).is_some_and(|it| it.routing == record.egress.routing));
            // The guard must not wait for a router that fails.
            drop(timeout(RETRY, known).await);
        }
    }

    /// Whether the sandbox is there and nobody has touched it. This takes microseconds, however many routes it has.
    fn is_intact(&self, seals: &mut Seals) -> bool {
        let (all, record) = (&self.all, &self.record);
        seals.tripwire.as_ref().is_some_and(|(tripwire, set)| tripwire.is_intact() && set.elapsed() < TRUST)
            && all.router.routed.borrow().contains(&record.address)
            && all.records.path(record.sandbox.id.as_str()).exists()
            && matches!(record.netns(&all.node), Ok(Some(netns)) if seals.table.is_intact(&netns).unwrap_or(false))
    }

    /// Returns false if the sandbox has gone or is a plain one again.
    fn converge(&mut self, seals: &mut Seals, opted_in: bool, unsaved: &mut bool, mtu: Option<u32>) -> Result<bool> {
        let (all, record) = (&self.all, &mut self.record);
        let Some(netns) = record.netns(&all.node)? else { return Ok(false) };
        // The first pass would only trip it.
        if self.progress.borrow().is_some() {
            seals.tripwire = Some((Tripwire::set(&netns)?, Instant::now()));
        }
        let mut pod = PodNet::open(&netns, &all.node.sysctl, &mut seals.table)?;
        if !opted_in {
            pod.restore()?;
        }
        if !opted_in || (record.goes_back() && pod.hand_back()?) {
            info!(namespace = record.egress.pod.namespace, pod = record.egress.pod.name, "detached");
            return Ok(false);
        }
        if record.clients.is_none() {
            (record.clients, *unsaved) = (Some(pod.learn_connections()?), true);
        }
        if *unsaved || !all.records.path(record.sandbox.id.as_str()).exists() {
            all.records.save(record.sandbox.id.as_str(), record)?;
            *unsaved = false;
        }
        all.router.serve(record.link, record.pod_link());
        let routing = &record.egress.routing;
        let Some(primary) = pod.primary_link(&record.sandbox.interface)? else { return Ok(false) };
        pod.guard(&primary, routing, record.clients.as_ref().unwrap_or(&Default::default()))?;
        // The guard does not wait for the router, but the link must.
        let Some(mtu) = mtu else { return Ok(true) };
        let egress = pod.link(&all.router.netns, record.link, record.address, mtu)?;
        match record.converted {
            true => pod.convert(&primary, &egress, routing, record.egress.custody == Some(Custody::Mooring))?,
            false => pod.route(&primary, &egress, routing)?,
        }
        Ok(true)
    }

    fn tell(&mut self, outcome: Result<(), String>) {
        match &outcome {
            Ok(()) if mem::replace(&mut self.origin, Origin::Inherited) == Origin::Late && !self.record.converted => {
                let gateways =
                    self.record.egress.pod.gateways.iter().flatten().map(|name| format!(" {name}")).join(",");
                let note = format!(
                    "the pod was running before it was attached to its gateway{gateways}, because the annotation came \
                     later or the plugin was not in the node's chain; until now it may have used its node's address"
                );
                self.warn("AttachedLate", note);
            }
            Err(error) if self.progress.borrow().as_ref() != Some(&outcome) => self.warn("AttachFailed", error.clone()),
            _ => {}
        }
        publish(&self.progress, Some(outcome));
    }

    fn warn_of_trouble(&self) {
        if let Some(trouble) = self.record.egress.trouble.as_ref().filter(|_| !self.record.goes_back()) {
            self.warn("TrafficRefused", format!("{trouble}. Until that changes, the traffic in question is refused"));
        }
    }

    fn warn(&self, reason: &str, note: String) {
        self.all.node.events.on_pod(&self.record.egress.pod, &self.record.sandbox.pod_uid, reason, note);
    }
}
