//! Answers each `EgressTrace` for this node, once.

use std::{collections::BTreeSet, sync::Arc};

use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::watcher::Config,
};
use mooring_crds::trace::{EgressTrace, EgressTraceStatus, NODE_LABEL, node_label};
use serde_json::json;
use tokio::task::block_in_place;

use super::Sandboxes;
use crate::{cluster::follow, router::Sight};

pub async fn answer(sandboxes: Arc<Sandboxes>, sight: Sight) {
    let (node, client) = (&sandboxes.node.name, &sandboxes.node.cluster.client);
    let own = Config::default().labels(&format!("{NODE_LABEL}={}", node_label(node)));
    let mut open = follow(Api::all(client.clone()), own, |trace: EgressTrace| {
        let key = (trace.namespace().unwrap_or_default(), trace.name_any(), trace.uid());
        (key, trace.status.is_none().then_some(trace.spec))
    });
    let mut answered = BTreeSet::new();
    while open.changed().await.is_ok() {
        let questions = open.borrow_and_update().clone().unwrap_or_default();
        answered.retain(|key| questions.contains_key(key));
        for (key, question) in questions.into_iter().filter(|(_, question)| question.node == *node) {
            if answered.contains(&key) {
                continue;
            }
            let (namespace, name, uid) = &key;
            let paths = block_in_place(|| sandboxes.explain(&sight, namespace, &question));
            let patch = Patch::Merge(json!({"metadata": {"uid": uid}, "status": EgressTraceStatus { paths }}));
            let api = Api::<EgressTrace>::namespaced(client.clone(), namespace);
            match api.patch_status(name, &PatchParams::default(), &patch).await {
                Ok(_) => drop(answered.insert(key)),
                // Whoever asked has gone.
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                Err(error) => tracing::warn!(%error, "cannot answer an EgressTrace"),
            }
        }
    }
}
