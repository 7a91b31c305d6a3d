//! Events on pods and on the node.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use mooring_crds::names::DAEMON;
use tracing::warn;

use super::objects::OptedIn;

/// Publishes warnings without making the caller wait for the API server.
pub struct Events {
    client: Client,
    reporter: Reporter,
    node: String,
}

impl Events {
    /// For the node of that name.
    pub fn new(client: Client, node: &str) -> Self {
        let reporter = Reporter { controller: DAEMON.into(), instance: Some(node.into()) };
        Self { client, reporter, node: node.into() }
    }

    /// Warns the owner of a pod.
    pub fn on_pod(&self, pod: &OptedIn, uid: &str, reason: &str, note: String) {
        let (namespace, name, uid) = (Some(pod.namespace.clone()), Some(pod.name.clone()), Some(uid.into()));
        self.warn("Pod", ObjectReference { namespace, name, uid, ..ObjectReference::default() }, reason, note);
    }

    /// Warns the cluster's operator. `kubectl describe node` looks for events whose UID is the node's name.
    pub fn on_node(&self, reason: &str, note: String) {
        let name = Some(self.node.clone());
        self.warn("Node", ObjectReference { uid: name.clone(), name, ..ObjectReference::default() }, reason, note);
    }

    fn warn(&self, kind: &str, object: ObjectReference, reason: &str, mut note: String) {
        warn!(kind, namespace = object.namespace, name = object.name, reason, note);
        // The API server refuses a longer one.
        note.truncate(note.floor_char_boundary(1024));
        let object = ObjectReference { api_version: Some("v1".into()), kind: Some(kind.into()), ..object };
        let (reason, action) = (reason.into(), "Route".into());
        let event = Event { type_: EventType::Warning, reason, note: Some(note), action, secondary: None };
        // One that has seen this reason before would only count the event, and keep the old note.
        let recorder = Recorder::new(self.client.clone(), self.reporter.clone());
        tokio::spawn(async move {
            if let Err(error) = recorder.publish(&event, &object).await {
                warn!(%error, "cannot publish an event");
            }
        });
    }
}
