//! Client assertions signed with a certificate's key. `azure_identity` has these only with OpenSSL.

use std::{fs, path::PathBuf};

use azure_core::{error::ErrorKind, http::ClientMethodOptions};
use azure_identity::ClientAssertion;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use rustls::{
    SignatureScheme,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde_json::json;
use sha2::{Digest, Sha256};

/// The longest lifetime that Microsoft Entra advises for an assertion.
const LIFETIME_SECONDS: i64 = 600;

/// Signs with the file as it is at that moment, so that a renewed certificate needs no restart.
#[derive(Debug)]
pub struct Assertion {
    pub file: PathBuf,
    pub client: String,
    pub token_endpoint: String,
}

impl Assertion {
    fn sign(&self) -> anyhow::Result<String> {
        let pem = fs::read(&self.file)?;
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        // A bundle may list its chain in any order, so take the certificate that goes with the key.
        let pair = CertificateDer::pem_slice_iter(&pem).flatten().find_map(|certificate| {
            CertifiedKey::from_der(vec![certificate], PrivateKeyDer::from_pem_slice(&pem).ok()?, &provider).ok()
        });
        let signer = pair.as_ref().and_then(|pair| pair.key.choose_scheme(&[SignatureScheme::RSA_PSS_SHA256]));
        let (Some(pair), Some(signer)) = (pair, signer) else {
            anyhow::bail!(
                "it must be PEM, with a certificate and its unencrypted RSA key; convert a PFX file with `openssl \
                 pkcs12 -nodes -in FILE`",
            );
        };

        let now = jiff::Timestamp::now().as_second();
        let header = json!({"alg": "PS256", "typ": "JWT", "x5t#S256": BASE64.encode(Sha256::digest(&pair.cert[0]))});
        let claims = json!({
            "aud": self.token_endpoint,
            "iss": self.client,
            "sub": self.client,
            "jti": format!("{:032x}", rand::random::<u128>()),
            "nbf": now,
            "exp": now + LIFETIME_SECONDS,
        });
        let text = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let signature = signer.sign(text.as_bytes())?;
        Ok(format!("{text}.{}", BASE64.encode(signature)))
    }
}

#[async_trait::async_trait]
impl ClientAssertion for Assertion {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        self.sign().map_err(|why| {
            azure_core::Error::with_message(ErrorKind::Credential, format!("{}: {why}", self.file.display()))
        })
    }
}
