//! Azure's network: a router that every cable ends at, programmed from the simulator's wiring.
//!
//! As in Azure, hosts share no link. One MAC address answers every ARP request, packets go to a NIC's MAC without ARP,
//! and a NIC may send only from the addresses that it has been given.

use std::{collections::BTreeMap, fmt::Write, net::Ipv4Addr, process::Command, sync::Arc};

use anyhow::Result;
use mooring_azure_sim::Egress;

use super::{
    internet,
    network::Network,
    recorder::{RECORD, Recorder},
};
use crate::{
    Node,
    addresses::{CONTROL_PLANE, NETWORK, NODES_V6, ORDINARY_EGRESS, ORDINARY_EGRESS_V6, PEER, PODS, PODS_V6, SERVICES},
};

/// The address that Azure's own fabric answers with.
const MAC: &str = "12:34:56:78:9a:bc";
const ROUTER: &str = "10.224.0.1";
const ROUTER_V6: &str = "fe80::1";

/// A node, and each address of its NIC with what becomes of its traffic to the internet.
#[derive(Clone)]
pub(super) struct Nic {
    pub node: Node,
    pub addresses: BTreeMap<Ipv4Addr, Egress>,
}

/// The router.
pub(super) struct Fabric {
    network: Network,
    programmed: BTreeMap<Ipv4Addr, Egress>,
    /// The packets whose source was not their NIC's to use.
    pub dropped: Arc<Recorder>,
}

impl Fabric {
    /// Makes the router, with cables to the control-plane host and to `internet`.
    pub fn create(control_plane: &Network, internet: &Network) -> Result<Self> {
        let network = Network::create("fabric")?;
        network.sysctl(&["ipv4/ip_forward=1", "ipv6/conf/all/forwarding=1"])?;
        // `void` swallows what is sent to an address that nobody has. Unlike a blackhole route, it keeps ARP answered.
        let voids = [NETWORK, PODS, SERVICES, NODES_V6, PODS_V6].map(|range| format!("route add {range} dev void\n"));
        network.ip(&format!(
            "address add {ROUTER}/32 dev lo\nlink add void up arp off type bridge\n{}route add 169.254.0.0/16 dev void
            route add 168.63.129.16 dev void",
            voids.concat()
        ))?;
        let fabric = Self { dropped: Recorder::start(&network)?, network, programmed: BTreeMap::new() };

        fabric.cable("control-plane", control_plane, &mac(CONTROL_PLANE), &[format!("{CONTROL_PLANE}/32")])?;
        fabric.cable(
            "internet",
            internet,
            "02:00:00:00:00:01",
            &internet::ADDRESSES.map(|address| address.to_string()),
        )?;
        fabric.network.ip(&format!(
            "link set control-plane up\nlink set internet up
            address add {ROUTER_V6}/64 dev internet\naddress add 203.0.113.1/32 dev internet
            route add {CONTROL_PLANE} dev control-plane
            route add default via {} dev internet onlink
            neighbour add fe80::2 lladdr 02:00:00:00:00:01 dev internet
            route add ::/0 via fe80::2 dev internet",
            crate::addresses::INTERNET
        ))?;
        fabric.network.nft(&ruleset(&[]))?;
        fabric.network.track_leniently()?;
        Ok(fabric)
    }

    /// Gives a node's new network namespace its `eth0`. The cable is not yet plugged in.
    pub fn connect(&self, node: &Node, host: &Network) -> Result<()> {
        let addresses = [format!("{}/16", node.address), format!("{}/64 noprefixroute", node.address_v6)];
        self.cable(&port(node), host, &mac(node.address), &addresses)
    }

    /// Removes a node's cable.
    pub fn disconnect(&self, node: &Node) -> Result<()> {
        self.network.ip(&format!("link delete {}", port(node)))
    }

    /// Brings cables, routes, source checks and address translation in line with `nics`.
    pub fn program(&mut self, nics: &[Nic]) -> Result<()> {
        let wanted: BTreeMap<_, _> = nics.iter().flat_map(|nic| nic.addresses.clone()).collect();
        let gone = self.programmed.keys().filter(|address| !wanted.contains_key(address));
        let mut commands: String = gone.map(|address| format!("route flush exact {address}/32\n")).collect();
        for nic in nics.iter().filter(|nic| nic.node.pid.is_some()) {
            commands += &routes(nic);
        }
        self.network.ip(&commands)?;
        self.network.nft(&ruleset(nics))?;
        for (address, _) in self.programmed.iter().filter(|(address, egress)| wanted.get(address) != Some(egress)) {
            for side in ["--orig-src", "--reply-src"] {
                // Its exit status only says whether there were any flows.
                self.network
                    .0
                    .enter(|| Command::new("conntrack").args(["-D", side, &address.to_string()]).output())??;
            }
        }
        self.programmed = wanted;
        Ok(())
    }

