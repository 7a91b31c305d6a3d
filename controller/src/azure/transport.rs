//! The HTTP clients that carry calls to Azure.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use azure_core::http::HttpClient;
use reqwest::{Certificate, Client, redirect::Policy};

/// How requests leave the process.
#[derive(Clone)]
pub struct Transports {
    /// For Resource Manager and the authority. It follows `HTTPS_PROXY` and `NO_PROXY`.
    pub remote: Arc<dyn HttpClient>,
    /// For the node's identity service, which no proxy can reach.
    pub local: Arc<dyn HttpClient>,
}

impl Transports {
    /// Clients that trust the system's certificates and those in the PEM text `extra_roots`.
    pub fn new(extra_roots: &[u8]) -> anyhow::Result<Self> {
        let roots = Certificate::from_pem_bundle(extra_roots).context("config.extraCaBundle is not PEM")?;
        anyhow::ensure!(
            !roots.is_empty() || extra_roots.trim_ascii().is_empty(),
            "config.extraCaBundle holds no certificate"
        );
        // A redirect or a silent retry would send a token elsewhere, or an old body again.
        let builder = || {
            Client::builder()
                .user_agent(concat!("mooring/", env!("CARGO_PKG_VERSION")))
                .redirect(Policy::none())
                .retry(reqwest::retry::never())
                .connect_timeout(Duration::from_secs(10))
                .tls_certs_merge(roots.clone())
        };
        Ok(Self { remote: Arc::new(builder().build()?), local: Arc::new(builder().no_proxy().build()?) })
    }
}
