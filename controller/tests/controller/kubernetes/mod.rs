//! The real binary, with the chart's own rights, against a real API server and the simulator over HTTPS on loopback.

mod gateways;
mod guard;
mod identity;
mod leaders;
mod nodes;
mod servers;
mod validation;

use std::{
    fs::{self, File},
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command},
};

use anyhow::{Context, Result, ensure};
use mooring_azure_sim::{Azure, Tls, lab};
use mooring_lab::{Api, ApiServer, EGRESS_NODES, NAMESPACE, Run, condition, items, tools::Tool, wait_for};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    API_VERSION,
    chart::{CHART, helm},
};

const KEY: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";
const PATIENCE: u64 = 90;

/// A cluster with the chart installed, and with Nodes but no kubelets: the tests play the daemons.
struct Cluster {
    server: ApiServer,
    azure: Azure,
    endpoint: String,
    ca: String,
    dir: TempDir,
    runtime: tokio::runtime::Runtime,
}

/// One replica of the controller, or a guard. It is killed when dropped.
struct Replica {
    process: Child,
    log: PathBuf,
}

impl Replica {
    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    fn until_logged(&self, text: &str) -> Result<()> {
        wait_for(text, PATIENCE, || self.log().contains(text).then_some(()).context("it is not in the log"))
    }

    /// Asks the process to end, as the kubelet does.
    fn terminate(&self) -> Result<()> {
        Ok(kill(Pid::from_raw(self.process.id().try_into()?), Signal::SIGTERM)?)
    }

    /// Waits for the process to end, which it must do with success.
    fn until_ended(&mut self) -> Result<()> {
        let status = wait_for("the process to end", PATIENCE, || self.process.try_wait()?.context("it runs"))?;
        ensure!(status.success(), "it ended with {status}");
        Ok(())
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
        // The test harness shows this only for a test that failed.
        self.log().lines().filter(|line| !line.contains("DEBUG")).for_each(|line| println!("{line}"));
    }
}

fn gateway_path(name: &str) -> String {
    format!("/apis/{API_VERSION}/namespaces/default/staticgatewayconfigurations/{name}")
}

fn egress_path(node: &str) -> String {
    format!("{EGRESS_NODES}/{node}")
}

