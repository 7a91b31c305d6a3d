//! State belongs to a sandbox, ends with it, and comes back when someone else deletes it.

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, UdpSocket},
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use anyhow::{Context, Result, ensure};
use mooring_lab::{
    Pod, PodSpec,
    addresses::{ECHO_PORT, INTERNET},
    net, wait_for,
};
use mooring_netns::Netns;
use serde_json::json;

use crate::{
    checks::*,
    harness::{exclusive, shared},
};

#[test]
fn a_new_sandbox_inherits_nothing_from_one_with_its_address_and_port_whatever_calls_are_late_or_repeated() {
    shared(|t| {
        t.apply_gateway("new", json!({}))?;
        let gateways = [t.gateway("old", json!({}))?, t.ready_gateway("new")?];
        let [old, new] = t.pods(["old", "new"].map(|name| PodSpec::new(name).gateway(name).on("worker-0")))?;
        let (old, new, port) = (t.runtime(&old.name)?, t.runtime(&new.name)?, t.port());
        let [old_id, new_id] = ["old", "new"].map(|age| format!("{age}-{}", t.name));
        let (address, server) =
            (Ipv4Addr::new(10, 244, 255, 254), t.lab.host("internet")?.enter(|| UdpSocket::bind((INTERNET, port)))??);
        server.set_read_timeout(Some(net::PATIENCE))?;
        let seen = |netns: &Netns| {
            let socket = netns.enter(|| UdpSocket::bind("0.0.0.0:5000"))??;
            socket.set_read_timeout(Some(net::PATIENCE))?;
            socket.send_to(b"same", (INTERNET, port))?;
            let (_, from) = server.recv_from(&mut [0; 8])?;
            server.send_to(b"answer", from)?;
            socket.recv(&mut [0; 8]).context("the answer")?;
            anyhow::Ok(from.ip())
        };

        let netns = old.create_loose(&old_id, address)?;
        old.call("ADD", &old_id)?;
        assert!(gateways[0].owns(seen(&netns)?));
        drop(netns);
        old.destroy(&old_id)?;

        let netns = new.create_loose(&new_id, address)?;
        for (runtime, command, id) in
            [(&new, "ADD", &new_id), (&old, "DEL", &old_id), (&new, "ADD", &new_id), (&old, "DEL", &old_id)]
        {
            runtime.call(command, id)?;
            assert!(gateways[1].owns(seen(&netns).context(format!("after {command} {id}"))?), "after {command} {id}");
            new.call("CHECK", &new_id)?;
        }
        new.call("DEL", &new_id)?;
        assert!(new.call("CHECK", &new_id).is_err());
        new.destroy(&new_id)
    });
}

#[test]
fn two_thousand_sandboxes_with_lost_calls_and_killed_daemons_leave_nothing_behind() {
    const SANDBOXES: usize = 2000;
    exclusive(|t| {
        let gateway = t.gateway("partner", json!({}))?;
        let pod = t.pod(PodSpec::new("owner").gateway("partner").on("worker-0"))?;
        let (runtime, port) = (t.runtime(&pod.name)?, t.port());
        // What mentions the sandboxes' range, and how much there is of the rest.
        let state = || {
            let counts = runtime.node.sh(&format!(
                "ls /run/mooring/sandboxes | wc -l; {IN_ROUTER} ip -br link | wc -l; {IN_ROUTER} ip rule | wc -l
                {IN_ROUTER} sh -c 'ip route show table all; conntrack -L' | grep -c 10.244.255. || true
                {IN_ROUTER} nft list ruleset | grep -o 'pod[0-9]*' | wc -l"
            ))?;
            anyhow::Ok(counts.lines().map(str::parse).collect::<Result<Vec<usize>, _>>()?)
        };
        let series = || {
            let page = daemon_page(t, "worker-0", "metrics")?;
            for settled in [r#"pods{gateway="@/partner"} 1"#, r#"paths{gateway="@/partner",state="healthy"} 2"#] {
                ensure!(page.contains(&format!("mooring_{}.0\n", settled.replace('@', &t.name))), "{page}");
            }
            ensure!(page.matches("round_trip_seconds{").count() == 2, "{page}");
            Ok(page.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0.to_owned())).collect::<BTreeSet<_>>())
        };
        let first_series = wait_for("the metrics to settle", 60, series)?;
        let (baseline, next) = (state()?, AtomicUsize::new(0));
        let cycle = |index: usize, address| {
            let id = format!("churn-{index}");
            let netns = runtime.create_loose(&id, address)?;
            if index % 500 == 250 {
                t.lab.signal_daemon("worker-0", "KILL")?;
                t.lab.start_daemon("worker-0")?;
            }
            wait_for("the daemon to take the sandbox", 60, || runtime.call("ADD", &id))?;
            netns.enter(|| datagram(port))??;
            if !index.is_multiple_of(100) {
                runtime.call("DEL", &id)?;
            }
            runtime.destroy(&id)
        };
        thread::scope(|scope| {
            let work = |worker: u8| {
                let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                indexes
                    .take_while(|index| *index < SANDBOXES)
                    .try_for_each(|index| cycle(index, Ipv4Addr::new(10, 244, 255, worker)))
            };
            let workers: Vec<_> = (1..=8).map(|worker| scope.spawn(move || work(worker))).collect();
            workers.into_iter().try_for_each(|worker| worker.join().expect("it does not panic"))
        })?;
        wait_for("the baseline", 60, || {
            // Pods of earlier tests may have been going at the start.
            let now = state()?;
            ensure!(now.iter().zip(&baseline).all(|(now, before)| now <= before), "{now:?} against {baseline:?}");
            let more = &series()? - &first_series;
            ensure!(more.is_empty(), "there are new series: {more:?}");
            Ok(())
        })?;
        comes_to_use(&pod, &gateway)?;
        came_only_from(t, port, &[&gateway])
    });
}

