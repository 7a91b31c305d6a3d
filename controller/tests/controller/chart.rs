//! The chart under Helm 3 and 4: what it accepts, the controller can use, and what it refuses, it names.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use mooring_controller::{
    azure::{CloudConfig, ConfigSource},
    settings::Settings,
};
use mooring_lab::{ApiServer, NAMESPACE, Run, checkout, items, manual, tools::Tool, wait_for};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

pub const HELMS: [Tool; 2] = [Tool::Helm3, Tool::Helm];
pub const CHART: &str = "charts/mooring";
pub const LEAST: &str = "
common: {imageRepository: registry.example}
config:
  azureCloudConfig: {tenantId: t, subscriptionId: s, resourceGroup: g, aadClientId: c, aadClientSecret: '007'}
";

pub fn helm(tool: Tool, home: &Path) -> Result<Command> {
    let mut helm = Command::new(tool.install()?);
    helm.env_clear().env("HOME", home).current_dir(checkout()).args(["--namespace", NAMESPACE]);
    Ok(helm)
}

struct Rendered(Vec<Value>);

/// Renders the chart with these files of values.
fn render(tool: Tool, files: &[&str]) -> Result<Rendered> {
    let home = TempDir::new()?;
    let mut helm = helm(tool, home.path())?;
    helm.args(["template", "mooring", CHART]);
    for (index, text) in files.iter().enumerate() {
        let file = home.path().join(index.to_string());
        fs::write(&file, text)?;
        helm.arg("--values").arg(file);
    }
    Ok(Rendered(serde_saphyr::from_multiple(&helm.run()?)?))
}

impl Rendered {
    fn get(&self, kind: &str, name: &str) -> &Value {
        self.0.iter().find(|each| each["kind"] == kind && each["metadata"]["name"] == name).unwrap_or(&Value::Null)
    }

    fn controller(&self) -> &Value {
        &self.get("Deployment", "mooring-controller")["spec"]["template"]
    }

    fn settings(&self) -> Result<Settings> {
        let variables = items(&self.controller()["spec"]["containers"][0]["env"]);
        let text =
            variables.iter().find(|each| each["name"] == "MOORING_SETTINGS").and_then(|each| each["value"].as_str());
        Ok(serde_json::from_str(text.context("no settings")?)?)
    }

    /// The cloud config as the controller reads it.
    fn cloud(&self, environment: &[(&str, &str)]) -> Result<CloudConfig> {
        let file = NamedTempFile::new()?;
        let encoded = self.get("Secret", "mooring-azure")["data"]["azure.json"].as_str().context("no cloud config")?;
        fs::write(&file, BASE64_STANDARD.decode(encoded)?)?;
        let environment = environment.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Ok(ConfigSource { path: file.path().into(), environment }.read()?)
    }
}

#[test]
fn a_values_file_of_kube_egress_gateway_needs_only_our_image() -> Result<()> {
    let theirs = "
common: {imageRepository: theirs.example/aks, imageTag: v0.1.8, gatewayLbProbePort: 8082}
gatewayControllerManager:
  {enabled: true, imageName: theirs, imageTag: v0.1.8, replicas: 3, leaderElect: 'true', metricsBindPort: 8080,
   enforceBYOPrefixAuthorization: false, nodeSelector: {system: true}, tolerations: [{key: CriticalAddonsOnly, operator: Exists}]}
gatewayCNIManager:
  {grpcServerPort: 50051, cniUninstall: false, cniConfigFileName: 01-other.conflist, tolerations: [],
   exceptionCidrs: ['', '10.1.0.0/16,10.2.0.0/16'], nodeSelector: {pool: shop}}
gatewayDaemonManager: {healthProbeBindPort: 8081}
gatewayDaemonManagerInit: {imageName: theirs}
gatewayCNI: {imagePullPolicy: Always}
gatewayCNIIpam:
config:
  azureCloudConfig:
    {cloud: AzureGovernmentCloud, tenantId: '', subscriptionId: s, useManagedIdentityExtension: true, userAssignedIdentityID: id,
     aadClientId: '', aadClientSecret: '', userAgent: agent, resourceGroup: MC_a_b_c, location: eastus, vnetName: v,
     vnetResourceGroup: '', subnetName: nodes, gatewayLoadBalancerName: lb, loadBalancerResourceGroup: ''}
";
    for tool in HELMS {
        let chart = render(tool, &[theirs, "common: {imageRepository: ours.example, imageTag: ''}"])?;
        let pod = &chart.controller()["spec"];
        assert_eq!(pod["containers"][0]["image"], concat!("ours.example/mooring:", env!("CARGO_PKG_VERSION")));
        assert_eq!(
            (&pod["nodeSelector"]["system"], &pod["tolerations"][0]["key"]),
            (&json!("true"), &json!("CriticalAddonsOnly"))
        );
        assert_eq!(chart.get("Deployment", "mooring-controller")["spec"]["replicas"], 3);
        assert_eq!(chart.settings()?.exception_cidrs, ["10.1.0.0/16".parse()?, "10.2.0.0/16".parse()?]);
        let cloud = chart.cloud(&[])?.to_string();
        assert!(
            ["usgovcloudapi", "MC_a_b_c", "managed identity id"].iter().all(|part| cloud.contains(part)),
            "{cloud}"
        );
        let placement = chart.get("DaemonSet", "mooring-daemon")["spec"]["template"]["spec"]["affinity"].to_string();
        assert!(placement.contains("shop") && placement.contains("kubeegressgateway.azure.com/mode"), "{placement}");
    }
    Ok(())
}

