//! A pod for each gateway node. In the lab, `worker-N` shares its zone with `gateway-N`.

use std::net::{IpAddr, TcpStream};

use anyhow::{Context, Result};
use mooring_lab::{
    Gateway, Pod, PodSpec,
    addresses::{ECHO_PORT, INTERNET},
    items, net, wait_for,
};
use serde_json::json;

use crate::{checks::becomes, harness::Test};

/// A gateway that both nodes serve, and a pod on each worker that leaves by the node in its own zone.
pub struct Zones {
    pub gateway: Gateway,
    pub pods: [Pod; 2],
    /// The public addresses of `gateway-0` and `gateway-1`.
    pub addresses: [IpAddr; 2],
}

impl Zones {
    pub fn new(t: &Test) -> Result<Self> {
        let gateway = t.gateway("partner", json!({}))?;
        let addresses = wait_for("both nodes to have an address", 60, || {
            let status = t.api.get(&t.gateway_path("partner"))?["status"].take();
            let of = |node: &str| -> Result<IpAddr> {
                let entry = items(&status["addresses"]).iter().find(|entry| entry["node"] == node);
                Ok(entry.and_then(|entry| entry["publicIp"].as_str()).context("one has none")?.parse()?)
            };
            Ok([of("gateway-0")?, of("gateway-1")?])
        })?;
        let pods =
            t.pods([0, 1].map(|n| PodSpec::new(&format!("pod-{n}")).gateway("partner").on(&format!("worker-{n}"))))?;
        let zones = Self { gateway, pods, addresses };
        zones.comes_to_leave_by(0, 0).and_then(|()| zones.comes_to_leave_by(1, 1)).map(|()| zones)
    }

    /// Waits until new connections of pod number `pod` leave by gateway node number `node`.
    pub fn comes_to_leave_by(&self, pod: usize, node: usize) -> Result<()> {
        becomes(&self.pods[pod], INTERNET, |seen| seen == self.addresses[node])
    }

    /// A connection of pod number `pod` to the echo server.
    pub fn connect(&self, pod: usize) -> Result<TcpStream> {
        let stream = self.pods[pod].enter(|| net::connect((INTERNET, ECHO_PORT)))??;
        net::echo(&stream)?;
        Ok(stream)
    }
}
