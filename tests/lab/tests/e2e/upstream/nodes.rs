//! Upstream on the nodes and in the pods. VXLAN stands in for WireGuard, which the machine's kernel may lack: it too has
//! its socket on the node and its link in the pod. Each worker's pods use one gateway node, in place of a load balancer.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    sync::atomic::{AtomicU16, Ordering},
};

use anyhow::{Context, Result, ensure};
use mooring_lab::{
    API_VERSION, CHAIN, GATEWAY_ANNOTATION, Host, Lab, Node,
    addresses::{PODS, SERVICES},
    items, net,
};
use serde_json::{Value, json};

use super::{RELEASE, owned, running, text};

/// Upstream's copy of the primary CNI's configuration.
pub const COPY: &str = "/etc/cni/net.d/01-egressgateway.conflist";
/// The load balancer's address, which each gateway node holds.
pub const FRONTEND: &str = "10.224.255.4";
const NETNS: &str = "ns-static-egress-gateway";
const POD_MAC: &str = "02:00:00:00:00:02";
const GATEWAY_MAC: &str = "02:00:00:00:00:01";

/// One turn of both DaemonSets. Each acts when its pod starts or ends, and the CNI manager also when the primary
/// configuration changes. Neither removes anything when it ends.
pub fn managers(lab: Lab, nodes: Vec<Node>) -> impl FnMut() -> Result<()> {
    let mut seen = BTreeMap::new();
    move || {
        let pods = [running(&lab, "cni-manager")?, running(&lab, "daemon-manager")?];
        for node in &nodes {
            let (host, pod) = (lab.host(&node.name)?, pods[usize::from(node.gateway)].get(&node.name).cloned());
            let primary = fs::read_to_string(host.path(CHAIN))?;
            let state = (pod.clone(), primary.clone());
            if seen.get(&node.name) == Some(&state) {
                continue;
            }
            match pod {
                Some(_) if node.gateway => serve(&lab, &host, node)?,
                Some(_) => chain(&host, &primary)?,
                // The load balancer's probe fails, and no tunnel reaches the node.
                None if node.gateway => drop(host.sh(
                    "nft 'table inet probe { chain input { type filter hook input priority 0; udp dport 6000-6999 drop; }; }'",
                )?),
                None => {}
            }
            seen.insert(node.name.clone(), state);
        }
        Ok(())
    }
}

fn chain(host: &Host, primary: &str) -> Result<()> {
    for name in ["kube-egress-cni", "kube-egress-cni-ipam"] {
        let plugin = host.path("/opt/cni/bin").join(name);
        if !plugin.exists() {
            fs::write(&plugin, include_str!("plugin.sh"))?;
            fs::set_permissions(plugin, Permissions::from_mode(0o755))?;
        }
    }
    let mut list: Value = serde_json::from_str(primary)?;
    let own = json!({"type": "kube-egress-cni", "excludedCIDRs": [PODS, SERVICES]});
    list["plugins"].as_array_mut().context("no plugins")?.insert(1, own);
    fs::write(host.path(COPY).with_extension("tmp"), format!("{list:#}"))?;
    Ok(fs::rename(host.path(COPY).with_extension("tmp"), host.path(COPY))?)
}

fn serve(lab: &Lab, host: &Host, node: &Node) -> Result<()> {
    let primary = node.address;
    host.sh(&format!(
        "nft add table inet probe; nft delete table inet probe
        [ ! -e /run/netns/{NETNS} ] || exit 0
        ip address add {FRONTEND}/32 dev eth0 label eth0:egress
        iptables -t nat -N EGRESS-GATEWAY-SNAT; iptables -t nat -I POSTROUTING -j EGRESS-GATEWAY-SNAT
        nft insert rule inet host forward iifname host-gateway accept
        nft insert rule inet host forward oifname host-gateway accept
        nft insert rule inet host outbound iifname host-gateway accept
        ip netns add {NETNS}
        ip link add host-gateway up type veth peer name host0 netns {NETNS}
        ip -n {NETNS} link set lo up; ip -n {NETNS} link set host0 up
        ip -n {NETNS} route add {primary} dev host0; ip -n {NETNS} route add default via {primary}
        nsenter --net=/run/netns/{NETNS} sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'"
    ))?;
    let metadata = json!({"name": node.name, "namespace": RELEASE});
    lab.api()?.apply(&json!({"apiVersion": API_VERSION, "kind": "GatewayStatus", "metadata": metadata})).map(drop)
}

