//! Following the pool, and what that costs.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use mooring_controller::metrics::METRICS;
use mooring_crds::gateway::READY;

use super::*;

#[tokio::test(start_paused = true)]
async fn writes_go_to_the_scale_sets_own_group_and_carry_its_sku() {
    let rig = serving(2, json!({})).await;
    let compute: Vec<_> =
        rig.azure.log().into_iter().filter(|entry| entry.method == "PUT" && entry.path.contains("Compute")).collect();
    assert_eq!(compute.iter().map(|entry| &entry.path).collect::<Vec<_>>(), [SET, &instance(0), &instance(1)]);
    assert!(compute.iter().all(|entry| entry.if_match.is_some()));
    assert_eq!(compute[0].body["sku"], rig.azure.get(SET).unwrap()["sku"]);
    assert_eq!(compute[0].body.as_object().unwrap().keys().collect::<Vec<_>>(), ["location", "properties", "sku"]);
}

#[tokio::test(start_paused = true)]
async fn the_capacity_is_the_one_read_just_before_the_write_even_if_scaling_keeps_the_etag() {
    let mut rig = Rig::lab(2);
    rig.azure.configure(|behaviour| behaviour.scaling_moves_etag = false);
    rig.strict = false;
    rig.apply("gw", json!({}));
    // The prefixes are read last, so the pool has gone from 2 to 3, or back, by the time that anything is planned.
    let capacity = Arc::new(AtomicU32::new(2));
    let scaled = capacity.clone();
    rig.azure.on_request(move |azure, call| {
        if call.path.ends_with("publicIPPrefixes") {
            azure.scale(SET, scaled.fetch_xor(1, Ordering::Relaxed) ^ 1).unwrap();
        } else if call.method == "PUT" && call.path == SET {
            assert_eq!(call.body["sku"]["capacity"], scaled.load(Ordering::Relaxed));
        }
        None
    });
    rig.until(60, |rig| entry_names(&rig.azure, SET).len() == 2).await;
    assert_eq!(rig.azure.get(SET).unwrap()["sku"]["capacity"], capacity.load(Ordering::Relaxed));
}

#[tokio::test(start_paused = true)]
async fn drift_without_an_event_is_repaired_within_a_minute() {
    let mut rig = serving(2, json!({})).await;
    rig.strict = false;
    rig.azure.strip(&instance(1)).unwrap();
    rig.until(60, |rig| rig.senders("gw").len() == 2).await;
    rig.converge().await;
    rig.azure.strip(SET).unwrap();
    rig.until(60, |rig| entry_names(&rig.azure, SET).len() == 2 && !rig.azure.busy()).await;

    let before = rig.status("gw").addresses;
    let state = |rig: &Rig| rig.azure.get(&instance(0)).unwrap()["properties"]["provisioningState"].take();
    rig.azure.fail(&instance(0)).unwrap();
    assert_eq!(state(&rig), "Failed");
    rig.until(60, |rig| rig.senders("gw").len() == 2 && state(rig) == "Succeeded").await;
    assert_eq!(rig.status("gw").addresses, before);
}

#[tokio::test(start_paused = true)]
async fn scaling_surges_and_reimages_are_followed_at_once() {
    let mut rig = serving(2, json!({})).await;
    rig.azure.configure(|behaviour| behaviour.keeps_addresses = false);
    rig.azure.clear_log();
    rig.azure.scale(SET, 3).unwrap();
    rig.until(2, |rig| rig.senders("gw").len() == 3).await;
    rig.azure.surge(SET, 0).unwrap();
    rig.until(2, |rig| rig.senders("gw") == ["gateway-1", "gateway-2", "gateway-3"]).await;
    rig.azure.scale(SET, 2).unwrap();
    rig.until(2, |rig| rig.status("gw").addresses.len() == 2).await;
    rig.strict = false;
    rig.azure.reimage(&instance(1)).unwrap();
    rig.tick().await;
    assert_eq!(rig.senders("gw"), ["gateway-2"], "the reimage has changed the private address");
    rig.boots.insert("gateway-1".into(), "second");
    rig.until(2, |rig| rig.senders("gw").len() == 2).await;
    assert_eq!(writes(&rig.azure), [""; 0], "new instances get their addresses from the model");
}