#[test]
fn the_guides_values_give_workload_identity_to_the_account_that_it_trusts() -> Result<()> {
    let (block, dir) = (manual::commands("install", "cat > values.yaml")?, TempDir::new()?);
    let script = format!("identity() {{ echo $1; }}\n{}", &block[block.find("cat >").context("no file")?..]);
    let variables = [("REGISTRY", "registry.example"), ("SUBSCRIPTION", "s"), ("ADDRESSES", "g")];
    Command::new("sh").current_dir(&dir).envs(variables).args(["-euc", &script]).run()?;
    let chart = render(Tool::Helm, &[&fs::read_to_string(dir.path().join("values.yaml"))?])?;

    let name = chart.controller()["spec"]["serviceAccountName"].as_str().context("no account")?;
    let subject = format!("system:serviceaccount:{NAMESPACE}:{name}");
    assert!(
        block.contains(&subject)
            && fs::read_to_string(checkout().join("docs/examples/aks/main.tf"))?.contains(&subject)
    );
    assert_eq!(
        chart.get("ServiceAccount", name)["metadata"]["annotations"]["azure.workload.identity/client-id"],
        "clientId"
    );
    assert_eq!(chart.controller()["metadata"]["labels"]["azure.workload.identity/use"], "true");
    let identity = chart.cloud(&[("AZURE_FEDERATED_TOKEN_FILE", "/token")])?.identity;
    assert_eq!(identity.to_string(), "the workload identity of client clientId in tenant tenantId");
    Ok(())
}

#[test]
fn untidy_values_render_as_clean_ones_do() -> Result<()> {
    let clean = "
common: {logFormat: json}
gatewayCNIManager: {exceptionCidrs: [10.0.0.0/8, 'fd00::/8', 192.0.2.7]}
daemon: {logLevel: debug}
config: {clusterId: '007', azureCloudConfig: {cloud: AzureChinaCloud, useManagedIdentityExtension: true}}
";
    let untidy = "\u{feff}
common: {imageRepository: ' registry.example/ ', imageTag: ' ', logFormat: ' JSON'}
imagePullSecrets: []
gatewayControllerManager: {replicas: '2', logLevel: '', nodeSelector: null, tolerations: null}
gatewayCNIManager: {exceptionCidrs: ' 10.0.0.0/8, fd00::/8,,192.0.2.7 ', nodeSelector: {unset: null}}
daemon: {logLevel: 'Debug ', mtu: null}
config:
  {clusterId: ' 007', existingSecret: ' ', httpsProxy: ' ', echoUrl: null,
   azureCloudConfig: {Cloud: ' azurechinacloud', UseManagedIdentityExtension: 'Yes ', userAssignedIdentityID: null}}
"
    .replace('\n', "\r\n");
    let clean = render(Tool::Helm, &[LEAST, clean])?;
    assert_eq!((clean.settings()?.exception_cidrs.len(), clean.settings()?.cluster_id), (3, Some("007".into())));
    for tool in HELMS {
        let untidy = render(tool, &[LEAST, &untidy])?;
        assert_eq!((untidy.cloud(&[])?, untidy.0.len()), (clean.cloud(&[])?, clean.0.len()));
        for object in untidy.0.iter().filter(|object| object["metadata"]["name"] != "mooring-azure") {
            assert!(clean.0.contains(object), "{tool:?}: {object}");
        }
    }
    Ok(())
}

