//! `kubectl mooring status`, `addresses`, `pools` and `release`.

use std::fs;

use anyhow::{Context, Result, ensure};
use mooring_azure_sim::{Command, lab};
use mooring_lab::{API_VERSION, PodSpec, checkout, items, wait_for};
use serde_json::{Value, json};

use crate::{
    harness::{Test, shared},
    user::User,
};

/// What each of the Terraform example's `result[...]` comes to, with the test's namespace for `shop`.
fn terraform(user: &User) -> Result<Vec<String>> {
    let example = fs::read_to_string(checkout().join("docs/examples/addresses.tf"))?.replace("shop", &user.t.name);
    let mut results = std::collections::BTreeMap::<String, String>::new();
    for program in example.lines().filter_map(|line| line.trim().strip_prefix("program = ")) {
        let words: Vec<String> = serde_json::from_str(program)?;
        let result = user.types(&words[2..].join(" "), "{}", 0)?;
        results.append(&mut serde_json::from_str(&result).context("it is not an object of strings")?);
    }
    let keys = example.split("result[\"").skip(1).filter_map(|rest| rest.split('"').next());
    keys.map(|key| results.remove(key).with_context(|| format!("there is no {key}"))).collect()
}

#[test]
fn status_addresses_and_pools_tell_what_is_so() {
    shared(|t| {
        let user = User::new(t, "developers")?;
        t.apply_gateway("idle", json!({ "provisionPublicIps": false }))?;
        let range = t.gateway("partner", json!({}))?.ranges[0].to_string();
        t.pods([PodSpec::new("client").gateway("partner"), PodSpec::new("plain")])?;
        let listed = wait_for("both gateways to be on both nodes", 60, || {
            let listed = user.json("status", 0)?["gateways"].take();
            let nodes = items(&listed).iter().flat_map(|gateway| items(&gateway["nodes"]));
            ensure!(nodes.filter(|node| node["state"] == "healthy").count() == 4, "{listed}");
            Ok(listed)
        })?;
        let of = |field: &str| [0, 1].map(|index| listed[index][field].clone());
        assert_eq!((of("pods"), of("spareAddresses")), ([json!(0), json!(1)], [Value::Null, json!(2)]));
        let table = user.ends("status Partner", 0)?;
        let row: Vec<_> = table.lines().nth(1).unwrap_or_default().split_whitespace().collect();
        assert_eq!([&row[..1], &row[2..]].concat(), ["partner", &range, "2/2", "1"], "{table}");
        assert!(table.contains("gateway-1") && user.ends("status missing", 1)?.contains("there is no gateway"));

        assert!(user.ends("addresses", 0)?.contains("private, changing with its nodes"));
        let found = terraform(&user)?;
        assert_eq!(found, [&range, lab::SCALE_SET_ID]);
        let pools = user.json("pools", 0)?["pools"].take();
        let workers = items(&pools).iter().find(|pool| pool["name"] == lab::WORKER_POOL).context("no workers' pool")?;
        assert_eq!(
            [&workers["resourceGroup"], &workers["nodes"], &workers["gateways"]],
            [&json!(lab::NODE_GROUP), &json!(2), &json!(0)]
        );

        // kubectl finds a plugin's completion by this name.
        let host = t.lab.control_plane()?;
        let complete = |words: &str| {
            host.sh(&format!(
                "dir=$(mktemp -d); ln -s \"$(command -v kubectl-mooring)\" $dir/kubectl_complete-mooring
                 PATH=$dir:$PATH kubectl __complete mooring {words}; rm -r $dir"
            ))
        };
        assert_eq!(complete("d")?, "doctor\ndrain\n:4\n");
        assert_eq!(complete("pools -o t")?, "terraform\n:4\n");
        assert_eq!(complete(&format!("explain -n {} cl", t.name))?, "client\n:4\n");
        assert!(host.sh("kubectl mooring completion bash")?.contains("--all-namespaces"));
        Ok(())
    });
}

