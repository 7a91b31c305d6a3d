//! Mooring harms neither plain pods, nor an annotated pod's other traffic, nor the node that it leaves.

use std::{
    fs,
    net::{SocketAddr, TcpListener, UdpSocket},
};

use anyhow::{Context, Result, ensure};
use mooring_lab::{
    CHAIN, Options, PodSpec,
    addresses::{HTTP_PORT, INTERNET, INTERNET_2, ORDINARY_EGRESS},
    condition, net, wait_for,
};
use serde_json::json;
use socket2::{Domain, Socket, Type};

use crate::{
    checks::*,
    harness::{Test, apart, exclusive, shared},
};

#[test]
fn with_mooring_stopped_plain_pods_start_and_all_pods_stop_and_annotated_ones_wait() {
    exclusive(|t| {
        let gateway = t.gateway("partner", json!({}))?;
        let pod = |name| {
            let mut pod = PodSpec::new(name).on("worker-0");
            // With a grace period the object stays until kubelet has taken the sandbox down.
            pod.0["spec"]["terminationGracePeriodSeconds"] = json!(1);
            pod
        };
        t.pod(pod("attached").gateway("partner"))?;
        t.lab.stop_daemon("worker-0")?;
        t.apply(pod("waiting").gateway("partner").0)?;
        t.event("waiting", "mooring-daemon")?;

        t.lab.scale_controller(0)?;
        assert_eq!(t.pod(pod("plain"))?.seen_by(INTERNET)?, ORDINARY_EGRESS);
        t.api.delete(&t.pod_path("plain"))?;
        ["attached", "plain"].iter().try_for_each(|name| t.remove(&t.pod_path(name)))?;
        is_held(t, "waiting")?;

        t.lab.install_without_waiting(&[])?;
        t.lab.start_daemon("worker-0")?;
        assert!(gateway.owns(t.running_pod("waiting")?.seen_by(INTERNET)?));
        Ok(())
    });
}

#[test]
fn inbound_traffic_keeps_the_callers_address_and_kubelets_probes_pass() {
    shared(|t| {
        t.gateway("partner", json!({}))?;
        let mut server = PodSpec::new("server").gateway("partner").serving("hello");
        server.0["spec"]["containers"][0]["readinessProbe"] = json!({ "httpGet": { "port": 80 }, "periodSeconds": 1 });
        let service = t.apply(json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": { "name": "server" },
            "spec": {
                "type": "NodePort",
                "externalTrafficPolicy": "Local",
                "selector": { "app": "server" },
                "ports": [{ "port": 8080 }],
            },
        }))?;
        let (pod, internet) = (t.pod(server)?, t.lab.host("internet")?);
        wait_for("the probe", 30, || {
            ensure!(condition(&t.api.get(&t.pod_path("server"))?, "Ready")["status"] == "True", "it has not passed");
            Ok(())
        })?;

        let listener = pod.enter(|| TcpListener::bind("0.0.0.0:8080"))??;
        let node_port =
            (t.lab.node(&pod.node)?.address, serde_json::from_value(service["spec"]["ports"][0]["nodePort"].clone())?);
        let caller = wait_for("the service", 30, || {
            Ok(internet.enter(|| std::net::TcpStream::connect_timeout(&SocketAddr::from(node_port), MOMENT))??)
        })?;
        assert_eq!(accept(&listener)?.peer_addr()?, caller.local_addr()?);

        for &address in &pod.addresses {
            let (caller, answer) = pair(&internet.netns()?, &pod.netns, address)?;
            assert_eq!(answer.peer_addr()?, caller.local_addr()?);
            carries(&answer, &caller)?;
            // On the wildcard address, as servers are: the answer's route is chosen afresh.
            let any = if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" };
            let (server, client) = (pod.enter(|| UdpSocket::bind(any))??, internet.enter(|| UdpSocket::bind(any))??);
            [&server, &client].iter().try_for_each(|socket| socket.set_read_timeout(Some(net::PATIENCE)))?;
            client.connect((address, server.local_addr()?.port()))?;
            client.send(b"question")?;
            let (_, from) = server.recv_from(&mut [0; 16])?;
            assert_eq!(from, client.local_addr()?);
            server.send_to(b"answer", from)?;
            client.recv(&mut [0; 16]).context(address)?;
        }
        Ok(())
    });
}

