//! The cluster's certificates and kubeconfigs.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::process::write;

/// A certificate authority that writes into one directory.
pub(crate) struct Pki {
    pub dir: PathBuf,
    server: String,
    authority: CertifiedIssuer<'static, KeyPair>,
}

impl Pki {
    /// Writes `ca.crt` and the key pair for service-account tokens. Kubeconfigs will point at `server`.
    pub fn create(dir: &Path, server: &str) -> Result<Self> {
        let mut params = subject("lab-ca", None, &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        write(dir.join("ca.crt"), authority.pem())?;
        let tokens = KeyPair::generate()?;
        write(dir.join("tokens.key"), tokens.serialize_pem())?;
        write(dir.join("tokens.pub"), tokens.public_key_pem())?;
        Ok(Self { dir: dir.into(), server: server.into(), authority })
    }

    /// Writes `FILE.pem`, a certificate with its key for clients and servers, and the kubeconfig `FILE.conf`.
    pub fn issue(&self, file: &str, user: &str, group: Option<&str>, hosts: &[String]) -> Result<()> {
        let key = KeyPair::generate()?;
        let certificate = subject(user, group, hosts)?.signed_by(&key, &self.authority)?;
        let pem = format!("{file}.pem");
        write(self.dir.join(&pem), certificate.pem() + &key.serialize_pem())?;
        // Paths are relative to the kubeconfig, which is seen at several places.
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": user } }],
            "clusters": [{ "name": "lab", "cluster": { "server": self.server, "certificate-authority": "ca.crt" } }],
            "users": [{ "name": user, "user": { "client-certificate": pem, "client-key": pem } }],
        });
        write(self.dir.join(format!("{file}.conf")), kubeconfig.to_string())
    }

    /// A command-line flag whose value is one of the files.
    pub fn flag(&self, flag: &str, file: &str) -> String {
        format!("--{flag}={}", self.dir.join(file).display())
    }
}

fn subject(name: &str, group: Option<&str>, hosts: &[String]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    if let Some(group) = group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    Ok(params)
}
