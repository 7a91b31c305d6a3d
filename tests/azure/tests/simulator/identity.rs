//! The token endpoints.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use mooring_azure_sim::{Azure, Credential, lab};
use rcgen::{CertificateParams, KeyPair, SigningKey};
use serde_json::json;

use crate::client::*;

fn endpoint() -> String {
    format!("{ORIGIN}/{}/oauth2/v2.0/token", lab::TENANT)
}

/// The token, or the AADSTS code. Later fields replace the defaults.
async fn sign_in(azure: &Azure, fields: &[(&str, &str)]) -> Result<String, u64> {
    let scope = format!("{ORIGIN}//.default");
    let defaults = [("grant_type", "client_credentials"), ("client_id", lab::CLIENT_ID), ("scope", &scope)];
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(defaults.iter().chain(fields)).finish();
    let reply = raw(azure, "POST", &endpoint(), &[], form).await;
    if reply.status != 200 {
        return Err(reply.body["error_codes"][0].as_u64().unwrap());
    }
    assert!(reply.body["expires_in"].is_number());
    Ok(reply.body["access_token"].as_str().unwrap().to_owned())
}

async fn assert_by(azure: &Azure, assertion: &str) -> Result<String, u64> {
    let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
    sign_in(azure, &[("client_assertion_type", kind), ("client_assertion", assertion)]).await
}

/// The error code of a read with this token, which is empty if it worked.
async fn use_token(azure: &Azure, token: &str) -> String {
    let bearer = format!("Bearer {token}");
    raw(azure, "GET", &url(SET), &[("authorization", &bearer)], String::new()).await.outcome().1.to_owned()
}

#[tokio::test]
async fn a_secret_works_until_it_is_rotated_or_expires() {
    let azure = Azure::lab(0, 0);
    let secret = ("client_secret", lab::CLIENT_SECRET);
    let token = sign_in(&azure, &[secret]).await.unwrap();
    assert_eq!(sign_in(&azure, &[secret, ("client_id", "nobody")]).await, Err(700016));
    assert_eq!(sign_in(&azure, &[secret, ("scope", ORIGIN)]).await, Err(1002012));
    let foreign = sign_in(&azure, &[secret, ("scope", "https://other.test/.default")]).await.unwrap();
    assert_eq!(use_token(&azure, &foreign).await, "InvalidAuthenticationTokenAudience");

    azure.set_credential(lab::CLIENT_ID, Credential::Secret("new & odd".into()));
    assert_eq!(sign_in(&azure, &[secret]).await, Err(7000215));
    assert!(sign_in(&azure, &[("client_secret", "new & odd")]).await.is_ok());
    azure.set_credential(lab::CLIENT_ID, Credential::ExpiredSecret(lab::CLIENT_SECRET.into()));
    assert_eq!(sign_in(&azure, &[secret]).await, Err(7000222));

    assert_eq!(use_token(&azure, &token).await, "");
    azure.revoke_tokens();
    assert_eq!(use_token(&azure, &token).await, "ExpiredAuthenticationToken");
    assert_eq!(use_token(&azure, "made-up").await, "InvalidAuthenticationToken");
    assert!(azure.secrets().contains(&token));
    let log = json!(azure.log()).to_string();
    assert!(azure.secrets().iter().all(|secret| !log.contains(secret)));
}

#[tokio::test]
async fn a_federated_token_must_be_the_trusted_one() {
    let azure = Azure::lab(0, 0);
    azure.set_credential(lab::CLIENT_ID, Credential::Federated("service-account".into()));
    assert_eq!(use_token(&azure, &assert_by(&azure, "service-account").await.unwrap()).await, "");
    assert_eq!(assert_by(&azure, "another").await, Err(700213));
}

#[tokio::test]
async fn a_certificates_assertion_is_verified() {
    let azure = Azure::lab(0, 0);
    let key = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let certificate = CertificateParams::default().self_signed(&key).unwrap();
    azure.set_credential(lab::CLIENT_ID, Credential::Certificate(certificate.pem()));
    let header = json!({"alg": "RS256", "x5t": BASE64.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, certificate.der()))});
    let assertion = |key: &KeyPair, audience: &str, lifetime: i64| {
        let expiry = jiff::Timestamp::now().as_second() + lifetime;
        let claims = json!({"aud": audience, "iss": lab::CLIENT_ID, "sub": lab::CLIENT_ID, "exp": expiry});
        let signed = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
        format!("{signed}.{}", BASE64.encode(key.sign(signed.as_bytes()).unwrap()))
    };
    assert!(assert_by(&azure, &assertion(&key, &endpoint(), 300)).await.is_ok());
    assert_eq!(assert_by(&azure, &assertion(&key, &endpoint(), -300)).await, Err(700024));
    assert_eq!(assert_by(&azure, &assertion(&key, ORIGIN, 300)).await, Err(700023));
    let other = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    assert_eq!(assert_by(&azure, &assertion(&other, &endpoint(), 300)).await, Err(700027));
}

#[tokio::test]
async fn a_managed_identity_must_be_assigned() {
    let azure = Azure::lab(0, 0);
    let ask = async |selector: &str| {
        let url = format!("{ORIGIN}/metadata/identity/oauth2/token?resource={ORIGIN}{selector}");
        raw(&azure, "GET", &url, &[("metadata", "true")], String::new()).await
    };
    azure.set_credential("user", Credential::ManagedIdentity { resource_id: Some("/subscriptions/s/mine".into()) });
    for selector in ["", "&client_id=other", "&msi_res_id=/subscriptions/s/other"] {
        let reply = ask(selector).await;
        assert_eq!((reply.status, &reply.body["error_description"]), (400, &json!("Identity not found")));
    }
    azure.set_credential("system", Credential::ManagedIdentity { resource_id: None });
    for (selector, client) in
        [("", "system"), ("&client_id=USER", "user"), ("&msi_res_id=/subscriptions/s/MINE", "user")]
    {
        let token = ask(selector).await.body;
        assert_eq!(token["client_id"], client);
        assert!(token["expires_on"].is_string());
        assert_eq!(use_token(&azure, token["access_token"].as_str().unwrap()).await, "");
    }
}
