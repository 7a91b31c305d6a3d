//! What `migrate` refuses. Each fault is put right again, and then the command must be willing.

use anyhow::{Result, ensure};
use mooring_lab::{API_VERSION, Api, PodSpec, wait_for};
use serde_json::{Value, json};

use super::{command::migrate, prefixes, says};
use crate::{
    harness::Test,
    upstream::{self, RELEASE},
};

/// `--yes` shows that it is the refusal that keeps it from acting.
fn refuses(t: &Test, goal: &str, reason: &str) -> Result<()> {
    let said = migrate(t, &format!("{goal} --yes"), 3)?;
    ensure!(said.contains(reason), "{said}");
    Ok(())
}

pub fn is_willing(t: &Test, goal: &str) -> Result<()> {
    wait_for("migrate to be willing", 30, || migrate(t, &format!("{goal} --dry-run"), 0).map(drop))
}

/// While upstream runs.
pub fn before(t: &Test) -> Result<()> {
    refuses(t, "--finish", "run `kubectl mooring migrate`")?;
    gitops(t)?;

    let (name, labels) = ("kube-egress-gateway-cni-manager", json!({"add-on": "agent"}));
    let pods = json!({"metadata": {"labels": labels}, "spec": {"nodeSelector": labels, "containers": [{"name": "c", "image": "i"}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": pods});
    for (namespace, labels) in
        [("aks-static-egress-gateway", json!({})), ("kube-system", json!({"kubernetes.azure.com/managedby": "aks"}))]
    {
        let metadata = json!({"name": name, "labels": labels});
        let agents = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec});
        let agents = t.lab.namespace(namespace)?.apply(agents)?;
        refuses(t, "", "runs in AKS's control plane")?;
        says(t, "public", "OwnedByAks")?;
        t.remove(&Api::path(&agents)?)?;
        says(t, "public", "OwnedByUpstream")?;
    }

    let brought = t.lab.simulate(mooring_azure_sim::Command::AddPrefix {
        group: "lab-network".into(),
        name: "brought".into(),
        length: 30,
    })?;
    for name in ["first", "second"] {
        upstream::gateway(t, name, json!({"publicIpPrefixId": brought}))?;
    }
    refuses(t, "", &format!("{0}/second names the prefix of {0}/first", t.name))?;
    ["first", "second"].iter().try_for_each(|name| t.remove(&t.gateway_path(name)))?;
    is_willing(t, "")
}

fn gitops(t: &Test) -> Result<()> {
    let controller = format!("/apis/apps/v1/namespaces/{RELEASE}/deployments/kube-egress-gateway-controller-manager");
    let flux =
        |group: &str| json!({"labels": {format!("{group}/name"): "egress", format!("{group}/namespace"): t.name}});
    let tracked =
        json!({"annotations": {"argocd.argoproj.io/tracking-id": "egress:apps/Deployment:upstream/controller"}});
    let (automated, suspended) = (json!({"syncPolicy": {"automated": {}}}), json!({"suspend": true}));
    for (version, kind, marks, active, paused) in [
        (
            "argoproj.io/v1alpha1",
            "Application",
            tracked,
            automated,
            json!({"syncPolicy": {"automated": {"enabled": false}}}),
        ),
        ("helm.toolkit.fluxcd.io/v2", "HelmRelease", flux("helm.toolkit.fluxcd.io"), json!({}), suspended.clone()),
        ("kustomize.toolkit.fluxcd.io/v1", "Kustomization", flux("kustomize.toolkit.fluxcd.io"), json!({}), suspended),
    ] {
        t.api.patch(&controller, &json!({"metadata": marks}))?;
        let threat = format!("{kind} egress would start kube-egress-gateway again: ");
        refuses(t, "", &format!("{threat}it is not in this cluster"))?;
        t.api.define(version, kind)?;
        let owner =
            |spec| t.apply(json!({"apiVersion": version, "kind": kind, "metadata": {"name": "egress"}, "spec": spec}));
        owner(active)?;
        refuses(t, "", &format!("{threat}{}", if kind == "Application" { "turn off" } else { "suspend" }))?;
        owner(paused)?;
        is_willing(t, "")?;
    }
    Ok(())
}

/// While Mooring serves and there is a way back: what would make upstream delete a prefix, or let a pod leak.
pub fn between(t: &Test) -> Result<()> {
    let prefix = t.ready_gateway("public")?.object["status"]["prefix"]["id"].take();
    let name = |id: &Value| t.api.patch(&t.gateway_path("public"), &json!({"spec": {"publicIpPrefixId": id}}));
    name(&prefix)?;
    refuses(t, "--undo", "it could delete the prefix")?;
    name(&Value::Null)?;

    t.gateway("native", json!({"provisionPublicIps": false}))?;
    refuses(t, "--undo", "native was made for Mooring")?;
    t.remove(&t.gateway_path("native"))?;

    t.pod(PodSpec::new("novel").gateway(&format!("{}/public", t.name)))?;
    refuses(t, "--undo", &format!("unlike: {}/novel", t.name))?;
    t.remove(&t.pod_path("novel"))?;

    let metadata = json!({"name": "deleted", "finalizers": ["gateway-vm-configuration-controller.microsoft.com"]});
    let child = Api::path(
        &t.apply(json!({"apiVersion": API_VERSION, "kind": "GatewayVMConfiguration", "metadata": metadata}))?,
    )?;
    t.api.delete(&child)?;
    refuses(t, "--undo", "deleted has been deleted, and kube-egress-gateway would delete its prefix")?;
    t.api.patch(&child, &json!({"metadata": {"finalizers": null}}))?;
    assert_eq!(prefixes(t)?, 1);
    is_willing(t, "--undo")
}
