//! What goes through a tunnel, and what must not.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    thread,
    time::Duration,
};

use mooring_wireguard::PrivateKey;
use socket2::SockRef;

use crate::network::*;

/// Sends a pattern to the gateway node and back, and compares it.
pub fn transfer(network: &Network, length: u32, segment: Option<u32>) {
    let listener = network.gateway.inner.enter(|| TcpListener::bind((GATEWAY, 0))).unwrap().unwrap();
    if let Some(segment) = segment {
        SockRef::from(&listener).set_tcp_mss(segment).unwrap();
    }
    let address = listener.local_addr().unwrap();
    let near = network.worker.inner.enter(|| TcpStream::connect_timeout(&address, PATIENCE)).unwrap().unwrap();
    let far = listener.accept().unwrap().0;
    let sent: Vec<u8> = (0..length / 4).flat_map(u32::to_le_bytes).collect();
    thread::scope(|scope| {
        for mut end in [&near, &far] {
            end.set_read_timeout(Some(PATIENCE)).unwrap();
            end.set_write_timeout(Some(PATIENCE)).unwrap();
            let sent = &sent;
            scope.spawn(move || end.write_all(sent).and_then(|()| end.shutdown(Shutdown::Write)).unwrap());
            scope.spawn(move || {
                let mut received = Vec::new();
                end.read_to_end(&mut received).unwrap();
                assert!(received == *sent, "{} of {} bytes arrived, or others", received.len(), sent.len());
            });
        }
    });
}

#[test]
fn streams_arrive_intact_both_ways_whatever_their_segment_size() {
    each_pair(|network| {
        let network = &network;
        thread::scope(|scope| {
            for (length, segment) in [(2 << 20, None), (2 << 20, None), (1 << 19, Some(536)), (1 << 17, Some(100))] {
                scope.spawn(move || transfer(network, length, segment));
            }
        });
    });
}

#[test]
fn the_largest_packets_pass() {
    each_pair(|network| {
        for node in [&network.worker, &network.gateway] {
            ip(&node.host, "link set eth0 mtu 9060");
            ip(&node.inner, "link set wg0 mtu 9000");
        }
        transfer(&network, 1 << 20, None);
    });
}

#[test]
fn datagrams_of_mixed_sizes_keep_their_bounds_and_order() {
    each_pair(|network| {
        let (near, far) = network.sockets();
        // The first burst waits for the handshake.
        for (from, to) in [(&near, &far), (&far, &near), (&near, &far)] {
            let sizes = [1392, 1392, 700, 1392, 0, 1, 64, 64, 64, 65, 3000, 15, 16, 17].into_iter().cycle().take(42);
            let mut burst: Vec<_> = sizes.zip(0..).map(|(size, number)| vec![number; size]).collect();
            burst.iter().for_each(|datagram| send(from, to, datagram));
            let mut received: Vec<_> = burst.iter().map(|_| receive(to)).collect();
            // Fragments have no ports, so they count as another flow.
            for list in [&mut received, &mut burst] {
                list.sort_by_key(|datagram| datagram.len() > 1392);
            }
            let outline =
                |list: &[Vec<u8>]| list.iter().map(|one| (one.first().copied(), one.len())).collect::<Vec<_>>();
            assert_eq!(outline(&received), outline(&burst));
        }
    });
}

#[test]
fn a_peer_sends_only_from_its_own_addresses() {
    each_pair(|network| {
        ip(&network.worker.inner, "address add 10.0.0.7/32 dev wg0");
        let (own, far) = network.sockets();
        let other = udp(&network.worker.inner, "10.0.0.7");
        let check = |allowed| {
            send(&other, &far, b"other");
            if allowed {
                assert_eq!(receive(&far), b"other");
            }
            // The two flows may overtake each other, but not by a whole round trip.
            for _ in 0..2 {
                network.round_trip();
                send(&own, &far, b"own");
                assert_eq!(receive(&far), b"own");
            }
        };
        check(false);
        network.allow(&["10.0.0.0/24"]);
        check(true);
        network.gateway.device().set_peers(&[peer(&PrivateKey::generate(), None, &["10.0.0.7/32"])]).unwrap();
        check(false);
    });
}

#[test]
fn a_removed_peer_is_not_heard_in_its_old_session() {
    each_pair(|network| {
        network.round_trip();
        let (near, far) = network.sockets();
        network.gateway.device().remove_peers(&[network.worker.key.public_key()]).unwrap();
        network.allow(&["10.0.0.1/32"]);
        send(&near, &far, b"old session");
        network.probe_until_heard(&network.gateway_peer(), 200);
        send(&near, &far, b"new session");
        assert_eq!(receive(&far), b"new session");
    });
}

/// Sends round trips, none of which may be lost, while `disturb` runs.
fn loses_nothing_during(network: &Network, disturb: impl FnOnce() + Send) {
    network.round_trip();
    thread::scope(|scope| {
        let disturber = scope.spawn(disturb);
        while !disturber.is_finished() {
            network.round_trip();
        }
    });
    network.round_trip();
}

#[test]
fn changing_a_peers_other_addresses_loses_no_packet() {
    each_pair(|network| {
        loses_nothing_during(&network, || {
            for host in 10..40 {
                network.allow(&[&format!("10.0.0.{host}/32"), "10.0.0.1/32"]);
            }
        });
        let peers = network.gateway.device().peers().unwrap();
        assert_eq!(peers.len(), 1);
        assert_eq!(peers[0].allowed, ["10.0.0.1/32".parse().unwrap(), "10.0.0.39/32".parse().unwrap()]);
    });
}

#[test]
fn needless_handshakes_lose_no_packet() {
    each_pair(|network| {
        loses_nothing_during(&network, || {
            for _ in 0..24 {
                network.worker.device().restart_handshake(&network.gateway_peer()).unwrap();
                thread::sleep(Duration::from_millis(50));
            }
        });
    });
}

#[test]
fn replies_follow_a_peer_to_its_new_address() {
    each_pair(|network| {
        network.round_trip();
        ip(&network.worker.host, "address flush dev eth0; address add 192.0.2.9/24 dev eth0");
        network.round_trip();
        let endpoint = network.gateway.device().peers().unwrap()[0].endpoint;
        assert_eq!(endpoint.unwrap().ip().to_string(), "192.0.2.9");
    });
}
