//! What only a kernel with WireGuard and ipvlan can show. Real nodes have one; here it runs under QEMU.

use std::{net::IpAddr, path::Path, thread, time::Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use mooring_lab::{
    EGRESS_NODES, Guest, GuestNode, Lab, Namespace, Options, PodSpec,
    addresses::{ECHO_PORT, INTERNET, SINK_PORT, SOURCE_PORT},
    checkout, items, net, wait_for,
};
use serde_json::{Value, json};

const GATEWAY: &str = "partner";
/// The gateway nodes: the one that a guest replaces, and the one that stays on the machine's own kernel.
const GUEST: &str = "gateway-0";
const NATIVE: &str = "gateway-1";
/// Enough for offloads and full windows to matter, and a few seconds under emulation.
const BULK: u64 = 8 << 20;

#[test]
fn the_tunnel_tests_pass_for_every_pair_of_back_ends() -> Result<()> {
    let guest = Guest::with_test("tunnel", &checkout().join("target/kernel"))?;
    let output = guest.sh("tunnel --show-output --skip embedded::")?;
    for pair in ["kernel to kernel", "kernel to embedded", "embedded to kernel"] {
        ensure!(output.contains(pair), "no test ran {pair}: {output}");
    }
    eprintln!("In the guest: {}", output.lines().last().unwrap_or_default());
    Ok(())
}

#[test]
fn the_kernel_back_end_carries_pod_traffic_and_outlives_the_daemon() -> Result<()> {
    let lab = Lab::at(checkout().join("target/kernel/lab"))?;
    let helm = vec!["--set=gatewayControllerManager.replicas=1".into()];
    lab.up(Path::new(env!("CARGO_BIN_EXE_lab")), &Options { tied: true, helm, ..Options::default() })?;
    let outcome = Cluster::build(&lab).and_then(|cluster| cluster.check().inspect_err(|_| cluster.print_logs()));
    if outcome.is_err() {
        // Not `diagnose`: it would wait for logs from the kubelets that have lost their cables.
        let objects = lab.kubectl(&["get", "pods,events,egressnodes", "--namespace=kernel", "--output=wide"]);
        eprintln!("{}", objects.unwrap_or_else(|error| format!("{error:#}")));
    }
    outcome.and(lab.down())
}

/// Two workers and two gateway nodes. One of each is a guest.
struct Cluster {
    namespace: Namespace,
    native_worker: &'static str,
    worker: GuestNode,
    gateway: GuestNode,
    started: Instant,
}

impl Cluster {
    fn build(lab: &Lab) -> Result<Self> {
        let (namespace, started) = (lab.namespace("kernel")?, Instant::now());
        namespace.apply_gateway(GATEWAY, json!({ "bandwidthLimit": "1G" }))?;
        // The controller needs a kubelet.
        let on_first = !lab.processes("worker-0", "mooring-controller")?.is_empty();
        let (native_worker, worker) = if on_first { ("worker-0", "worker-1") } else { ("worker-1", "worker-0") };
        let caller = Path::new(env!("CARGO_BIN_EXE_caller"));
        let (gateway, worker) = (lab.replace_with_guest(GUEST, caller)?, lab.replace_with_guest(worker, caller)?);
        Ok(Self { namespace, native_worker, worker, gateway, started })
    }

    fn check(&self) -> Result<()> {
        let (lab, since) = (&self.namespace.lab, Timestamp::now());
        for guest in [&self.worker, &self.gateway] {
            wait_for("the guest's daemon to report", 90, || {
                let status = &self.egress_node(&guest.node.name)?["status"];
                ensure!(status["backend"] == "kernel" && status["chained"] == true, "it says {status}");
                guest.guest.sh("grep -q mooring-cni /etc/cni/net.d/*")
            })?;
        }
        let gateway = self.namespace.ready_gateway(GATEWAY)?;
        let (via_guest, via_native) = (self.address_at(GUEST)?, self.address_at(NATIVE)?);
        ensure!(via_guest != via_native && gateway.owns(via_guest) && gateway.owns(via_native));
        let backend = &self.egress_node(NATIVE)?["status"]["backend"];
        let native = backend.as_str().context("no back end is reported")?;

        self.step(&format!("kernel to {native}"));
        lab.cut(GUEST)?;
        self.worker.add_pod(&self.namespace, PodSpec::new("first").gateway(GATEWAY))?;
        carries(&self.worker, "first", via_native)?;

        self.step("kernel to kernel, after a failover");
        lab.heal(GUEST)?;
        lab.cut(NATIVE)?;
        wait_for("the pod to use the guest", 60, || seen_as(&self.worker, "first", via_guest))?;
        carries(&self.worker, "first", via_guest)?;
        let modules = self.gateway.guest.sh("cat /proc/modules")?;
        ensure!(modules.lines().any(|module| module.starts_with("ipvlan ")), "the uplink is not ipvlan: {modules}");
        let problem = &self.egress_node(GUEST)?["status"]["problem"];
        ensure!(modules.contains("sch_htb ") && problem.is_null(), "the limit is not in place: {problem}");

        self.step(&format!("{native} to kernel"));
        let pod = self.namespace.pod(PodSpec::new("native").gateway(GATEWAY).on(self.native_worker))?;
        let seen = pod.seen_by(INTERNET)?;
        ensure!(seen == via_guest, "internet saw {seen}, not {via_guest}");
        ensure!(pod.enter(|| net::upload(INTERNET, BULK))?? == BULK);
        ensure!(pod.enter(|| net::download(INTERNET, BULK))?? == BULK);

        self.restart_daemons(via_guest)?;

        let flows = lab.witness(since)?;
        let strays: Vec<_> = flows.iter().filter(|flow| !gateway.owns(flow.source)).collect();
        ensure!(!flows.is_empty() && strays.is_empty(), "internet saw other addresses: {strays:?}");
        self.step(&format!("done; internet saw {} flows", flows.len()));
        Ok(())
    }

    /// Ends and restarts both guests' daemons while a pod opens 20 connections a second and keeps one busy.
    fn restart_daemons(&self, address: IpAddr) -> Result<()> {
        let (worker, guests) = (&self.worker, [&self.worker, &self.gateway]);
        let client = format!(
            "cd /tmp; : >connections; caller stop >connections 2>&1 &
            renice 10 $$ # The guest has one slow core, which the daemon needs.
            while [ ! -e stop ]; do head -c 16384 /dev/urandom; sleep 0.2; done | tee sent | nc {INTERNET} {ECHO_PORT} >echoed
            wait; [ -s sent ]; cmp sent echoed; cat connections"
        );
        let connections_go_on = || {
            let count = || Ok(worker.guest.sh("wc -l </tmp/connections")?.parse::<u32>()?);
            let before = wait_for("the client", 30, count)?;
            wait_for("40 more connections", 60, || (count()? >= before + 40).then_some(()).context("there are fewer"))
        };
        let disturb = || {
            connections_go_on()?;
            self.step("restarting both daemons");
            self.worker.stop_daemon("KILL")?;
            self.gateway.stop_daemon("TERM")?;
            connections_go_on()?;
            guests.iter().try_for_each(|guest| guest.start_daemon())?;
            // A pod on each shows that the new daemons are at work. The gateway node's also needs a new grant.
            for guest in guests {
                let name = format!("later-on-{}", guest.node.name);
                guest.add_pod(&self.namespace, PodSpec::new(&name).gateway(GATEWAY))?;
                seen_as(guest, &name, address)?;
            }
            connections_go_on()
        };
        let answers = thread::scope(|scope| {
            let client = scope.spawn(|| worker.in_pod("first", &client));
            let disturbed = disturb();
            worker.guest.sh("touch /tmp/stop")?;
            disturbed.and(client.join().expect("the client does not panic"))
        })?;
        let wrong: Vec<_> = answers.lines().filter(|answer| answer.parse() != Ok(address)).collect();
        ensure!(
            wrong.is_empty(),
            "of {} connections, these did not give {address}: {wrong:?}",
            answers.lines().count()
        );
        self.step(&format!("all {} connections succeeded", answers.lines().count()));
        Ok(())
    }

    fn egress_node(&self, name: &str) -> Result<Value> {
        self.namespace.api.get(&format!("{EGRESS_NODES}/{name}"))
    }

    /// The public address of the gateway at one node, once that node serves it.
    fn address_at(&self, node: &str) -> Result<IpAddr> {
        wait_for(&format!("{node} to serve the gateway"), 60, || {
            let object = self.egress_node(node)?;
            ensure!(!items(&object["status"]["gateway"]["serving"]).is_empty(), "it says {}", object["status"]);
            Ok(object["spec"]["addresses"][0]["publicIp"].as_str().context("it has no address")?.parse()?)
        })
    }

    fn step(&self, text: &str) {
        eprintln!("{:5.1} s  {text}", self.started.elapsed().as_secs_f32());
    }

    fn print_logs(&self) {
        for guest in [&self.worker, &self.gateway] {
            let log = guest.daemon_log().unwrap_or_else(|error| format!("{error:#}"));
            eprintln!("--- the daemon in the guest {}\n{log}", guest.node.name);
        }
    }
}

/// Tries once.
fn seen_as(guest: &GuestNode, pod: &str, address: IpAddr) -> Result<()> {
    let seen = guest.in_pod(pod, &format!("timeout 5 wget -qO- http://{INTERNET}"))?;
    ensure!(seen.parse() == Ok(address), "internet saw {pod} as {seen}, not {address}");
    Ok(())
}

fn carries(guest: &GuestNode, pod: &str, address: IpAddr) -> Result<()> {
    seen_as(guest, pod, address)?;
    let copy = format!("dd bs=64k count={} iflag=fullblock status=none", BULK >> 16);
    let up = guest.in_pod(pod, &format!("{copy} if=/dev/zero | nc {INTERNET} {SINK_PORT}"))?;
    guest.in_pod(pod, &format!("nc {INTERNET} {SOURCE_PORT} -e {copy} of=/tmp/bulk"))?;
    let down = guest.guest.sh("stat -c %s /tmp/bulk")?;
    ensure!([&up, &down] == [&BULK.to_string(); 2], "of {BULK} bytes, {up} went up and {down} came down");
    Ok(())
}
