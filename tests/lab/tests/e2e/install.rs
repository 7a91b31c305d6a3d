//! docs/install.md, followed with nothing but the files of `make dist`.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use mooring_lab::{
    NAMESPACE, Options, PodSpec, Run,
    addresses::{INTERNET, ORDINARY_EGRESS},
    checkout,
    dist::{self, Release, VERSION},
    images, items, manual,
    tools::{self, Tool},
    wait_for,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Test, apart, shared};

/// Runs the guide's block of commands that holds `words`, in `home`, with the programs there and this Helm.
fn follow(t: &Test, home: &Path, helm: Tool, words: &str) -> Result<String> {
    let block = manual::commands("install", words)?.replace("=busybox", "=localhost/busybox:lab");
    let helm = helm.install()?;
    let script = format!("PATH=$PWD:$(dirname \"$0\"):$PATH\n{}{block}", manual::commands("install", "VERSION=")?);
    t.lab.control_plane()?.command_in(home, "bash").args(["-eo", "pipefail", "-c", &script]).arg(helm).run()
}

fn the_files_are_whole(release: &Release, home: &Path) -> Result<()> {
    let checked = Command::new("sha256sum").current_dir(home.join("dist")).arg("--check").arg(&release.sums).run()?;
    assert_eq!(checked.lines().count() + 1, fs::read_dir(home.join("dist"))?.count(), "{checked}");

    let root = home.join("root");
    images::unpack(&release.image, &root)?;
    for program in ["mooring-controller", "mooring-daemon"] {
        let said = Command::new("chroot").arg(&root).args([&format!("/usr/local/bin/{program}"), "--version"]).run()?;
        assert_eq!(said, format!("{program} {VERSION}\n"));
    }
    // With no library anywhere, only a static program starts.
    let mut alone = Command::new("chroot");
    alone.arg(root.join("usr/local/bin")).arg("/mooring-cni").env("CNI_COMMAND", "VERSION");
    assert!(alone.feed("{}")?.contains("supportedVersions"));

    let notices = fs::read_to_string(&release.notices)?;
    let sbom: Value = serde_json::from_slice(&fs::read(&release.sbom)?)?;
    let listed = |name: &str| items(&sbom["components"]).iter().any(|part| part["name"] == name);
    for (name, licence) in
        [("wireguard-control", "LGPL-2.1"), ("gotatun", "MPL-2.0"), ("libnftables1", "["), ("libc6", "[")]
    {
        let line = notices.lines().find(|line| line.starts_with(&format!("{name} ")));
        assert!(line.is_some_and(|line| line.contains(licence)) && listed(name), "{name}: {line:?}");
    }
    assert!(
        notices.contains("GNU LESSER GENERAL PUBLIC LICENSE") && notices.contains("Mozilla Public License Version 2.0")
    );
    assert!(!listed("proptest") && !listed("mooring-crds"));
    Ok(())
}

fn the_pods_are_protected(t: &Test) -> Result<()> {
    let pods = t.lab.mooring_pods()?;
    assert!(pods.len() >= 5);
    for pod in &pods {
        let (spec, name) = (&pod["spec"], &pod["metadata"]["name"]);
        // Users' own classes end at one billion.
        assert!(spec["priority"].as_u64() > Some(1_000_000_000), "{name}");
        for container in items(&spec["initContainers"]).iter().chain(items(&spec["containers"])) {
            let set = |path| container["resources"].pointer(path).is_some();
            assert!(["/requests/cpu", "/requests/memory", "/limits/memory"].into_iter().all(set), "{name}");
        }
    }
    wait_for("a budget of one of the two controllers", 60, || {
        let path = format!("/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets/mooring-controller");
        let status = t.api.get(&path)?["status"].take();
        ensure!(status["expectedPods"] == 2 && status["disruptionsAllowed"] == 1, "{status}");
        Ok(())
    })
}

