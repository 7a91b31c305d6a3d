//! It converges from anywhere: every call with every fault, and a random run against a third party.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use mooring_azure_sim::{Call, Overlap};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

/// `None` kills the controller just after Azure has applied the call.
const FAULTS: [Option<Effect>; 7] = [
    Some(Effect::Conflict),
    Some(Effect::PreconditionFailed),
    Some(Effect::Throttled { retry_after: Some(20) }),
    Some(Effect::ServerError),
    Some(Effect::HangAfterApply),
    Some(Effect::AcceptedThenFailed),
    None,
];
const PHASES: [&str; 3] = ["create", "change", "delete"];

/// A call, and what was last written before it. The same read between the same two writes is one step, however often
/// a timer repeats it.
type Point = (String, String);

/// Adds an ipConfiguration as a third party, and returns whether that worked.
fn add_foreign(azure: &Azure, id: &str, name: &str) -> bool {
    let entry = json!({"name": name, "properties": {"primary": false, "subnet": {"id": lab::SUBNET_ID}}});
    azure.edit_configurations(id, |all| all.push(entry.clone())).is_ok()
}

/// What the simulator is to do for one of [`FAULTS`].
fn strike(fault: Option<Effect>, kill: &AtomicBool) -> Option<Effect> {
    kill.fetch_or(fault.is_none(), Ordering::Relaxed);
    fault.or(Some(Effect::HangAfterApply))
}

struct Scene {
    rig: Rig,
    pool: &'static str,
    /// What holds ipConfigurations. Each has a foreign one.
    holders: Vec<String>,
}

impl Scene {
    fn new(pool: &'static str, behaviour: Behaviour) -> Self {
        let azure = Azure::lab(0, 2);
        // Fewer polls of each operation make the matrix quick, and lose no kind of call.
        azure.configure(|all| *all = Behaviour { speed: 10.0, prefix_linger_seconds: 5, ..behaviour });
        let holders = if pool == lab::POOL {
            vec![SET.into(), instance(0), instance(1)]
        } else {
            let machines = Pool::virtual_machines(pool, 2);
            azure.add_pool(&machines).unwrap();
            vec![machines.nic_id(0), machines.nic_id(1)]
        };
        assert!(holders.iter().all(|id| add_foreign(&azure, id, "foreign")));
        Self { rig: Rig::on(&azure, &[pool], json!({})), pool, holders }
    }

    /// A change gives the gateway a tag and a private neighbour; the deletion takes both and the prefix.
    async fn play(&mut self, phase: &str) {
        let (rig, pool) = (&mut self.rig, self.pool);
        match phase {
            "create" => rig.apply("gw", json!({"gatewayNodepoolName": pool})),
            "change" => {
                rig.apply("gw", json!({"gatewayNodepoolName": pool, "tags": {"team": "a"}, "reclaimPolicy": "Delete"}));
                rig.apply("private", json!({"gatewayNodepoolName": pool, "provisionPublicIps": false}));
            }
            _ => ["gw", "private"].into_iter().for_each(|name| rig.delete(name)),
        }
        rig.converge().await;
    }

    fn check(&self, phase: &str) {
        let (rig, azure) = (&self.rig, &self.rig.azure);
        for id in &self.holders {
            let names = entry_names(azure, id);
            assert!(names.len() == 2 + rig.gateways.len() && names[1] == "foreign", "{id}: {names:?}");
            assert_eq!(azure.get(id).unwrap()["properties"]["provisioningState"], "Succeeded", "{id}");
        }
        for name in rig.gateways.keys() {
            assert_eq!(rig.senders(&name.to_string()).len(), 2);
        }
        let (prefixes, expected) = (prefixes(azure), usize::from(phase != "delete"));
        assert_eq!(prefixes.len(), expected);
        for prefix in prefixes {
            assert_eq!(prefix["properties"]["ipPrefix"], rig.status("gw").egress_ip_prefix);
            assert_eq!(prefix["tags"]["team"] == "a", phase == "change");
        }
        assert_eq!(public_addresses(azure).len(), if self.pool == lab::POOL { 0 } else { 2 * expected });
        assert_eq!(azure.get(SET).unwrap()["sku"]["capacity"], 2);
    }

    /// Calls `decide` with each step that the controller reaches for the first time.
    fn intercept(&self, decide: impl Fn(&Point) -> Option<Effect> + Send + Sync + 'static) {
        let state = Mutex::new((String::new(), BTreeSet::new()));
        self.rig.azure.on_request(move |_, call: &Call| {
            let (last_write, seen) = &mut *state.lock().unwrap();
            let path = if call.path.contains("/operations/") { "an operation" } else { &call.path };
            let point = (format!("{} {}", call.method, path.to_lowercase()), last_write.clone());
            if call.method != "GET" {
                last_write.clone_from(&point.0);
            }
            seen.insert(point.clone()).then(|| decide(&point))?
        });
    }
}

