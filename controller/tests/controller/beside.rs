//! The chart in a cluster whose gateways, and their CRD, came with kube-egress-gateway's release.

use anyhow::Result;
use mooring_lab::{Api, ApiServer, Run, tools::Tool, wait_for};
use serde_json::json;
use tempfile::TempDir;

use crate::chart::{CHART, HELMS, LEAST, helm};

#[test]
fn the_chart_takes_the_crd_over_and_the_gateways_outlast_upstreams_release() -> Result<()> {
    for tool in HELMS {
        let (server, home) = (ApiServer::start()?, TempDir::new()?);
        let run = |line: &str, values| {
            helm(tool, home.path())?.env("KUBECONFIG", server.kubeconfig()).args(line.split(' ')).feed(values)
        };
        run("install upstream tests/lab/tests/e2e/upstream/chart --create-namespace", "")?;
        let gateway = crate::gateway("partner", json!({"gatewayVmssProfile": {}, "provisionPublicIps": true}));
        let (api, path) = (server.api(), Api::path(&gateway)?);
        wait_for("the CRD", 60, || api.apply(&gateway))?;
        let status =
            json!({"egressIpPrefix": "198.18.0.0/30", "gatewayServerProfile": {"ip": "10.0.0.9", "port": 6000}});
        let stored = api.patch(&format!("{path}/status"), &json!({"status": status}))?;

        let force = if matches!(tool, Tool::Helm) { " --force-conflicts" } else { "" };
        run(&format!("install mooring {CHART} --values=- --take-ownership{force}"), LEAST)?;
        run("uninstall upstream", "")?;

        // Either edit would have had upstream's controller delete the prefix.
        let other = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/publicIPPrefixes/other";
        for spec in [json!({"provisionPublicIps": false}), json!({"publicIpPrefixId": other})] {
            wait_for("Mooring's rules to count", 30, || {
                let refusal = api.patch(&format!("{path}?dryRun=All"), &json!({"spec": spec})).err();
                anyhow::ensure!(format!("{refusal:?}").contains("would change the gateway's addresses"), "{refusal:?}");
                Ok(())
            })?;
        }
        let now = api.get(&path)?;
        assert_eq!((&now["metadata"]["uid"], &now["status"]), (&stored["metadata"]["uid"], &status));
    }
    Ok(())
}
