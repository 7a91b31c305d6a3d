//! This node's `EgressNode` status. Each part of the daemon contributes to it, and one task writes it.

use std::{collections::BTreeMap, time::Duration};

use itertools::Itertools;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use mooring_crds::{EgressNode, node::EgressNodeStatus};
use serde_json::json;
use tokio::{sync::watch, time::Instant};
use tracing::{info, warn};

use super::Cluster;

/// A change to the status.
type Edit = Box<dyn Fn(&mut EgressNodeStatus) + Send + Sync>;

#[derive(Default)]
struct Parts {
    edits: BTreeMap<&'static str, Edit>,
    problems: BTreeMap<&'static str, String>,
    /// When each part last told an outcome.
    heard: BTreeMap<&'static str, Instant>,
}

/// What the daemon has to say. A field that no part has spoken on keeps what the previous daemon wrote.
#[derive(Default)]
pub struct Report(watch::Sender<Parts>);

impl Report {
    /// Replaces what `part` contributes.
    pub fn set(&self, part: &'static str, edit: impl Fn(&mut EgressNodeStatus) + Send + Sync + 'static) {
        self.0.send_modify(|parts| drop(parts.edits.insert(part, Box::new(edit))));
    }

    /// Shows the error, or clears the last one of `part`. Only a change is logged.
    pub fn outcome<T>(&self, part: &'static str, outcome: anyhow::Result<T>) -> Option<T> {
        let problem = outcome.as_ref().err().map(|error| format!("{error:#}").chars().take(500).collect::<String>());
        self.0.send_if_modified(|parts| {
            parts.heard.insert(part, Instant::now());
            if parts.problems.get(part) == problem.as_ref() {
                return false;
            }
            match problem {
                Some(problem) => {
                    warn!(part, problem);
                    parts.problems.insert(part, problem)
                }
                None => {
                    info!(part, "recovered");
                    parts.problems.remove(part)
                }
            };
            true
        });
        outcome.ok()
    }

    /// The error that `part` shows at present.
    pub fn problem(&self, part: &str) -> Option<String> {
        self.0.borrow().problems.get(part).cloned()
    }

    /// How long ago `part` last told an outcome, if it ever has.
    pub fn silence(&self, part: &str) -> Option<Duration> {
        self.0.borrow().heard.get(part).map(Instant::elapsed)
    }

    /// Keeps the status of the node of that name current.
    pub async fn publish(&self, mut cluster: Cluster, node: &str) {
        let api = Api::<EgressNode>::all(cluster.client.clone());
        let mut parts = self.0.subscribe();
        loop {
            if let Some(own) = cluster.own() {
                let status = parts.borrow_and_update().apply(own.status.clone());
                if status != own.status {
                    if let Err(error) = write(&api, node, status).await {
                        warn!(%error, "cannot write the node's status");
                        tokio::time::sleep(Duration::from_secs(2)).await;
                        continue;
                    }
                    // Until the watch shows this write, the status would still look out of date.
                    let _ = tokio::time::timeout(Duration::from_secs(2), cluster.own.changed()).await;
                    continue;
                }
            }
            tokio::select! {
                _ = parts.changed() => {}
                _ = cluster.own.changed() => {}
            }
        }
    }
}

impl Parts {
    fn apply(&self, mut status: EgressNodeStatus) -> EgressNodeStatus {
        self.edits.values().for_each(|edit| edit(&mut status));
        let problems = self.problems.iter().map(|(part, problem)| format!("{part}: {problem}")).join("; ");
        status.problem = Some(problems).filter(|text| !text.is_empty());
        status
    }
}

async fn write(api: &Api<EgressNode>, node: &str, status: EgressNodeStatus) -> anyhow::Result<()> {
    let patch = serde_json::from_value(json!([{"op": "add", "path": "/status", "value": status}]))?;
    api.patch_status(node, &PatchParams::default(), &Patch::Json::<()>(patch)).await?;
    Ok(())
}
