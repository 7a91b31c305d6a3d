//! Leadership: a Lease, and a deadline that passes by itself when the Lease cannot be renewed.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, api::PostParams};
use mooring_crds::names::CONTROLLER;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{Replica, unless_outdated};

/// One replica's part in the election.
pub struct Candidate {
    api: Api<Lease>,
    name: String,
    duration: Duration,
}

impl Candidate {
    /// A candidate whose Lease lasts `duration`. It stops work after two thirds of that without a renewal.
    pub fn new(replica: &Replica, duration: Duration) -> Self {
        Self { api: Api::default_namespaced(replica.client.clone()), name: replica.name.clone(), duration }
    }

    /// Runs `work` whenever this replica leads, and drops it when the lead is in doubt. It never returns.
    pub async fn run<F: Future>(&self, work: impl Fn() -> F) {
        let (renewed, deadline) = watch::channel(None);
        let lead = async {
            let mut deadline = deadline;
            loop {
                let _ = deadline.wait_for(|until| until.is_some_and(|until| until > Instant::now())).await;
                tracing::info!("leading");
                let mut work = std::pin::pin!(work());
                // The clock is read before every step of the work, also in a process that was frozen meanwhile.
                while let Some(until) = { *deadline.borrow_and_update() }.filter(|until| *until > Instant::now()) {
                    let step = std::future::poll_fn(|context| match Instant::now() < until {
                        true => work.as_mut().poll(context).map(drop),
                        false => std::task::Poll::Ready(()),
                    });
                    tokio::select! {
                        biased;
                        _ = deadline.changed() => {}
                        () = sleep_until(until) => {}
                        () = step => {}
                    }
                }
                tracing::warn!("stopped leading: the Lease was not renewed");
            }
        };
        tokio::join!(self.campaign(renewed), lead);
    }

    async fn campaign(&self, renewed: watch::Sender<Option<Instant>>) {
        let mut seen = None;
        loop {
            let started = Instant::now();
            match timeout(self.duration / 3, self.try_to_hold(&mut seen)).await {
                Ok(Ok(Some(held))) => drop(renewed.send_replace(held.then_some(started + self.duration * 2 / 3))),
                Ok(Ok(None)) => {}
                Ok(Err(error)) => tracing::warn!("cannot reach the Lease: {error}"),
                Err(_) => tracing::warn!("cannot reach the Lease in time"),
            }
            sleep(self.duration / 8).await;
        }
    }

    /// Whether this replica holds the Lease; `None` if someone else wrote it at the same moment.
    async fn try_to_hold(&self, seen: &mut Option<(LeaseSpec, Instant)>) -> kube::Result<Option<bool>> {
        let mut lease = self.api.get_opt(CONTROLLER).await?.unwrap_or_default();
        let spec = lease.spec.get_or_insert_default();
        // Clocks differ between nodes, so a Lease has run out when it has been seen unchanged for its duration. A
        // deleted one is waited for likewise, since its holder may not know yet.
        let deleted = lease.metadata.name.is_none() && seen.as_ref().is_some_and(|(known, _)| self.is_anothers(known));
        if !deleted {
            seen.take_if(|(known, _)| known != spec);
        }
        let (known, since) = seen.get_or_insert_with(|| (spec.clone(), Instant::now()));
        let duration = known
            .lease_duration_seconds
            .and_then(|seconds| seconds.try_into().ok())
            .map_or(self.duration, Duration::from_secs);
        if self.is_anothers(known) && since.elapsed() < duration {
            return Ok(Some(false));
        }

        let now = Some(MicroTime(jiff::Timestamp::now()));
        if spec.holder_identity.replace(self.name.clone()).as_ref() != Some(&self.name) {
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        (spec.renew_time, spec.lease_duration_seconds) = (now, self.duration.as_secs().try_into().ok());
        let written = match lease.metadata.name.replace(CONTROLLER.into()) {
            Some(_) => self.api.replace(CONTROLLER, &PostParams::default(), &lease).await,
            None => self.api.create(&PostParams::default(), &lease).await,
        };
        Ok(unless_outdated(written)?.map(|_| true))
    }

    fn is_anothers(&self, lease: &LeaseSpec) -> bool {
        lease.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty() && *holder != self.name)
    }

    /// Lets another replica take over at once. Call it only after dropping [`run`](Self::run).
    pub async fn resign(&self) -> kube::Result<()> {
        let mut lease = self.api.get(CONTROLLER).await?;
        if lease.spec.as_mut().and_then(|spec| spec.holder_identity.take_if(|holder| *holder == self.name)).is_some() {
            self.api.replace(CONTROLLER, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }
}