#[test]
fn a_missing_or_wrong_value_is_named_at_install() {
    let azure = |fields: &str| format!("config: {{azureCloudConfig: {{{fields}}}}}");
    let cases = [
        ("common: {imageRepository: ' '}".into(), "common.imageRepository is missing"),
        ("common: {imageRepository: 'https://registry.example'}".into(), "no scheme or tag"),
        ("common: {imageTag: 1.10}".into(), "/common/imageTag"),
        (azure("subscriptionId: ' '"), "subscriptionId is missing"),
        (azure("resourceGroup: /subscriptions/s/resourceGroups/g"), "name, not its id"),
        (azure("tenantId: null"), "tenantId is missing"),
        (azure("aadClientSecret: ''"), "has no credentials"),
        (azure("aadClientSecret: 007"), "/aadClientSecret"),
        (azure("aadClientSecret: '', aadClientCertPath: /a.pem"), "nothing mounts"),
        (azure("useFederatedWorkloadIdentityExtension: true, aadClientId: ''"), "aadClientId is missing"),
        (azure("useManagedIdentityExtension: maybe"), "must be true or false"),
        (azure("cloud: Mars"), "cloud must be AzurePublicCloud"),
        (azure("ResourceGroup: other"), "is given twice"),
        ("config: {existingSecret: azure}".into(), "give only one"),
        ("config: {extraCaBundle: ./ca.pem}".into(), "--set-file"),
        ("config: {echoUrl: example.com}".into(), "config.echoUrl must be"),
        ("config: {allowedPublicIpPrefixes: [{scope: addresses}]}".into(), "allowedPublicIpPrefixes[0].scope"),
        ("config: {allowedPublicIPPrefixes: []}".into(), "'allowedPublicIPPrefixes' not allowed"),
        ("gatewayCNIManager: {exceptionCidrs: [10.0.0.0/33]}".into(), "\"10.0.0.0/33\" in gatewayCNIManager"),
        ("gatewayCNIManager: {exceptionCidrs: ['1::2::3/64']}".into(), "\"1::2::3/64\" in gatewayCNIManager"),
        ("gatewayCNIManager: {exceptionCIDRs: [10.0.0.0/8]}".into(), "differ only in spelling"),
        ("gatewayControllerManager: {logLevel: loud}".into(), "logLevel must be error"),
        ("gatewayControllerManager: {metricsPort: 80}".into(), "1024 or more"),
        ("gatewayControllerManager: {metricsPort: 9443}".into(), "the webhook has"),
        ("gatewayControllerManager: {enforceBYOPrefixAuthorization: true}".into(), "config.allowedPublicIpPrefixes"),
        ("daemon: {port: null}".into(), "missing property 'port'"),
        ("daemon: {mtu: 100}".into(), "/daemon/mtu"),
        ("daemon: {flowLog: {enabled: 'false'}}".into(), "/daemon/flowLog/enabled"),
    ];
    for tool in HELMS {
        for (values, cause) in &cases {
            let said = render(tool, &[LEAST, values]).err().map(|error| error.to_string()).unwrap_or_default();
            assert!(said.contains(cause) && !said.contains("007"), "{tool:?}, {values}: {said}");
        }
    }
}

#[test]
fn crds_are_upgraded_with_the_chart_and_outlast_it() -> Result<()> {
    const GROUP: &str = "egressgateway.kubernetes.azure.com";
    for tool in HELMS {
        let (server, home) = (ApiServer::start()?, TempDir::new()?);
        let run = |verb: &str, chart: &Path| {
            let mut helm = helm(tool, home.path())?;
            helm.env("KUBECONFIG", server.kubeconfig()).args([verb, "mooring"]).arg(chart);
            helm.args(["--create-namespace", "--values=-"]).feed(LEAST)
        };
        let definition =
            format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/staticgatewayconfigurations.{GROUP}");
        let short_name = || anyhow::Ok(server.api().get(&definition)?["spec"]["names"]["shortNames"][0].take());

        let older = home.path().join("older");
        Command::new("cp").arg("-r").arg(checkout().join(CHART)).arg(&older).run()?;
        let file = older.join("templates/crd-staticgatewayconfigurations.yaml");
        fs::write(&file, fs::read_to_string(&file)?.replace("- sgc", "- older"))?;
        run("install", &older)?;
        assert_eq!(short_name()?, "older");
        let gateway = crate::gateway("partner", json!({}));
        let made = wait_for("the CRD", 60, || server.api().apply(&gateway))?;
        run("upgrade", Path::new(CHART))?;
        assert_eq!(short_name()?, "sgc");

        helm(tool, home.path())?.env("KUBECONFIG", server.kubeconfig()).args(["uninstall", "mooring"]).run()?;
        assert!(server.api().get(&definition)?["metadata"]["deletionTimestamp"].is_null());
        run("install", Path::new(CHART))?;
        assert_eq!(server.api().apply(&gateway)?["metadata"]["uid"], made["metadata"]["uid"]);
    }
    Ok(())
}
