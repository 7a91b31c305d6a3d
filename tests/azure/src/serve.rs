//! The simulator over HTTPS.

use std::{io, net::TcpListener, sync::Arc};

use axum::{
    Router,
    body::{Body, Bytes},
    http::{Request, request::Parts},
};
use axum_server::tls_rustls::RustlsConfig;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivatePkcs8KeyDer};

use crate::Azure;

/// A new certificate authority and a server certificate from it.
#[derive(Clone)]
pub struct Tls {
    /// The authority's certificate, for clients to trust.
    pub ca_pem: String,
    config: Arc<ServerConfig>,
}

impl Tls {
    /// Makes a certificate for these DNS names and IP addresses.
    pub fn new(names: &[&str]) -> anyhow::Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Mooring's simulated Azure");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let key = KeyPair::generate()?;
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        let certificate = CertificateParams::new(names)?.signed_by(&key, &authority)?;
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        Ok(Self { ca_pem: authority.pem(), config: Arc::new(config) })
    }
}

impl Azure {
    /// Serves every endpoint on the listener until the future is dropped.
    pub async fn serve(&self, listener: TcpListener, tls: &Tls) -> io::Result<()> {
        let azure = self.clone();
        let router = Router::new().fallback(move |head: Parts, body: Bytes| async move {
            azure.handle(Request::from_parts(head, body.into())).await.map(Body::from)
        });
        listener.set_nonblocking(true)?;
        let server = axum_server::from_tcp_rustls(listener, RustlsConfig::from_config(tls.config.clone()))?;
        server.serve(router.into_make_service()).await
    }
}