#[test]
fn a_sidecars_redirects_and_marks_work() {
    shared(|t| {
        let gateway = t.gateway("partner", json!({}))?;
        let pod = t.pod(PodSpec::new("meshed").gateway("partner"))?;
        pod.sh("iptables -t nat -A OUTPUT -p tcp -m mark --mark 0x539/0xfff -j RETURN
            iptables -t nat -A OUTPUT -p tcp ! -o lo -j REDIRECT --to-ports 15001
            iptables -t nat -A PREROUTING -p tcp -j REDIRECT --to-ports 15006")?;
        let (outbound, inbound) =
            (pod.enter(|| TcpListener::bind("0.0.0.0:15001"))??, pod.enter(|| TcpListener::bind("0.0.0.0:15006"))??);

        let application = pod.enter(|| net::connect((INTERNET, HTTP_PORT)))??;
        carries(&accept(&outbound)?, &application)?;
        let (proxy, port) = (pod.enter(|| Socket::new(Domain::IPV4, Type::STREAM, None))??, t.port());
        let _server = t.lab.host("internet")?.enter(|| TcpListener::bind((INTERNET_2, port)))??;
        proxy.set_mark(0x539)?;
        proxy.connect_timeout(&SocketAddr::from((INTERNET_2, port)).into(), net::PATIENCE)?;
        came_only_from(t, port, &[&gateway])?;

        let caller = t.lab.host("internet")?.enter(|| net::connect((pod.address(), 8080)))??;
        Ok(carries(&accept(&inbound)?, &caller)?)
    });
}

/// All that Mooring could have left on a node. Links to pods and kube-proxy's rules come and go by themselves.
fn traces(t: &Test, node: &str) -> Result<String> {
    t.lab.host(node)?.sh(r#"sha256sum /etc/cni/net.d/*; ls -A /etc/cni/net.d /opt/cni/bin
        ip -br link | grep -v '^veth' | cut -d' ' -f1; ip rule; ip route | grep -v veth
        nft list tables | grep mooring || true; grep -o '/run/mooring/netns/[a-z]*' /proc/1/mountinfo || true"#)
}

#[test]
fn uninstalling_restores_the_nodes_releases_no_address_and_leaves_annotated_pods_blocked() {
    apart(Options { workers: 2, gateways: 1, chart: false, ..Options::default() }, |t| {
        let nodes = ["worker-0", "gateway-0"];
        let pristine = nodes.iter().map(|node| traces(t, node)).collect::<Result<Vec<_>>>()?;
        t.lab.reload(&[])?;
        let gateway = t.gateway("partner", json!({ "reclaimPolicy": "Delete" }))?;
        let pod = t.pod(PodSpec::new("annotated").gateway("partner").on("worker-0"))?;
        let chatter = Chatter::start(t, &pod)?;
        let installed = fs::read(t.lab.host("worker-0")?.path(CHAIN))?;
        assert_ne!(traces(t, "worker-0")?, pristine[0]);

        // Replacing the pods is no uninstall.
        let link = pod.sh("ip -o link show egress0 | cut -d: -f1")?;
        t.lab.reload(&[])?;
        assert_eq!(fs::read(t.lab.host("worker-0")?.path(CHAIN))?, installed);
        assert_eq!(pod.sh("ip -o link show egress0 | cut -d: -f1")?, link);

        t.lab.power_off("worker-1")?;
        t.lab.uninstall()?;
        for (node, pristine) in nodes.iter().zip(&pristine) {
            wait_for(&format!("{node} to be as it was"), 60, || {
                let now = traces(t, node)?;
                ensure!(&now == pristine, "it has\n{now}\nand had\n{pristine}");
                Ok(())
            })?;
        }
        refused(&pod, (INTERNET, HTTP_PORT))?;
        chatter.came_only_from(t, &[&gateway])?;
        let prefix = gateway.prefix_id()?;
        assert_eq!(t.lab.azure("GET", prefix, json!(null))?["properties"]["ipPrefix"], json!(gateway.ranges[0]));

        t.lab.power_on("worker-1")?;
        for plain in t.pods(["worker-0", "worker-1"].map(|node| PodSpec::new(node).on(node)))? {
            assert_eq!(plain.seen_by(INTERNET)?, ORDINARY_EGRESS);
        }
        Ok(())
    });
}
