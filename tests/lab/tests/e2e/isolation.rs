//! An address is a credential: nobody uses a gateway that was not granted to them.

use std::{
    assert_matches, fs,
    io::{self, Read, Write},
    net::{IpAddr, SocketAddr, TcpListener, TcpStream},
    os::unix::{fs::MetadataExt, net::UnixStream},
};

use anyhow::{Context, Result, bail};
use mooring_lab::{
    EGRESS_NODES, PodSpec, Run,
    addresses::{API_PORT, CONTROL_PLANE, INTERNET},
    items, net, wait_for,
};
use mooring_netns::Netns;
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use crate::{
    checks::*,
    harness::{Test, exclusive, shared},
};

/// Sends a datagram to `internet` from any address, by any link.
fn forge(source: IpAddr, link: &str, port: u16) -> io::Result<()> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_ip_transparent_v4(true)?;
    socket.bind_device(Some(link.as_bytes()))?;
    socket.bind(&SocketAddr::from((source, 0)).into())?;
    // A guard may refuse it, which is as good as dropping it.
    drop(socket.send_to(b"forged", &SocketAddr::from((INTERNET, port)).into()));
    Ok(())
}

fn grant(t: &Test, node: &str, gateway: &str) -> Result<IpAddr> {
    let object = t.api.get(&format!("{EGRESS_NODES}/{node}"))?;
    let grant =
        items(&object["spec"]["grants"]).iter().find(|grant| grant["gateway"] == format!("{}/{gateway}", t.name));
    Ok(serde_json::from_value(grant.context("there is no such grant")?["address"].clone())?)
}

#[test]
fn neither_a_pod_nor_a_worker_gets_anothers_gateway_by_forging_its_source() {
    // Alone, so that the forged packets do not count against other tests.
    exclusive(|t| {
        t.apply_gateway("theirs", json!({}))?;
        let (own, theirs) = (t.gateway("own", json!({}))?, t.ready_gateway("theirs")?);
        let [forger, neighbour, _far] = t.pods([
            PodSpec::new("forger").gateway("own").on("worker-0"),
            PodSpec::new("neighbour").gateway("theirs").on("worker-0"),
            PodSpec::new("far").gateway("own").on("worker-1"),
        ])?;
        let (stolen, port) = (grant(t, "worker-0", "theirs")?, t.port());
        assert!(theirs.owns(neighbour.seen_by(INTERNET)?));
        for source in [neighbour.address(), stolen] {
            ["egress0", "eth0"]
                .iter()
                .try_for_each(|link| forger.enter(|| forge(source, link, port))?.context(*link))?;
        }

        // worker-1 has tunnels to the same nodes, and no grant for this gateway. Its root clears its own rules away.
        let worker = t.lab.host("worker-1")?;
        let tunnels = worker.sh(&format!("{IN_ROUTER} ip -br link | grep -o '^tunnel[0-9]*'"))?;
        let router = Netns::open(worker.path("/run/mooring/netns/router"))?;
        let (control, granted) = (t.port(), grant(t, "worker-1", "own")?);
        t.lab.signal_daemon("worker-1", "STOP")?;
        worker.sh(&format!("{IN_ROUTER} nft flush ruleset"))?;
        for (source, port) in [(stolen, port), (granted, control)] {
            tunnels.lines().try_for_each(|tunnel| router.enter(|| forge(source, tunnel, port))?)?;
        }
        t.lab.signal_daemon("worker-1", "CONT")?;
        came_only_from(t, control, &[&own]).context("the same packet with the worker's own grant")?;

        forger.enter(|| datagram(port))??;
        came_only_from(t, port, &[&own])
    });
}

