//! Mooring's release in the lab.

use std::{fmt::Write, fs::File, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    Lab,
    addresses::{AZURE_PORT, CONTROL_PLANE},
    checkout,
    control::Request,
    images,
    inside::STATE,
    process::{Run, wait_for, write},
    workload::{condition, items},
};

/// The namespace of the release, which is called `mooring`.
pub const NAMESPACE: &str = "mooring-system";
const WORKLOADS: [&str; 2] = ["deployments/mooring-controller", "daemonsets/mooring-daemon"];

impl Lab {
    /// Installs or upgrades the chart with the lab's values and then `arguments`, and waits until Mooring is ready.
    pub fn install(&self, arguments: &[String]) -> Result<()> {
        self.install_without_waiting(arguments)?;
        self.wait_for_mooring()
    }

    /// Builds Mooring again, loads its image on the nodes, upgrades the chart and replaces Mooring's pods.
    pub fn reload(&self, arguments: &[String]) -> Result<()> {
        let api = self.api()?;
        images::build_mooring(&self.dir.join("images"), &self.dir.join("bin"))?;
        self.load(&self.dir.join("images/mooring.tar"))?;
        // A rolling restart would wait for pods that never become ready, which is what is being debugged.
        let old = self.mooring_pods()?;
        self.install_without_waiting(arguments)?;
        old.iter().try_for_each(|pod| api.delete(&mooring_pod_path(pod)))?;
        self.wait_for_mooring()
    }

    /// Removes the release. It does not wait for the pods to go.
    pub fn uninstall(&self) -> Result<()> {
        self.control_plane()?.command("helm").args(["uninstall", "mooring", "--namespace", NAMESPACE]).run().map(drop)
    }

    /// Waits until the controller and every daemon are up to date and ready.
    pub fn wait_for_mooring(&self) -> Result<()> {
        let api = self.api()?;
        let ready = wait_for("Mooring's pods to be ready", 120, || {
            let mut expected = 0;
            for workload in WORKLOADS {
                let object = api.get(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/{workload}"))?;
                let status = &object["status"];
                let count = |fields: [&str; 2]| fields.iter().find_map(|field| status[field].as_u64()).unwrap_or(0);
                let wanted = object["spec"]["replicas"].as_u64().or(status["desiredNumberScheduled"].as_u64());
                let counts =
                    [["updatedReplicas", "updatedNumberScheduled"], ["readyReplicas", "numberReady"]].map(count);
                let current = status["observedGeneration"] == object["metadata"]["generation"];
                ensure!(current && counts.map(Some) == [wanted; 2], "{workload}: {status}");
                expected += counts[0];
            }
            // Those counts lag behind a pod that has just been deleted or has just died.
            let pods = self.mooring_pods()?;
            ensure!(pods.len() as u64 >= expected, "there are {} of {expected}", pods.len());
            for pod in pods {
                let (metadata, ready) = (&pod["metadata"], condition(&pod, "Ready"));
                ensure!(metadata["deletionTimestamp"].is_null(), "{} is still ending", metadata["name"]);
                ensure!(ready["status"] == "True", "{}: {}", metadata["name"], ready["message"]);
            }
            Ok(())
        });
        ready.with_context(|| self.diagnose(NAMESPACE))
    }

    /// What helps to explain a failure in `namespace`: its objects and events, and the end of Mooring's logs.
    pub fn diagnose(&self, namespace: &str) -> String {
        let mut report = String::new();
        let mut section = |title: &str, text: Result<String>| {
            let _ = writeln!(report, "--- {title}\n{}", text.unwrap_or_else(|error| format!("{error:#}")).trim_end());
        };
        for (kinds, format) in [("pods,events", "wide"), ("staticgatewayconfigurations,egressnodes", "yaml")] {
            section(kinds, self.kubectl(&["get", kinds, "--namespace", namespace, "--output", format]));
        }
        for pod in self.mooring_pods().unwrap_or_default() {
            for container in items(&pod["spec"]["initContainers"]).iter().chain(items(&pod["spec"]["containers"])) {
                let [name, node] =
                    [&container["name"], &pod["spec"]["nodeName"]].map(|text| text.as_str().unwrap_or(""));
                let log = format!("{}/log?container={name}&tailLines=40", mooring_pod_path(&pod));
                section(&format!("{name} on {node}"), self.api().and_then(|api| api.text(&log)));
            }
        }
        report + &format!("--- Kubernetes' own logs are in {}", self.log_dir().display())
    }

    /// The pod of the DaemonSet `name`, such as `mooring-daemon`, on `node`.
    pub fn pod_of(&self, name: &str, node: &str) -> Result<Value> {
        let is_it = |pod: &Value| {
            pod["metadata"]["labels"]["app.kubernetes.io/name"] == name && pod["spec"]["nodeName"] == node
        };
        self.mooring_pods()?.into_iter().find(is_it).with_context(|| format!("{node} has no pod of {name}"))
    }

    /// A token for the service account of one of Mooring's pods, bound to the pod as kubelet's are.
    pub fn token_of(&self, pod: &Value) -> Result<String> {
        let account = pod["spec"]["serviceAccountName"].as_str().context("the pod has no service account")?;
        let bound = json!({ "kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"] });
        let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token");
        let answer = self.api()?.post(&path, &json!({ "spec": { "boundObjectRef": bound } }))?;
        Ok(answer["status"]["token"].as_str().context("there is no token")?.into())
    }

    /// All of the release's pods.
    pub fn mooring_pods(&self) -> Result<Vec<Value>> {
        Ok(items(&self.api()?.get(&format!("/api/v1/namespaces/{NAMESPACE}/pods"))?["items"]).to_vec())
    }

    /// The chart's values for the lab's image and the simulator.
    pub fn values(&self) -> Result<Value> {
        Ok(json!({
            "common": { "imageRepository": "localhost", "imageTag": "lab", "imagePullPolicy": "Never" },
            "config": {
                "azureCloudConfig": mooring_azure_sim::lab::cloud_config(&format!("https://{CONTROL_PLANE}:{AZURE_PORT}")),
                "extraCaBundle": self.ask::<String>(Request::AzureAuthority)?,
            },
        }))
    }

    /// Loads an image archive on every node.
    pub fn load(&self, archive: &Path) -> Result<()> {
        let open = || File::open(archive).with_context(|| format!("cannot open {}", archive.display()));
        for node in self.nodes()? {
            let mut import = self.host(&node.name)?.command("ctr");
            let output = import.args(["--namespace=k8s.io", "images", "import", "-"]).stdin(open()?).output()?;
            ensure!(output.status.success(), "{}: {}", node.name, String::from_utf8_lossy(&output.stderr));
        }
        Ok(())
    }

    /// The first half of [`install`](Self::install).
    pub fn install_without_waiting(&self, arguments: &[String]) -> Result<()> {
        write(self.dir.join("values.json"), format!("{:#}\n", self.values()?))?;
        let mut helm = self.control_plane()?.command_in(&std::env::current_dir()?, "helm");
        helm.args(["upgrade", "--install", "mooring"]).arg(checkout().join("charts/mooring"));
        helm.args(["--namespace", NAMESPACE, "--create-namespace", "--force-conflicts"]);
        helm.arg(format!("--values={STATE}/values.json")).args(arguments).run().map(drop)
    }
}

/// The API path of one of Mooring's pods.
pub fn mooring_pod_path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/pods/{}", pod["metadata"]["name"].as_str().unwrap_or_default())
}
