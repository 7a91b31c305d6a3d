//! `/metrics`, `/livez` and `/readyz`.

mod scrape;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Context;
use axum::{http::StatusCode, routing::get};
use mooring_crds::GatewayRef;
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    gauge::Gauge,
    histogram::{Histogram, exponential_buckets},
};
use tokio::{net::TcpListener, task::block_in_place};

pub use self::scrape::Scraper;
use crate::{cluster::Report, node::Node, router::Router};

/// The parts whose loops come round every few seconds whatever happens, and whose rules carry traffic.
const LOOPS: [&str; 2] = ["router", "gateway"];
const HUNG: Duration = Duration::from_secs(60);

/// A gauge for the router and one for the NAT namespace.
type ByRole = Family<[(&'static str, &'static str); 1], Gauge>;

/// What is counted as it happens. The rest is read at the scrape.
pub struct Metrics {
    pub connections: ByRole,
    pub connections_limit: ByRole,
    pub gateways_over_share: ByRole,
    pub destinations_short_of_ports: ByRole,
    pub attach_duration: Histogram,
    pub attach_failures: Counter,
    pub flow_log_lines: Counter,
    pub flow_log_dropped: Counter,
    failovers: Mutex<BTreeMap<GatewayRef, u64>>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            connections: ByRole::default(),
            connections_limit: ByRole::default(),
            gateways_over_share: ByRole::default(),
            destinations_short_of_ports: ByRole::default(),
            // From 1 ms to beyond the 20 s that a pod is held at most.
            attach_duration: Histogram::new(exponential_buckets(0.001, 2.0, 16)),
            attach_failures: Counter::default(),
            flow_log_lines: Counter::default(),
            flow_log_dropped: Counter::default(),
            failovers: Mutex::default(),
        }
    }
}

impl Metrics {
    /// How often each gateway's pods have left a silent node.
    pub fn failovers(&self) -> MutexGuard<'_, BTreeMap<GatewayRef, u64>> {
        self.failovers.lock().expect("a panic ends the process")
    }
}

/// Serves on `address`. Traffic does not depend on it, so a taken port is only reported.
pub async fn serve(scraper: Scraper, address: SocketAddr) {
    let (node, router) = (scraper.node.clone(), scraper.router.clone());
    // Anyone on the network may ask, so one scrape runs at a time.
    let scraper = Arc::new(tokio::sync::Mutex::new(scraper));
    let page = async move || {
        let mut scraper = scraper.lock().await;
        block_in_place(|| scraper.page())
    };
    let probe = |check: fn(&Node, &Router) -> Result<(), String>| {
        let (node, router) = (node.clone(), router.clone());
        get(async move || {
            check(&node, &router).map(|()| "ok\n").map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"))
        })
    };
    let routes = axum::Router::new()
        .route("/metrics", get(page))
        .route("/livez", probe(|node, _| live(&node.report)))
        .route("/readyz", probe(ready));
    loop {
        let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"));
        if let Some(listener) = node.report.outcome("metrics", listener) {
            let _ = axum::serve(listener, routes.clone()).await;
        }
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
}

/// Fails only for what a restart would cure.
fn live(report: &Report) -> Result<(), String> {
    let hung = LOOPS.into_iter().find(|part| report.silence(part).is_some_and(|silence| silence > HUNG));
    hung.map_or(Ok(()), |part| Err(format!("the {part}'s loop hangs")))
}

/// Whether an annotated pod could start here, so that a rollout stops at the first node where none can.
fn ready(node: &Node, router: &Router) -> Result<(), String> {
    node.cluster.view(|_| ()).ok_or("it has not read the cluster yet")?;
    for part in LOOPS.into_iter().chain(["CNI chain"]) {
        node.report.silence(part).ok_or_else(|| format!("{part}: not set up yet"))?;
        node.report.problem(part).map_or(Ok(()), |problem| Err(format!("{part}: {problem}")))?;
    }
    router
        .mtu
        .borrow()
        .map(drop)
        .ok_or_else(|| node.report.problem("tunnels").unwrap_or("router: not set up yet".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_fails_is_alive_and_one_that_hangs_is_not() {
        let report = Report::default();
        report.outcome("gateway", Ok(()));
        for _ in 0..2 {
            assert_eq!(live(&report), Ok(()));
            tokio::time::advance(HUNG * 3 / 4).await;
            report.outcome::<()>("router", Err(anyhow::anyhow!("no uplink")));
        }
        assert_eq!(live(&report), Err("the gateway's loop hangs".into()));
    }
}