    fn cable(&self, port: &str, host: &Network, mac: &str, addresses: &[String]) -> Result<()> {
        let addresses: String = addresses.iter().map(|address| format!("address add {address} dev eth0\n")).collect();
        host.ip(&format!(
            "link add eth0 address {mac} type veth peer name {port} address {MAC} netns fabric
            link set eth0 up
            {addresses}route add default via {ROUTER} dev eth0 onlink
            route add ::/0 via {ROUTER_V6} dev eth0"
        ))?;
        let answer_all = ["conf/*/proxy_arp=1", "conf/*/proxy_arp_pvlan=1", "neigh/*/proxy_delay=0"];
        self.network.sysctl(&answer_all.map(|setting| format!("ipv4/{}", setting.replace('*', port))))
    }
}

/// The fabric's end of a node's cable. It has the node's name where a link's name can hold that.
fn port(node: &Node) -> String {
    if node.name.len() < nix::libc::IFNAMSIZ { node.name.clone() } else { format!("node-{:x}", node.address.to_bits()) }
}

fn mac(address: Ipv4Addr) -> String {
    address.octets().iter().fold("02:00".into(), |mac, octet| format!("{mac}:{octet:02x}"))
}

/// The `ip` commands for one node's port. Taking a port down removes its routes.
fn routes(Nic { node, addresses }: &Nic) -> String {
    let (port, primary, mac, [pods, pods_v6]) = (port(node), node.address, mac(node.address), node.pods);
    if !node.plugged {
        return format!("link set {port} down\n");
    }
    let mut commands = format!(
        "link set {port} up
        address replace {ROUTER_V6}/64 dev {port}
        neighbour replace {primary} lladdr {mac} dev {port}
        neighbour replace fe80::2 lladdr {mac} dev {port}
        route replace {pods} via {primary} dev {port} onlink
        route replace {pods_v6} via fe80::2 dev {port}
        route replace {} via fe80::2 dev {port}\n",
        node.address_v6
    );
    commands
        .extend(addresses.keys().map(|address| format!("route replace {address} via {primary} dev {port} onlink\n")));
    commands
}

fn ruleset(nics: &[Nic]) -> String {
    let [mut sources, mut unrouted, mut outbound, mut inbound] = [const { String::new() }; 4];
    for Nic { node, addresses } in nics {
        let (name, address_v6, [pods, pods_v6]) = (port(node), node.address_v6, node.pods);
        let own = addresses.keys().map(Ipv4Addr::to_string).collect::<Vec<_>>().join(", ");
        let _ = writeln!(
            sources,
            "iifname {name:?} ip saddr {{ {own} }} return
            iifname {name:?} ip6 saddr {address_v6} return
            iifname {name:?} ip saddr {pods} goto pod
            iifname {name:?} ip6 saddr {pods_v6} goto pod"
        );
        for (private, egress) in addresses {
            let _ = match egress.source() {
                Some(public) => writeln!(outbound, "ip saddr {private} snat ip to {public}"),
                None => writeln!(unrouted, "ip saddr {private} ip daddr != {PEER} drop"),
            };
            if let Egress::Public(public) = egress {
                let _ = writeln!(inbound, "ip daddr {public} dnat ip to {private}");
            }
        }
    }
    format!(
        r#"table inet fabric
        flush table inet fabric
        table inet fabric {{
            chain refuse {{
                {RECORD} drop
            }}
            # A pod's own address is good inside the cluster, and in answer to a caller from outside.
            chain pod {{
                ip daddr {{ {NETWORK}, {PODS} }} return
                ip6 daddr {{ {NODES_V6}, {PODS_V6} }} return
                ct direction reply return
                goto refuse
            }}
            chain source {{
                {sources}
                goto refuse
            }}
            chain untracked {{
                type filter hook prerouting priority raw
                ip saddr {NETWORK} ip daddr {NETWORK} notrack
            }}
            chain forward {{
                type filter hook forward priority filter
                iifname {{ "internet", "control-plane" }} accept
                jump source
                oifname != "internet" accept
                # It would leave untranslated.
                ct state invalid drop
                ct direction reply accept
                {unrouted}
            }}
            chain inbound {{
                type nat hook prerouting priority dstnat
                {inbound}
            }}
            chain outbound {{
                type nat hook postrouting priority srcnat
                oifname != "internet" accept
                ip daddr {PEER} accept
                {outbound}
                meta nfproto ipv4 snat ip to {ORDINARY_EGRESS}
                meta nfproto ipv6 snat ip6 to {ORDINARY_EGRESS_V6}
            }}
        }}"#
    )
}
