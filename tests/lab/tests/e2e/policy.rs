//! Egress NetworkPolicies hold on gateway traffic. The lab's primary CNI enforces none, so what is blocked is Mooring's doing.

use std::net::{Ipv4Addr, TcpStream};

use anyhow::{Result, ensure};
use mooring_lab::{
    Pod, PodSpec,
    addresses::{ECHO_PORT, HTTP_PORT, INTERNET, INTERNET_2, SINK_PORT, SOURCE_PORT},
    net, wait_for,
};
use serde_json::json;

use crate::{checks::*, harness::shared};

fn reaches(pod: &Pod, expected: &[(Ipv4Addr, u16, bool)]) -> Result<()> {
    wait_for("the policy to hold", 30, || {
        for &(address, port, allowed) in expected {
            let outcome = pod.enter(|| TcpStream::connect_timeout(&(address, port).into(), MOMENT))?;
            ensure!(outcome.is_ok() == allowed, "{address}:{port}: {outcome:?}");
        }
        Ok(())
    })
}

#[test]
fn a_policy_holds_from_the_first_packet_and_follows_its_edits_and_the_pods_labels() {
    shared(|t| {
        let (selector, port) = (json!({ "app": "guarded" }), t.port());
        t.apply_policy("egress", selector.clone(), json!([]))?;
        let gateway = t.gateway("partner", json!({}))?;
        let pod = t.pod(
            PodSpec::new("guarded").gateway("partner").script(&format!("nc -w 1 {INTERNET} {port}; echo tried")),
        )?;
        t.first_line("guarded")?;
        drop(pod.enter(|| datagram(port))?);

        let block = json!({ "ipBlock": { "cidr": "203.0.113.0/24", "except": [format!("{INTERNET_2}/32")] } });
        let ports = json!([{ "port": HTTP_PORT }, { "port": SINK_PORT, "endPort": SOURCE_PORT - 1 }, { "protocol": "UDP", "port": ECHO_PORT }]);
        t.apply_policy("egress", selector, json!([{ "to": [block], "ports": ports }]))?;
        reaches(
            &pod,
            &[
                (INTERNET, HTTP_PORT, true),
                (INTERNET, SINK_PORT, true),
                (INTERNET, SOURCE_PORT, false),
                (INTERNET, ECHO_PORT, false),
                (INTERNET_2, HTTP_PORT, false),
            ],
        )?;
        assert_eq!(pod.enter(|| net::echo_udp(INTERNET, b"allowed"))??, b"allowed");
        assert!(gateway.owns(pod.seen_by(INTERNET)?));
        nothing_reached(t, port)?;

        let label = |app| t.api.patch(&t.pod_path("guarded"), &json!({ "metadata": { "labels": { "app": app } } }));
        label("free")?;
        reaches(&pod, &[(INTERNET_2, HTTP_PORT, true)])?;
        label("guarded")?;
        reaches(&pod, &[(INTERNET_2, HTTP_PORT, false), (INTERNET, HTTP_PORT, true)])?;

        let halves = (0..=100).map(|third| format!("203.0.{}.0/25", 100 + third));
        let to: Vec<_> = halves.map(|cidr| json!({ "ipBlock": { "cidr": cidr } })).collect();
        let ports: Vec<_> = (1..=100).map(|port| json!({ "port": port })).collect();
        let policy = t.apply_policy("egress", json!({}), json!([{ "to": to, "ports": ports }]))?;
        t.event("guarded", "more than 10000 pairs")?;
        becomes_refused(&pod)?;
        t.api.delete(&policy)?;
        reaches(&pod, &[(INTERNET_2, HTTP_PORT, true)])
    });
}

#[test]
fn what_an_earlier_policy_allowed_ends_as_soon_as_the_next_holds() {
    shared(|t| {
        let only = |address| {
            t.apply_policy("egress", json!({}), json!([{ "to": [{ "ipBlock": { "cidr": format!("{address}/32") } }] }]))
        };
        only(INTERNET)?;
        t.gateway("partner", json!({}))?;
        let pod = t.pod(PodSpec::new("guarded").gateway("partner"))?;
        let open = pod.enter(|| net::connect((INTERNET, ECHO_PORT)))??;
        net::echo(&open)?;
        only(INTERNET_2)?;
        reaches(&pod, &[(INTERNET_2, ECHO_PORT, true)])?;
        ensure!(net::echo(&open).is_err(), "the open connection goes on");
        Ok(())
    });
}

#[test]
fn a_gateway_can_leave_policy_to_another_engine() {
    shared(|t| {
        t.apply_policy("egress", json!({}), json!([]))?;
        let gateway = t.gateway("partner", json!({ "enforceNetworkPolicy": false }))?;
        let pod = t.pod(PodSpec::new("annotated").gateway("partner"))?;
        assert!(gateway.owns(pod.seen_by(INTERNET)?));
        t.apply_gateway("partner", json!({}))?;
        reaches(&pod, &[(INTERNET, HTTP_PORT, false)])
    });
}
