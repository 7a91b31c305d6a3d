//! What becomes of a prefix that its gateway gives up. Only this and an explicit release delete one.

use mooring_crds::gateway::ReclaimPolicy;

use super::{Gateway, Planner, claim::strangers, is_deleted, is_published, recorded};
use crate::{
    pool::{Outcome, names::NAMESPACE_TAG, observe::Prefix, write::Change},
    problem::Reason,
};

const RETAIN: &str = "reclaimPolicy is Retain";

impl Planner<'_> {
    /// Deletes or retains the recorded prefix, and says whether that is done.
    pub(super) fn dispose(&mut self, gateway: &Gateway, outcome: &mut Outcome) -> bool {
        let Some(id) = recorded(gateway) else { return true };
        let retained = |why: &str| {
            Some(Reason::PrefixRetained.because(format!(
                "kept the prefix {} because {why}. A gateway that is made again gets it back. To release its \
                 addresses for good, run: kubectl mooring release {id}",
                gateway.status.as_ref().map_or("", |status| &status.egress_ip_prefix)
            )))
        };
        match self.prefix(&id).map(|found| found.map(|prefix| (prefix, self.reason_to_retain(gateway, prefix)))) {
            Ok(None) => {
                let existed = outcome.prefix.as_ref().is_some_and(|prefix| prefix.length.is_some());
                outcome.farewell = existed.then(|| Reason::PrefixDeleted.because(format!("{id} no longer exists")));
            }
            Ok(Some((_, Some(why)))) => outcome.farewell = retained(&why),
            Ok(Some((prefix, None))) => {
                let delete = Change::Delete { etag: prefix.etag.clone() };
                self.write(Some(&gateway.reference()), &prefix.id, Some(prefix.state), delete);
                return false;
            }
            // A deleted group takes its role assignments with it, and keeping a prefix needs no look at it.
            Err(_) if is_published(gateway) && !asks_for_deletion(gateway) => outcome.farewell = retained(RETAIN),
            Err(problem) => {
                outcome.note(problem);
                return false;
            }
        }
        if !is_deleted(gateway) {
            outcome.prefix = None;
        }
        true
    }

    pub(super) fn reason_to_retain(&self, gateway: &Gateway, prefix: &Prefix) -> Option<String> {
        let mut others = self.facts.input.gateways.iter().filter(|other| other.reference() != gateway.reference());
        let wants = |other: &Gateway| self.facts.defaults.prefix(other, &self.facts.input.pool).ok().flatten();
        if !self.is_ours(prefix) || prefix.tags.get(NAMESPACE_TAG) != gateway.metadata.namespace.as_ref() {
            Some("its tags do not show that Mooring made it for this cluster and namespace".into())
        } else if !asks_for_deletion(gateway) && !self.is_unpublished(gateway, prefix) {
            Some(RETAIN.into())
        } else if let Some(other) = others.find(|other| wants(other).as_ref() == Some(&prefix.id)) {
            Some(format!("the gateway {} names it", other.reference()))
        } else {
            strangers(gateway, prefix)
                .first()
                .copied()
                .or(prefix.consumer.as_ref())
                .map(|user| format!("{user} uses it"))
        }
    }
}

fn asks_for_deletion(gateway: &Gateway) -> bool {
    is_deleted(gateway) && gateway.spec.reclaim_policy == ReclaimPolicy::Delete
}
