//! Tells an uninstall from a restart, with no help from Helm's hooks, which GitOps tools skip.
//!
//! Deleting the DaemonSet alone is how people stop or replace it, so the chart's marker ConfigMap must be gone too.

use std::time::Duration;

use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::ConfigMap};
use kube::{Api, Client, runtime::watcher::Config};
use mooring_crds::names::DAEMON;
use tokio::time::timeout;

use crate::cluster::{Source, follow};

const MARKER: &str = "mooring-installed";

/// With the embedded engine, a restart stops traffic, and a silent API server must not prolong that.
const ASK: Duration = Duration::from_secs(2);
/// Helm deletes the DaemonSet some moments before the ConfigMap.
const GRACE: Duration = Duration::from_secs(10);

/// The chart's objects.
pub struct Release {
    daemon_sets: Api<DaemonSet>,
    /// An open watch goes on when the uninstall has taken our permissions away.
    marker: Source<(), ()>,
}

impl Release {
    /// Starts to watch the marker in the client's namespace.
    pub fn follow(client: Client) -> Self {
        let only_marker = Config::default().fields(&format!("metadata.name={MARKER}"));
        let marker = follow(Api::<ConfigMap>::default_namespaced(client.clone()), only_marker, |_| ((), Some(())));
        Self { daemon_sets: Api::default_namespaced(client), marker }
    }

    /// Whether the daemon is being stopped for good. In doubt it is not.
    pub async fn is_ending(&mut self) -> bool {
        let daemon_set_gone = match timeout(ASK, self.daemon_sets.get_metadata(DAEMON)).await {
            Ok(Ok(daemon_set)) => daemon_set.metadata.deletion_timestamp.is_some(),
            Ok(Err(kube::Error::Api(refusal))) => matches!(refusal.code, 401 | 403 | 404),
            _ => false,
        };
        let marker_gone = self.marker.wait_for(|marker| marker.as_ref().is_some_and(|found| found.is_empty()));
        daemon_set_gone && timeout(GRACE, marker_gone).await.is_ok_and(|seen| seen.is_ok())
    }
}
