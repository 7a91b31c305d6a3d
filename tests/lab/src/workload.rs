//! Gateways and pods, as a user makes them.

use std::{fs, net::IpAddr, process::Command};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use mooring_netns::Netns;
use serde_json::{Value, json};

use crate::{
    Api, Lab, net,
    process::{Run, wait_for},
};

/// The `apiVersion` of Mooring's kinds.
pub const VERSION: &str = "egressgateway.kubernetes.azure.com/v1alpha1";
/// The API path of the `EgressNode`s.
pub const EGRESS_NODES: &str = "/apis/egressgateway.kubernetes.azure.com/v1alpha1/egressnodes";
/// On a pod or a namespace: the gateways to use.
pub const GATEWAY_ANNOTATION: &str = "kubernetes.azure.com/static-gateway-configuration";

/// The elements of a JSON array, or none if it is absent.
pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// An object's condition of the type `kind`, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// A Kubernetes namespace in the lab.
#[derive(Clone, Debug)]
pub struct Namespace {
    /// The lab.
    pub lab: Lab,
    /// Its API.
    pub api: Api,
    /// The namespace's name.
    pub name: String,
}

/// A gateway that has its addresses.
#[derive(Clone, Debug)]
pub struct Gateway {
    /// The object as it was read then.
    pub object: Value,
    /// `status.egressIpPrefix`: one prefix, or a private gateway's addresses.
    pub ranges: Vec<IpNet>,
}

/// A busybox pod to make. It sleeps unless told otherwise, and ends at once when deleted.
#[derive(Clone, Debug)]
pub struct PodSpec(pub Value);

/// A pod that runs.
#[derive(Debug)]
pub struct Pod {
    namespace: Namespace,
    /// Its name.
    pub name: String,
    /// Its node's name.
    pub node: String,
    /// Its addresses, IPv4 first.
    pub addresses: Vec<IpAddr>,
    /// Its network namespace.
    pub netns: Netns,
}

impl Lab {
    /// Makes a namespace that takes pods at once.
    pub fn namespace(&self, name: &str) -> Result<Namespace> {
        let namespace = Namespace { lab: self.clone(), api: self.api()?, name: name.into() };
        namespace.api.apply(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }))?;
        namespace.apply(json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": "default" } }))?;
        Ok(namespace)
    }
}

impl Namespace {
    /// Applies an object in this namespace, and returns what was stored.
    pub fn apply(&self, mut object: Value) -> Result<Value> {
        object["metadata"]["namespace"] = json!(self.name);
        self.api.apply(&object)
    }

