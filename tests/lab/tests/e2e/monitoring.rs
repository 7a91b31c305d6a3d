//! Metrics, alerts, the dashboard, probes, the flow log and the log, with the manual's example values.

use std::{fs, net::UdpSocket, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};
use mooring_azure_sim::lab;
use mooring_lab::{
    CHAIN, NAMESPACE, Options, Pod, PodSpec, Run,
    addresses::{HTTP_PORT, INTERNET, INTERNET_2},
    checkout, items, manual, mooring_pod_path, net, tools, wait_for,
};
use serde_json::{Value, json};

use crate::{
    checks::{IN_NAT, becomes, daemon_page, refused},
    harness::{Test, apart},
    prometheus::{OPERATOR, Prometheus},
    user::User,
};

/// As in `docs/examples/flow-log.values.yaml`.
const LINES_PER_SECOND: f64 = 200.0;

#[test]
fn each_alert_fires_for_its_fault_and_not_for_a_near_miss() -> Result<()> {
    let tests = checkout().join("tests/alerts/alerts.test.yaml");
    Command::new(tools::install_prometheus()?.join("promtool")).args(["test", "rules"]).arg(&tests).run()?;
    let (rules, tests) =
        (fs::read_to_string(checkout().join("charts/mooring/files/alerts.yaml"))?, fs::read_to_string(tests)?);
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("alertname: {alert}\n        exp_alerts")), "no test makes {alert} fire");
    }
    Ok(())
}

/// Every line that Mooring's containers have written, each of which must be JSON.
fn logs(t: &Test) -> Result<Vec<Value>> {
    let mut lines = Vec::new();
    for pod in t.lab.mooring_pods()? {
        for line in t.api.text(&format!("{}/log", mooring_pod_path(&pod)))?.lines() {
            lines.push(serde_json::from_str(line).with_context(|| format!("{line:?} is not JSON"))?);
        }
    }
    Ok(lines)
}

