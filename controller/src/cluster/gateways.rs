//! Writes gateways' finalizers, statuses and events.

use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use mooring_crds::{
    StaticGatewayConfiguration as Gateway,
    gateway::{DEGRADED, GatewayStatus, READY, RECONCILING, STALLED},
    names::CONTROLLER,
};
use serde_json::json;

use super::{Replica, unless_outdated};
use crate::{
    problem::{Problem, Reason, Severity},
    world::{Step, World},
};

pub async fn run(replica: &Replica, world: &World) {
    let reporter = Reporter { controller: CONTROLLER.into(), instance: Some(replica.name.clone()) };
    let serve = world.stale_gateways.serve(|reference| {
        // A recorder folds events of one reason into a series with the first one's message, so none is kept.
        let recorder = Recorder::new(replica.client.clone(), reporter.clone());
        async move {
            let Some((gateway, step)) = world.step(&reference) else { return Ok(()) };
            Ok(take(&Api::namespaced(replica.client.clone(), &reference.namespace), &recorder, &gateway, step).await?)
        }
    });
    serve.await;
}

/// Every write names the version that it was decided on: whether a prefix was published must not be lost in a race.
async fn take(api: &Api<Gateway>, recorder: &Recorder, gateway: &Gateway, step: Step) -> kube::Result<()> {
    let news = match step {
        Step::Status(status) => {
            let news = news(&gateway.status.clone().unwrap_or_default(), &status);
            let updated = Gateway { status: Some(*status), ..gateway.clone() };
            unless_outdated(api.replace_status(&gateway.name_any(), &PostParams::default(), &updated).await)?
                .map(|_| news)
        }
        Step::Hold | Step::Release(_) => {
            let finalizers = step.finalizers(gateway);
            let farewell = if let Step::Release(farewell) = step { farewell } else { None };
            let patch = json!({"metadata": {"resourceVersion": gateway.resource_version(), "finalizers": finalizers}});
            let patched = api.patch(&gateway.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await;
            unless_outdated(patched)?.map(|_| Vec::from_iter(farewell))
        }
    };
    for problem in news.into_iter().flatten() {
        // A namespace that is being deleted takes no events, so the log has them too.
        tracing::info!(gateway = %gateway.reference(), "{problem}");
        let event = Event {
            type_: if problem.severity() == Severity::Progress { EventType::Normal } else { EventType::Warning },
            reason: problem.reason.name().into(),
            note: Some(problem.message),
            action: "Reconcile".into(),
            secondary: None,
        };
        if let Err(error) = recorder.publish(&event, &gateway.object_ref(&())).await {
            tracing::warn!(gateway = %gateway.reference(), "cannot record an event: {error}");
        }
    }
    Ok(())
}

/// What the status says that it did not say before.
fn news(old: &GatewayStatus, new: &GatewayStatus) -> Vec<Problem> {
    let at_risk = |status: &GatewayStatus| {
        status.prefix.clone().filter(|prefix| prefix.deleted_with_cluster).map(|prefix| prefix.id)
    };
    let risk = at_risk(new).filter(|_| at_risk(old).is_none()).map(|id| {
        Reason::PrefixInNodeResourceGroup.because(format!(
            "{id} is in the cluster's node resource group, which Azure deletes with the cluster; before you hand its \
             addresses out, make the gateway again with spec.publicIpPrefixResourceGroup"
        ))
    });
    let changed = headline(new).filter(|new| headline(old).is_none_or(|old| old.reason != new.reason));
    changed.into_iter().chain(risk).collect()
}

/// The problem that the conditions tell of, or else that all is well.
fn headline(status: &GatewayStatus) -> Option<Problem> {
    let kinds = [STALLED, DEGRADED, RECONCILING, READY];
    let condition =
        kinds.into_iter().filter_map(|kind| status.condition(kind)).find(|condition| condition.status == "True")?;
    Some(Reason::ALL.iter().find(|reason| reason.name() == condition.reason)?.because(&condition.message))
}
