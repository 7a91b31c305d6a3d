use itertools::Itertools;
use mooring_wireguard::PrivateKey;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::{cluster::Update, gateway::planner::Planner};

fn ip(last: u8) -> Ipv4Addr {
    Ipv4Addr::new(240, 0, 1, last)
}

fn gateway(number: u8) -> GatewayRef {
    GatewayRef::new("shop", format!("gateway-{number}"))
}

fn address(number: u8, last: u8) -> EgressAddress {
    EgressAddress { gateway: gateway(number), private_ip: ip(last), public_ip: None, draining: false }
}

fn worker(key: impl ToString, grants: impl IntoIterator<Item = (u8, u8)>) -> Arc<Worker> {
    let grants = grants.into_iter().map(|(number, last)| (gateway(number), ip(last))).collect();
    Arc::new(Worker { public_key: key.to_string(), grants })
}

/// A cluster as it changes. Its eight workers share five keys.
pub fn history(seed: u64) -> impl Iterator<Item = Plan> {
    let (mut random, keys) = (StdRng::seed_from_u64(seed), [(); 5].map(|()| PrivateKey::generate().public_key()));
    let mut plan = Plan::default();
    std::iter::repeat_with(move || {
        let number = random.random_range(0..8);
        match random.random_range(0..4) {
            0 => drop(plan.workers.remove(&number.to_string())),
            1 => {
                let addresses: Vec<_> = (0..4).map(|each| address(each, 200 + 2 * each + number % 2)).collect();
                plan.addresses = Addresses::new(&addresses, |address| address.gateway != gateway(number)).into();
            }
            _ => {
                let key = keys[random.random_range(0..keys.len())];
                let grants = (0..5).filter(|_| random.random()).map(|each| (each, 10 * number + each));
                plan.workers.insert(number.to_string(), worker(key, grants));
            }
        }
        plan.clone()
    })
}

/// Tells `planner` of `wanted` by a new list.
pub fn reach(planner: &mut Planner, wanted: &Plan) -> Option<Change> {
    planner.hear(Update::All(wanted.workers.clone()));
    planner.advance(Some(wanted.addresses.clone()))
}

#[test]
fn a_worker_gets_only_its_own_grants_for_usable_addresses() {
    let [own, good] = [(); 2].map(|()| PrivateKey::generate().public_key());
    let workers = Workers::from([
        ("good".into(), worker(good, [(0, 1), (1, 2), (2, 3)])),
        ("copycat".into(), worker(own, [(0, 4)])),
        ("garbled".into(), worker("nonsense", [(0, 5)])),
    ]);
    let addresses = Addresses::new(&[address(0, 100), address(1, 101)], |address| address.gateway == gateway(0));
    let expected = Peer { public_key: good, endpoint: None, allowed: vec![ip(1).into()] };
    assert_eq!(Plan { addresses: addresses.into(), workers }.peers(own), [expected]);
}

#[test]
fn applying_each_change_gives_what_planning_afresh_does() {
    let own = PrivateKey::generate().public_key();
    let (mut planner, mut peers, mut translation) = (Planner::new(Plan::default()), Vec::new(), BTreeSet::new());
    for (step, wanted) in history(1).take(2000).enumerate() {
        match step % 7 {
            0 => planner.hear(Update::All(wanted.workers.clone())),
            _ => (0..8).map(|number| number.to_string()).for_each(|name| {
                planner.hear(Update::One(name.clone(), wanted.workers.get(&name).cloned()));
            }),
        }
        // Updates also pile up while the kernel is being changed.
        if step % 3 == 0 {
            continue;
        }
        let whole: BTreeSet<_> = wanted.translation().collect();
        if let Some(change) = planner.advance(Some(wanted.addresses.clone())) {
            assert_eq!(change.revokes(), !translation.is_subset(&whole));
            change.before.translation().for_each(|pair| assert!(translation.remove(&pair)));
            translation.extend(change.after.translation());
            let before = change.before.peers(own);
            peers.retain(|peer| !before.contains(peer));
            peers.extend(change.after.peers(own));
            peers.sort_by_key(|peer| peer.public_key);
        }
        assert_eq!((planner.plan(), &peers, &translation), (&wanted, &wanted.peers(own), &whole));
        assert!(reach(&mut planner, &wanted).is_none());
    }
}

#[test]
fn a_change_holds_only_the_workers_that_it_concerns() {
    let workers: Workers = (0..100).map(|n| (n.to_string(), worker(n, [(n % 50, n)]))).collect();
    let addresses = |count| Arc::new(Addresses::new(&(0..count).map(|n| address(n, 200 + n)).collect_vec(), |_| true));
    let mut planner = Planner::new(Plan { addresses: addresses(10), workers: workers.clone() });
    assert!(planner.advance(Some(addresses(11))).is_none(), "a new address was given to workers that may be gone");
    planner.hear(Update::All(workers));
    planner.hear(Update::One("7".into(), Some(worker(7, [(7, 7), (8, 150)]))));
    assert_eq!(planner.advance(None).unwrap().after.workers.keys().collect_vec(), ["7"]);
    assert_eq!(planner.advance(Some(addresses(11))).unwrap().after.workers.keys().collect_vec(), ["10", "60"]);
}
