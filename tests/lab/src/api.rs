//! A synchronous Kubernetes client that speaks JSON. Tests poll with it: a call costs a fiftieth of a `kubectl`.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use mooring_netns::Netns;
use reqwest::{Certificate, Client, ClientBuilder, Identity, Method, StatusCode};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

/// The cluster's administrator. Paths are the API's own, such as `/api/v1/nodes`.
#[derive(Clone, Debug)]
pub struct Api {
    client: Client,
    server: String,
    pki: PathBuf,
    netns: Arc<Netns>,
    /// If absent, each call has its own.
    runtime: Option<Arc<Runtime>>,
}

impl Api {
    /// A client for `server`, as reached from `netns`, with the credentials in `pki`.
    pub(crate) fn new(server: &str, pki: &Path, netns: Netns) -> Result<Self> {
        // A connection would not outlive its call's runtime.
        let client = client(pki)?.pool_max_idle_per_host(0).build()?;
        Ok(Self { client, server: server.into(), pki: pki.into(), netns: Arc::new(netns), runtime: None })
    }

    /// A client for one thread's many calls, which keeps its connection.
    pub(crate) fn persistent(&self) -> Result<Self> {
        Ok(Self { client: client(&self.pki)?.build()?, runtime: Some(runtime()?), ..self.clone() })
    }

    /// Reads an object or a list.
    pub fn get(&self, path: &str) -> Result<Value> {
        self.find(path)?.with_context(|| format!("{path} does not exist"))
    }

    /// Reads an object that may not be there.
    pub fn find(&self, path: &str) -> Result<Option<Value>> {
        self.json(Method::GET, path, "application/json", None)
    }

    /// Reads what is not JSON, such as a log.
    pub fn text(&self, path: &str) -> Result<String> {
        self.send(Method::GET, path, "application/json", None)?.with_context(|| format!("{path} does not exist"))
    }

    /// Creates or updates an object by server-side apply, and returns what was stored.
    pub fn apply(&self, object: &Value) -> Result<Value> {
        let path = format!("{}?fieldManager=lab&force=true", Self::path(object)?);
        let stored = self.json(Method::PATCH, &path, "application/apply-patch+yaml", Some(object))?;
        stored.with_context(|| format!("{path}: there is no such namespace or kind"))
    }

    /// Changes an object by JSON merge patch, and returns what was stored.
    pub fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        let stored = self.json(Method::PATCH, path, "application/merge-patch+json", Some(patch))?;
        stored.with_context(|| format!("{path} does not exist"))
    }

    /// Posts to a collection or a subresource, such as a pod's `eviction`.
    pub fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.json(Method::POST, path, "application/json", Some(body))?.with_context(|| format!("{path} does not exist"))
    }

    /// Asks for an object or a collection to be deleted, if it is there. It does not wait.
    pub fn delete(&self, path: &str) -> Result<()> {
        self.send(Method::DELETE, path, "application/json", None).map(drop)
    }

    /// Defines another project's namespaced kind, with any content. `version` is `GROUP/VERSION`.
    pub fn define(&self, version: &str, kind: &str) -> Result<()> {
        let (group, name) = version.split_once('/').context("the version has no group")?;
        let plural = plural(kind);
        let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
        let versions = [json!({ "name": name, "served": true, "storage": true, "schema": schema })];
        self.apply(&json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": { "name": format!("{plural}.{group}") },
            "spec": { "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": versions },
        }))?;
        crate::wait_for(kind, 30, || self.get(&format!("/apis/{version}/{plural}")).map(drop))
    }

    /// Where `object` lives, from its version, kind, namespace and name.
    pub fn path(object: &Value) -> Result<String> {
        let field = |pointer| object.pointer(pointer).and_then(Value::as_str).with_context(|| format!("no {pointer}"));
        let (version, plural) = (field("/apiVersion")?, plural(field("/kind")?));
        let root = if version == "v1" { "api" } else { "apis" };
        let scope = field("/metadata/namespace").map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        Ok(format!("/{root}/{version}{scope}/{plural}/{}", field("/metadata/name")?))
    }

    fn json(&self, method: Method, path: &str, media: &str, body: Option<&Value>) -> Result<Option<Value>> {
        Ok(self.send(method, path, media, body)?.as_deref().map(serde_json::from_str).transpose()?)
    }

    fn send(&self, method: Method, path: &str, media: &str, body: Option<&Value>) -> Result<Option<String>> {
        let request = self.client.request(method.clone(), format!("{}{path}", self.server));
        let request = request.header("content-type", media).body(body.map(Value::to_string).unwrap_or_default());
        let exchange = || -> Result<_> {
            self.runtime.clone().map_or_else(runtime, Ok)?.block_on(async {
                let response = request.send().await?;
                Ok((response.status(), response.text().await?))
            })
        };
        // On a thread of its own, because the caller may be in a runtime already.
        let answer = thread::scope(|scope| scope.spawn(|| self.netns.enter(exchange)).join());
        match answer.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?? {
            (StatusCode::NOT_FOUND, _) => Ok(None),
            (status, text) if status.is_success() => Ok(Some(text)),
            (status, text) => {
                let refusal: Value = serde_json::from_str(&text).unwrap_or_default();
                bail!("{method} {path}: {status}: {}", refusal["message"].as_str().unwrap_or(&text))
            }
        }
    }
}

fn client(pki: &Path) -> Result<ClientBuilder> {
    Ok(Client::builder()
        .no_proxy()
        .tls_certs_only([Certificate::from_pem(&fs::read(pki.join("ca.crt"))?)?])
        .identity(Identity::from_pem(&fs::read(pki.join("admin.pem"))?)?)
        .timeout(Duration::from_secs(60)))
}

fn runtime() -> Result<Arc<Runtime>> {
    Ok(Builder::new_current_thread().enable_all().build()?.into())
}

fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    }
}
