//! ADD: attaches a new sandbox and waits until its first packet can pass, or says what is in the way.

use std::{sync::Arc, time::Duration};

use mooring_cni::{Response, Sandbox};
use mooring_crds::GatewayRef;
use tokio::time::{Instant, timeout_at};

use super::{Handle, Sandboxes};
use crate::cluster::objects::OptedIn;

/// How long to wait for what a person may have to fix. Failing shows the reason, and kubelet tries again.
const BRIEFLY: Duration = Duration::from_secs(5);
/// How long to wait for what should come by itself.
const PATIENTLY: Duration = Duration::from_secs(20);

/// What a pod waits for, and for how long it is worth waiting.
struct Obstacle(Duration, String);

impl Sandboxes {
    pub(super) async fn admit(self: &Arc<Self>, sandbox: Sandbox) -> Response {
        let (start, uid) = (Instant::now(), sandbox.pod_uid.clone());
        let (pod, gateway) = self.wait(start, None, || self.entitled(&uid)).await?;
        let attached =
            self.attach(sandbox, pod, false).await.map_err(|error| format!("cannot attach the pod: {error:#}"))?;
        let handle = attached.ok_or("the pod's network namespace has gone")?;
        self.wait(start, Some(handle.clone()), || self.connected(&handle, &gateway)).await
    }

    async fn wait<T>(
        &self,
        start: Instant,
        mut handle: Option<Handle>,
        check: impl Fn() -> Result<T, Obstacle>,
    ) -> Result<T, String> {
        let (mut cluster, mut steering) = (self.node.cluster.clone(), self.router.steering.subscribe());
        loop {
            let Obstacle(patience, reason) = match check() {
                Ok(found) => return Ok(found),
                Err(obstacle) => obstacle,
            };
            let change = async {
                tokio::select! {
                    _ = cluster.pods.changed() => {}
                    _ = cluster.gateways.changed() => {}
                    _ = cluster.policies.changed() => {}
                    _ = cluster.own.changed() => {}
                    _ = steering.changed() => {}
                    Some(_) = async { handle.as_mut()?.progress.changed().await.ok() } => {}
                }
            };
            timeout_at(start + patience, change).await.map_err(|_| reason)?;
        }
    }

    /// The pod, once its node has a grant for its gateway. The API server's word counts, not the caller's.
    fn entitled(&self, uid: &str) -> Result<(Arc<OptedIn>, GatewayRef), Obstacle> {
        let cluster = &self.node.cluster;
        let unseen = |what| Obstacle(PATIENTLY, format!("mooring-daemon has not seen {what} in the API server yet"));
        let pod = cluster.pods.borrow().as_ref().and_then(|pods| pods.get(uid)?.opted_in().cloned());
        let pod = pod.ok_or_else(|| unseen("the pod with its annotation"))?;
        let name = pod.gateway.clone().map_err(|error| Obstacle(Duration::ZERO, error))?;
        cluster.policies.borrow().as_ref().ok_or_else(|| unseen("the network policies"))?;
        let granted = cluster.own().is_some_and(|own| own.spec.grants.iter().any(|grant| grant.gateway == name));
        let routed = match cluster.gateways.borrow().as_ref().ok_or_else(|| unseen("the gateways"))?.get(&name) {
            Some(gateway) => gateway.routing.is_some(),
            None => return Err(Obstacle(BRIEFLY, format!("the StaticGatewayConfiguration {name} does not exist"))),
        };
        if !(granted && routed) {
            let ungranted = format!("the controller has not granted this node the gateway {name}; is it running?");
            return Err(self.unready(&name).unwrap_or(Obstacle(PATIENTLY, ungranted)));
        }
        Ok((pod, name))
    }

    fn connected(&self, handle: &Handle, gateway: &GatewayRef) -> Result<(), Obstacle> {
        let pending = || Obstacle(PATIENTLY, "the node has not set up the pod's link; its EgressNode says why".into());
        if handle.progress.has_changed().is_err() {
            return Err(Obstacle(Duration::ZERO, "the sandbox ended, or the pod lost its annotation".into()));
        }
        handle.progress.borrow().clone().ok_or_else(pending)?.map_err(|error| Obstacle(BRIEFLY, error))?;
        let steering = self.router.steering.borrow().get(&handle.link).copied().ok_or_else(pending)?;
        if steering.path.is_some_and(|(_, state)| state.answers()) {
            return Ok(());
        }
        let port = self.node.port;
        let silent =
            format!("no node of the gateway {gateway} answers; are they up, and is UDP port {port} open to them?");
        Err(self.unready(gateway).unwrap_or(Obstacle(PATIENTLY, silent)))
    }

    fn unready(&self, name: &GatewayRef) -> Option<Obstacle> {
        let reason = self.node.cluster.gateways.borrow().as_ref()?.get(name)?.unready.clone()?;
        Some(Obstacle(BRIEFLY, format!("the StaticGatewayConfiguration {name} is not ready: {reason}")))
    }
}
