//! One lab for all tests, and a Kubernetes namespace for each.
//!
//! A lab that is already up is used as it is and left up. Otherwise the first test starts one, which ends with the run.

use std::{
    ops::Deref,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    path::Path,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicU16, Ordering},
    },
    thread,
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use mooring_azure_sim::Command;
use mooring_lab::{Flow, Lab, NAMESPACE, Namespace, Options, PodSpec, items, wait_for};
use serde_json::{Value, json};

use crate::turns::Turn;

/// The `lab` binary.
pub const PROGRAM: &str = env!("CARGO_BIN_EXE_lab");
/// On a gateway node: send new flows elsewhere.
pub const DRAIN_ANNOTATION: &str = "egressgateway.kubernetes.azure.com/drain";

static LAB: LazyLock<Result<Lab>> = LazyLock::new(|| {
    extern "C" fn at_exit() {
        LAB.iter().for_each(remove);
    }
    let lab = Lab::locate()?;
    if !lab.is_up() {
        lab.up(Path::new(PROGRAM), &Options { tied: true, ..Options::default() })?;
        // The test runner has no hook for its end, and a tied lab by itself goes only a moment after that.
        // SAFETY: `at_exit` is a plain function that uses nothing of the threads that have ended.
        unsafe { nix::libc::atexit(at_exit) };
    }
    Ok(lab)
});

/// A test's own namespace, through which it reaches the lab.
pub struct Test {
    namespace: Namespace,
    /// When the test's turn began.
    pub started: Timestamp,
}

/// Runs a test beside others. It must disturb nothing outside its namespace.
pub fn shared(body: impl FnOnce(&Test) -> Result<()>) {
    let _turn = Turn::shared();
    run(lab(), body, |_| Ok(()));
}

/// Runs a test alone. Afterwards the API server, power, cables, daemons, the release, cordons and the simulator's faults
/// are put right. Anything else that it changes, it must change back.
pub fn exclusive(body: impl FnOnce(&Test) -> Result<()>) {
    let _turn = Turn::exclusive();
    let before = release(lab()).unwrap();
    run(lab(), body, |test| restore(test, &before));
}

/// Runs a test in a new lab of its own: for other sizes or chart values, and for changes that cannot be undone.
pub fn apart(options: Options, body: impl FnOnce(&Test) -> Result<()>) {
    /// Removes the lab also when the test panics.
    struct Own(Lab);
    impl Drop for Own {
        fn drop(&mut self) {
            remove(&self.0);
        }
    }
    // One second lab at a time is what two cores can carry.
    static SECOND: Mutex<()> = Mutex::new(());
    let _turn = SECOND.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let own = Own(Lab::at(Path::new(env!("CARGO_TARGET_TMPDIR")).join(test_name())).unwrap());
    own.0.up(Path::new(PROGRAM), &Options { tied: true, ..options }).unwrap();
    run(&own.0, body, |test| test.lab.start_api_server());
}

impl Test {
    /// A port that no other test uses, so that the witness tells this test's flows apart. Nothing listens on it.
    pub fn port(&self) -> u16 {
        static NEXT: AtomicU16 = AtomicU16::new(20_000);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }

    /// The flows that have reached `internet` since the test began, those of other shared tests included.
    pub fn witness(&self) -> Result<Vec<Flow>> {
        self.lab.witness(self.started)
    }

    /// Waits until a flow to `port` has reached `internet`, and returns all that have.
    pub fn flows_to(&self, port: u16) -> Result<Vec<Flow>> {
        wait_for(&format!("a flow to port {port}"), 20, || {
            let flows: Vec<_> =
                self.witness()?.into_iter().filter(|flow| flow.destination_port == Some(port)).collect();
            ensure!(!flows.is_empty(), "there is none");
            Ok(flows)
        })
    }

    /// The packets that the fabric has dropped for their source since the test began, other shared tests' included.
    pub fn dropped(&self) -> Result<Vec<Flow>> {
        self.lab.dropped(self.started)
    }

    /// Cordons a node, or uncordons it.
    pub fn cordon(&self, node: &str, cordoned: bool) -> Result<()> {
        self.api.patch(&format!("/api/v1/nodes/{node}"), &json!({ "spec": { "unschedulable": cordoned } })).map(drop)
    }
}

impl Deref for Test {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

fn lab() -> &'static Lab {
    LAB.as_ref().unwrap_or_else(|error| panic!("the lab does not start: {error:#}"))
}

fn remove(lab: &Lab) {
    if let Err(error) = lab.down() {
        eprintln!("cannot remove the lab: {error:#}");
    }
}

fn test_name() -> String {
    thread::current().name().unwrap_or("test").replace("::", "-").replace('_', "-")
}

fn run(lab: &Lab, body: impl FnOnce(&Test) -> Result<()>, afterwards: impl FnOnce(&Test) -> Result<()>) {
    let started = Timestamp::now();
    // The time keeps a second run in the same lab clear of the first one's namespaces and retained prefixes.
    let name = format!("{:.40}-{:x}", test_name(), started.as_microsecond() % (1 << 36));
    let test = Test { namespace: lab.namespace(&name).unwrap(), started };
    let outcome = catch_unwind(AssertUnwindSafe(|| body(&test)));
    if !matches!(outcome, Ok(Ok(()))) {
        eprintln!("{}", lab.diagnose(&name));
    }
    let tidied = afterwards(&test).and_then(|()| test.discard());
    if let Err(error) = outcome.unwrap_or_else(|panic| resume_unwind(panic)).and(tidied) {
        panic!("{error:#}");
    }
}

/// What changes whenever the controller's or the daemon's workload does. It is empty if the chart is not installed.
fn release(lab: &Lab) -> Result<Vec<Value>> {
    let mut marks = vec![];
    for kind in ["deployments", "daemonsets"] {
        let list = lab.api()?.get(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/{kind}"))?;
        marks.extend(items(&list["items"]).iter().map(|item| item["spec"].clone()));
    }
    Ok(marks)
}

fn restore(test: &Test, before: &[Value]) -> Result<()> {
    let lab = &test.lab;
    lab.start_api_server()?;
    lab.simulate(Command::ClearFaults)?;
    let nodes = lab.nodes()?;
    for node in &nodes {
        lab.power_on(&node.name)?;
        lab.heal(&node.name)?;
        let undrained =
            json!({ "metadata": { "annotations": { DRAIN_ANNOTATION: null } }, "spec": { "unschedulable": null } });
        test.api.patch(&format!("/api/v1/nodes/{}", node.name), &undrained)?;
    }
    lab.wait_for_nodes()?;
    if before.is_empty() {
        return Ok(());
    }
    nodes.iter().try_for_each(|node| lab.release_daemon(&node.name))?;
    if release(lab)? != before {
        lab.install(&[])?;
    }
    nodes.iter().try_for_each(|node| lab.start_daemon(&node.name))?;
    lab.wait_for_mooring()?;
    // The webhook's Service follows its pods a moment later.
    let pod = PodSpec::new("trial").gateway("any").0;
    wait_for("the webhook", 60, || test.api.post("/api/v1/namespaces/default/pods?dryRun=All", &pod).map(drop))
}
