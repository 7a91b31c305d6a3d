//! OpenMetrics over HTTP. The number of series is fixed.

use std::{net::SocketAddrV4, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{http::header::CONTENT_TYPE, routing::get};
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::net::TcpListener;

use crate::node::Node;

/// A gauge for the router and one for the NAT namespace.
type ByRole = Family<[(&'static str, &'static str); 1], Gauge>;

/// The daemon's metrics.
pub struct Metrics {
    registry: Registry,
    pub connections: ByRole,
    pub connections_limit: ByRole,
    pub gateways_over_share: ByRole,
    pub destinations_short_of_ports: ByRole,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("mooring");
        let mut gauge = |name, help| {
            let gauge = ByRole::default();
            registry.register(name, help, gauge.clone());
            gauge
        };
        Self {
            connections: gauge("connections", "Tracked connections"),
            connections_limit: gauge("connections_limit", "The size of the connection table"),
            gateways_over_share: gauge(
                "gateways_over_share",
                "Gateways that are refused new connections for having too many",
            ),
            destinations_short_of_ports: gauge(
                "destinations_short_of_ports",
                "Destinations for which a gateway's ports are running out",
            ),
            registry,
        }
    }
}

/// Serves `/metrics` on the node's address. Traffic does not depend on it, so a taken port is only reported.
pub async fn serve(node: Arc<Node>, port: u16) {
    let address = SocketAddrV4::new(node.address, port);
    loop {
        let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"));
        if let Some(listener) = node.report.outcome("metrics", listener) {
            let node = node.clone();
            let page = async move || {
                let mut text = String::new();
                encode(&mut text, &node.metrics.registry).expect("a string takes any text");
                ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
            };
            let _ = axum::serve(listener, axum::Router::new().route("/metrics", get(page))).await;
        }
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
}
