//! `/metrics` and `/livez`. Gateways are described by the leader alone, from the world as it is at the scrape.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, LazyLock, Mutex, Weak},
    time::Duration,
};

use anyhow::Context;
use axum::{Router, routing::get};
use mooring_crds::standing::Duty;
use mooring_telemetry::Page;
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    gauge::Gauge,
    histogram::{Histogram, exponential_buckets},
};
use tokio::net::TcpListener;

use crate::world::World;

/// This process's metrics.
pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    requests: Family::default(),
    latency: Histogram::new(exponential_buckets(0.025, 2.0, 11)),
    throttlings: Counter::default(),
    drifts: Counter::default(),
    failed_writes: Family::default(),
    retained_prefixes: Gauge::default(),
    world: Mutex::default(),
});

/// What is counted as it happens.
pub struct Metrics {
    requests: Family<[(&'static str, String); 2], Counter>,
    latency: Histogram,
    /// How often Azure told Mooring to stop sending.
    pub throttlings: Counter,
    /// How often a converged pool was found changed.
    pub drifts: Counter,
    pub(crate) failed_writes: Family<[(&'static str, &'static str); 1], Counter>,
    pub(crate) retained_prefixes: Gauge,
    world: Mutex<Weak<World>>,
}

impl Metrics {
    /// Describes `world` for as long as it lasts, which is as long as this replica leads.
    pub(crate) fn describe(&self, world: &Arc<World>) {
        *self.world.lock().expect("a panic ends the process") = Arc::downgrade(world);
    }

    /// Counts a request, whose `status` is missing if no answer came.
    pub(crate) fn called_azure(&self, method: &str, status: Option<u16>, took: Duration) {
        let code = status.map_or("none".into(), |status| status.to_string());
        self.requests.get_or_create(&[("method", method.into()), ("code", code)]).inc();
        self.latency.observe(took.as_secs_f64());
    }

    fn world(&self) -> Option<Arc<World>> {
        self.world.lock().expect("a panic ends the process").upgrade()
    }

    fn page(&self) -> Page {
        let (mut page, world) = (Page::new("controller"), self.world());
        page.gauges("leader", "Whether this replica leads", [], [([], world.is_some().into())]);
        page.add("azure_requests", "Requests to Resource Manager, by the answer's status", &self.requests);
        page.add("azure_request_duration_seconds", "How long Resource Manager took to answer", &self.latency);
        page.add("azure_throttlings", "Answers that told Mooring to stop sending", &self.throttlings);
        page.add("azure_drifts", "Times that a converged pool was found changed", &self.drifts);
        page.add("azure_failed_writes", "Writes that failed", &self.failed_writes);
        if let Some(world) = world {
            page.add("retained_prefixes", "Prefixes that no gateway names", &self.retained_prefixes);
            gateways(&mut page, &world);
        }
        page
    }
}

fn gateways(page: &mut Page, world: &World) {
    let (all, mut nodes) = (world.all_gateways(), BTreeMap::new());
    for gateway in &all {
        nodes.extend(Duty::ALL.map(|duty| ((gateway.reference(), duty), 0.0)));
    }
    for duty in world.duties() {
        nodes.entry(duty).and_modify(|count| *count += 1.0);
    }
    let each = || all.iter().map(|gateway| (gateway.reference().to_string(), gateway));

    let ready = each().map(|(name, gateway)| ([name], gateway.is_ready().into()));
    page.gauges("gateway_ready", "Whether some node sends the gateway's traffic", ["gateway"], ready);
    let troubles = each().filter_map(|(name, gateway)| {
        gateway.trouble().map(|trouble| ([name, trouble.type_.clone(), trouble.reason.clone()], 1.0))
    });
    let labels = ["gateway", "condition", "reason"];
    page.gauges("gateway_trouble", "What the gateway waits for or suffers from", labels, troubles);
    let addresses = each().map(|(name, gateway)| ([name, gateway.published().collect::<Vec<_>>().join(",")], 1.0));
    let addresses = addresses.filter(|([_, addresses], _)| !addresses.is_empty());
    page.gauges("gateway_addresses_info", "The published addresses", ["gateway", "addresses"], addresses);
    let spare = each().filter_map(|(name, gateway)| Some(([name], gateway.spare_addresses()?.into())));
    page.gauges("gateway_spare_addresses", "How many more nodes could get an address", ["gateway"], spare);
    let nodes = nodes.into_iter().map(|((gateway, duty), count)| ([gateway.to_string(), duty.name().into()], count));
    page.gauges("gateway_nodes", "The nodes that have an address of the gateway", ["gateway", "state"], nodes);
}

/// Serves until it fails. Poll it in the task that does the controller's work: if that hangs, `/livez` gets no answer.
pub async fn serve(address: SocketAddr) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let routes = Router::new().route("/metrics", get(async || METRICS.page())).route("/livez", get(async || "ok\n"));
    Ok(axum::serve(listener, routes).await?)
}