/// One turn of the CNI manager's server on a worker. It hangs up on the plugin unless its pod runs.
pub fn agent(lab: Lab, worker: String) -> Result<impl FnMut() -> Result<()>> {
    let listener = lab.host(&worker)?.enter(|| TcpListener::bind("127.0.0.1:50051"))??;
    listener.set_nonblocking(true)?;
    Ok(move || {
        let Ok((mut plugin, _)) = listener.accept() else { return Ok(()) };
        plugin.set_read_timeout(Some(net::PATIENCE))?;
        let lines = BufReader::new(&plugin).lines().take(3).collect::<Result<Vec<_>, _>>()?;
        let [netns, arguments, config] = &lines[..] else { anyhow::bail!("the plugin said {lines:?}") };
        ensure!(running(&lab, "cni-manager")?.contains_key(&worker), "a pod cannot start on {worker}");
        let config: Value = serde_json::from_str(config)?;
        let argument = |name| arguments.split(';').find_map(|each| each.strip_prefix(name)).unwrap_or_default();
        let path = format!("/api/v1/namespaces/{}/pods/{}", argument("K8S_POD_NAMESPACE="), argument("K8S_POD_NAME="));
        let pod = lab.api()?.get(&path)?;
        if let Some(gateway) = pod["metadata"]["annotations"][GATEWAY_ANNOTATION].as_str() {
            connect(&lab, &pod, netns, gateway, &config)?;
        }
        Ok(writeln!(plugin, "{}", config["prevResult"])?)
    })
}

/// Gives a pod its tunnel, routes and rules, and the gateway node its end.
fn connect(lab: &Lab, pod: &Value, netns: &str, gateway: &str, config: &Value) -> Result<()> {
    static TUNNELS: AtomicU16 = AtomicU16::new(1);
    let (api, id, worker) =
        (lab.api()?, TUNNELS.fetch_add(1, Ordering::Relaxed), lab.node(&text(&pod["spec"]["nodeName"]))?);
    let read = |kind| {
        api.get(&format!("/apis/{API_VERSION}/namespaces/{}/{kind}/{gateway}", text(&pod["metadata"]["namespace"])))
    };
    let (spec, machines) = (read("staticgatewayconfigurations")?["spec"].take(), read("gatewayvmconfigurations")?);
    let mut profiles = items(&machines["status"]["gatewayVMProfiles"]).iter();
    let node = worker.name.replace("worker", "gateway");
    let profile = profiles.find(|profile| profile["nodeName"] == node).context("the gateway is not ready")?;
    let [primary, secondary] = ["primaryIP", "secondaryIP"].map(|field| text(&profile[field]));
    let [address, hop] = ["address", "gateway"].map(|field| text(&config["prevResult"]["ips"][0][field]));
    let address = address.split('/').next().unwrap_or_default();

    lab.host(&node)?.sh(&format!(
        "ip link add wg-{id} address {GATEWAY_MAC} type vxlan id {id} remote {} dstport 6000 nolearning
        ip link set wg-{id} netns {NETNS}; ip route replace {secondary} dev host-gateway
        exec nsenter --net=/run/netns/{NETNS} sh -ec '
            ip link set wg-{id} up mtu 1420; ip address replace {secondary}/32 dev host0
            ip route replace {address} dev wg-{id}; ip neighbour add {address} lladdr {POD_MAC} dev wg-{id}
            iptables -t nat -I POSTROUTING -s {address} -o host0 -j SNAT --to-source {secondary}'",
        worker.address
    ))?;

    let (tunnel, listed) = ("via inet6 fe80::1 dev wg0", items(&spec["excludeCidrs"]).iter());
    let routes: String = if spec["defaultRoute"] == "azureNetworking" {
        listed.map(|range| format!("ip route replace {} {tunnel}\n", text(range))).collect()
    } else {
        let exceptions = listed.chain(items(&config["excludedCIDRs"]));
        let exceptions = exceptions.map(|range| format!("ip route replace {} via {hop} proto static\n", text(range)));
        let start = format!("ip route flush dev eth0; ip route add {hop} dev eth0; ip route add 0.0.0.0/0 {tunnel}\n");
        [start].into_iter().chain(exceptions).collect()
    };
    lab.host(&worker.name)?.sh(&format!(
        "ip link add wg{id} address {POD_MAC} type vxlan id {id} remote {primary} dstport 6000 nolearning
        ip link set wg{id} netns {netns}
        exec nsenter --net={netns} sh -ec '
            ip link set wg{id} name wg0 mtu 1420; ip link set wg0 up; ip neighbour add fe80::1 lladdr {GATEWAY_MAC} dev wg0
            {routes}
            iptables -t mangle -A PREROUTING -i eth0 -j MARK --set-mark 8738
            iptables -t mangle -A PREROUTING -j CONNMARK --save-mark
            iptables -t mangle -A OUTPUT -m connmark --mark 8738 -j CONNMARK --restore-mark
            ip rule add fwmark 8738 table 8738; ip route add default via {hop} dev eth0 table 8738
            for link in all eth0; do echo 2 >/proc/sys/net/ipv4/conf/$link/rp_filter; done'"
    ))?;
    let endpoint = json!({"staticGatewayConfiguration": gateway, "podIpAddress": format!("{address}/32")});
    api.apply(&owned("PodEndpoint", pod, &endpoint)).map(drop)
}
