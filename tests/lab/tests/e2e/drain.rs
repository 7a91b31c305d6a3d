//! Maintenance on gateway nodes drops nothing.

use std::{
    net::{IpAddr, TcpStream},
    process::{Child, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use mooring_azure_sim::Command;
use mooring_lab::{
    EGRESS_NODES, Gateway, Options, Pod, PodSpec, addresses::INTERNET, items, mooring_pod_path, net, wait_for,
};
use serde_json::{Value, json};

use crate::{
    background::Background,
    checks::*,
    harness::{DRAIN_ANNOTATION, Test, apart, exclusive},
    user::User,
};

const NODES: [&str; 2] = ["gateway-0", "gateway-1"];

/// An open connection to `internet`, and the gateway node that carries it.
struct Held {
    ends: (TcpStream, TcpStream),
    node: String,
    address: IpAddr,
}

impl Held {
    fn open(t: &Test, pod: &Pod, gateway: &str) -> Result<Self> {
        let ends = pair(&pod.netns, &t.lab.host("internet")?.netns()?, INTERNET)?;
        let (address, object) = (ends.1.peer_addr()?.ip(), t.api.get(&t.gateway_path(gateway))?);
        let entry = items(&object["status"]["addresses"]).iter().find(|each| each["publicIp"] == json!(address));
        let node = entry.and_then(|entry| entry["node"].as_str()).with_context(|| format!("no node has {address}"))?;
        Ok(Self { ends, node: node.into(), address })
    }

    /// Opens one through `node`, once that is where the pod's flows go.
    fn through(t: &Test, pod: &Pod, gateway: &str, node: &str) -> Result<Self> {
        wait_for(&format!("new flows to take {node}"), 60, || {
            let held = Self::open(t, pod, gateway)?;
            ensure!(held.node == node, "they take {}", held.node);
            Ok(held)
        })
    }

    fn goes_on(&self) -> Result<()> {
        let (near, far) = &self.ends;
        carries(near, far).and(carries(far, near)).with_context(|| format!("the flow through {} broke", self.node))
    }
}

fn other(node: &str) -> &'static str {
    NODES[usize::from(node == NODES[0])]
}

fn egress_node(t: &Test, node: &str) -> Result<Value> {
    t.api.get(&format!("{EGRESS_NODES}/{node}"))
}

/// Waits until `node` serves `gateway` and reports `flows`, which it does only while it drains.
fn reports(t: &Test, node: &str, gateway: &str, flows: Option<u32>) -> Result<()> {
    wait_for(&format!("{node} to serve {gateway} with flows {flows:?}"), 120, || {
        let serving = egress_node(t, node)?["status"]["gateway"]["serving"].take();
        let entry = items(&serving).iter().find(|each| each["gateway"] == format!("{}/{gateway}", t.name));
        ensure!(entry.is_some_and(|entry| entry["flows"] == json!(flows)), "it reports {serving}");
        Ok(())
    })
}

/// Makes a gateway that both nodes serve, and a pod that uses it.
fn client(t: &Test, name: &str, spec: Value) -> Result<(Gateway, Pod)> {
    let gateway = t.gateway(name, spec)?;
    NODES.iter().try_for_each(|node| reports(t, node, name, None))?;
    Ok((gateway, t.pod(PodSpec::new(name).gateway(name))?))
}

fn start_kubectl(t: &Test, arguments: &[&str]) -> Result<Child> {
    let mut kubectl = t.lab.control_plane()?.command("kubectl");
    Ok(kubectl.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
}

/// Waits for a command, and checks its exit code and that it said `text`.
fn ends(command: Child, code: i32, text: &str) -> Result<()> {
    let output = command.wait_with_output()?;
    let said = String::from_utf8([output.stderr, output.stdout].concat())?;
    ensure!(
        output.status.code() == Some(code) && said.contains(text),
        "{}, not {code} with {text:?}: {said}",
        output.status
    );
    Ok(())
}

/// Runs `work` while the pod opens one connection after another. Each must succeed, from one of the gateway's addresses.
fn under_traffic(pod: &Pod, gateway: &Gateway, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let gateway = gateway.clone();
    let caller = Background::start(pod, Duration::from_millis(50), move |again| {
        while again() {
            let seen = net::seen_by(INTERNET).context("a new connection failed")?;
            ensure!(gateway.owns(seen), "internet saw {seen}");
        }
        Ok(())
    })?;
    let worked = work();
    caller.finish().and(worked)
}

/// Evicts the pods of the flow's node as an upgrade does, and checks that the eviction waits for the flow.
fn evict(t: &Test, held: Held, pod: &Pod, gateway: &str) -> Result<()> {
    let node = held.node.clone();
    let guard = wait_for("the guard pod to run", 60, || {
        let guard = t.lab.pod_of("mooring-guard", &node)?;
        ensure!(guard["status"]["phase"] == "Running", "it is {}", guard["status"]);
        Ok(mooring_pod_path(&guard))
    })?;
    let mut drain = start_kubectl(t, &["drain", &node, "--ignore-daemonsets", "--timeout=120s"])?;
    wait_for("the guard to hold the eviction", 60, || {
        ensure!(t.api.text(&format!("{guard}/log"))?.contains("waiting for the flows"), "it does not say so");
        Ok(())
    })?;
    Held::through(t, pod, gateway, other(&node))?;
    held.goes_on()?;
    ensure!(drain.try_wait()?.is_none(), "the eviction did not wait for the flow");
    drop(held);
    ends(drain, 0, "drained")
}

#[test]
fn a_cordoned_node_keeps_its_flows_and_gets_new_ones_only_if_it_is_the_last() {
    exclusive(|t| {
        let (_, pod) = client(t, "partner", json!({}))?;
        let held = Held::open(t, &pod, "partner")?;
        t.cordon(&held.node, true)?;
        Held::through(t, &pod, "partner", other(&held.node))?;
        reports(t, &held.node, "partner", Some(1))?;
        held.goes_on()?;

        t.lab.cut(other(&held.node))?;
        becomes(&pod, INTERNET, |seen| seen == held.address)?;
        held.goes_on()
    });
}

#[test]
fn kubectl_mooring_drain_waits_for_the_flows_and_spares_the_last_node() {
    exclusive(|t| {
        User::new(t, "on-call")?;
        let command = ["mooring", "drain", "--as=someone", "--as-group=on-call"];
        let drain = |arguments: &[&str]| start_kubectl(t, &[&command, arguments].concat());
        let marked = |node: &str| {
            let node = t.api.get(&format!("/api/v1/nodes/{node}"))?;
            anyhow::Ok(!node["metadata"]["annotations"][DRAIN_ANNOTATION].is_null())
        };
        let (_, pod) = client(t, "partner", json!({}))?;
        ends(drain(&["gateway-9"])?, 1, "there is no node gateway-9")?;
        ends(drain(&["worker-0"])?, 1, "not a gateway node; those are gateway-0, gateway-1")?;
        ends(drain(&["gateway-0", "--context=elsewhere"])?, 1, "elsewhere")?;
        ends(drain(&["gateway-0", "--kubeconfig=/missing"])?, 1, "/missing")?;
        wait_for("earlier tests' gateways to go, with their flows", 60, || {
            NODES.iter().try_for_each(|node| {
                let serving = egress_node(t, node)?["status"]["gateway"]["serving"].take();
                ensure!(items(&serving).len() == 1, "{node} serves {serving}");
                Ok(())
            })
        })?;

        let held = Held::open(t, &pod, "partner")?;
        let (node, last) = (held.node.clone(), other(&held.node));
        let mut waiting = drain(&[&node, "--timeout=2m"])?;
        Held::through(t, &pod, "partner", last)?;
        reports(t, &node, "partner", Some(1))?;
        ends(drain(&[&node, "--timeout=3s"])?, 4, &format!("1 flow remains ({}/partner: 1)", t.name))?;
        ends(drain(&[last])?, 3, &format!("the last node that serves {}/partner", t.name))?;
        assert_eq!((marked(&node)?, marked(last)?), (true, false));
        held.goes_on()?;
        assert!(waiting.try_wait()?.is_none(), "it did not wait for the flow");
        drop(held);
        ends(waiting, 0, &format!("{node} is drained"))?;

        // Forced, the last node is marked too, and the gateway goes on serving.
        ends(drain(&[last, "--force"])?, 0, &format!("{last} is drained"))?;
        assert!(marked(last)?);
        Held::open(t, &pod, "partner")?.goes_on()?;

        ends(drain(&[&node, "--undo"])?, 0, "no longer marked")?;
        reports(t, &node, "partner", None)
    });
}

#[test]
fn upgrades_with_a_full_prefix_and_a_scale_out_break_no_connection() {
    apart(Options { workers: 1, ..Options::default() }, |t| {
        t.apply_gateway("roomy", json!({}))?;
        let (full, pod) = client(t, "full", json!({ "publicIpPrefixSize": 31 }))?;
        let (_, neighbour) = client(t, "roomy", json!({}))?;
        under_traffic(&pod, &full, || {
            let upgraded = upgrade_in_place(t, &pod).context("in place")?;
            scale_out(t, &neighbour).context("scaling out")?;
            replace(t, &pod, other(&upgraded)).context("by surge")
        })
    });
}

/// Drains, reimages and returns the pod's node, and gives its name. The other node is left cordoned.
fn upgrade_in_place(t: &Test, pod: &Pod) -> Result<String> {
    let held = Held::open(t, pod, "full")?;
    let (node, address) = (held.node.clone(), held.address);
    evict(t, held, pod, "full")?;
    let elsewhere = Held::through(t, pod, "full", other(&node))?;
    t.lab.power_off(&node)?;
    t.lab.simulate(Command::Reimage { id: t.lab.node(&node)?.id })?;
    t.lab.power_on(&node)?;
    t.cordon(&node, false)?;
    reports(t, &node, "full", None)?;
    // Either node may be the pod's own choice, so leave it none.
    t.cordon(other(&node), true)?;
    assert_eq!(Held::through(t, pod, "full", &node)?.address, address);
    elsewhere.goes_on().map(|()| node)
}

/// Adds a node, which only the gateway with room can use.
fn scale_out(t: &Test, pod: &Pod) -> Result<()> {
    let held = Held::open(t, pod, "roomy")?;
    // Azure makes the node, but reports it as failed for want of an address.
    let refusal = t.lab.scale_gateways(3).err().context("the prefix was not full")?;
    ensure!(refusal.to_string().contains("PublicIpPrefixOutOfIpAddresses"), refusal);
    reports(t, "gateway-2", "roomy", None)?;
    held.goes_on()?;
    NODES.iter().try_for_each(|node| t.cordon(node, true))?;
    Held::through(t, pod, "roomy", "gateway-2")?;
    held.goes_on()
}

/// Ends a surge: `old` is drained and deleted, and the node that came first without an address gets its one.
fn replace(t: &Test, pod: &Pod, old: &str) -> Result<()> {
    t.cordon(old, false)?;
    let held = Held::through(t, pod, "full", old)?;
    let address = held.address;
    t.cordon(other(old), false)?;
    evict(t, held, pod, "full")?;
    let elsewhere = Held::through(t, pod, "full", other(old))?;
    t.lab.azure("DELETE", &t.lab.node(old)?.id, Value::Null)?;
    reports(t, "gateway-2", "full", None)?;
    t.cordon(other(old), true)?;
    assert_eq!(Held::through(t, pod, "full", "gateway-2")?.address, address);
    elsewhere.goes_on()
}
