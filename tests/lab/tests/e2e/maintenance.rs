//! Restarts, upgrades and new keys break no connection, and the echo check keeps a wrong address out.

use std::{
    fs,
    io::{self, Read},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use mooring_lab::{
    EGRESS_NODES, Options, PodSpec,
    addresses::{INTERNET, ORDINARY_EGRESS, SOURCE_PORT},
    net, wait_for,
};
use serde_json::{Value, json};

use crate::{
    background::Background,
    checks::{Chatter, MOMENT, becomes_refused, becomes_unready, comes_to_use},
    harness::{Test, apart, exclusive},
    zones::Zones,
};

const NODES: [&str; 4] = ["worker-0", "worker-1", "gateway-0", "gateway-1"];
/// The chart's default.
const KEY_LIFETIME: Duration = Duration::from_hours(720);
/// The daemon looks at its keys' age every 2 s.
const SEVERAL_PASSES: Duration = Duration::from_secs(5);

/// Runs `work` during a long transfer and a stream of new connections, and checks that the transfer survives.
fn during_traffic(t: &Test, zones: &Zones, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (chatter, idle) = (Chatter::start(t, &zones.pods[0])?, zones.connect(0)?);
    let mut transfer = zones.pods[0].enter(|| net::connect((INTERNET, SOURCE_PORT)))??;
    transfer.set_read_timeout(Some(Duration::from_secs(60)))?;
    let reader = Background::start(&zones.pods[0], Duration::from_millis(10), move |again| {
        while again() {
            transfer.read_exact(&mut [0; 1 << 16])?;
        }
        // More than the sockets' buffers hold.
        ensure!(io::copy(&mut transfer.take(32 << 20), &mut io::sink())? == 32 << 20, "the transfer has ended");
        Ok(())
    })?;
    work()?;
    reader.finish()?;
    net::echo(&idle)?;
    chatter.came_only_from(t, &[&zones.gateway])
}

fn egress_node(name: &str) -> String {
    format!("{EGRESS_NODES}/{name}")
}

#[test]
fn a_transfer_survives_killing_and_upgrading_everything() {
    exclusive(|t| {
        let zones = Zones::new(t)?;
        during_traffic(t, &zones, || {
            NODES.iter().try_for_each(|node| t.lab.signal_daemon(node, "KILL"))?;
            NODES.iter().try_for_each(|node| t.lab.start_daemon(node))?;
            let values = ["daemon.logLevel=warn", "gatewayControllerManager.logLevel=warn"];
            t.lab.install(&values.map(|value| format!("--set={value}")))
        })
    });
}

#[test]
fn a_transfer_survives_new_keys_at_both_ends() {
    exclusive(|t| {
        let zones = Zones::new(t)?;
        let keys = || -> Result<[Value; 2]> {
            let key = |node, role| anyhow::Ok(t.api.get(&egress_node(node))?["status"][role]["publicKey"].take());
            Ok([key("worker-0", "worker")?, key("gateway-0", "gateway")?])
        };
        let old = keys()?;
        during_traffic(t, &zones, || {
            let request =
                json!({ "metadata": { "annotations": { "egressgateway.kubernetes.azure.com/rotate-keys": t.name } } });
            t.api.patch(&egress_node("worker-0"), &request)?;
            t.api.patch(&egress_node("gateway-0"), &request)?;
            zones.comes_to_leave_by(0, 1)?;
            wait_for("new keys", 60, || {
                ensure!(keys()?.iter().zip(&old).all(|(new, old)| new != old), "an old one stands");
                Ok(())
            })?;
            zones.comes_to_leave_by(0, 0)
        })
    });
}

#[test]
fn old_keys_are_replaced_but_not_while_the_api_server_is_down() {
    exclusive(|t| {
        let zones = Zones::new(t)?;
        let file = |node, role| anyhow::Ok(t.lab.host(node)?.path(format!("/run/mooring/{role}-key.json")));
        let ends = [("worker-0", file("worker-0", "worker")?), ("gateway-0", file("gateway-0", "gateway")?)];
        let read = |file| anyhow::Ok(serde_json::from_slice::<Value>(&fs::read(file)?)?);
        let secrets = || ends.iter().map(|(_, file)| Ok(read(file)?["secret"].take())).collect::<Result<Vec<_>>>();
        let (old, open) = (secrets()?, zones.connect(0)?);

        // The keys come of age a few seconds after their daemons have lost the API server.
        let due = Timestamp::now() + Duration::from_secs(15);
        for (node, file) in &ends {
            t.lab.stop_daemon(node)?;
            let mut key = read(file)?;
            (key["made"]["secs_since_epoch"], key["share"]) = (json!((due - KEY_LIFETIME).as_second()), json!(1.0));
            fs::write(file, key.to_string())?;
            t.lab.start_daemon(node)?;
        }
        zones.comes_to_leave_by(0, 0)?;
        t.lab.stop_api_server()?;
        // On a machine so slow that a key was due before that, it has been replaced or is about to be.
        let (in_time, before) = (Timestamp::now() + Duration::from_secs(1) < due, secrets()?);
        while in_time && Timestamp::now() < due + SEVERAL_PASSES {
            net::echo(&open)?;
            ensure!(secrets()? == before, "a key has changed with no API server");
            thread::sleep(MOMENT);
        }

        t.lab.start_api_server()?;
        wait_for("new keys", 90, || {
            ensure!(secrets()?.iter().zip(&old).all(|(new, old)| new != old), "an old one stands");
            Ok(())
        })?;
        zones.comes_to_leave_by(0, 0)?;
        Ok(net::echo(&open)?)
    });
}

#[test]
fn an_address_that_the_echo_url_does_not_confirm_is_not_used() {
    let helm = vec![format!("--set=config.echoUrl=http://{INTERNET}/")];
    apart(Options { workers: 1, gateways: 1, helm, ..Options::default() }, |t| {
        // As a route learned by BGP would: Azure's API shows nothing, and traffic leaves from another address.
        let fabric = t.lab.host("fabric")?;
        let divert = format!(
            "nft 'table ip diverted {{ chain c {{ type nat hook postrouting priority -1; \
             ip daddr {INTERNET} snat to {ORDINARY_EGRESS}; }}; }}'"
        );
        fabric.sh(&divert)?;
        t.apply_gateway("partner", json!({}))?;
        becomes_unready(t, "partner", &ORDINARY_EGRESS.to_string())?;
        let pod = t.pod(PodSpec::new("client"))?;
        pod.set_gateway(Some("partner"))?;
        becomes_refused(&pod)?;
        fabric.sh("nft delete table ip diverted")?;
        comes_to_use(&pod, &t.ready_gateway("partner")?)
    });
}
