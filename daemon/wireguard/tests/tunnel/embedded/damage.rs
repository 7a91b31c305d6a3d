//! Datagrams and packets that are not what they should be.

use std::{cell::RefCell, net::Ipv4Addr};

use mooring_wireguard::Backend;
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use crate::{caller::*, network::*};

const OWN: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 3);

/// A byte to change, its bits to flip, and where to cut.
type Damage = (Index, u8, Option<Index>);

fn damage() -> impl Strategy<Value = Damage> {
    (any::<Index>(), 1..=255u8, proptest::option::weighted(0.2, any::<Index>()))
}

fn damaged(bytes: &[u8], (at, bits, cut): &Damage) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    *at.get_mut(&mut bytes) ^= bits;
    bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
    bytes
}

#[test]
fn damaged_and_repeated_datagrams_deliver_nothing_and_damaged_packets_stop_nothing() {
    let network = Network::new(Backend::Embedded, Backend::Embedded);
    let caller = RefCell::new(Caller::admitted(&network, OWN));
    let (far, bystander) = (udp(&network.gateway.inner, GATEWAY), udp(&network.gateway.inner, GATEWAY));
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 100,
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Default::default()
    };
    proptest!(config, |(outside in vec(damage(), 8), inside in vec(damage(), 8), number: u32)| {
        let mut caller = caller.borrow_mut();
        let sealed = caller.seal(&datagram(OWN, &far, b"once"));
        for damage in &outside {
            let sealed = caller.seal(&datagram(OWN, &far, b"never"));
            caller.socket.send(&damaged(&sealed, damage)).unwrap();
        }
        for damage in &inside {
            let mut packet = damaged(&datagram(OWN, &bystander, b"damaged"), damage);
            // It must not stray to `far`'s port.
            packet.iter_mut().zip(datagram(OWN, &bystander, b"")).skip(22).take(2).for_each(|(byte, port)| *byte = port);
            caller.send(&packet);
        }
        (0..2).for_each(|_| _ = caller.socket.send(&sealed).unwrap());
        caller.send(&datagram(OWN, &far, &number.to_be_bytes()));
        prop_assert_eq!([receive(&far), receive(&far)], [*b"once", number.to_be_bytes()]);
    });
    assert!(network.gateway.device().is_intact());
}

#[test]
fn malformed_datagrams_do_not_disturb_the_engine() {
    let network = Network::new(Backend::Embedded, Backend::Embedded);
    network.round_trip();
    let before = network.gateway.device().peers().unwrap();
    let stranger = udp(&network.worker.host, "192.0.2.1");
    for kind in 0..6 {
        for length in [0, 1, 4, 15, 16, 31, 32, 33, 64, 92, 148, 149, 1400, 20_000] {
            let datagram: Vec<u8> = [kind, 0, 0, 0].into_iter().chain((0..=255).cycle()).take(length).collect();
            stranger.send_to(&datagram, ENDPOINT).unwrap();
        }
    }
    network.round_trip();
    assert_eq!(network.gateway.device().peers().unwrap(), before);
    assert!(network.gateway.device().is_intact());
}