async fn matrix(pool: &'static str) {
    let (mut scene, mut points) = (Scene::new(pool, Behaviour::default()), BTreeMap::new());
    for phase in PHASES {
        let found = Arc::new(Mutex::new(Vec::new()));
        let noted = found.clone();
        scene.intercept(move |point| {
            noted.lock().unwrap().push(point.clone());
            None
        });
        scene.play(phase).await;
        scene.check(phase);
        points.insert(phase, found.lock().unwrap().clone());
    }

    // One life cycle takes one fault in each of its phases.
    let (mut injected, mut aimed, mut hit) = (0, BTreeSet::new(), BTreeSet::new());
    let positions = 0..points.values().map(Vec::len).max().unwrap();
    for (position, fault) in positions.flat_map(|position| FAULTS.map(|fault| (position, fault))) {
        let mut scene = Scene::new(pool, Behaviour::default());
        for phase in PHASES {
            let applies = |point: &&Point| fault != Some(Effect::AcceptedThenFailed) || !point.0.starts_with("GET");
            let target = points[phase].get(position).filter(applies);
            let case = target.map(|(call, _)| format!("{phase}: {fault:?} at {call}"));
            println!("{case:?}");
            let (waiting, kill, fault) = (Arc::new(Mutex::new(target.cloned())), scene.rig.kill.clone(), fault.clone());
            let pending = waiting.clone();
            scene.intercept(move |point| {
                pending.lock().unwrap().take_if(|target| target == point)?;
                strike(fault.clone(), &kill)
            });
            scene.play(phase).await;
            scene.check(phase);
            let struck = case.clone().filter(|_| waiting.lock().unwrap().is_none());
            injected += usize::from(struck.is_some());
            aimed.extend(case);
            hit.extend(struck);
        }
    }
    // A timer may skip one repetition of a read, but every call has met every fault in every phase.
    assert_eq!(aimed.difference(&hit).collect::<Vec<_>>(), [""; 0]);
    println!("{pool}: {injected} faults injected at {} steps", points.values().flatten().count());
}

#[tokio::test(start_paused = true)]
async fn a_scale_set_converges_after_each_fault_at_each_call() {
    matrix(lab::POOL).await;
}

#[tokio::test(start_paused = true)]
async fn a_pool_of_machines_converges_after_each_fault_at_each_call() {
    matrix("vms").await;
}

#[tokio::test(start_paused = true)]
async fn a_life_cycle_works_under_the_other_setting_of_everything_that_is_unconfirmed() {
    for (pool, overlap) in [(lab::POOL, Overlap::Conflict), (lab::POOL, Overlap::Preempt), ("vms", Overlap::Conflict)] {
        let mut scene = Scene::new(pool, Behaviour { overlap, ..Behaviour::contrary() });
        for phase in PHASES {
            scene.play(phase).await;
            scene.check(phase);
        }
    }
}

/// The third party also acts between Mooring's read and its write, where only `If-Match` saves its change.
/// `MOORING_SEEDS` sets the number of runs.
#[tokio::test(start_paused = true)]
async fn a_random_run_against_a_third_party_loses_nothing() {
    let seeds = std::env::var("MOORING_SEEDS").map_or(6, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rig = Rig::lab(2);
        rig.strict = false;
        let theirs = Arc::new(Mutex::new((StdRng::seed_from_u64(seed), 2, BTreeSet::new())));
        let (shared, kill) = (theirs.clone(), rig.kill.clone());
        rig.azure.on_request(move |azure, call| {
            let (random, capacity, foreign) = &mut *shared.lock().unwrap();
            let instances = azure.list(&format!("{SET}/virtualMachines"));
            let machine = instances.choose(random)?["id"].as_str()?;
            let name = format!("foreign-{}", call.index);
            match random.random_range(0..if call.method == "GET" { 150 } else { 15 }) {
                0 => foreign.extend(add_foreign(azure, SET, &name).then(|| (SET.to_owned(), name))),
                1 => foreign.extend(add_foreign(azure, machine, &name).then(|| (machine.to_owned(), name))),
                2 => {
                    let size = random.random_range(1..=4);
                    *capacity = azure.scale(SET, size).map_or(*capacity, |()| size);
                }
                3 => drop(azure.fail(machine)),
                4..=6 => return strike(FAULTS.choose(random)?.clone(), &kill),
                _ => {}
            }
            None
        });
        let mut random = StdRng::seed_from_u64(!seed);
        for _ in 0..15 {
            let number = random.random_range(0..4);
            let name = format!("gw{number}");
            match rig.gateways.keys().any(|known| known.name == name) {
                true => rig.delete(&name),
                false => rig.apply(&name, json!({"reclaimPolicy": "Delete", "provisionPublicIps": number > 0})),
            }
            rig.run_for(random.random_range(1..60)).await;
        }
        rig.azure.clear_faults();
        // Only the next check of the pool shows what the third party did last.
        rig.run_for(25).await;
        rig.converge().await;

        let (_, capacity, foreign) = &*theirs.lock().unwrap();
        assert_eq!(rig.azure.get(SET).unwrap()["sku"]["capacity"], *capacity);
        for (id, name) in foreign.iter().filter(|(id, _)| rig.azure.get(id).is_some()) {
            assert!(entry_names(&rig.azure, id).contains(name), "{name} is lost from {id}");
        }
        let instances = rig.azure.list(&format!("{SET}/virtualMachines"));
        for id in instances.iter().map(|each| each["id"].as_str().unwrap()).chain([SET]) {
            let own = entry_names(&rig.azure, id).iter().filter(|name| name.starts_with("mooring-")).count();
            assert_eq!(own, rig.gateways.len(), "{id}");
        }
        assert!(rig.gateways.keys().all(|name| rig.senders(&name.name).len() == *capacity as usize));
        assert_eq!(
            prefixes(&rig.azure).len(),
            rig.gateways.values().filter(|each| each.spec.provision_public_ips).count()
        );
    }
}
