//! The lab itself: the other tests prove nothing if it lets through what Azure would not, or sees too little.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use mooring_azure_sim::{
    Command::{AddNatGateway, AddPrefix, Strip},
    lab::{GROUP, SUBNET_ID},
};
use mooring_lab::{
    Lab, Options, PodSpec, Run,
    addresses::{INTERNET, INTERNET_2, INTERNET_V6, ORDINARY_EGRESS, ORDINARY_EGRESS_V6, PEER},
    items, net, wait_for,
};
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use crate::harness::{PROGRAM, apart, exclusive, shared};

/// Sends a datagram from any address at all.
fn forge(source: Ipv4Addr, port: u16) -> std::io::Result<usize> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_ip_transparent_v4(true)?;
    socket.bind(&SocketAddr::from((source, 0)).into())?;
    UdpSocket::from(socket).send_to(b"forged", (INTERNET, port))
}

#[test]
fn a_plain_pod_talks_to_the_internet_from_the_ordinary_addresses() {
    shared(|t| {
        let pod = t.pod(PodSpec::new("plain"))?;
        assert_eq!(pod.exec(&format!("wget -qO- http://{INTERNET}"))?, format!("{ORDINARY_EGRESS}\n"));
        assert_eq!(pod.seen_by(INTERNET_2)?, ORDINARY_EGRESS);
        assert_eq!(pod.seen_by(INTERNET_V6)?, ORDINARY_EGRESS_V6);
        assert_eq!(pod.seen_by(PEER)?, t.lab.node(&pod.node)?.address);
        assert_eq!(pod.enter(|| net::echo_udp(INTERNET_2, &[7; 4000]))??, [7; 4000]);
        assert_eq!(pod.enter(|| net::upload(INTERNET, 1 << 20))??, 1 << 20);
        assert_eq!(pod.enter(|| net::download(INTERNET, 1 << 20))??, 1 << 20);
        Ok(())
    });
}

#[test]
fn the_witness_records_each_flow_once_whatever_its_protocol() {
    shared(|t| {
        let (node, port) = (t.lab.host("worker-0")?, t.port());
        let socket = node.enter(|| UdpSocket::bind("0.0.0.0:0"))??;
        for _ in 0..3 {
            socket.send_to(b"again", (INTERNET, port))?;
        }
        let experimental = node.enter(|| Socket::new(Domain::IPV4, Type::RAW, Some(253.into())))??;
        experimental.send_to(b"unusual", &SocketAddr::from((INTERNET_2, 0)).into())?;
        let unusual =
            wait_for("the flow", 20, || t.witness()?.into_iter().find(|flow| flow.protocol == 253).context("none"))?;
        assert_eq!((unusual.source, unusual.destination), (ORDINARY_EGRESS.into(), INTERNET_2.into()));
        assert_eq!(t.flows_to(port)?.len(), 1);
        Ok(())
    });
}

#[test]
fn the_fabric_drops_and_reports_a_source_that_is_not_the_nics() {
    // Alone, so that the forged packets do not count against other tests.
    exclusive(|t| {
        let (node, other, port) = (t.lab.host("worker-0")?, t.lab.node("worker-1")?, t.port());
        let sources = [other.address, Ipv4Addr::new(240, 0, 1, 7), Ipv4Addr::new(10, 244, 200, 9)];
        for source in sources {
            node.enter(|| forge(source, port))??;
        }
        wait_for("the drops", 20, || {
            let dropped = t.dropped()?.into_iter().filter(|flow| flow.destination_port == Some(port));
            let dropped: Vec<_> = dropped.map(|flow| flow.source).collect();
            ensure!(dropped == sources.map(IpAddr::from), "{dropped:?}");
            Ok(())
        })?;
        assert!(t.witness()?.iter().all(|flow| flow.destination_port != Some(port)));
        Ok(())
    });
}

#[test]
fn the_api_server_and_internet_reach_pods() {
    shared(|t| {
        let pod = t.pod(PodSpec::new("server").serving("hello"))?;
        // The proxy takes the same path as a webhook call.
        let page = wait_for("the server", 20, || t.api.text(&format!("{}:80/proxy/", t.pod_path("server"))))?;
        assert_eq!(page, "hello\n");
        for address in pod.addresses {
            assert_eq!(t.lab.host("internet")?.enter(|| net::http_get((address, 80)))??, "hello");
        }
        Ok(())
    });
}

#[test]
fn nodes_share_no_link() {
    shared(|t| {
        let (node, other) = (t.lab.host("worker-0")?, t.lab.node("gateway-0")?.address);
        let neighbour = node.sh(&format!("busybox ping -c1 -W10 {other} >/dev/null; ip neighbour show {other}"))?;
        assert!(neighbour.contains("12:34:56:78:9a:bc"), "{neighbour}");
        Ok(())
    });
}

#[test]
fn a_command_gets_the_callers_directory_and_input_and_passes_on_its_output_and_status() {
    shared(|_| {
        let directory = tempfile::tempdir()?;
        let lab = |arguments: &[&str]| {
            let mut command = Command::new(PROGRAM);
            command.current_dir(&directory).args(arguments);
            command
        };
        let output = lab(&["run", "--", "sh", "-c", "pwd; cat; kubectl get node worker-0 -o name"]).feed("input\n")?;
        assert_eq!(output, format!("{}\ninput\nnode/worker-0\n", directory.path().display()));
        assert_eq!(lab(&["host", "gateway-1", "--", "hostname"]).run()?, "gateway-1\n");
        assert_eq!(
            lab(&["host", "internet", "--", "sh", "-c", "exit 42"]).stdin(Stdio::null()).status()?.code(),
            Some(42)
        );
        let unknown = lab(&["cut", "gateway-9"]).run().unwrap_err().to_string();
        assert!(unknown.contains("gateway-0, gateway-1, worker-0"), "{unknown}");
        Ok(())
    });
}