    /// Its own path in the API.
    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}", self.name)
    }

    /// A gateway's path in the API.
    pub fn gateway_path(&self, name: &str) -> String {
        format!("/apis/{VERSION}/namespaces/{}/staticgatewayconfigurations/{name}", self.name)
    }

    /// A pod's path in the API.
    pub fn pod_path(&self, name: &str) -> String {
        format!("{}/pods/{name}", self.path())
    }

    /// Applies a gateway without waiting. It is on the lab's pool unless `spec` names a pool or a scale set.
    pub fn apply_gateway(&self, name: &str, mut spec: Value) -> Result<Value> {
        if spec.get("gatewayNodepoolName").or(spec.get("gatewayVmssProfile")).is_none() {
            spec["gatewayNodepoolName"] = json!(mooring_azure_sim::lab::POOL);
        }
        let kind = "StaticGatewayConfiguration";
        self.apply(json!({ "apiVersion": VERSION, "kind": kind, "metadata": { "name": name }, "spec": spec }))
    }

    /// Waits until a gateway's latest spec is Ready.
    pub fn ready_gateway(&self, name: &str) -> Result<Gateway> {
        wait_for(&format!("the gateway {name} to be Ready"), 120, || {
            let object = self.api.get(&self.gateway_path(name))?;
            let (status, ready) = (&object["status"], condition(&object, "Ready"));
            ensure!(ready["status"] == "True", "it says {ready}");
            ensure!(status["observedGeneration"] == object["metadata"]["generation"], "its status is out of date");
            Gateway::new(object)
        })
    }

    /// Applies a gateway and waits until it is Ready.
    pub fn gateway(&self, name: &str, spec: Value) -> Result<Gateway> {
        self.apply_gateway(name, spec)?;
        self.ready_gateway(name)
    }

    /// Applies an egress NetworkPolicy for the pods with `labels`, and returns its path in the API.
    pub fn apply_policy(&self, name: &str, labels: Value, rules: Value) -> Result<String> {
        Api::path(&self.apply(json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": { "name": name },
            "spec": { "podSelector": { "matchLabels": labels }, "policyTypes": ["Egress"], "egress": rules },
        }))?)
    }

    /// Waits until a pod's first container runs.
    pub fn running_pod(&self, name: &str) -> Result<Pod> {
        wait_for(&format!("the pod {name} to run"), 120, || {
            let pod = self.api.get(&self.pod_path(name))?;
            let container = &pod["status"]["containerStatuses"][0];
            ensure!(container["state"]["running"].is_object(), "its status is {}", pod["status"]);
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let (node, id) =
                (text(&pod["spec"]["nodeName"]), text(&container["containerID"]).replace("containerd://", ""));
            let host = self.lab.host(&node)?;
            let task = host.path("/run/containerd/io.containerd.runtime.v2.task/k8s.io").join(id);
            let netns = Netns::open(host.path(format!("/proc/{}/ns/net", fs::read_to_string(task.join("init.pid"))?)))?;
            let addresses = items(&pod["status"]["podIPs"]).iter().map(|entry| text(&entry["ip"]).parse());
            let addresses: Vec<_> = addresses.collect::<Result<_, _>>()?;
            ensure!(!addresses.is_empty(), "it has no address");
            Ok(Pod { namespace: self.clone(), name: name.into(), node, addresses, netns })
        })
    }

    /// Makes pods side by side, and waits until all run.
    pub fn pods<const N: usize>(&self, specs: [PodSpec; N]) -> Result<[Pod; N]> {
        let stored = specs.into_iter().map(|spec| self.apply(spec.0)).collect::<Result<Vec<_>>>()?;
        let pods = stored.iter().map(|pod| self.running_pod(pod["metadata"]["name"].as_str().unwrap_or_default()));
        Ok(pods.collect::<Result<Vec<_>>>()?.try_into().expect("there is a pod for each spec"))
    }

    /// Makes a pod and waits until it runs.
    pub fn pod(&self, spec: PodSpec) -> Result<Pod> {
        self.pods([spec]).map(|[pod]| pod)
    }

    /// What a pod has written so far.
    pub fn log(&self, pod: &str) -> Result<String> {
        self.api.text(&format!("{}/log", self.pod_path(pod)))
    }

    /// Waits for the first line that a pod writes.
    pub fn first_line(&self, pod: &str) -> Result<String> {
        wait_for(&format!("a line from {pod}"), 30, || {
            Ok(self.log(pod)?.split_once('\n').context("none")?.0.to_owned())
        })
    }

    /// Waits for an event on the object `name` whose message contains `text`, and returns the message.
    pub fn event(&self, name: &str, text: &str) -> Result<String> {
        wait_for(&format!("an event on {name} that says {text:?}"), 90, || {
            let path = format!("{}/events?fieldSelector=involvedObject.name={name}", self.path());
            let events = self.api.get(&path)?;
            let messages: Vec<_> =
                items(&events["items"]).iter().filter_map(|event| event["message"].as_str()).collect();
            let found = messages.iter().find(|message| message.contains(text));
            found.map(|message| message.to_string()).with_context(|| format!("there are only {messages:#?}"))
        })
    }

    /// Deletes the object at `path`, and waits until it has gone.
    pub fn remove(&self, path: &str) -> Result<()> {
        self.api.delete(path)?;
        wait_for(&format!("{path} to go"), 120, || self.api.find(path)?.is_none().then_some(()).context("it is there"))
    }

    /// Asks for the namespace itself to be deleted. It does not wait.
    pub fn discard(&self) -> Result<()> {
        // Kubernetes waits five seconds before it empties a namespace.
        self.api.delete(&format!("{}/pods", self.path()))?;
        self.api.delete(&self.path())
    }
}

