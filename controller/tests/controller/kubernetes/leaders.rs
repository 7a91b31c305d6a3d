//! Two replicas, one Lease.

use std::{
    cell::RefCell,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use mooring_controller::cluster::lease::Candidate;

use super::*;

#[test]
fn only_the_leader_calls_azure_and_the_other_takes_over_when_it_ends() -> Result<()> {
    let cluster = Cluster::start(json!({}))?;
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/mooring-controller");
    // A Lease of an hour passes to the other replica only by being given up.
    let mut first = cluster.spawn("first", cluster.command("first")?.arg("--lease-seconds=3600"))?;
    cluster.until(&lease, |lease| lease["spec"]["holderIdentity"] == "first")?;
    let second = cluster.replica("second")?;
    cluster.apply("a", json!({}))?;
    cluster.serve(1)?;
    assert!(first.log().contains("called Azure") && !second.log().contains("called Azure"));

    first.terminate()?;
    first.until_ended()?;
    cluster.apply("b", json!({}))?;
    cluster.serve(2)
}

#[test]
fn a_leader_that_cannot_renew_stops_before_its_lease_runs_out() -> Result<()> {
    const LEASE: Duration = Duration::from_secs(3);
    let cluster = Cluster::start(json!({}))?;
    let cut = Arc::new(AtomicBool::new(false));
    let steps = RefCell::new(Vec::new());
    let cut_at = cluster.runtime.block_on(async {
        let silent = cut.clone();
        let first = cluster
            .filtered("first", move |_| silent.load(Ordering::Relaxed).then_some(servers::Reply::Silence))
            .await?;
        let second = cluster.filtered("second", |_| None).await?;
        let work = async |name: &'static str| {
            loop {
                steps.borrow_mut().push((name, Instant::now()));
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let leads = async |name| {
            while !steps.borrow().iter().any(|step| step.0 == name) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let (first, second) = (Candidate::new(&first, LEASE), Candidate::new(&second, LEASE));
        let story = async {
            leads("first").await;
            cut.store(true, Ordering::Relaxed);
            let cut_at = Instant::now();
            tokio::select! {
                () = second.run(|| work("second")) => unreachable!(),
                () = leads("second") => cut_at,
            }
        };
        tokio::select! {
            () = first.run(|| work("first")) => unreachable!(),
            cut_at = tokio::time::timeout(Duration::from_secs(PATIENCE), story) => anyhow::Ok(cut_at?),
        }
    })?;
    let steps = steps.into_inner();
    let last = steps.iter().rfind(|step| step.0 == "first").context("it never led")?.1;
    let next = steps.iter().find(|step| step.0 == "second").context("it never led")?.1;
    assert!(last < cut_at + LEASE * 5 / 6 && next >= cut_at + LEASE, "{:?}, {:?}", last - cut_at, next - cut_at);
    Ok(())
}
