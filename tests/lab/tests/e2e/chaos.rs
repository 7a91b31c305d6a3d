//! Faults in random order, with pods coming and going. `CHAOS_STEPS` and `CHAOS_SEED` make it longer or different.

use std::{env, thread, time::Duration};

use anyhow::Result;
use mooring_lab::{EGRESS_NODES, PodSpec, addresses::INTERNET};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;

use crate::{
    checks::{Chatter, IN_NAT, IN_ROUTER, came_only_from, comes_to_use, nothing_untranslated},
    harness::{Test, exclusive},
    zones::Zones,
};

const GATEWAY_NODES: [&str; 2] = ["gateway-0", "gateway-1"];
const WORKERS: [&str; 2] = ["worker-0", "worker-1"];

fn setting(name: &str, default: u64) -> Result<u64> {
    Ok(env::var(name).map_or(Ok(default), |value| value.parse())?)
}

/// Makes one fault, lets it last for a moment, and ends it if it would not end by itself.
fn disturb(t: &Test, zones: &Zones, random: &mut StdRng) -> Result<()> {
    let (node, worker) = (*GATEWAY_NODES.choose(random).unwrap(), *WORKERS.choose(random).unwrap());
    let (either, pod) = (*[node, worker].choose(random).unwrap(), zones.pods.choose(random).unwrap());
    let moment = Duration::from_millis(random.random_range(0..1500));
    let lasting =
        |begin: Result<()>, end: &dyn Fn() -> Result<()>| begin.map(|()| thread::sleep(moment)).and_then(|()| end());
    let wreck =
        |host, command: String| lasting(t.lab.host(host)?.sh(&format!("{command} || true")).map(drop), &|| Ok(()));
    match random.random_range(0..11) {
        0 => lasting(t.lab.cut(node), &|| t.lab.heal(node)),
        1 => lasting(t.lab.signal_daemon(either, "STOP"), &|| t.lab.signal_daemon(either, "CONT")),
        2 => lasting(t.lab.signal_daemon(either, "KILL"), &|| t.lab.start_daemon(either)),
        3 => lasting(t.cordon(node, true), &|| t.cordon(node, false)),
        4 => lasting(t.lab.stop_api_server(), &|| t.lab.start_api_server()),
        5 => lasting(t.lab.reboot(node), &|| t.lab.start_daemon(node)),
        6 => wreck(
            node,
            format!("{IN_NAT} {}", ["nft flush ruleset", "conntrack -F", "ip link del wire"].choose(random).unwrap()),
        ),
        7 => wreck(worker, format!("{IN_ROUTER} {}", ["nft flush ruleset", "conntrack -F"].choose(random).unwrap())),
        8 => wreck(node, "nft delete table netdev mooring".into()),
        9 => lasting(pod.sh("ip link del egress0 || true").map(drop), &|| Ok(())),
        _ => {
            let request =
                json!({ "egressgateway.kubernetes.azure.com/rotate-keys": random.random::<u32>().to_string() });
            let path = format!("{EGRESS_NODES}/{either}");
            lasting(t.api.patch(&path, &json!({ "metadata": { "annotations": request } })).map(drop), &|| Ok(()))
        }
    }
}

#[test]
fn internet_never_sees_a_wrong_address() {
    exclusive(|t| {
        let (zones, port) = (Zones::new(t)?, t.port());
        let mut random = StdRng::seed_from_u64(setting("CHAOS_SEED", 1)?);
        let chatters = [Chatter::start(t, &zones.pods[0])?, Chatter::start(t, &zones.pods[1])?];
        let passing = |step| {
            let script = format!("while :; do nc -w1 {INTERNET} {port} </dev/null; sleep 0.1; done");
            PodSpec::new(&format!("passing-{step}")).gateway("partner").script(&script)
        };
        let steps = setting("CHAOS_STEPS", 12)?;
        for step in 0..steps {
            // Admission refuses annotated pods while no controller can be reached.
            drop(t.apply(passing(step).0));
            disturb(t, &zones, &mut random)?;
            if step >= 3 {
                t.api.delete(&t.pod_path(&format!("passing-{}", step - 3)))?;
            }
        }
        for (pod, chatter) in zones.pods.iter().zip(chatters) {
            comes_to_use(pod, &zones.gateway)?;
            chatter.came_only_from(t, &[&zones.gateway])?;
            nothing_untranslated(t, pod)?;
        }
        came_only_from(t, port, &[&zones.gateway])
    });
}