#[test]
fn a_gateway_node_answers_no_stranger_and_offers_pods_none_of_its_own_services() {
    shared(|t| {
        let gateway = t.gateway("partner", json!({}))?;
        let (pod, internet) = (t.pod(PodSpec::new("annotated").gateway("partner"))?, t.lab.host("internet")?);
        let seen = json!(pod.seen_by(INTERNET)?);
        let status = t.ready_gateway("partner")?.object["status"].take();
        let used =
            items(&status["addresses"]).iter().find(|address| address["publicIp"] == seen).context("not in status")?;
        let node = used["node"].as_str().context("no node")?;
        let [public, private]: [IpAddr; 2] = serde_json::from_value(json!([used["publicIp"], used["privateIp"]]))?;
        assert!(gateway.owns(public));

        let service = t.lab.host(node)?.enter(|| TcpListener::bind("0.0.0.0:0"))??;
        let port = service.local_addr()?.port();
        let answer = internet.enter(|| TcpStream::connect_timeout(&(public, port).into(), MOMENT))?;
        assert_eq!(answer.unwrap_err().kind(), io::ErrorKind::TimedOut, "not even a reset");
        // While the node is slow to answer probes, new flows use another, to which it is a host like any other.
        let others: Vec<_> = items(&status["addresses"]).iter().filter(|address| address["node"] != node).collect();
        service.set_nonblocking(true)?;
        for address in [private, t.lab.node(node)?.address.into()] {
            wait_for("a connection through the node itself", 30, || {
                let socket = pod.enter(|| Socket::new(Domain::IPV4, Type::STREAM, None)).unwrap().unwrap();
                socket.bind_device(Some(b"egress0")).unwrap();
                if socket.connect_timeout(&SocketAddr::from((address, port)).into(), MOMENT).is_err() {
                    return Ok(());
                }
                let caller = wait_for("the caller", 10, || Ok(service.accept()?.1.ip())).unwrap();
                assert!(others.iter().any(|other| other["privateIp"] == json!(caller)), "{caller} reached {address}");
                bail!("it came through another node, from {caller}")
            })?;
        }
        Ok(())
    });
}

#[test]
fn a_daemon_can_write_its_own_status_and_nothing_else() {
    shared(|t| {
        let token = t.lab.token_of(&t.lab.pod_of("mooring-daemon", "worker-0")?)?;
        let patch = |path: &str, patch: &Value| {
            let mut curl = t.lab.control_plane()?.command("curl");
            curl.args(["--silent", "--cacert", "/run/lab/state/pki/ca.crt", "--request", "PATCH", "--data", "@-"]);
            curl.args(["--header", "Content-Type: application/merge-patch+json"]);
            curl.args(["--oauth2-bearer", &token]);
            let answer =
                curl.arg(format!("https://{CONTROL_PLANE}:{API_PORT}{path}?dryRun=All")).feed(&patch.to_string())?;
            anyhow::Ok(serde_json::from_str::<Value>(&answer)?)
        };
        let (own, status) = (format!("{EGRESS_NODES}/worker-0"), json!({ "status": { "problem": "none" } }));
        assert_eq!(patch(&format!("{own}/status"), &status)?["status"]["problem"], "none");
        let label = |name: &str| json!({ "metadata": { "labels": { name: "true" } } });
        for (path, change) in [
            (format!("{EGRESS_NODES}/worker-1/status"), status),
            (own.clone(), json!({ "spec": { "grants": [{ "gateway": "shop/partner", "address": "240.0.1.7" }] } })),
            (own, label("egressgateway.kubernetes.azure.com/gateway")),
            ("/api/v1/nodes/worker-0".into(), label("kubeegressgateway.azure.com/mode")),
        ] {
            assert_eq!(patch(&path, &change)?["code"], 403, "{path} took {change}");
        }
        Ok(())
    });
}

#[test]
fn the_daemon_has_few_capabilities_and_its_socket_is_roots_and_bounds_what_it_reads() {
    shared(|t| {
        let node = t.lab.host("worker-0")?;
        let pid = *t.lab.processes("worker-0", "mooring-daemon")?.first().context("no daemon")?;
        let status = fs::read_to_string(node.path(format!("/proc/{pid}/status")))?;
        let held = status.lines().find_map(|line| line.strip_prefix("CapBnd:")).context("no capabilities")?;
        let (net_admin, net_raw, sys_admin) = (1 << 12, 1 << 13, 1 << 21);
        assert_eq!(u64::from_str_radix(held.trim(), 16)? & !(net_admin | net_raw | sys_admin), 0, "{held}");

        let path = node.path("/run/mooring/cni.sock");
        let socket = fs::metadata(&path)?;
        assert_eq!((socket.uid(), socket.mode() & 0o077), (0, 0));
        let mut stream = UnixStream::connect(&path)?;
        stream.set_write_timeout(Some(net::PATIENCE))?;
        let endless = io::copy(&mut io::repeat(b' ').take(64 << 20), &mut stream).and_then(|_| stream.flush());
        assert_matches!(
            endless.map_err(|error| error.kind()),
            Err(io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
        );
        assert!(t.lab.processes("worker-0", "mooring-daemon")?.contains(&pid));
        Ok(())
    });
}
