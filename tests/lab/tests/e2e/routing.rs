//! Several gateways for one pod, and a gateway's bandwidth limit.

use std::{
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use mooring_lab::{
    Pod, PodSpec,
    addresses::{ECHO_PORT, HTTP_PORT, INTERNET, INTERNET_2, ORDINARY_EGRESS},
    net, wait_for,
};
use serde_json::json;

use crate::{checks::*, examples, harness::shared, user::User};

#[test]
fn the_gateway_with_the_longest_prefix_gets_a_destination_and_no_other_ever_stands_in() {
    shared(|t| {
        let (bank_port, port) = (t.port(), t.port());
        let first_act = format!("nc -w 1 {INTERNET_2} {bank_port}; nc -w 1 {INTERNET} {port}");
        examples::apply(t, "several-gateways", Some(&first_act))?;
        let (bank, general, pod) = (t.ready_gateway("bank")?, t.ready_gateway("general")?, t.running_pod("client")?);
        came_only_from(t, bank_port, &[&bank])?;
        came_only_from(t, port, &[&general])?;
        let connect = |to: Ipv4Addr| anyhow::Ok(pod.enter(|| net::connect((to, ECHO_PORT)))??);
        let (steady, moving, chatter) = (connect(INTERNET)?, connect(INTERNET_2)?, Chatter::start(t, &pod)?);
        let edit = |name, spec| t.api.patch(&t.gateway_path(name), &json!({ "spec": spec }));

        // An exception only takes a destination from its own gateway.
        edit("bank", json!({ "destinationCidrs": ["203.0.113.0/24"], "excludeCidrs": ["203.0.113.10/31"] }))?;
        becomes(&pod, INTERNET_2, |seen| general.owns(seen))?;
        is_reset(&moving, 10)?;
        edit("general", json!({ "destinationCidrs": [INTERNET] }))?;
        becomes(&pod, INTERNET_2, |seen| seen == ORDINARY_EGRESS)?;
        edit("bank", json!({ "excludeCidrs": null }))?;
        becomes(&pod, INTERNET_2, |seen| bank.owns(seen))?;

        let is_cut_off = || wait_for("a refusal", 30, || refused(&pod, (INTERNET_2, HTTP_PORT)));
        edit("general", json!({ "destinationCidrs": [INTERNET.to_string(), "203.0.113.0/24"] }))?;
        is_cut_off()?;
        User::new(t, "developers")?.is_dropped(&pod, (INTERNET_2, HTTP_PORT), "Ambiguous")?;
        t.apply(PodSpec::new("new").gateway("general,bank").0)?;
        for name in ["client", "new"] {
            let message = t.event(name, "ambiguous")?;
            assert!(["/bank", "/general", "203.0.113.0/24"].iter().all(|part| message.contains(part)), "{message}");
        }
        is_held(t, "new")?;
        t.api.delete(&t.pod_path("new"))?;

        // Policy is each gateway's own choice.
        edit("general", json!({ "destinationCidrs": [INTERNET], "enforceNetworkPolicy": false }))?;
        becomes(&pod, INTERNET_2, |seen| bank.owns(seen))?;
        let deny = t.apply_policy("deny", json!({}), json!([]))?;
        is_cut_off()?;
        net::echo(&steady)?;
        t.api.delete(&deny)?;

        let ranges = |count| {
            let others = (1..count).map(|number| Ipv4Addr::from_bits(0x1400_0000 + 2 * number));
            json!({ "destinationCidrs": others.chain([INTERNET_2]).collect::<Vec<_>>() })
        };
        is_refused(edit("bank", ranges(4097)), "at most 4096")?;
        edit("bank", ranges(4096))?;
        edit("general", json!({ "destinationCidrs": null }))?;
        becomes(&pod, INTERNET_2, |seen| bank.owns(seen))?;
        t.api.delete(&t.gateway_path("bank"))?;
        t.event("client", "does not exist")?;
        is_cut_off()?;
        net::echo(&steady)?;
        chatter.came_only_from(t, &[&general])
    });
}

/// Waits until TCP carries a share of `limit`, in bits a second, that is `right` in both directions. A busy machine can
/// only make one attempt slower, so too much fails at once.
fn carries_share(pod: &Pod, limit: f64, right: std::ops::Range<f64>) -> Result<()> {
    let bytes = (limit / 8.0 * 1.5) as u64;
    for (way, transfer) in [("up", net::upload as fn(Ipv4Addr, _) -> _), ("down", net::download)] {
        let share = wait_for(&format!("{limit} bit/s {way}"), 60, || {
            let start = Instant::now();
            let moved = pod.enter(|| transfer(INTERNET, bytes))??;
            let share = moved as f64 * 8.0 / start.elapsed().max(Duration::from_micros(1)).as_secs_f64() / limit;
            ensure!(share >= right.start, "it carried {share:.2} of that");
            Ok(share)
        })?;
        println!("{way}: {share:.3} of {limit} bit/s");
        ensure!(right.contains(&share), "{way} carried {share:.2} of {limit} bit/s");
    }
    Ok(())
}

#[test]
fn a_bandwidth_limit_holds_both_ways_follows_its_edits_and_spares_other_gateways() {
    shared(|t| {
        t.apply_gateway("free", json!({}))?;
        examples::apply(t, "bandwidth-limit", None)?;
        let pod = t.running_pod("client")?;
        carries_share(&pod, 16e6, 0.9..1.1)?;

        let limit = |limit| t.api.patch(&t.gateway_path("backups"), &json!({ "spec": { "bandwidthLimit": limit } }));
        for wrong in [json!("100m"), json!("100Mbit"), json!(0), json!("2T")] {
            is_refused(limit(wrong), "bits a second")?;
        }
        limit(json!(32_000_000))?;
        carries_share(&pod, 32e6, 0.9..1.1)?;
        pod.set_gateway(Some("free"))?;
        comes_to_use(&pod, &t.ready_gateway("free")?)?;
        carries_share(&pod, 32e6, 1.5..f64::MAX)?;

        limit(json!(null))?;
        pod.set_gateway(Some("backups"))?;
        comes_to_use(&pod, &t.ready_gateway("backups")?)?;
        carries_share(&pod, 32e6, 1.5..f64::MAX)
    });
}
