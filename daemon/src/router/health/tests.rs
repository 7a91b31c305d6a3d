use proptest::prelude::*;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::testing::seeded;

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A worker whose probes are answered at once or never.
struct Worker {
    health: Health,
    now: Duration,
    busy: bool,
    seen: Vec<State>,
}

impl Worker {
    fn new(grants: u32, busy: bool) -> Self {
        let mut health = Health::default();
        health.follow(&(0..grants).map(Ipv4Addr::from).collect(), State::Suspect);
        let mut worker = Self { health, now: Duration::ZERO, busy, seen: Vec::new() };
        worker.run(ms(1), |_| true);
        worker
    }

    fn run(&mut self, time: Duration, mut answers: impl FnMut(Ipv4Addr) -> bool) {
        let end = self.now + time;
        self.seen.clear();
        while self.health.due(self.busy) < end {
            self.now = self.now.max(self.health.due(self.busy));
            for grant in self.health.round(self.now).into_iter().filter(|grant| answers(*grant)) {
                self.health.answer(self.now, grant, false);
            }
            self.seen.extend(self.health.states().map(|(_, state)| state));
        }
        self.now = end;
    }

    fn all(&self, expected: State) -> bool {
        self.health.states().all(|(_, state)| state == expected)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..seeded() })]

    #[test]
    fn a_death_is_suspected_in_250_ms_declared_in_10_s_and_forgiven_in_500_ms(grants in 1..20u32, before in 0..6000u64) {
        let mut worker = Worker::new(grants, true);
        worker.run(ms(before), |_| true);
        worker.run(ms(250), |_| false);
        prop_assert!(worker.all(State::Suspect));
        worker.run(ms(9700), |_| false);
        prop_assert!(worker.all(State::Suspect));
        worker.run(ms(500), |_| false);
        prop_assert!(worker.all(State::Dead));
        worker.run(ms(500), |_| true);
        prop_assert!(worker.all(State::Healthy));
    }

    #[test]
    fn loss_kills_nothing(grants in 1..5u32, busy in any::<bool>(), loss in 0.0..0.3, seed in any::<u64>()) {
        let (mut worker, mut random) = (Worker::new(grants, busy), StdRng::seed_from_u64(seed));
        worker.run(ms(120_000), |_| !random.random_bool(loss));
        prop_assert!(!worker.seen.contains(&State::Dead));
    }

    #[test]
    fn one_lost_grant_is_found_and_accuses_no_other(grants in 2..20u32, busy in any::<bool>(), lost in 0..2u32) {
        let (mut worker, lost) = (Worker::new(grants, busy), Ipv4Addr::from(lost));
        worker.run(ms(17_000), |grant| grant != lost);
        for (grant, state) in worker.health.states() {
            prop_assert_eq!(state, if grant == lost { State::Dead } else { State::Healthy });
        }
    }
}

#[test]
fn a_dead_node_gets_few_probes_however_many_grants_it_has() {
    let (mut worker, mut probes) = (Worker::new(255, true), 0);
    worker.run(ms(11_000), |_| false);
    worker.run(ms(10_000), |_| {
        probes += 1;
        false
    });
    assert!(probes < 700, "{probes}");
    worker.run(ms(500), |_| true);
    assert!(worker.all(State::Healthy));
}

#[test]
fn a_stall_of_either_end_kills_nothing() {
    let mut worker = Worker::new(2, true);
    worker.run(ms(2000), |_| false);
    assert!(!worker.seen.contains(&State::Dead));
    worker.run(ms(500), |_| true);
    worker.run(FAST, |_| false);
    worker.now += ms(60_000);
    worker.run(ms(500), |_| true);
    assert!(worker.seen.iter().all(|state| *state == State::Healthy));
}

#[test]
fn a_flapping_path_is_held_out_until_it_has_been_steady() {
    let mut worker = Worker::new(1, true);
    for expected in [State::Healthy, State::Healthy, State::Flapping, State::Flapping] {
        worker.run(ms(1000), |_| false);
        worker.run(ms(1000), |_| true);
        assert!(worker.all(expected));
    }
    worker.run(FLAP_WINDOW, |_| true);
    assert!(worker.all(State::Healthy));
}

/// Probes a second at one gateway node once they have settled. Past 5,000 a second, its answers say "crowded".
fn load(workers: usize, busy: bool) -> f64 {
    let grant = Ipv4Addr::UNSPECIFIED;
    let mut all: Vec<Health> = (0..workers).map(|_| Health::default()).collect();
    all.iter_mut().for_each(|health| health.follow(&[grant].into(), State::Suspect));
    let mut queue: BTreeSet<_> =
        (0..workers).map(|index| (IDLE.mul_f64(index as f64 / workers as f64), index)).collect();
    let (mut tokens, mut last, mut counted) = (500.0, Duration::ZERO, 0);
    let mut random = StdRng::seed_from_u64(1);
    while let Some((now, index)) = queue.pop_first().filter(|(now, _)| *now < ms(60_000)) {
        tokens = (tokens + (now - last).as_secs_f64() * 5000.0).min(500.0);
        let crowded = tokens < 1.0;
        tokens -= f64::from(u8::from(!crowded));
        counted += all[index].round(now).len() * usize::from(now >= ms(40_000));
        all[index].answer(now, grant, crowded);
        // Timers fire up to a millisecond late.
        queue.insert((all[index].due(busy) + ms(1).mul_f64(random.random()), index));
        last = now;
    }
    counted as f64 / 20.0
}

#[test]
fn a_gateway_node_gets_about_5000_probes_a_second_at_most() {
    assert!((4750.0..4850.0).contains(&load(300, true)), "300 busy workers are not slowed");
    assert!((290.0..310.0).contains(&load(300, false)));
    let crowded = load(5000, true);
    assert!((4500.0..5500.0).contains(&crowded), "{crowded}");
}
