//! Nodes as they come: any primary CNI, any uplink, any MTU.

use std::fs;

use anyhow::{Context, Result, ensure};
use mooring_azure_sim::{Command, Pool, lab};
use mooring_lab::{Options, Pod, PodSpec, addresses::INTERNET, items, net, wait_for};
use serde_json::{Value, json};

use crate::{
    checks::*,
    harness::{Test, apart},
};

const TEN_MB: u64 = 10_000_000;

/// Calico's and Azure's layout: the pod's one neighbour is a link-local address that nobody holds.
const LINK_LOCAL: &str = r#"#!/bin/sh -e
result=$("${0%/*}/ptp")
if [ "$CNI_COMMAND" = ADD ]; then
    mac=$(echo "$result" | grep -om1 '..:..:..:..:..:..')
    printf '%s\n' "route flush dev eth0" "route add 169.254.1.1 dev eth0" "route add default via 169.254.1.1" \
        "neighbour add 169.254.1.1 lladdr $mac dev eth0" | nsenter --net="$CNI_NETNS" ip -batch -
fi
echo "$result"
"#;

fn small() -> Options {
    Options { workers: 1, gateways: 1, ..Options::default() }
}

#[test]
fn any_primary_cni_layout_works() {
    apart(small(), |t| {
        let (gateway, node) = (t.gateway("partner", json!({}))?, t.lab.host("worker-0")?);
        fs::write(node.path("/opt/cni/bin/link-local"), LINK_LOCAL)?;
        node.sh("chmod +x /opt/cni/bin/link-local")?;
        let ipam = json!({
            "type": "host-local",
            "dataDir": "/run/cni-ipam",
            "subnet": t.lab.node("worker-0")?.pods[0],
            "routes": [{ "dst": "0.0.0.0/0" }],
        });
        let list = |version, plugins| json!({ "cniVersion": version, "name": "lab", "plugins": plugins });
        let portmap = json!({ "type": "portmap", "capabilities": { "portMappings": true } });
        let tuning = json!({ "type": "tuning", "sysctl": { "net.ipv4.conf.all.rp_filter": "1" } });
        // Each sorts before the last, so it takes over.
        let layouts = [
            ("09-old.conflist", list("0.3.0", json!([{ "type": "ptp", "ipam": ipam }]))),
            ("08-single.conf", json!({ "cniVersion": "0.3.1", "name": "lab", "type": "ptp", "ipam": ipam })),
            ("07-link-local.conflist", list("0.4.0", json!([{ "type": "link-local", "ipam": ipam }, portmap]))),
            (
                "06-bridge.conflist",
                list("1.0.0", json!([{ "type": "bridge", "isGateway": true, "ipam": ipam }, tuning])),
            ),
        ];
        for (file, layout) in layouts {
            let name = file.replace('.', "-");
            fs::write(node.path("/etc/cni/new"), layout.to_string())?;
            node.sh(&format!("mv /etc/cni/new /etc/cni/net.d/{file}"))?;
            let first = r#"cd /etc/cni/net.d; grep mooring-cni "$(LC_ALL=C ls | head -n 1)""#;
            wait_for(&format!("the plugin to follow {file}"), 30, || node.sh(first))?;
            let annotated = PodSpec::new(&name).gateway("partner").script(&format!("wget -qO- http://{INTERNET}/"));
            let [pod, plain] = t.pods([annotated, PodSpec::new(&format!("{name}-plain"))])?;
            assert_eq!(pod.addresses.len(), 1, "{file} is not in use");
            let seen = t.first_line(&name)?;
            assert!(seen.parse().is_ok_and(|seen| gateway.owns(seen)), "{file}: {seen}");
            pair(&pod.netns, &plain.netns, plain.address()).context(file)?;
            pair(&t.lab.host("internet")?.netns()?, &pod.netns, pod.address()).context(file)?;
        }
        Ok(())
    });
}