impl Cluster {
    /// Installs the chart with `values`, and registers two workers and two gateway nodes.
    fn start(values: Value) -> Result<Self> {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let (azure, tls, listener) = (Azure::lab(2, 2), Tls::new(&["127.0.0.1"])?, TcpListener::bind("127.0.0.1:0")?);
        azure.configure(|behaviour| behaviour.speed = 100.0);
        let (endpoint, ca) = (format!("https://{}", listener.local_addr()?), tls.ca_pem.clone());
        let (runtime, serving) = (tokio::runtime::Runtime::new()?, azure.clone());
        runtime.spawn(async move { serving.serve(listener, &tls).await });
        let cluster = Self { server: ApiServer::start()?, azure, endpoint, ca, dir: TempDir::new()?, runtime };

        cluster.install(values)?;
        cluster.write_config(&lab::cloud_config(&cluster.endpoint))?;
        let api = cluster.api();
        api.post("/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": "default"}}))?;
        wait_for("the CRDs", PATIENCE, || {
            ["egressnodes", "staticgatewayconfigurations"]
                .iter()
                .try_for_each(|kind| api.get(&format!("/apis/{API_VERSION}/{kind}")).map(drop))
        })?;
        for (machine, number) in cluster.azure.machines().iter().zip(0..) {
            api.post("/api/v1/nodes", &crate::node(machine, number, machine.pool == lab::POOL))?;
        }
        Ok(cluster)
    }

    fn api(&self) -> &Api {
        self.server.api()
    }

    fn install(&self, mut values: Value) -> Result<()> {
        values["common"]["imageRepository"] = "localhost".into();
        values["config"]["azureCloudConfig"] = lab::cloud_config(&self.endpoint);
        values["config"]["extraCaBundle"] = self.ca.as_str().into();
        let mut helm = helm(Tool::Helm, self.dir.path())?;
        helm.env("KUBECONFIG", self.server.kubeconfig());
        helm.args(["upgrade", "--install", "mooring", CHART, "--create-namespace", "--values=-"]);
        helm.feed(&values.to_string()).map(drop)
    }

    /// Replaces the cloud config at once, as the kubelet does.
    fn write_config(&self, config: &Value) -> Result<()> {
        let new = self.dir.path().join("azure.new");
        fs::write(&new, config.to_string())?;
        Ok(fs::rename(new, self.dir.path().join("azure.json"))?)
    }

    /// Writes a kubeconfig for the process `name`, with the rights of one of the chart's service accounts.
    fn kubeconfig(&self, account: &str, name: &str) -> Result<PathBuf> {
        let token = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token");
        let token = self.api().post(&token, &json!({"spec": {}}))?["status"]["token"].take();
        let mut kubeconfig: Value = serde_saphyr::from_str(&fs::read_to_string(self.server.kubeconfig())?)?;
        kubeconfig["users"][0]["user"] = json!({"token": token});
        kubeconfig["contexts"][0]["context"]["namespace"] = NAMESPACE.into();
        let file = self.server.kubeconfig().with_file_name(format!("{name}.conf"));
        fs::write(&file, kubeconfig.to_string())?;
        Ok(file)
    }

    /// The controller's program, with the rights of `account` and an empty environment.
    fn program(&self, account: &str, name: &str) -> Result<Command> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mooring-controller"));
        command.env_clear().env("KUBECONFIG", self.kubeconfig(account, name)?);
        Ok(command)
    }

    /// The command of a replica, with the chart's service account and the chart's environment, and no other.
    fn command(&self, name: &str) -> Result<Command> {
        let mut command = self.program("mooring-controller", name)?;
        command.env("POD_NAME", name).env("POD_IP", "10.244.0.9");
        let deployment =
            self.api().get(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/mooring-controller"))?;
        let variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"].as_array().context("no env")?;
        command.envs(variables.iter().filter_map(|each| each["name"].as_str().zip(each["value"].as_str())));
        command
            .args(["run", "--listen=127.0.0.1:0", "--log-level=trace", "--cloud-config"])
            .arg(self.dir.path().join("azure.json"));
        Ok(command)
    }

    fn spawn(&self, name: &str, command: &mut Command) -> Result<Replica> {
        let log = self.dir.path().join(format!("{name}.log"));
        let file = File::create(&log)?;
        Ok(Replica { process: command.stdout(file.try_clone()?).stderr(file).spawn()?, log })
    }

    /// Starts a replica. One with the name of the Lease's holder leads at once, like a restarted container.
    fn replica(&self, name: &str) -> Result<Replica> {
        self.spawn(name, &mut self.command(name)?)
    }

    fn apply(&self, name: &str, spec: Value) -> Result<Value> {
        self.api().apply(&crate::gateway(name, spec))
    }

    /// Waits until the object at `path` passes `test`, and returns it.
    fn until(&self, path: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(path, PATIENCE, || {
            let object = self.api().get(path)?;
            ensure!(test(&object), "it is {} with {}", object["spec"], object["status"]);
            Ok(object)
        })
    }

    /// Waits until the gateway's Ready condition has `reason`, and returns the gateway.
    fn until_reason(&self, name: &str, reason: &str) -> Result<Value> {
        self.until(&gateway_path(name), |gateway| condition(gateway, "Ready")["reason"] == reason)
    }

    /// Waits for an event about the gateway, and returns its type and message.
    fn event(&self, name: &str, reason: &str) -> Result<String> {
        wait_for(reason, PATIENCE, || {
            let events = self.api().get(&format!(
                "/api/v1/namespaces/default/events?fieldSelector=reason={reason},involvedObject.name={name}"
            ))?;
            let event = items(&events["items"]).first().context("no such event")?;
            Ok(format!("{} {}", event["type"], event["message"]))
        })
    }

    /// Writes a part of a node's status, as its daemon would.
    fn report(&self, node: &str, status: Value) -> Result<()> {
        wait_for(node, PATIENCE, || {
            self.api().patch(&format!("{}/status", egress_path(node)), &json!({"status": status})).map(drop)
        })
    }

    /// Waits until each gateway node has `count` addresses, and reports them as served.
    fn serve(&self, count: usize) -> Result<()> {
        for node in ["gateway-0", "gateway-1"] {
            let given = self.until(&egress_path(node), |node| items(&node["spec"]["addresses"]).len() == count)?;
            let serving: Vec<_> = items(&given["spec"]["addresses"])
                .iter()
                .map(|each| json!({"gateway": each["gateway"], "privateIp": each["privateIp"]}))
                .collect();
            self.report(
                node,
                json!({"gateway": {"publicKey": KEY, "address": "10.224.0.1", "port": 1, "serving": serving}}),
            )?;
        }
        Ok(())
    }
}
