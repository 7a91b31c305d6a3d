//! Opening, adopting and configuring devices.

use std::{io::ErrorKind, net::Ipv4Addr};

use ipnet::Ipv4Net;
use mooring_netns::Netns;
use mooring_wireguard::{Backend, Device, Peer, PrivateKey, PublicKey};

use crate::network::*;

#[test]
fn a_restart_keeps_routes_and_in_the_kernel_the_session() {
    each_pair(|mut network| {
        network.round_trip();
        ip(&network.worker.inner, "route add 203.0.113.0/24 dev wg0");
        network.worker.close();
        if network.worker.backend == Backend::Kernel {
            network.round_trip();
        }
        network.worker.reopen();
        assert!(ip(&network.worker.inner, "route").contains("203.0.113.0/24 dev wg0"));
        if network.worker.backend == Backend::Kernel {
            assert_eq!(network.worker.device().peers().unwrap(), [network.gateway_peer()]);
            // The gateway node speaks first, which it can only at the same port.
            let (near, far) = network.sockets();
            send(&far, &near, b"same session");
            assert_eq!(receive(&near), b"same session");
        } else {
            network.probe_until_heard(&network.gateway_peer(), 200);
        }
        network.round_trip();
    });
}

#[test]
fn another_key_keeps_the_link_and_starts_without_peers() {
    for backend in backends() {
        let mut node = Node::new(backend, Some(PORT), GATEWAY);
        node.device().set_peers(&[peer(&PrivateKey::generate(), None, &["10.0.0.1/32"])]).unwrap();
        node.key = PrivateKey::generate();
        node.reopen();
        assert_eq!(node.device().peers().unwrap(), []);
        assert!(ip(&node.inner, "address").contains(GATEWAY));
    }
}

#[test]
fn a_link_of_another_kind_is_replaced() {
    for backend in backends() {
        let mut node = Node::new(backend, None, WORKER);
        ip(&node.inner, "link delete wg0; link add wg0 type bridge");
        node.reopen();
        assert!(!ip(&node.inner, "-details link show wg0").contains("bridge"));
        assert!(node.device().is_intact());
    }
}

#[test]
fn a_deleted_link_is_noticed_and_not_made_again_behind_the_callers_back() {
    for backend in backends() {
        let node = Node::new(backend, None, WORKER);
        ip(&node.inner, "link set wg0 down");
        assert!(node.device().is_intact());
        ip(&node.inner, "link delete wg0");
        assert!(!node.device().is_intact());
        _ = node.device().set_peers(&[peer(&PrivateKey::generate(), None, &[])]);
        assert!(!ip(&node.inner, "link").contains("wg0") && !ip(&node.host, "link").contains("wg0"));
        ip(&node.inner, "link add wg0 type bridge");
        assert!(!node.device().is_intact());
    }
}

#[test]
fn thousands_of_peers_and_hundreds_of_ranges_read_back_and_carry_traffic() {
    for backend in backends() {
        let network = Network::new(backend, backend);
        let range = |number: u32| Ipv4Net::from(Ipv4Addr::from_bits(0xf000_0000 + number));
        let key = |number: u32| format!("{number:042}A=").parse::<PublicKey>().unwrap();
        // The kernel does a curve multiplication for each, which is slow under emulation.
        let count = if backend == Backend::Kernel { 500 } else { 5000 };
        let mut peers: Vec<_> = (0..count)
            .map(|number| Peer { public_key: key(number), endpoint: None, allowed: vec![range(number)] })
            .collect();
        peers[0].allowed.extend((10_000..10_600).map(range));
        peers.sort_by_key(|peer| peer.public_key);
        let device = network.gateway.device();
        device.set_peers(&peers).unwrap();
        network.round_trip();
        device.remove_peers(&[network.worker.key.public_key(), PrivateKey::generate().public_key()]).unwrap();
        assert!(device.peers().unwrap() == peers);
    }
}

#[test]
fn a_range_moves_between_peers_in_either_order() {
    for backend in backends() {
        let node = Node::new(backend, Some(PORT), GATEWAY);
        let mut keys = [PrivateKey::generate(), PrivateKey::generate()];
        keys.sort_by_key(PrivateKey::public_key);
        for owner in [0, 1, 0] {
            let peers =
                [0, 1].map(|index| peer(&keys[index], None, if index == owner { &["240.0.0.1/32"] } else { &[] }));
            node.device().set_peers(&peers).unwrap();
            assert_eq!(node.device().peers().unwrap(), peers);
        }
    }
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    for backend in backends() {
        let node = Node::new(backend, Some(PORT), GATEWAY);
        let own = node.device().set_peers(&[peer(&node.key, None, &[])]).unwrap_err();
        assert_eq!(own.to_string(), "cannot set peers of WireGuard device wg0: a peer has the device's own key");

        let open = |backend, name| {
            let inner = Netns::create().unwrap();
            node.host.enter(|| Device::open(backend, &inner, name, &node.key, Some(PORT))).unwrap().unwrap_err()
        };
        for name in ["", "a-name-of-16-char", "a/b"] {
            assert_eq!(open(backend, name).kind(), ErrorKind::InvalidInput, "{name}");
        }
        let taken = open(Backend::Embedded, "wg1");
        assert!(taken.kind() == ErrorKind::AddrInUse && taken.to_string().contains("UDP port 51871"), "{taken}");
    }
    assert_eq!(" Kernel\n".parse::<Backend>().unwrap(), Backend::Kernel);
    assert!("go".parse::<Backend>().unwrap_err().to_string().contains("`kernel` or `embedded`"));
}