#[test]
fn a_gateway_node_works_in_another_subnet_with_an_odd_uplink_and_keeps_what_is_not_moorings() {
    apart(Options { gateways: 0, ..small() }, |t| {
        let subnet = lab::SUBNET_ID.replace("/subnets/nodes", "/subnets/edge");
        t.lab.azure("PUT", &subnet, json!({ "properties": { "addressPrefix": "10.225.0.0/24" } }))?;
        t.lab.simulate(Command::Settle)?;
        t.lab.simulate(Command::AddPool(Pool {
            subnet,
            hostname: "edge-".into(),
            prefix_size: Some(31),
            ..Pool::scale_set("edge", 1)
        }))?;
        t.lab.wait_for_nodes()?;
        let (node, address) = (t.lab.host("edge-0")?, t.lab.node("edge-0")?.address);
        assert_eq!(address.octets()[1], 225);
        // As with accelerated networking, frames arrive on an enslaved twin of the uplink, with the same MAC address.
        node.sh(r#"set -- $(ip -4 -br address show eth0); ip -4 address flush dev eth0
            ip link add enP1s1 up address "$(cat /sys/class/net/eth0/address)" type bridge; ip link set eth0 master enP1s1
            ip address add "$3" dev enP1s1; ip route add default via 10.225.0.1
            nft add rule inet host outbound oifname enP1s1 masquerade
            ip address add 10.225.0.200/24 dev enP1s1 label enP1s1:theirs
            ip route add 192.168.7.0/24 via 10.225.0.1 table 77; ip rule add to 192.168.7.0/24 table 77"#)?;
        let gateway = t.gateway("partner", json!({ "gatewayNodepoolName": "edge" }))?;
        // cloud-init puts secondary addresses on the uplink.
        let secondary = gateway.object["status"]["addresses"][0]["privateIp"].as_str().context("no address")?;
        node.sh(&format!("ip address add {secondary}/24 dev enP1s1"))?;
        let foreign = || {
            node.sh("ip -4 -br address show enP1s1; ip rule; ip -4 route show table all dev enP1s1; nft list table inet host")
        };
        let before = foreign()?;
        assert!(
            before.contains("10.225.0.200") && before.contains("lookup 77") && before.contains("table 77"),
            "{before}"
        );

        let pod = t.pod(PodSpec::new("annotated").gateway("partner"))?;
        assert!(gateway.owns(pod.seen_by(INTERNET)?));
        t.lab.signal_daemon("edge-0", "KILL")?;
        t.lab.start_daemon("edge-0")?;
        comes_to_use(&pod, &gateway)?;
        t.remove(&t.gateway_path("partner"))?;
        assert_eq!(foreign()?, before);
        Ok(())
    });
}

#[test]
fn a_vm_that_comes_back_with_another_address_serves_again() {
    apart(Options { gateways: 0, ..small() }, |t| {
        t.lab.simulate(Command::AddPool(Pool::virtual_machines("vms", 1)))?;
        t.lab.wait_for_nodes()?;
        let gateway = t.gateway("partner", json!({ "gatewayNodepoolName": "vms" }))?;
        let pod = t.pod(PodSpec::new("annotated").gateway("partner"))?;
        let (public, chatter) = (pod.seen_by(INTERNET)?, Chatter::start(t, &pod)?);

        let (id, address) =
            (lab::id(lab::NODE_GROUP, "Microsoft.Network/networkInterfaces/aks-vms-nic0"), "10.224.9.9");
        let mut nic = t.lab.azure("GET", &id, json!(null))?;
        let primary = &mut nic["properties"]["ipConfigurations"][0]["properties"];
        (primary["privateIPAllocationMethod"], primary["privateIPAddress"]) = (json!("Static"), json!(address));
        t.lab.azure("PUT", &id, nic)?;
        wait_for("the node to have its new address", 60, || {
            (t.lab.node("vms-0")?.address.to_string() == address).then_some(()).context("it has not")
        })?;
        t.lab.wait_for_nodes()?;
        becomes(&pod, INTERNET, |seen| seen == public)?;
        chatter.came_only_from(t, &[&gateway])
    });
}

fn transfers(pod: &Pod) -> Result<()> {
    ensure!(pod.enter(|| net::upload(INTERNET, TEN_MB))?.context("upload")? == TEN_MB);
    ensure!(pod.enter(|| net::download(INTERNET, TEN_MB))?.context("download")? == TEN_MB);
    Ok(())
}

/// A datagram that teaches its sender the path's MTU is lost, as on any network, so there are a few attempts.
fn big_datagram(pod: &Pod) -> Result<()> {
    let echoed = pod.enter(|| -> std::io::Result<bool> {
        let socket = std::net::UdpSocket::bind("0.0.0.0:0")?;
        socket.set_read_timeout(Some(MOMENT))?;
        let attempt = || socket.send_to(&[7; 4096], (INTERNET, 7)).and_then(|_| socket.recv(&mut [0; 8192]));
        Ok((0..6).any(|_| attempt().is_ok_and(|length| length == 4096)))
    })??;
    ensure!(echoed, "a 4 KB datagram does not come back");
    Ok(())
}

/// Makes both ends deaf to "fragmentation needed", or lets them hear it again.
fn deafen(t: &Test, pod: &Pod, deaf: bool) -> Result<()> {
    let script = match deaf {
        true => {
            "nft 'table ip deaf { chain input { type filter hook input priority 0; icmp type destination-unreachable drop; }; }'"
        }
        false => "nft delete table ip deaf",
    };
    pod.sh(script)?;
    t.lab.host("internet")?.sh(&format!("{script}; ip route flush cache")).map(drop)
}

#[test]
fn bulk_and_large_datagrams_pass_under_any_underlay_mtu_and_past_a_narrow_hop() {
    apart(small(), |t| {
        t.gateway("partner", json!({}))?;
        let (fabric, pod) = (t.lab.host("fabric")?, t.pod(PodSpec::new("annotated").gateway("partner"))?);
        for mtu in [1400, 9000, 1500] {
            for node in ["worker-0", "gateway-0"] {
                fabric.sh(&format!("ip link set {node} mtu {mtu}"))?;
                t.lab.host(node)?.sh(&format!("ip link set eth0 mtu {mtu}"))?;
            }
            // IPv4, UDP and WireGuard take 60 bytes, and Azure carries 1500 to the internet.
            let inner = json!((mtu - 60).min(1500));
            wait_for(&format!("the tunnel to follow an MTU of {mtu}"), 30, || {
                let nat = t.lab.host("gateway-0")?.sh(&format!("{IN_NAT} ip -json link show tunnel"))?;
                for links in [pod.sh("ip -json link show egress0")?, nat] {
                    ensure!(items(&serde_json::from_str::<Value>(&links)?)[0]["mtu"] == inner, "{links}");
                }
                Ok(())
            })?;
            deafen(t, &pod, true)?;
            transfers(&pod).context(format!("MTU {mtu}"))?;
            deafen(t, &pod, false)?;
            big_datagram(&pod).context(format!("MTU {mtu}"))?;
        }
        fabric.sh(&format!("ip route add {INTERNET} dev internet mtu 1300"))?;
        transfers(&pod).and(big_datagram(&pod)).context("a narrow hop")?;
        let route = pod.sh(&format!("ip route get {INTERNET}"))?;
        assert!(route.contains("mtu 1300"), "the pod never met the narrow hop: {route}");

        // Where that hop's ICMP is filtered, the MTU setting stands in for it.
        t.lab.install(&["--set=daemon.mtu=1300".into()])?;
        wait_for("the pod to follow the setting", 30, || pod.sh("ip link show egress0 | grep 'mtu 1300'"))?;
        pod.sh("ip route flush cache")?;
        deafen(t, &pod, true)?;
        wait_for("transfers past a deaf narrow hop", 30, || transfers(&pod))?;
        nothing_untranslated(t, &pod)
    });
}