#[test]
fn the_guide_works_with_a_release_under_each_helm_and_under_kubectl_apply() {
    let home = TempDir::new().unwrap();
    let home = home.path();
    let release = dist::build(&home.join("dist"), &images::profile()).unwrap();
    the_files_are_whole(&release, home).unwrap();
    Command::new("tar").current_dir(home).arg("-xzf").arg(&release.plugin).run().unwrap();

    apart(Options { workers: 1, chart: false, ..Options::default() }, |t| {
        t.lab.load(&release.image)?;
        let mut values = t.lab.values()?;
        values["common"] = json!({ "imageRepository": "localhost" });
        fs::write(home.join("values.yaml"), values.to_string())?;
        follow(t, home, Tool::Helm3, "helm install")?;
        let shown = follow(t, home, Tool::Helm3, "kubectl mooring explain")?;
        let default = t.lab.namespace("default")?;
        let (gateway, client) = (default.ready_gateway("partner")?, default.running_pod("client")?);
        let address = client.seen_by(INTERNET)?;
        assert!(gateway.owns(address) && shown.contains(&format!(" {address}\n")), "{address}: {shown}");
        the_pods_are_protected(t)?;

        // By now the controller has written to objects of the chart, which must not conflict with an upgrade.
        follow(t, home, Tool::Helm, "helm upgrade")?;
        assert!(gateway.owns(client.seen_by(INTERNET)?));

        follow(t, home, Tool::Helm, "helm uninstall")?;
        wait_for("Mooring's pods to go", 90, || {
            let pods = t.lab.kubectl(&["get", "pods", "--namespace", NAMESPACE, "--output=name"])?;
            ensure!(pods.is_empty(), "{pods}");
            Ok(())
        })?;
        follow(t, home, Tool::Helm, "kubectl delete crd")?;
        let left = t.lab.kubectl(&["get", "nodes,namespaces", "--output=json"])?;
        assert!(!left.contains("egressgateway.kubernetes.azure.com/"), "{left}");
        t.lab.kubectl(&["delete", "namespace", NAMESPACE])?;

        fs::write(home.join("azure.json"), values["config"]["azureCloudConfig"].take().to_string())?;
        values["config"]["existingSecret"] = "azure".into();
        fs::write(home.join("values.yaml"), values.to_string())?;
        follow(t, home, Tool::Helm, "kubectl create secret")?;
        follow(t, home, Tool::Helm, "helm template")?;
        t.lab.wait_for_mooring()?;
        let filled = || {
            let objects = ["secret/mooring-webhook", "mutatingwebhookconfiguration/mooring-webhook", "deployment"];
            let show =
                |name| t.lab.kubectl(&["get", name, "-n", NAMESPACE, "-o=jsonpath={..data}{..caBundle}{..generation}"]);
            objects.into_iter().map(show).collect::<Result<Vec<_>>>()
        };
        let before = filled()?;
        follow(t, home, Tool::Helm3, "helm template")?;
        assert!(before[0].contains("tls.key") && filled()? == before);

        let [annotated, plain] = wait_for("the webhook", 60, || {
            default.pods([PodSpec::new("annotated").gateway("partner"), PodSpec::new("plain")])
        })?;
        assert!(gateway.owns(annotated.seen_by(INTERNET)?));
        assert_eq!(plain.seen_by(INTERNET)?, ORDINARY_EGRESS);
        Ok(())
    });
}

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(", "));
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => format!("[==[{text}]==]"),
        Value::Array(entries) => table(entries.iter().map(lua).collect()),
        Value::Object(fields) => {
            table(fields.iter().map(|(key, value)| format!("[{key:?}] = {}", lua(value))).collect())
        }
        other => other.to_string(),
    }
}

#[test]
fn the_health_check_for_argo_cd_follows_a_gateway() {
    // The version of the language that Argo CD embeds.
    tools::install(&[("lua5.1", "lua5.1")]).unwrap();
    shared(|t| {
        t.apply(json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "argocd-cm" } }))?;
        let patch = manual::commands("install", "argocd-cm")?.replace("-n argocd", &format!("-n {}", t.name));
        t.lab.control_plane()?.command_in(checkout(), "sh").args(["-ec", &patch]).run()?;
        let settings = t.api.get(&format!("/api/v1/namespaces/{}/configmaps/argocd-cm", t.name))?;
        let health = |gateway: &Value| {
            let group = gateway["apiVersion"].as_str().and_then(|version| version.split('/').next());
            let (group, kind) = group.zip(gateway["kind"].as_str()).context("no kind")?;
            let check = settings["data"][format!("resource.customizations.health.{group}_{kind}")].as_str();
            // Argo CD opens none of the libraries.
            let script = format!(
                "obj = {}\nstring, math, os, io = nil\nlocal health = (function()\n{}\nend)()\nprint(health.status, health.message)",
                lua(gateway),
                check.context("no check")?
            );
            Command::new("lua5.1").arg("-").feed(&script)
        };

        let new = t.apply_gateway("partner", json!({ "gatewayNodepoolName": "missing" }))?;
        assert!(health(&new)?.starts_with("Progressing"));
        wait_for("the gateway to be degraded", 60, || {
            let said = health(&t.api.get(&t.gateway_path("partner"))?)?;
            ensure!(said.starts_with("Degraded\tPoolNotFound"), "{said}");
            Ok(())
        })?;
        let corrected = t.apply_gateway("partner", json!({}))?;
        assert!(health(&corrected)?.starts_with("Progressing"));
        assert!(health(&t.ready_gateway("partner")?.object)?.starts_with("Healthy"));
        Ok(())
    });
}