#[test]
fn what_is_deleted_from_a_pod_comes_back() {
    shared(|t| {
        let gateway = t.gateway("partner", json!({}))?;
        let damage = [
            "ip link delete egress0",
            "ip route flush table all proto 109",
            "nft flush ruleset",
            "ip rule delete table 1090",
        ];
        let pods = t.pods(["link", "routes", "guard", "rule"].map(|name| PodSpec::new(name).gateway("partner")))?;
        let state = |pod: &Pod| pod.sh("ip -4 route show table all proto 109; ip rule; nft list ruleset | grep -c ''");
        let mut watched = vec![];
        for (pod, damage) in pods.iter().zip(damage) {
            watched.push((state(pod)?, Chatter::start(t, pod)?));
            pod.sh(damage)?;
        }
        for (pod, (before, chatter)) in pods.iter().zip(watched) {
            wait_for(&format!("the {} to come back", pod.name), 20, || {
                (state(pod)? == before).then_some(()).context("it has not")
            })?;
            comes_to_use(pod, &gateway)?;
            chatter.came_only_from(t, &[&gateway])?;
        }
        Ok(())
    });
}

#[test]
fn what_is_deleted_from_a_node_comes_back_and_so_does_a_flow_that_met_the_gap() {
    exclusive(|t| {
        let gateway = t.gateway("partner", json!({}))?;
        let pod = t.pod(PodSpec::new("annotated").gateway("partner").on("worker-0"))?;
        let chatter = Chatter::start(t, &pod)?;
        let (worker, gateways) = (&["worker-0"][..], &["gateway-0", "gateway-1"][..]);
        for (nodes, place, damage) in [
            (worker, IN_ROUTER, "nft flush ruleset"),
            (worker, IN_ROUTER, "ip route flush table all proto 109"),
            (worker, IN_ROUTER, r#"sh -c 'ip -br link | grep -o "^tunnel[0-9]*" | xargs -n1 ip link delete'"#),
            (gateways, IN_NAT, "nft flush ruleset"),
            (gateways, IN_NAT, "ip link delete wire"),
            (gateways, IN_NAT, "ip link delete tunnel"),
            (gateways, "", "nft flush ruleset netdev"),
        ] {
            nodes.iter().try_for_each(|node| t.lab.host(node)?.sh(&format!("{place} {damage}")).map(drop))?;
            let socket = pod.enter(|| UdpSocket::bind("0.0.0.0:0"))??;
            socket.set_read_timeout(Some(MOMENT))?;
            wait_for(&format!("a repair of `{place} {damage}`"), 20, || {
                Ok(socket.send_to(b"again", (INTERNET, ECHO_PORT)).and_then(|_| socket.recv(&mut [0; 8]))?)
            })?;
        }
        chatter.came_only_from(t, &[&gateway])?;
        came_only_from(t, ECHO_PORT, &[&gateway])?;
        nothing_untranslated(t, &pod)
    });
}
