//! Finding a peer again, and being found.

use std::{
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    thread,
    time::Duration,
};

use gotatun::{
    noise::{Tunn, TunnResult, index_table::IndexTable, rate_limiter::RateLimiter},
    packet::{Packet, WgKind},
    x25519,
};
use mooring_wireguard::{Backend, Peer};

use crate::network::*;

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
    let secret = x25519::StaticSecret::from(network.worker.key.to_bytes());
    let limiter = Arc::new(RateLimiter::new(&(&secret).into(), u64::MAX));
    let gateway = (&x25519::StaticSecret::from(network.gateway.key.to_bytes())).into();
    let mut caller = Tunn::new(secret, gateway, None, None, IndexTable::from_os_rng(), limiter);
    let socket = udp(&network.worker.host, "192.0.2.1");
    let mut is_given_a_cookie = || {
        socket.send_to(&caller.format_handshake_initiation(true).unwrap().into_bytes(), ENDPOINT).unwrap();
        let answer = Packet::copy_from(&receive(&socket)[..]).try_into_wg().unwrap();
        let cookie = matches!(answer, WgKind::CookieReply(_));
        assert!(!matches!(caller.handle_incoming_packet(answer), TunnResult::Err(_)));
        cookie
    };
    assert!(!is_given_a_cookie());
    assert!((0..1000).any(|_| is_given_a_cookie()));
    assert!(!is_given_a_cookie());
}