impl Gateway {
    /// Reads the addresses in the status of `object`.
    pub fn new(object: Value) -> Result<Self> {
        let ranges = object["status"]["egressIpPrefix"].as_str().context("it has no egressIpPrefix")?.split(',');
        let ranges = ranges.map(|range| range.parse().or_else(|_| range.parse::<IpAddr>().map(IpNet::from)));
        Ok(Self { ranges: ranges.collect::<Result<_, _>>()?, object })
    }

    /// The id of its public prefix in Azure.
    pub fn prefix_id(&self) -> Result<&str> {
        self.object["status"]["prefix"]["id"].as_str().context("status names no prefix")
    }

    /// Whether `address` is one of the gateway's.
    pub fn owns(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }
}

impl PodSpec {
    /// A plain pod, with the label `app=NAME`.
    pub fn new(name: &str) -> Self {
        Self(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "name": name, "labels": { "app": name } },
            "spec": {
                "automountServiceAccountToken": false,
                "terminationGracePeriodSeconds": 0,
                "containers": [{ "name": "main", "image": "localhost/busybox:lab", "command": ["sleep", "86400"] }],
            },
        }))
    }

    /// Opts in to `gateway`.
    pub fn gateway(mut self, gateway: &str) -> Self {
        self.0["metadata"]["annotations"][GATEWAY_ANNOTATION] = json!(gateway);
        self
    }

    /// Lets the scheduler choose only `node`, even if that is a gateway node.
    pub fn on(mut self, node: &str) -> Self {
        self.0["spec"]["nodeSelector"] = json!({ "kubernetes.io/hostname": node });
        self.0["spec"]["tolerations"] = json!([{ "key": "kubeegressgateway.azure.com/mode", "operator": "Exists" }]);
        self
    }

    /// Runs a shell script as the pod's first act, and then sleeps.
    pub fn script(mut self, script: &str) -> Self {
        self.0["spec"]["containers"][0]["command"] = json!(["sh", "-c", format!("{script}\nexec sleep 86400")]);
        self
    }

    /// Answers HTTP on port 80 with `word`.
    pub fn serving(self, word: &str) -> Self {
        self.script(&format!("echo {word} >/tmp/index.html; httpd -h /tmp"))
    }
}

impl Pod {
    /// Its IPv4 address.
    pub fn address(&self) -> IpAddr {
        self.addresses[0]
    }

    /// Runs `work` in the pod's network namespace. Sockets that it makes stay there.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        Ok(self.netns.enter(work)?)
    }

    /// The address that `internet`, reached at `server`, sees the pod as. It tries once.
    pub fn seen_by(&self, server: impl Into<IpAddr>) -> Result<IpAddr> {
        let server = server.into();
        self.enter(|| net::seen_by(server))?.with_context(|| format!("{} cannot reach {server}", self.name))
    }

    /// Runs a shell script with the machine's programs, such as `ip` and `nft`, in the pod's network namespace.
    pub fn sh(&self, script: &str) -> Result<String> {
        self.enter(|| Command::new("sh").env("PATH", crate::tools::SYSTEM_PATH).args(["-ec", script]).run())?
    }

    /// Runs a shell script in the pod's container, with no more rights than the pod has.
    pub fn exec(&self, script: &str) -> Result<String> {
        let Namespace { lab, name, .. } = &self.namespace;
        lab.kubectl(&["exec", "--namespace", name, &self.name, "--", "sh", "-ec", script])
    }

    /// Sets or removes the annotation on the running pod.
    pub fn set_gateway(&self, gateway: Option<&str>) -> Result<()> {
        let patch = json!({ "metadata": { "annotations": { GATEWAY_ANNOTATION: gateway } } });
        self.namespace.api.patch(&self.namespace.pod_path(&self.name), &patch).map(drop)
    }
}