/// Asks the controller directly, as someone who gets round the plugin's own checks would. Returns its refusal.
fn refusal(t: &Test, id: &str, range: &str, cluster: &Value) -> Result<String> {
    let spec = json!({ "id": id, "range": range, "clusterUid": cluster });
    let request = json!({ "apiVersion": API_VERSION, "kind": "PrefixRelease", "metadata": { "generateName": "test-" }, "spec": spec });
    let name = t.api.post(&format!("/apis/{API_VERSION}/prefixreleases"), &request)?["metadata"]["name"].take();
    let path = format!("/apis/{API_VERSION}/prefixreleases/{}", name.as_str().unwrap_or_default());
    let status = wait_for("an answer", 60, || {
        Some(t.api.get(&path)?["status"].take()).filter(Value::is_object).context("none")
    })?;
    t.api.delete(&path)?;
    ensure!(status["released"] == false, "{status}");
    Ok(status["message"].to_string())
}

#[test]
fn release_frees_only_a_retained_prefix_of_this_cluster_and_only_after_a_yes() {
    shared(|t| {
        let (viewer, operator) = (User::new(t, "developers")?, User::new(t, "on-call")?);
        let gateway = t.gateway("partner", json!({}))?;
        let (range, id) = (gateway.ranges[0].to_string(), gateway.prefix_id()?);
        let cluster = t.api.get(&format!("/apis/{API_VERSION}/egressclusters/mooring"))?["metadata"]["uid"].take();
        assert!(operator.ends(&format!("release {range} --yes"), 3)?.contains("Delete the gateway first"));
        assert!(refusal(t, id, &range, &cluster)?.contains("partner names"));

        t.lab.simulate(Command::AddPrefix { group: lab::GROUP.into(), name: t.name.clone(), length: 31 })?;
        let foreign = lab::id(lab::GROUP, &format!("Microsoft.Network/publicIPPrefixes/{}", t.name));
        let theirs = t.lab.azure("GET", &foreign, Value::Null)?["properties"]["ipPrefix"].take();
        assert!(
            refusal(t, &foreign, theirs.as_str().context("no range")?, &cluster)?
                .contains("do not show that Mooring made it")
        );
        assert!(refusal(t, lab::SCALE_SET_ID, &range, &cluster)?.contains("not a public IP prefix"));

        t.remove(&t.gateway_path("partner"))?;
        let retained = |expected: Value| {
            wait_for("the list of retained prefixes", 60, || {
                let listed = viewer.json("addresses", 0)?["retained"].take();
                ensure!(
                    items(&listed).iter().map(|each| each["range"].clone()).collect::<Value>() == expected,
                    "{listed}"
                );
                Ok(())
            })
        };
        retained(json!([range]))?;
        assert!(refusal(t, id, "198.18.255.0/30", &cluster)?.contains("and not"));
        assert!(refusal(t, id, &range, &json!("restored"))?.contains("another cluster"));
        // A gateway that cannot be served has claimed nothing, and still wants its prefix back.
        t.apply_gateway("partner", json!({ "gatewayNodepoolName": "missing" }))?;
        assert!(refusal(t, id, &range, &cluster)?.contains("partner names"));
        t.remove(&t.gateway_path("partner"))?;
        let address = lab::id(lab::GROUP, &format!("Microsoft.Network/publicIPAddresses/{}", t.name));
        let taken = json!({ "location": lab::LOCATION, "sku": { "name": "Standard" }, "properties": { "publicIPAllocationMethod": "Static", "publicIPPrefix": { "id": id } } });
        t.lab.azure("PUT", &address, taken)?;
        wait_for("the address to count", 30, || {
            ensure!(
                !t.lab.azure("GET", id, Value::Null)?["properties"]["publicIPAddresses"][0].is_null(),
                "it does not"
            );
            Ok(())
        })?;
        assert!(refusal(t, id, &range, &cluster)?.contains(" uses "));
        t.lab.simulate(Command::Erase { id: address })?;

        retained(json!([range]))?;
        assert!(viewer.ends("release partner --yes", 1)?.contains("forbidden"));
        for answer in ["", "\n", "no\n"] {
            assert!(operator.types("release partner", answer, 3)?.contains(&range));
        }
        assert_eq!(t.lab.azure_request("GET", id, Value::Null)?.status, 200);
        assert!(operator.types("release partner", " Yes\r\n", 0)?.contains(&format!("released {range}")));
        assert_eq!([id, &foreign].map(|id| t.lab.azure_request("GET", id, Value::Null).unwrap().status), [404, 200]);
        retained(json!([]))
    });
}
