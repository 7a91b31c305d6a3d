//! What the API server accepts and refuses, with no controller running.

use super::*;

const PREFIX: &str = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/publicIPPrefixes/p";

fn refusal<T>(result: Result<T>) -> String {
    result.err().map_or("it was accepted".into(), |error| error.to_string())
}

#[test]
fn bad_specs_and_edits_that_would_change_the_addresses_are_refused() -> Result<()> {
    let cluster = Cluster::start(json!({}))?;
    let said =
        refusal(cluster.install(json!({"gatewayCNIManager": {"exceptionCidrs": ["", " fd00::/8", "10.0.0/8"]}})));
    assert!(said.contains("\"10.0.0/8\" in gatewayCNIManager.exceptionCidrs"), "{said}");
    let ranges = |count: u32| -> Vec<_> { (0..count).map(|n| format!("203.{}.{}.128/25", n / 256, n % 256)).collect() };
    let good = [
        json!({"gatewayVmssProfile": {}}),
        json!({
            "gatewayVmssProfile": {"vmssResourceGroup": "", "vmssName": "", "publicIpPrefixSize": 0},
            "gatewayNodepoolName": "GW",
        }),
        json!({"gatewayVmssProfile": {"vmssName": "aks-gw-1-vmss"}, "publicIpPrefixSize": 28}),
        json!({"publicIpPrefixId": format!(" {} ", PREFIX.to_uppercase()), "publicIpPrefixSize": 24}),
        json!({"excludeCidrs": [" 10.0.0.1/8 ", "", "203.0.113.10", "fd00::/8"], "tags": {"Cost Centre": "7"}}),
        json!({"excludeCidrs": ranges(4096), "privateIpAddresses": ["10.0.0.4"]}),
    ];
    for (number, spec) in good.into_iter().enumerate() {
        cluster.apply(&format!("good-{number}"), spec)?;
    }
    for (spec, field) in [
        (json!({"gatewayNodepoolName": " "}), "exactly one of gatewayNodepoolName"),
        (
            json!({"gatewayNodepoolName": "a", "gatewayVmssProfile": {"vmssName": "b"}}),
            "exactly one of gatewayNodepoolName",
        ),
        (json!({"gatewayVmssProfile": {"vmssName": "a/b"}}), "vmssName must"),
        (json!({"publicIpPrefixSize": 27}), "publicIpPrefixSize must be 28 to 31"),
        (json!({"publicIpPrefixSize": 32}), "spec.publicIpPrefixSize"),
        (json!({"publicIpPrefixSize": 30, "gatewayVmssProfile": {"publicIpPrefixSize": 31}}), "differ"),
        (json!({"publicIpPrefixId": PREFIX, "provisionPublicIps": false}), "publicIpPrefixId cannot"),
        (json!({"publicIpPrefixId": "my-prefix"}), "publicIpPrefixId must"),
        (json!({"publicIpPrefixResourceGroup": ".."}), "publicIpPrefixResourceGroup must"),
        (json!({"excludeCidrs": ["10.0.0.0/8", "10.0.0.0/33"]}), "spec.excludeCidrs[1]"),
        (json!({"excludeCidrs": ["10.0.0.0/8,10.1.0.0/16"]}), "spec.excludeCidrs[0]"),
        (json!({"excludeCidrs": ranges(4097)}), "spec.excludeCidrs"),
        (json!({"privateIpAddresses": ["10.0.0.256"]}), "spec.privateIpAddresses[0]"),
        (
            json!({"privateIpAddresses": ["10.0.0.4"], "gatewayVmssProfile": {"vmssName": "b"}}),
            "privateIpAddresses needs",
        ),
        (json!({"defaultRoute": "other"}), "spec.defaultRoute"),
        (json!({"reclaimPolicy": "delete"}), "spec.reclaimPolicy"),
        (json!({"tags": {"Mooring-Cluster": "x"}}), "Mooring's own"),
        (json!({"tags": {"a/b": "x"}}), "a name in tags"),
    ] {
        let said = refusal(cluster.apply("bad", spec));
        assert!(said.contains(field), "{field}: {said}");
    }

    // Until the addresses are published, anything may change.
    cluster.apply("gw", json!({"publicIpPrefixSize": 31}))?;
    cluster.apply("gw", json!({"publicIpPrefixSize": 30}))?;
    let prefix = json!({"id": PREFIX, "length": 30, "managed": true, "deletedWithCluster": false});
    let status = json!({"status": {"egressIpPrefix": "198.18.0.4/30", "prefix": prefix}});
    cluster.api().patch(&format!("{}/status", gateway_path("gw")), &status)?;
    for (spec, field) in [
        (json!({"publicIpPrefixSize": 29}), "spec.publicIpPrefixSize"),
        (json!({"gatewayVmssProfile": {"publicIpPrefixSize": 31}}), "spec.gatewayVmssProfile.publicIpPrefixSize"),
        (json!({"publicIpPrefixId": format!("{PREFIX}2")}), "spec.publicIpPrefixId"),
        (json!({"provisionPublicIps": false}), "spec.provisionPublicIps"),
        (json!({"publicIpPrefixResourceGroup": "other"}), "spec.publicIpPrefixResourceGroup"),
    ] {
        let said = refusal(cluster.apply("gw", spec));
        assert!(said.contains(field) && said.contains("on purpose"), "{field}: {said}");
    }
    let harmless = [
        json!({}),
        json!({"gatewayVmssProfile": {"publicIpPrefixSize": 30}}),
        json!({"publicIpPrefixId": PREFIX.to_lowercase()}),
        json!({"gatewayNodepoolName": "other", "reclaimPolicy": "Delete"}),
    ];
    harmless.into_iter().try_for_each(|spec| cluster.apply("gw", spec).map(drop))?;

    let private = |mut spec: Value| {
        spec["provisionPublicIps"] = false.into();
        cluster.apply("private", spec)
    };
    private(json!({"gatewayNodepoolName": "first"}))?;
    private(json!({"gatewayNodepoolName": "second"}))?;
    let status = json!({"status": {"egressIpPrefix": "10.0.0.4"}});
    cluster.api().patch(&format!("{}/status", gateway_path("private")), &status)?;
    for spec in [json!({"gatewayNodepoolName": "third"}), json!({"gatewayVmssProfile": {"vmssName": "third"}})] {
        let said = refusal(private(spec));
        assert!(said.contains("naming another pool") && said.contains("on purpose"), "{said}");
    }
    private(json!({"gatewayNodepoolName": " Second", "gatewayVmssProfile": {}}))?;
    private(json!({"gatewayNodepoolName": "third", "privateIpAddresses": ["10.0.0.4"]})).map(drop)
}
