//! The lab's address plan. The nodes' own IPv4 addresses come from the simulator.

use std::net::{Ipv4Addr, Ipv6Addr};

/// `internet`'s first address.
pub const INTERNET: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 10);
/// `internet`'s second address.
pub const INTERNET_2: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 11);
/// `internet`'s IPv6 address.
pub const INTERNET_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0x10);
/// `internet` as a host in a peered network: it sees private addresses untranslated.
pub const PEER: Ipv4Addr = Ipv4Addr::new(10, 100, 0, 10);
/// What `internet` sees of traffic that uses no gateway.
pub const ORDINARY_EGRESS: Ipv4Addr = mooring_azure_sim::lab::ORDINARY_EGRESS;
/// The same for IPv6.
pub const ORDINARY_EGRESS_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 1, 0, 0, 0, 0, 1);
/// The control-plane host. As on AKS, it is outside the nodes' network.
pub const CONTROL_PLANE: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 1);

/// On `internet`: HTTP, answering with the caller's address.
pub const HTTP_PORT: u16 = 80;
/// On `internet`: TCP and UDP echo.
pub const ECHO_PORT: u16 = 7;
/// On `internet`: reads TCP to its end, then answers with the number of bytes.
pub const SINK_PORT: u16 = 9;
/// On `internet`: sends TCP until the caller closes.
pub const SOURCE_PORT: u16 = 19;
/// On the control-plane host: the Kubernetes API.
pub const API_PORT: u16 = 6443;
/// On the control-plane host: the Azure simulator.
pub const AZURE_PORT: u16 = 8443;

/// The virtual network.
pub const NETWORK: &str = "10.224.0.0/12";
/// The nodes' IPv6 addresses.
pub const NODES_V6: &str = "fd00:10:224::/64";
/// Pods: a /24 for each node.
pub const PODS: &str = "10.244.0.0/16";
/// Pods: a /64 for each node.
pub const PODS_V6: &str = "fd00:10:244::/48";
/// Services' IPv4 addresses.
pub const SERVICES: &str = "10.96.0.0/16";
/// Services' IPv6 addresses.
pub const SERVICES_V6: &str = "fd00:10:96::/112";
/// The `kubernetes` service.
pub const KUBERNETES_SERVICE: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 1);
