//! Finding a peer again, and being found.

use std::{
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    thread,
    time::Duration,
};

use mooring_wireguard::{Backend, Peer};

use crate::{caller::Caller, network::*};

/// Probes 50 ms apart, so this many end before WireGuard's own 5 s timer could help.
const BEFORE_THE_TIMERS: usize = 80;

#[test]
fn a_peer_that_lost_its_sessions_is_found_without_the_timers() {
    each_pair(|mut network| {
        network.round_trip();
        ip(&network.gateway.inner, "link delete wg0");
        // A handshake that nobody answers must not hold up the next.
        network.worker.device().restart_handshake(&network.gateway_peer()).unwrap();
        network.gateway.reopen();
        network.gateway.bring_up(GATEWAY);
        network.allow(&["10.0.0.1/32"]);
        network.probe_until_heard(&network.gateway_peer(), BEFORE_THE_TIMERS);
        network.round_trip();
    });
}

#[test]
fn a_handshake_finishes_though_it_takes_longer_than_the_caller_waits() {
    each_pair(|network| {
        let relay = udp(&network.gateway.host, "192.0.2.2");
        let SocketAddr::V4(endpoint) = relay.local_addr().unwrap() else { unreachable!() };
        thread::spawn(move || delay_answers(relay, Duration::from_millis(250)));
        network.probe_until_heard(&Peer { endpoint: Some(endpoint), ..network.gateway_peer() }, BEFORE_THE_TIMERS);
    });
}

/// Stands between a worker and the gateway node until they fall silent.
fn delay_answers(relay: UdpSocket, delay: Duration) {
    let (relay, mut worker, mut buffer) = (Arc::new(relay), None, [0; 2000]);
    while let Ok((length, from)) = relay.recv_from(&mut buffer) {
        if from == ENDPOINT.into() {
            let (relay, answer, worker) = (relay.clone(), buffer[..length].to_vec(), worker.unwrap());
            thread::spawn(move || {
                thread::sleep(delay);
                relay.send_to(&answer, worker)
            });
        } else {
            worker = Some(from);
            relay.send_to(&buffer[..length], ENDPOINT).unwrap();
        }
    }
}

#[test]
fn the_engines_timers_repeat_a_lost_handshake() {
    let mut network = Network::new(Backend::Embedded, Backend::Embedded);
    network.gateway.close();
    let (near, far) = network.sockets();
    let sink = network.gateway.host.enter(|| UdpSocket::bind("192.0.2.2:9")).unwrap().unwrap();
    let astray = Peer { endpoint: Some("192.0.2.2:9".parse().unwrap()), ..network.gateway_peer() };
    network.worker.device().set_peers(&[astray]).unwrap();
    send(&near, &far, b"waiting");
    sink.set_read_timeout(Some(PATIENCE)).unwrap();
    receive(&sink);
    network.gateway.reopen();
    network.allow(&["10.0.0.1/32"]);
    network.worker.device().set_peers(&[network.gateway_peer()]).unwrap();
    assert_eq!(receive(&far), b"waiting");
}

#[test]
fn a_caller_with_many_handshakes_must_return_a_cookie() {
    let network = Network::new(Backend::Embedded, Backend::Embedded);
    let mut caller = Caller::new(&network, &network.worker.key);
    assert!(caller.shake_hands());
    assert!((0..1000).any(|_| !caller.shake_hands()));
    assert!(caller.shake_hands());
}
