//! Keeps the chart's CRD manifests equal to the types. `UPDATE_CRDS=1 cargo test --workspace --lib manifests` rewrites
//! them.

use std::{env, fs, path::Path};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, ResourceExt};
use serde_json::Value;

use crate::{
    EgressNode, StaticGatewayConfiguration,
    cluster::{EgressCluster, PrefixRelease},
    trace::EgressTrace,
};

fn definitions() -> [CustomResourceDefinition; 5] {
    [
        StaticGatewayConfiguration::crd(),
        EgressNode::crd(),
        EgressCluster::crd(),
        PrefixRelease::crd(),
        EgressTrace::crd(),
    ]
}

#[test]
fn the_chart_has_the_current_manifests() {
    for mut crd in definitions() {
        // Deleting a CRD deletes every gateway, so no tool may prune one.
        crd.annotations_mut().extend([
            ("helm.sh/resource-policy".into(), "keep".into()),
            ("argocd.argoproj.io/sync-options".into(), "Prune=false,Delete=false".into()),
            ("kustomize.toolkit.fluxcd.io/prune".into(), "disabled".into()),
        ]);
        let yaml = serde_saphyr::to_string(&serde_json::to_value(&crd).unwrap()).unwrap();
        let text = format!("# Generated from the types in crds/; see crds/src/manifests.rs.\n{yaml}");
        let file = format!("../charts/mooring/templates/crd-{}.yaml", crd.spec.names.plural);
        let path = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap()).join(&file);
        if env::var_os("UPDATE_CRDS").is_some() {
            fs::write(&path, &text).unwrap();
        }
        assert!(fs::read_to_string(&path).unwrap() == text, "{file} is stale: run this test with UPDATE_CRDS=1");
    }
}

#[test]
fn every_field_is_documented() {
    fn check(path: &str, schema: &Value) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            assert!(field["description"].is_string(), "{path} has no description");
            check(&path, field.get("items").unwrap_or(field));
        }
    }
    for crd in definitions() {
        check(&crd.spec.names.kind, &serde_json::to_value(&crd.spec.versions[0].schema).unwrap()["openAPIV3Schema"]);
    }
}
