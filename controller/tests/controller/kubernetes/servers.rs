//! API servers that differ from the lab's: an old one, and one with Azure CNI's overlay.

use std::sync::Arc;

use axum::{Json, Router, body::Body, extract::Request, response::IntoResponse};
use kube::{Client, Config, config::Kubeconfig};
use mooring_controller::{
    azure::{self, ConfigSource, Transports},
    cluster,
};

use super::*;

/// What takes the place of the server's answer.
pub enum Reply {
    Json(Value),
    Silence,
}

impl Cluster {
    /// A replica in this process, whose requests reach the API server unless `filter` has a reply for their path.
    pub(super) async fn filtered(
        &self,
        name: &str,
        filter: impl Fn(&str) -> Option<Reply> + Send + Sync + 'static,
    ) -> Result<cluster::Replica> {
        let mut config =
            Config::from_custom_kubeconfig(Kubeconfig::read_from(self.server.kubeconfig())?, &Default::default())
                .await?;
        config.proxy_url = None;
        let (real, filter) = (Client::try_from(config)?, Arc::new(filter));
        let router = Router::new().fallback(async move |request: Request| match filter(request.uri().path()) {
            Some(Reply::Json(body)) => Json(body).into_response(),
            Some(Reply::Silence) => std::future::pending().await,
            None => {
                let (head, body) = request.into_parts();
                let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
                real.send(Request::from_parts(head, body.into())).await.unwrap().map(Body::new)
            }
        });
        Ok(cluster::Replica { client: Client::new(router, NAMESPACE), name: name.into(), address: None })
    }
}

#[test]
fn a_server_older_than_1_30_is_refused_before_azure_is_called() -> Result<()> {
    let cluster = Cluster::start(json!({}))?;
    let mut version = cluster.api().get("/version")?;
    version["minor"] = "29+".into();
    let old = cluster.filtered("a", move |path| path.starts_with("/version").then(|| Reply::Json(version.clone())));
    let replica = cluster.runtime.block_on(old)?;
    let source = ConfigSource { path: cluster.dir.path().join("azure.json"), environment: Default::default() };
    let azure = azure::Azure::new(source, Transports::new(cluster.ca.as_bytes())?);
    let (done, finished) = tokio::sync::oneshot::channel::<()>();
    std::thread::scope(|scope| {
        let runtime = cluster.runtime.handle();
        scope.spawn(move || {
            runtime.block_on(async {
                let settings = Default::default();
                tokio::select! {
                    () = cluster::lead(&replica, &settings, &azure) => {}
                    _ = finished => {}
                }
            })
        });
        // Dropped however the checks end, which stops the replica.
        let _done = done;
        cluster.apply("gw", json!({}))?;
        let gateway = cluster.until_reason("gw", "UnsupportedKubernetes")?;
        let event = cluster.event("gw", "UnsupportedKubernetes")?;
        assert!(event.contains("1.29") && event.contains("1.30 or later"), "{event}");
        assert!(gateway["metadata"]["finalizers"].is_null() && cluster.azure.log().is_empty());
        Ok(())
    })
}

#[test]
fn the_overlays_pod_range_is_found_without_pod_cidrs_and_windows_nodes_are_left_alone() -> Result<()> {
    let cluster = Cluster::start(json!({"gatewayCNIManager": {"exceptionCidrs": ["172.16.0.0/12"]}}))?;
    let api = cluster.api();
    api.define("acn.azure.com/v1alpha", "NodeNetworkConfig")?;
    let config = json!({
        "apiVersion": "acn.azure.com/v1alpha",
        "kind": "NodeNetworkConfig",
        "metadata": {"name": "worker-0", "namespace": "kube-system"},
        "status": {"networkContainers": [{"primaryIP": "10.244.0.0/24", "subnetAddressSpace": "10.244.0.0/16"}]},
    });
    api.apply(&config)?;
    api.delete("/api/v1/nodes")?;
    for mut machine in cluster.azure.machines() {
        machine.windows = machine.name == "worker-1";
        let mut node = crate::node(&machine, 0, machine.pool == lab::POOL);
        node["spec"]["podCIDR"] = Value::Null;
        api.post("/api/v1/nodes", &node)?;
    }
    let _controller = cluster.replica("a")?;
    cluster.apply("gw", json!({}))?;
    cluster.serve(1)?;
    let expected = json!(["10.96.0.0/16", "10.224.0.0/16", "10.244.0.0/16", "172.16.0.0/12", "fd00:10:96::/112"]);
    assert_eq!(cluster.until_reason("gw", "Serving")?["status"]["clusterCidrs"], expected);
    assert!(api.find(&egress_path("worker-0"))?.is_some() && api.find(&egress_path("worker-1"))?.is_none());
    Ok(())
}