fn traffic_is_counted(t: &Test, prometheus: &Prometheus, pod: &Pod) -> Result<()> {
    assert_eq!(pod.enter(|| net::upload(INTERNET, 3 << 20))??, 3 << 20);
    let gateway = format!(r#"gateway="{}/partner""#, t.name);
    let bytes = |direction| format!(r#"mooring_bytes_total{{{gateway}, direction="{direction}", node="worker-0"}}"#);
    assert!(prometheus.finds(&format!("{} > 3 * 2^20", bytes("sent")))? < f64::from(4 << 20));
    assert!(prometheus.finds(&format!("{} > 0", bytes("received")))? < f64::from(1 << 20));

    let before = prometheus.finds(&format!("mooring_flows_total{{{gateway}}}"))?;
    let port = t.port();
    let sockets = pod.enter(|| (0..7).map(|_| UdpSocket::bind("0.0.0.0:0")).collect::<Result<Vec<_>, _>>())??;
    sockets.iter().chain(&sockets).try_for_each(|socket| socket.send_to(b"x", (INTERNET, port)).map(drop))?;
    prometheus.finds(&format!("mooring_flows_total{{{gateway}}} == {before} + 7"))?;
    for role in ["router", "nat"] {
        prometheus.finds(&format!(r#"mooring_ports_used{{{gateway}, role="{role}"}} == 7"#))?;
    }

    let rule = json!({ "to": [{ "ipBlock": { "cidr": format!("{INTERNET}/32") } }] });
    t.apply_policy("one", json!({}), json!([rule]))?;
    wait_for("the policy", 30, || refused(pod, (INTERNET_2, HTTP_PORT)))?;
    for query in [
        format!(r#"mooring_dropped_packets_total{{{gateway}, reason="policy"}} > 0"#),
        r#"sum(mooring_dropped_packets_total{reason=~"no_path|crowded"}) == 0"#.into(),
        format!("mooring_pods{{{gateway}}} == 1"),
        format!("mooring_gateway_spare_addresses{{{gateway}}} == 2"),
        "sum(mooring_attach_duration_seconds_count) == 1".into(),
        "sum(mooring_attach_failures_total) > 0".into(),
        "count(0 < mooring_tunnel_round_trip_seconds < 0.1) == 2".into(),
        r#"mooring_azure_requests_total{method="PUT"} > 0"#.into(),
    ] {
        prometheus.finds(&query)?;
    }
    Ok(())
}

fn flows_are_logged_or_counted(t: &Test, prometheus: &Prometheus, pod: &Pod) -> Result<()> {
    let (port, socket) = (t.port(), pod.enter(|| UdpSocket::bind("0.0.0.0:0"))??);
    socket.send_to(b"x", (INTERNET, port))?;
    let seen = t.flows_to(port)?.remove(0);
    let mut line =
        wait_for("the line", 30, || logs(t)?.into_iter().find(|line| line["destinationPort"] == port).context("none"))?;
    let time: jiff::Timestamp = serde_json::from_value(line["time"].take())?;
    assert!(t.started < time && time < jiff::Timestamp::now());
    let expected = json!({
        "time": null, "event": "flow", "namespace": t.name, "pod": pod.name, "node": "worker-0", "protocol": "udp",
        "podUid": t.api.get(&t.pod_path(&pod.name))?["metadata"]["uid"],
        "source": pod.address(), "sourcePort": socket.local_addr()?.port(), "destination": INTERNET, "destinationPort": port,
        "gateway": format!("{}/partner", t.name), "gatewayNode": "gateway-0", "address": seen.source,
    });
    assert_eq!(line, expected);

    // More than the kernel's queue holds, while nobody reads it. The fabric is spared them.
    let quiet =
        "table ip quiet { chain c { type filter hook prerouting priority -400; udp dport 30000-49999 drop; }; }";
    t.lab.host("gateway-0")?.sh(&format!("{IN_NAT} nft '{quiet}'"))?;
    let lines = "sum(mooring_flow_log_lines_total)";
    let (before, start) = (prometheus.finds(lines)?, Instant::now());
    t.lab.signal_daemon("worker-0", "STOP")?;
    (30_000..50_000).try_for_each(|port| socket.send_to(b"x", (INTERNET, port)).map(drop))?;
    t.lab.signal_daemon("worker-0", "CONT")?;
    let all = prometheus
        .finds(&format!("{lines} + sum(mooring_flow_log_dropped_total) == sum(mooring_flows_total) > 20000"))?;
    assert!(prometheus.finds(lines)? - before <= LINES_PER_SECOND * (start.elapsed().as_secs_f64() + 1.0));
    let accounted = logs(t)?.into_iter().map(|line| line["count"].as_u64().unwrap_or((line["event"] == "flow").into()));
    assert_eq!(accounted.sum::<u64>(), all as u64);
    prometheus.finds(r#"ALERTS{alertname="MooringFlowLogIncomplete", alertstate="firing", node="worker-0"}"#).map(drop)
}

fn a_closed_port_shows_everywhere(t: &Test, prometheus: &Prometheus, pod: &Pod) -> Result<()> {
    prometheus.finds(r#"mooring_paths{state="healthy"} == 2"#)?;
    let (user, before) = (User::new(t, "developers")?, pod.seen_by(INTERNET)?);
    let errors = |code| {
        let findings = user.json("doctor", code)?["findings"].take();
        let errors = items(&findings).iter().filter(|finding| finding["level"] == "error");
        anyhow::Ok(errors.map(|finding| format!("{} {}", finding["check"], finding["subjects"])).collect::<Vec<_>>())
    };
    assert!(user.ends("doctor", 0)?.contains("every tunnel carries 1440 bytes"));
    let failovers = prometheus.finds("sum(mooring_failovers_total)")?;
    let firewall = "table ip firewall { chain c { type filter hook input priority 0; udp dport 51871 drop; }; }";
    t.lab.host("gateway-0")?.sh(&format!("nft '{firewall}'"))?;
    becomes(pod, INTERNET, |seen| seen != before)?;
    prometheus.finds(&format!("sum(mooring_failovers_total) > {failovers}"))?;
    prometheus.finds(r#"mooring_tunnel_up{gateway_node="gateway-0"} == 0"#)?;
    assert_eq!(user.json("explain client", 0)?["paths"][0]["gatewayNode"], "gateway-1");
    t.lab.host("gateway-1")?.sh(&format!("nft '{firewall}'"))?;
    assert_eq!(wait_for("doctor to notice", 60, || errors(3))?[0], r#""udp" ["worker-0"]"#);
    assert_eq!(wait_for("the second silence", 30, || user.json("explain client", 3))?["paths"][0]["reason"], "NoNode");
    ["gateway-0", "gateway-1"]
        .into_iter()
        .try_for_each(|node| t.lab.host(node)?.sh("nft delete table ip firewall").map(drop))?;
    wait_for("doctor to be content", 60, || errors(0)).map(drop)
}

fn a_broken_chain_makes_the_daemon_unready(t: &Test) -> Result<()> {
    let node = t.lab.host("gateway-1")?;
    let says = |path, text: &str| {
        wait_for(text, 30, || {
            let page = daemon_page(t, "gateway-1", path)?;
            ensure!(page.contains(text), "it says {page}");
            Ok(())
        })
    };
    node.sh(&format!("mv {CHAIN} {CHAIN}.away"))?;
    says("readyz", "has not written its configuration")?;
    says("livez", "ok")?;
    node.sh(&format!("mv {CHAIN}.away {CHAIN}"))?;
    says("readyz", "ok")
}

fn every_query_has_an_answer(t: &Test, prometheus: &Prometheus) -> Result<()> {
    let map = t.api.get(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps/mooring-dashboard"))?;
    let dashboard: Value = serde_json::from_str(map["data"]["mooring.json"].as_str().context("no dashboard")?)?;
    let panels = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let mut queries: Vec<_> = panels.filter_map(|target| target["expr"].as_str().map(String::from)).collect();
    queries.extend(items(&dashboard["templating"]["list"]).iter().filter_map(|variable| {
        let (metric, label) = variable["query"].as_str()?.strip_circumfix("label_values(", ')')?.split_once(", ")?;
        Some(format!(r#"{metric}{{{label}!=""}}"#))
    }));
    assert!(queries.len() > 20);
    for query in queries {
        prometheus.finds(&query.replace("$gateway", ".+").replace("$node", ".+").replace("$__rate_interval", "10m"))?;
    }

    let names = prometheus.get("label/__name__/values", "")?;
    let names: Vec<_> = items(&names).iter().filter_map(|name| name.as_str()?.strip_prefix("mooring_")).collect();
    let manual = manual::page("reference")?;
    for name in names.iter().filter(|name| !["_bucket", "_count"].iter().any(|part| name.ends_with(part))) {
        assert!(manual.contains(&format!("`{}", name.trim_end_matches("_sum"))), "the manual lacks {name}");
    }
    let rules = prometheus.get("rules", "")?["groups"][0]["rules"].take();
    assert!(!items(&rules).is_empty());
    for rule in items(&rules) {
        let query = rule["query"].as_str().context("no query")?;
        let mut used = query
            .split(|each: char| !each.is_alphanumeric() && each != '_')
            .filter_map(|word| word.strip_prefix("mooring_"));
        assert!(rule["health"] == "ok" && used.all(|name| names.contains(&name)), "{rule}");
    }
    Ok(())
}

#[test]
fn a_real_prometheus_and_the_logs_show_what_happens_and_nothing_else() {
    tools::install_prometheus().unwrap();
    let values = ["monitoring", "flow-log"]
        .map(|name| format!("--values={}/docs/examples/{name}.values.yaml", checkout().display()));
    let without_operator = "--set=monitoring.podMonitor.enabled=false,monitoring.prometheusRule.enabled=false".into();
    apart(Options { workers: 1, helm: [&values[..], &[without_operator]].concat(), ..Options::default() }, |t| {
        ["PodMonitor", "PrometheusRule"].into_iter().try_for_each(|kind| t.api.define(OPERATOR, kind))?;
        t.lab.install(&values)?;
        let prometheus = Prometheus::start(t)?;
        t.gateway("partner", json!({}))?;
        prometheus.finds("sum(up) == 5 and sum(mooring_leader) == 1")?;
        prometheus.finds(r#"mooring_gateway_nodes{state="healthy"} == 2"#)?;
        t.apply(PodSpec::new("held").gateway("missing").0)?;
        let pod = t.pod(PodSpec::new("client").gateway("partner"))?;
        prometheus.finds(r#"mooring_paths{state="healthy"} == 2"#)?;
        traffic_is_counted(t, &prometheus, &pod)?;
        t.remove(&t.pod_path("held"))?;

        // Longer than the slowest of the daemon's repairs takes to come round.
        let (before, now) = (logs(t)?, prometheus.finds("vector(time())")?);
        prometheus.finds(&format!("min(timestamp(up)) > {now} + 7"))?;
        let news: Vec<_> = logs(t)?.into_iter().filter(|line| !before.contains(line)).collect();
        assert!(news.is_empty() && before.iter().any(|line| line["level"] == "INFO"), "{news:#?}");

        flows_are_logged_or_counted(t, &prometheus, &pod)?;
        a_closed_port_shows_everywhere(t, &prometheus, &pod)?;
        prometheus.finds("sum(mooring_azure_drifts_total) == 0")?;
        t.lab.simulate(mooring_azure_sim::Command::Strip { id: format!("{}/virtualMachines/1", lab::SCALE_SET_ID) })?;
        prometheus.finds("sum(mooring_azure_drifts_total) == 1")?;
        t.apply_gateway("lost", json!({ "gatewayNodepoolName": "missing" }))?;
        every_query_has_an_answer(t, &prometheus)?;
        a_broken_chain_makes_the_daemon_unready(t)
    });
}
