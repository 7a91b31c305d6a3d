//! `kubectl mooring explain`, held against what the packets really do.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use mooring_lab::{
    API_VERSION, Pod, PodSpec,
    addresses::{ECHO_PORT, HTTP_PORT, INTERNET, INTERNET_2, INTERNET_V6, KUBERNETES_SERVICE},
    items, wait_for,
};
use serde_json::json;

use crate::{checks::becomes, examples, harness::shared, user::User};

/// Checks that `server` sees the pod at the address that the command names, and returns the gateway.
fn is_routed(user: &User, pod: &Pod, server: impl Into<IpAddr> + Copy) -> Result<String> {
    // The gateway's second node may come up between the question and the connection.
    wait_for("the answer to be true", 30, || {
        let (path, seen) = (user.path(&pod.name, (server, HTTP_PORT), (0, "Routed"))?, pod.seen_by(server)?);
        ensure!(path["address"] == json!(seen) && path["link"] == "egress0", "{seen} is seen, against {path}");
        Ok(path["gateway"].as_str().unwrap_or_default().rsplit('/').next().unwrap_or_default().into())
    })
}

#[test]
fn explain_names_the_address_that_is_seen_or_the_rule_that_is_in_the_way() {
    shared(|t| {
        let user = User::new(t, "developers")?;
        let narrow = json!({ "destinationCidrs": [format!("{INTERNET_2}/32")] });
        t.apply_gateway("narrow", narrow)?;
        let wide = t.gateway("wide", json!({}))?;
        t.apply(PodSpec::new("held").gateway("missing").0)?;
        t.apply(PodSpec::new("nowhere").on("no-such-node").0)?;
        let [both, only, plain] = t.pods([
            PodSpec::new("both").gateway("wide,narrow"),
            PodSpec::new("only").gateway("narrow"),
            PodSpec::new("plain"),
        ])?;
        let web = (INTERNET, HTTP_PORT);

        assert_eq!([is_routed(&user, &both, INTERNET)?, is_routed(&user, &both, INTERNET_2)?], ["wide", "narrow"]);
        assert_eq!(items(&user.json("explain both", 0)?["paths"]).len(), 2);
        let text = user.ends("explain pod/both -o wide", 0)?;
        assert!(text.contains("Gateway node:") && text.contains("round trip"), "{text}");
        user.path("both", (KUBERNETES_SERVICE, 443), (0, "Cluster"))?;
        user.path("both", (both.address(), 80), (0, "Local"))?;
        user.is_dropped(&both, (INTERNET_V6, HTTP_PORT), "IPv6")?;
        let ordinary = plain.seen_by(INTERNET)?;
        for (pod, reason) in [(&plain, "Plain"), (&only, "NotListed")] {
            assert_eq!(user.path(&pod.name, web, (0, reason))?["verdict"], "Bypass");
            assert!(pod.seen_by(INTERNET)? == ordinary && !wide.owns(ordinary));
        }
        user.path("nowhere", web, (3, "Unscheduled"))?;
        wait_for("the reason", 30, || {
            let held = user.path("held", web, (3, "NotAttached"))?;
            ensure!(held["message"].to_string().contains("missing does not exist"), "{held}");
            Ok(())
        })?;

        let rule =
            json!({ "to": [{ "ipBlock": { "cidr": format!("{INTERNET}/32") } }], "ports": [{ "port": HTTP_PORT }] });
        t.apply_policy("web", json!({ "app": "both" }), json!([rule]))?;
        assert!(user.is_dropped(&both, (INTERNET, ECHO_PORT), "NetworkPolicy")?.contains("only the ports 80"));
        user.is_dropped(&both, (INTERNET_2, HTTP_PORT), "NetworkPolicy")?;
        user.ends(&format!("explain both --to {INTERNET}:80 --protocol udp"), 3)?;
        is_routed(&user, &both, INTERNET)?;

        // The answer is the kernel's, and not what the objects imply.
        only.sh(&format!("ip route add blackhole {INTERNET_2} table 7; ip rule add to {INTERNET_2} table 7"))?;
        user.is_dropped(&only, (INTERNET_2, HTTP_PORT), "NoRoute")?;
        only.sh(&format!("ip route replace {INTERNET_2} dev eth0 table 7"))?;
        user.is_dropped(&only, (INTERNET_2, HTTP_PORT), "Guard")?;

        t.apply_gateway("wide", json!({ "excludeCidrs": [format!("{INTERNET}/32")] }))?;
        user.path("both", web, (0, "Excluded"))?;
        becomes(&both, INTERNET, |seen| seen == ordinary)?;
        plain.set_gateway(Some("missing"))?;
        user.is_dropped(&plain, web, "Blocked")?;
        let left = t.api.get(&format!("/apis/{API_VERSION}/namespaces/{}/egresstraces", t.name))?;
        assert_eq!(left["items"], json!([]));
        Ok(())
    });
}

#[test]
fn a_role_in_one_namespace_explains_its_pods_and_no_others() {
    shared(|t| {
        let other = examples::sibling(t, "other")?;
        let gateway = t.gateway("partner", json!({}))?;
        let pod = t.pod(PodSpec::new("client").gateway("partner"))?;
        let subject = json!({ "apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": t.name });
        t.apply(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": { "name": "view" },
            "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "mooring-view" },
            "subjects": [subject],
        }))?;
        let user = User { t, group: &t.name };
        assert_eq!(is_routed(&user, &pod, INTERNET)?, "partner");
        assert!(user.ends("addresses", 0)?.contains(&gateway.ranges[0].to_string()));
        assert!(user.ends(&format!("explain {}/client", other.name), 1)?.contains("forbidden"));

        let uid = t.api.get(&t.pod_path("client"))?["metadata"]["uid"].take();
        let metadata = json!({ "name": "foreign", "labels": { "egressgateway.kubernetes.azure.com/node": pod.node } });
        let spec = json!({ "node": pod.node, "podUid": uid, "protocol": 6 });
        other.apply(json!({ "apiVersion": API_VERSION, "kind": "EgressTrace", "metadata": metadata, "spec": spec }))?;
        let trace = format!("/apis/{API_VERSION}/namespaces/{}/egresstraces/foreign", other.name);
        let answer = wait_for("an answer", 30, || {
            let status = t.api.get(&trace)?["status"].take();
            ensure!(status.is_object(), "there is none");
            Ok(status.to_string())
        })?;
        assert!(answer.contains("no such pod") && !answer.contains("partner"), "{answer}");
        other.discard()
    });
}