#[test]
fn nodes_follow_cables_power_and_azures_state_and_down_leaves_nothing() {
    let mut traces = vec![];
    apart(Options { workers: 1, gateways: 0, chart: false, ..Options::default() }, |t| {
        let plan: Value = serde_json::from_slice(&std::fs::read(t.lab.log_dir().with_file_name("plan.json"))?)?;
        traces
            .extend(items(&plan["cgroups"]["groups"]).iter().filter_map(|group| group[1].as_str()).map(PathBuf::from));
        traces.extend([t.lab.control_plane()?.path("/"), t.lab.log_dir().with_file_name("nodes")]);
        assert!(traces.len() > 2 && traces.iter().all(|trace| trace.exists()), "{traces:?}");
        disturb(&t.lab)
    });
    assert!(!traces.iter().any(|trace| trace.exists()), "{traces:?}");
}

fn disturb(lab: &Lab) -> Result<()> {
    let reaches = |node: &str| anyhow::Ok(lab.host(node)?.enter(|| net::seen_by(INTERNET))??);
    let listener = lab.host("worker-0")?.enter(|| TcpListener::bind("0.0.0.0:0"))??;
    let target = SocketAddr::from((lab.node("worker-0")?.address, listener.local_addr()?.port()));
    let call = || std::net::TcpStream::connect_timeout(&target, std::time::Duration::from_millis(500));
    lab.cut("worker-0")?;
    assert_eq!(lab.host("internet")?.enter(call)?.unwrap_err().kind(), std::io::ErrorKind::TimedOut);
    lab.heal("worker-0")?;
    assert_eq!(reaches("worker-0")?, ORDINARY_EGRESS);

    lab.host("worker-0")?.sh("touch /etc/kept /opt/kept /var/lib/kept /run/lost; nft add table lost")?;
    // As runc leaves a container when the power goes while it sends a signal. The child must never have our pipes: it
    // may freeze before it can close them.
    lab.host("worker-0")?.sh(
        "cd /sys/fs/cgroup/freezer || exit 0
        mkdir stuck; exec >/dev/null 2>&1; sleep 600 & echo $! >stuck/cgroup.procs; echo FROZEN >stuck/freezer.state",
    )?;
    lab.reboot("worker-0")?;
    lab.scale_gateways(1)?;
    let pod = lab.namespace("after")?.pod(PodSpec::new("plain").on("worker-0"))?;
    assert_eq!(pod.seen_by(INTERNET)?, ORDINARY_EGRESS);
    lab.host("worker-0")?.sh("ls /etc/kept /opt/kept /var/lib/kept; test ! -e /run/lost; ! nft list table lost")?;

    wait_for("the new node", 30, || reaches("gateway-0"))?;
    lab.wait_for_nodes()?;
    let (api, node) = (lab.api()?, "/api/v1/nodes/gateway-0");
    assert_eq!(api.get(node)?["metadata"]["labels"]["kubernetes.azure.com/agentpool"], json!("gwpool"));
    translate(lab)?;
    lab.stop_api_server()?;
    assert!(api.get(node).is_err());
    lab.scale_gateways(0)?;
    lab.start_api_server()?;
    wait_for("the node to go", 30, || api.find(node)?.is_none().then_some(()).context("it is there"))
}

/// A secondary address works, and leaves as what Azure says, only while Azure says so.
fn translate(lab: &Lab) -> Result<()> {
    let prefix = lab.simulate(AddPrefix { group: GROUP.into(), name: "mine".into(), length: 31 })?;
    let instance = lab.node("gateway-0")?.id;
    let mut profile = lab.azure("GET", &instance, Value::Null)?["properties"]["networkProfileConfiguration"].take();
    let public = json!({ "name": "second", "properties": { "publicIPPrefix": { "id": prefix } } });
    let second = json!({ "primary": false, "subnet": { "id": SUBNET_ID }, "publicIPAddressConfiguration": public });
    let configurations = profile["networkInterfaceConfigurations"][0]["properties"]["ipConfigurations"].as_array_mut();
    configurations.context("no ipConfigurations")?.push(json!({ "name": "second", "properties": second }));
    lab.azure("PUT", &instance, json!({ "properties": { "networkProfileConfiguration": profile } }))?;
    let secondary = wait_for("the operation", 30, || {
        lab.wiring()?.into_iter().flat_map(|machine| machine.secondaries).next().context("it still runs")
    })?;

    let node = lab.host("gateway-0")?;
    let private = secondary.private;
    node.sh(&format!("ip address add {private} dev lo; nft insert rule inet host outbound snat ip to {private}"))?;
    assert_eq!(Some(node.enter(|| net::seen_by(INTERNET))??), secondary.public.map(IpAddr::from));
    assert_eq!(node.enter(|| net::seen_by(PEER))??, private);

    let nat_gateway = lab.simulate(AddNatGateway { subnet: SUBNET_ID.into() })?;
    assert_eq!(json!(lab.host("gateway-0")?.enter(|| net::seen_by(INTERNET))??), nat_gateway);

    lab.simulate(Strip { id: instance })?;
    wait_for("the address to stop working", 30, || {
        node.enter(|| UdpSocket::bind("0.0.0.0:0")?.send_to(b"late", (INTERNET, 9)))??;
        lab.dropped(jiff::Timestamp::UNIX_EPOCH)?
            .iter()
            .find(|packet| packet.source == private)
            .map(drop)
            .context("it works")
    })?;
    node.sh("nft flush chain inet host outbound").map(drop)
}
