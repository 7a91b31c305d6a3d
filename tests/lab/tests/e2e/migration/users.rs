//! The gateways and pods that must come through a migration unchanged.

use anyhow::{Result, ensure};
use mooring_azure_sim::Machine;
use mooring_lab::{
    Gateway, Pod, PodSpec,
    addresses::{HTTP_PORT, INTERNET, ORDINARY_EGRESS, PEER},
    net,
};
use serde_json::json;

use crate::{checks::*, harness::Test, upstream};

/// The users' side of the cluster, as it was under upstream.
pub struct Users {
    pub public: Gateway,
    private: Gateway,
    /// On each gateway, and one that a NetworkPolicy keeps from `INTERNET_2`.
    pub pods: [Pod; 3],
    /// Every address of every machine.
    wiring: Vec<Machine>,
}

impl Users {
    pub fn arrive(t: &Test) -> Result<Self> {
        let public = upstream::gateway(t, "public", json!({"excludeCidrs": [format!("{PEER}/32")]}))?;
        let only_peer = json!({"provisionPublicIps": false, "defaultRoute": "azureNetworking", "excludeCidrs": [format!("{PEER}/32")]});
        let private = upstream::gateway(t, "private", only_peer)?;
        let egress = json!([{"to": [{"ipBlock": {"cidr": format!("{INTERNET}/32")}}]}]);
        t.apply_policy("one-host", json!({"app": "limited"}), egress)?;
        let pods = t.pods([
            PodSpec::new("client").gateway("public").on("worker-0").serving("hello"),
            PodSpec::new("internal").gateway("private").on("worker-1"),
            PodSpec::new("limited").gateway("public").on("worker-1"),
        ])?;
        let users = Self { public, private, pods, wiring: t.lab.wiring()? };
        users.are_served(t).map(|()| users)
    }

    /// Checks that each pod has its address, its bypass and its callers, and that Azure has every address where it was.
    pub fn are_served(&self, t: &Test) -> Result<()> {
        let [client, internal, limited] = &self.pods;
        comes_to_use(client, &self.public)?;
        comes_to_use(limited, &self.public)?;
        becomes(internal, PEER, |seen| self.private.owns(seen))?;
        ensure!(internal.seen_by(INTERNET)? == ORDINARY_EGRESS);
        for caller in [&t.lab.host("internet")?.netns()?, &internal.netns] {
            ensure!(caller.enter(|| net::http_get((client.address(), HTTP_PORT)))?? == "hello");
        }
        let wiring = t.lab.wiring()?;
        ensure!(wiring == self.wiring, "Azure has {wiring:?}");
        Ok(())
    }

    pub fn routes(&self) -> Result<Vec<String>> {
        self.pods.iter().map(|pod| pod.sh("ip -4 route show table all; ip rule")).collect()
    }
}
