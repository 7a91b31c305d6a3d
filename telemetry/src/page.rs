//! One answer to a scrape. It is made afresh each time, so a series ends with the thing that it describes.

use std::sync::atomic::AtomicU64;

use axum::{
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::{Metric, Registry},
};

type Labels = Vec<(&'static str, String)>;

/// Metrics, whose names all get the prefix `mooring_`.
pub struct Page(Registry);

impl Page {
    /// A page that says which program serves it.
    pub fn new(program: &str) -> Self {
        let mut page = Self(Registry::with_prefix("mooring"));
        let build = [([program.into(), env!("CARGO_PKG_VERSION").into()], 1.0)];
        page.gauges("build_info", "The program and its version", ["program", "version"], build);
        page
    }

    /// Adds a metric that the program keeps between scrapes.
    pub fn add(&mut self, name: &str, help: &str, metric: &(impl Metric + Clone)) {
        self.0.register(name, help, metric.clone());
    }

    /// Adds gauges. Rows with the same labels are summed.
    pub fn gauges<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        rows: impl IntoIterator<Item = ([String; N], f64)>,
    ) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (values, value) in rows {
            family.get_or_create(&labels.into_iter().zip(values).collect()).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    /// Adds counts that are kept elsewhere, as in the kernel. Rows with the same labels are summed.
    pub fn counters<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        rows: impl IntoIterator<Item = ([String; N], u64)>,
    ) {
        let family = Family::<Labels, Counter>::default();
        for (values, value) in rows {
            family.get_or_create(&labels.into_iter().zip(values).collect()).inc_by(value);
        }
        self.0.register(name, help, family);
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let mut text = String::new();
        encode(&mut text, &self.0).expect("a string takes any text");
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response()
    }
}
