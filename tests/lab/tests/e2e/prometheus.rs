//! A real Prometheus on the control-plane host, set up from the chart's objects as the Prometheus Operator would.

use std::{fs, process::Child};

use anyhow::{Context, Result, ensure};
use mooring_lab::{Host, NAMESPACE, Run, items, tools, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::Test;

/// The API of the operator's kinds.
pub const OPERATOR: &str = "monitoring.coreos.com/v1";
const ADDRESS: &str = "127.0.0.1:9090";

pub struct Prometheus {
    host: Host,
    process: Child,
    _dir: TempDir,
}

impl Prometheus {
    pub fn start(t: &Test) -> Result<Self> {
        let spec = |kind| {
            anyhow::Ok(t.api.get(&format!("/apis/{OPERATOR}/namespaces/{NAMESPACE}/{kind}/mooring"))?["spec"].take())
        };
        let (monitor, host) = (spec("podmonitors")?, t.lab.control_plane()?);
        let (endpoint, selector) = (&monitor["podMetricsEndpoints"][0], &monitor["selector"]["matchExpressions"][0]);
        let values: Vec<_> = items(&selector["values"]).iter().filter_map(Value::as_str).collect();
        let selector = format!("{}+in+({})", selector["key"].as_str().context("no key")?, values.join(","));
        // Debian builds Prometheus without its discovery of pods.
        let pods = t.api.get(&format!("/api/v1/namespaces/{NAMESPACE}/pods?labelSelector={selector}"))?;
        let targets = items(&pods["items"]).iter().filter_map(|pod| {
            let port = items(&pod["spec"]["containers"][0]["ports"]).iter().find(|port| port["name"] == endpoint["port"])?;
            let target = format!("{}:{}", pod["status"]["podIP"].as_str()?, port["containerPort"]);
            Some(json!({ "targets": [target], "labels": { "__meta_kubernetes_pod_node_name": pod["spec"]["nodeName"] } }))
        });
        let steps = items(&endpoint["relabelings"]).iter().map(|step| {
            json!({ "action": step["action"], "source_labels": step["sourceLabels"], "target_label": step["targetLabel"] })
        });
        let config = json!({
            "global": { "scrape_interval": "2s", "evaluation_interval": "2s" },
            "rule_files": ["rules.json"],
            "scrape_configs": [{ "job_name": "mooring", "static_configs": Value::from_iter(targets), "relabel_configs": Value::from_iter(steps) }],
        });
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        fs::write(dir.path().join("prometheus.yml"), config.to_string())?;
        fs::write(dir.path().join("rules.json"), spec("prometheusrules")?.to_string())?;
        let mut command = host.command_in(dir.path(), tools::install_prometheus()?.join("prometheus"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        let process =
            command.arg(format!("--web.listen-address={ADDRESS}")).start(&t.lab.log_dir().join("prometheus.log"))?;
        Ok(Self { host, process, _dir: dir })
    }

    /// The data of an answer from the HTTP API.
    pub fn get(&self, path: &str, query: &str) -> Result<Value> {
        let mut curl = self.host.command("curl");
        curl.args(["--silent", "--show-error", "--get", "--data-urlencode", &format!("query={query}")]);
        let mut answer: Value = serde_json::from_str(&curl.arg(format!("http://{ADDRESS}/api/v1/{path}")).run()?)?;
        ensure!(answer["status"] == "success", "{answer}");
        Ok(answer["data"].take())
    }

    /// Waits until the query has a result that is a number, and returns the first.
    pub fn finds(&self, query: &str) -> Result<f64> {
        wait_for(query, 60, || {
            let found = self.get("query", query)?;
            let values = items(&found["result"]).iter().filter_map(|series| series["value"][1].as_str()?.parse().ok());
            values.into_iter().find(|value: &f64| value.is_finite()).with_context(|| {
                let metric = query
                    .split(|each: char| !each.is_alphanumeric() && each != '_')
                    .find(|word| word.starts_with("mooring_"));
                format!(
                    "there is none, among {:?}",
                    self.get("query", metric.unwrap_or("up")).map(|all| all.to_string())
                )
            })
        })
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}