#[tokio::test(start_paused = true)]
async fn fifty_gateways_share_their_writes_and_cost_no_more_reads_than_one() {
    async fn reads_in_five_checks(rig: &mut Rig) -> usize {
        rig.run_for(10).await;
        rig.azure.clear_log();
        rig.run_for(100).await;
        assert_eq!(writes(&rig.azure), [""; 0]);
        rig.azure.log().len()
    }
    let mut rig = Rig::lab(4);
    // A list costs a read for each of its pages.
    rig.azure.configure(|behaviour| behaviour.page_size = 1000);
    for number in 0..50 {
        rig.apply(&format!("gw{number}"), json!({}));
        if number % 5 == 0 {
            rig.tick().await;
        }
    }
    rig.converge().await;
    let compute = writes(&rig.azure).iter().filter(|write| write.contains("Compute")).count();
    assert!(rig.azure.log().iter().all(|entry| entry.status != 429));
    let (many, one) =
        (reads_in_five_checks(&mut rig).await, reads_in_five_checks(&mut serving(4, json!({})).await).await);
    println!("{compute} compute writes; {} reads per check", many / 5);
    assert!(compute <= 10, "{compute}");
    assert_eq!(many, one);
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_obeyed_across_pools_and_the_status_says_until_when() {
    let azure = Azure::lab(1, 2);
    azure.add_pool(&Pool::scale_set("other", 2)).unwrap();
    let mut rig = Rig::on(&azure, &[lab::POOL, "other"], json!({}));
    rig.apply("a", json!({}));
    rig.apply("b", json!({"gatewayNodepoolName": "other"}));
    let throttlings = METRICS.throttlings.get();
    azure.inject(Fault::once("PUT", "vmss$", Effect::Throttled { retry_after: Some(1200) }));
    assert_says(&rig.until_reason("a", "Throttled").await, &["until 20"]);
    assert!(METRICS.throttlings.get() > throttlings);
    rig.converge().await;
    let log = azure.log();
    let refusal = log.iter().position(|entry| entry.status == 429).unwrap();
    assert!((log[refusal + 1].elapsed - log[refusal].elapsed).as_secs() >= 1200, "{:?}", log[refusal + 1]);
}

#[tokio::test(start_paused = true)]
async fn the_network_providers_lock_is_not_taken_for_throttling() {
    let mut rig = Rig::lab(2);
    rig.azure.inject(Fault { times: 3, ..Fault::once("PUT", "publicIPPrefixes", Effect::Locked) });
    rig.apply("gw", json!({}));
    rig.until(120, |rig| {
        assert!(rig.trouble("gw").is_none_or(|(reason, _)| reason != "Throttled"));
        rig.is_done("gw")
    })
    .await;
    assert_eq!(rig.azure.log().iter().filter(|entry| entry.status == 429).count(), 3);
}

#[tokio::test(start_paused = true)]
async fn failures_back_off() {
    let mut rig = Rig::lab(2);
    rig.azure.inject(Fault::always("PUT", "Compute", Effect::ServerError));
    rig.apply("gw", json!({}));
    rig.run_for(600).await;
    let attempts = writes(&rig.azure).iter().filter(|write| write.ends_with("vmss")).count();
    assert!((8..=16).contains(&attempts), "{attempts}");
    assert_eq!(rig.trouble("gw").unwrap().0, "AzureUnavailable");
}

#[tokio::test(start_paused = true)]
async fn a_failed_read_changes_nothing_even_after_a_restart() {
    let bare = Effect::Error { status: 404, code: String::new(), message: String::new() };
    for path in
        ["vmss$", "virtualMachines$", "networkInterfaces$", "publicipaddresses$", "subnets$", "publicIPPrefixes$"]
    {
        for effect in [Effect::ServerError, bare.clone()] {
            let mut rig = serving(2, json!({})).await;
            let before = rig.status("gw");
            rig.azure.clear_log();
            rig.azure.inject(Fault::always("GET", path, effect));
            rig.restart();
            rig.until_reason("gw", "AzureUnavailable").await;
            rig.run_for(45).await;
            let after = rig.status("gw");
            assert!(rig.is("gw", READY) && rig.senders("gw").len() == 2 && writes(&rig.azure).is_empty(), "{path}");
            assert_eq!(
                (after.addresses, after.cluster_cidrs, after.prefix),
                (before.addresses, before.cluster_cidrs, before.prefix)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_status_changes_nothing_and_a_forced_deletion_leaves_no_entry() {
    let mut rig = serving(2, json!({})).await;
    let before = rig.status("gw");
    rig.azure.clear_log();
    rig.change("gw", |gateway| gateway.status = None);
    rig.converge().await;
    assert_eq!((rig.status("gw").addresses, writes(&rig.azure)), (before.addresses, vec![]));

    rig.change("gw", |gateway| gateway.metadata.finalizers = None);
    rig.delete("gw");
    rig.until(60, |rig| [SET, &instance(0), &instance(1)].iter().all(|id| entry_names(&rig.azure, id).len() == 1))
        .await;
    assert_eq!(prefixes(&rig.azure).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_address_is_removed_only_once_its_daemon_lets_go_or_has_had_its_time() {
    let mut rig = serving(2, json!({})).await;
    rig.stopped.insert("gateway-1".into());
    rig.delete("gw");
    rig.run_for(28).await;
    assert_eq!([0, 1].map(|number| entry_names(&rig.azure, &instance(number)).len()), [1, 2]);
    rig.until(30, |rig| rig.gateways.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_list_that_lacks_a_public_address_in_use_is_not_drift() {
    let azure = Azure::lab(1, 2);
    azure.add_pool(&Pool::virtual_machines("vms", 2)).unwrap();
    let mut rig = Rig::on(&azure, &["vms"], json!({}));
    rig.apply("gw", json!({"gatewayNodepoolName": "vms"}));
    rig.converge().await;
    azure.clear_log();
    azure.on_request(|_, call| {
        let missing = Effect::Error { status: 404, code: "NotFound".into(), message: "Not found.".into() };
        call.path.ends_with("/publicIPAddresses").then_some(missing)
    });
    rig.run_for(120).await;
    assert_eq!((rig.senders("gw").len(), writes(&azure)), (2, vec![]));
    assert_says(&rig.until_reason("gw", "AzureUnavailable").await, &["publicIPAddresses"]);
    azure.clear_faults();
    rig.converge().await;
}
