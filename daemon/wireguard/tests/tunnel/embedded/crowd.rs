//! An embedded gateway node with many peers.

use std::{
    collections::HashMap,
    fs,
    net::Ipv4Addr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use mooring_lab::bench::End;
use mooring_wireguard::{Backend, PrivateKey};
use nix::sys::socket::{setsockopt, sockopt::RcvBufForce};
use wireguard_control::Key;

use crate::{caller::*, network::*, traffic::transfer};

/// The most UDP payload that fits the link.
const FULL: usize = 1420 - HEADERS;

fn address(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0a01_0000 + number)
}

fn network() -> Network {
    let network = Network::new(Backend::Embedded, Backend::Embedded);
    ip(&network.gateway.inner, "route add 10.1.0.0/16 dev wg0");
    network
}

/// The `/proc` directories of the gateway node's engine's threads.
fn threads(network: &Network) -> Vec<PathBuf> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let host = network.gateway.host.id().unwrap();
    tasks.filter(|task| fs::metadata(task.join("ns/net")).is_ok_and(|netns| netns.ino() == host)).collect()
}

/// How often a thread has gone to sleep.
fn naps(task: &Path) -> u64 {
    let status = fs::read_to_string(task.join("status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")).unwrap().trim().parse().unwrap()
}

#[test]
fn peers_are_spread_over_cores_and_each_flow_stays_in_order() {
    const BURST: u8 = 40;
    let network = network();
    let mut callers: Vec<_> = (0..32).map(|number| Caller::admitted(&network, address(number))).collect();
    let far = udp(&network.gateway.inner, GATEWAY);
    setsockopt(&far, RcvBufForce, &(8 << 20)).unwrap();
    let mut lanes = threads(&network);
    lanes.retain(|task| fs::read_to_string(task.join("comm")).unwrap() == "wg0\n");
    let all_naps = || lanes.iter().map(|lane| naps(lane)).collect::<Vec<_>>();
    let before = all_naps();

    // Eight at a time, so that the answers fit the link's queues.
    for (group, first) in callers.chunks_mut(8).zip((0..).step_by(8)) {
        // The kernel learns a flow's lane from its first packet.
        for numbers in [0..1, 1..BURST] {
            for number in numbers.clone() {
                for (caller, host) in group.iter_mut().zip(first..) {
                    caller.send(&datagram(address(host), &far, &[number]));
                }
            }
            let mut expected = HashMap::new();
            for _ in 0..group.len() * numbers.len() {
                let mut number = [0];
                let from = far.recv_from(&mut number).unwrap().1;
                assert_eq!(Some(number[0]), expected.entry(from).or_insert(numbers.clone()).next(), "from {from}");
                far.send_to(&number, from).unwrap();
            }
            for caller in &mut *group {
                assert!(numbers.clone().all(|number| caller.receive()[HEADERS..] == [number]));
            }
        }
    }
    let woken = all_naps().iter().zip(before).filter(|(now, before)| *now > before).count();
    assert!(woken >= thread::available_parallelism().unwrap().get().min(2), "{woken} of {} lanes", lanes.len());
}

/// The most memory in MB that a gateway node's engine holds. Each peer rekeys and exchanges full-sized packets with
/// it, and then eight streams run both ways.
fn memory_under_load(peers: u32) -> f64 {
    let mut network = network();
    let keys: Vec<_> = (0..peers).map(|_| PrivateKey::generate()).collect();
    let mut engine = Command::new(env!("CARGO_BIN_EXE_engine-peer"));
    engine.args([Key(network.gateway.key.to_bytes()).to_base64(), PORT.to_string()]);
    for (key, number) in keys.iter().zip(0..) {
        engine.args([key.public_key().to_string(), format!("{}/32", address(number))]);
    }
    // Last, so that all are set once it is heard.
    engine.args([network.worker.key.public_key().to_string(), format!("{WORKER}/32")]);
    let engine = network.gateway.replace(|host| End::start(host, &mut engine).unwrap(), GATEWAY);
    ip(&network.gateway.inner, "route add 10.1.0.0/16 dev wg0");
    network.probe_until_heard(&network.gateway_peer(), 600);

    let far = udp(&network.gateway.inner, GATEWAY);
    for (key, number) in keys.iter().zip(0..) {
        let mut caller = Caller::new(&network, key);
        for _session in 0..2 {
            while !caller.shake_hands() {}
            caller.send(&datagram(address(number), &far, &[1; FULL]));
            let from = far.recv_from(&mut [0; FULL]).unwrap().1;
            far.send_to(&[2; FULL], from).unwrap();
            assert_eq!(caller.receive()[HEADERS..], [2; FULL]);
        }
        // A keepalive, so that the gateway node does not miss it and start handshakes.
        caller.send(&[]);
    }
    thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| transfer(&network, 4 << 20, None))));
    let megabytes = engine.peak_memory().unwrap();
    println!("{peers} peers: {megabytes:.1} MB");
    megabytes
}

#[test]
fn a_thousand_peers_under_load_fit_in_32_mb() {
    assert!(memory_under_load(1000) < 32.0);
}

#[test]
#[ignore = "it takes a minute or two"]
fn five_thousand_peers_under_load_fit_in_100_mb() {
    assert!(memory_under_load(5000) < 100.0);
}

#[test]
fn a_new_flow_stays_in_order_when_its_first_answer_comes() {
    const BURST: u16 = 400;
    let network = network();
    network.round_trip();
    // The kernel picks a new flow's queue by its ports, and few flows have a backlog at the right moment.
    for _ in 0..200 {
        let (near, far) = network.sockets();
        setsockopt(&far, RcvBufForce, &(8 << 20)).unwrap();
        for number in 0..BURST {
            send(&near, &far, &number.to_be_bytes());
            if number == BURST / 2 {
                send(&far, &near, b"answer");
            }
        }
        (0..BURST).for_each(|number| assert_eq!(receive(&far), number.to_be_bytes()));
    }
}
