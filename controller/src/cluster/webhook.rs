//! Admission that keeps pods with gateways off nodes whose CNI chain lacks the plugin. Every replica serves it.

use std::{net::TcpListener, time::Duration};

use anyhow::Context;
use axum::{
    Json, Router,
    routing::{get, post},
};
use axum_server::tls_rustls::RustlsConfig;
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Secret},
};
use kube::{Api, Client, api::PostParams};
use mooring_crds::{
    choice::NamespaceDefault,
    names::{DEFAULTED_ANNOTATION, GATEWAY_ANNOTATION, HAS_DEFAULT_LABEL, NODE_READY_LABEL},
};
use serde_json::{Value, json};
use tokio::time::sleep;

/// The name of the Service, of the Secret with its certificate, and of the webhook's configuration.
pub const NAME: &str = "mooring-webhook";
/// How soon a Secret or a configuration that a deployment tool has emptied is filled again.
const INTERVAL: Duration = Duration::from_secs(10);

/// Serves the webhook and `/readyz`, from the moment at which the API server trusts the certificate.
pub async fn serve(client: &Client, listener: TcpListener) -> anyhow::Result<()> {
    let (certificate, key) = establish(client).await;
    let tls = RustlsConfig::from_pem(certificate, key).await.context("the webhook's Secret")?;
    let routes = Router::new()
        .route("/pods", post(async |body| review(body, place)))
        .route("/namespaces", post(async |body| review(body, label)))
        .route("/readyz", get(async || "ok"));
    listener.set_nonblocking(true)?;
    let mut server = axum_server::from_tcp_rustls(listener, tls.clone())?;
    // The API server would keep its connections to a replica whose node has died, and fail a pod on each of them.
    server.http_builder().http1().keep_alive(false);
    let server = server.serve(routes.into_make_service());
    let renew = async {
        loop {
            sleep(INTERVAL).await;
            let (certificate, key) = establish(client).await;
            if let Err(error) = tls.reload_from_pem(certificate, key).await {
                return error;
            }
        }
    };
    tokio::select! {
        result = server => Ok(result?),
        error = renew => Err(error).context("the webhook's Secret"),
    }
}

async fn establish(client: &Client) -> (Vec<u8>, Vec<u8>) {
    loop {
        match try_to_establish(client).await {
            Ok(pair) => return pair,
            Err(error) => tracing::warn!("cannot set up the webhook's certificate yet: {error:#}"),
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// The certificate and key that all replicas share. The first to find the Secret empty makes them.
async fn try_to_establish(client: &Client) -> anyhow::Result<(Vec<u8>, Vec<u8>)> {
    let secrets = Api::<Secret>::default_namespaced(client.clone());
    let mut secret = secrets.get(NAME).await?;
    let data = secret.data.get_or_insert_default();
    let (certificate, key) = match data.get("tls.crt").zip(data.get("tls.key")) {
        Some((certificate, key)) => (certificate.0.clone(), key.0.clone()),
        None => {
            // It is trusted for this one webhook, and does not expire; empty the Secret to get another.
            let made = rcgen::generate_simple_self_signed([format!("{NAME}.{}.svc", client.default_namespace())])?;
            let (certificate, key) = (made.cert.pem().into_bytes(), made.signing_key.serialize_pem().into_bytes());
            data.extend([
                ("tls.crt".into(), ByteString(certificate.clone())),
                ("tls.key".into(), ByteString(key.clone())),
            ]);
            secrets.replace(NAME, &PostParams::default(), &secret).await?;
            (certificate, key)
        }
    };

    let configurations = Api::<MutatingWebhookConfiguration>::all(client.clone());
    let known = configurations.get(NAME).await?;
    let mut trusting = known.clone();
    for webhook in trusting.webhooks.iter_mut().flatten() {
        webhook.client_config.ca_bundle = Some(ByteString(certificate.clone()));
    }
    if trusting != known {
        configurations.replace(NAME, &PostParams::default(), &trusting).await?;
    }
    Ok((certificate, key))
}

/// Allows the request, with the patch that `change` makes for its object. The configuration says which objects come here.
fn review(Json(review): Json<Value>, change: fn(&Value) -> Vec<Value>) -> Json<Value> {
    let patch = BASE64_STANDARD.encode(json!(change(&review["request"]["object"])).to_string());
    let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

fn place(pod: &Value) -> Vec<Value> {
    let defaulted = pod["metadata"]["annotations"][GATEWAY_ANNOTATION].is_null();
    let mark = defaulted.then(|| flag(pod, "/metadata/annotations", DEFAULTED_ANNOTATION, true));
    [flag(pod, "/spec/nodeSelector", NODE_READY_LABEL, true)].into_iter().chain(mark).collect()
}

fn label(namespace: &Value) -> Vec<Value> {
    let annotations = serde_json::from_value(namespace["metadata"]["annotations"].clone()).unwrap_or_default();
    vec![flag(namespace, "/metadata/labels", HAS_DEFAULT_LABEL, NamespaceDefault::of(&annotations).is_some())]
}

/// The patch that sets `key` to `true` in a map that may be missing, or takes it out.
fn flag(object: &Value, path: &str, key: &str, on: bool) -> Value {
    let mut map = object.pointer(path).and_then(Value::as_object).cloned().unwrap_or_default();
    map.remove(key);
    map.extend(on.then(|| (key.into(), "true".into())));
    json!({"op": "add", "path": path, "value": map})
}
