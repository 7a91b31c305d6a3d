//! Who may have a grant, and which address it gets.

use std::{collections::VecDeque, net::Ipv4Addr};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, Client, ResourceExt, api::PostParams};
use mooring_crds::{
    GatewayRef,
    names::GATEWAY_ANNOTATION,
    node::{GRANT_ADDRESSES, Request},
};
use tokio::sync::Mutex;

use crate::world::World;

/// The ConfigMap that holds the first address that no leader has reserved.
const CURSOR: &str = "mooring-grants";
/// One API write reserves this many addresses. The range has 61,000 such blocks.
const BLOCK: u32 = 4096;

/// Checks the pod that `node`'s daemon names as evidence.
pub async fn check(client: &Client, node: &str, request: &Request) -> anyhow::Result<()> {
    let Request { gateway, pod_namespace: namespace, pod_name: name } = request;
    ensure!(*namespace == gateway.namespace, "a pod in {namespace:?} may not use it");
    // The name goes into a URL, and pods are named by the same rule as gateways.
    ensure!(format!("{namespace}/{name}").parse::<GatewayRef>().is_ok(), "{name:?} is not a pod's name");
    let pod = Api::<Pod>::namespaced(client.clone(), namespace).get_opt(name).await?;
    let pod = pod.with_context(|| format!("the pod {name} does not exist"))?;
    let named =
        pod.annotations().get(GATEWAY_ANNOTATION).and_then(|value| GatewayRef::from_annotation(namespace, value).ok());
    ensure!(named.as_ref() == Some(gateway), "the pod {name} does not name it");
    let spec = pod.spec.unwrap_or_default();
    ensure!(spec.node_name.as_deref() == Some(node), "the pod {name} is not on this node");
    ensure!(spec.host_network != Some(true), "the pod {name} uses the host's network");
    let phase = pod.status.and_then(|status| status.phase);
    ensure!(!matches!(phase.as_deref(), Some("Succeeded" | "Failed")), "the pod {name} has ended");
    Ok(())
}

/// Hands out grant addresses in order, through restarts, so that a freed one rests until the whole range has been used.
pub struct Addresses {
    api: Api<ConfigMap>,
    reserved: Mutex<VecDeque<Ipv4Addr>>,
}

impl Addresses {
    pub fn new(client: &Client) -> Self {
        Self { api: Api::default_namespaced(client.clone()), reserved: Mutex::default() }
    }

    pub async fn next(&self, world: &World) -> anyhow::Result<Ipv4Addr> {
        let mut reserved = self.reserved.lock().await;
        loop {
            match reserved.pop_front() {
                Some(address) => return Ok(address),
                None => *reserved = self.reserve(world).await.context("cannot reserve grant addresses")?,
            }
        }
    }

    async fn reserve(&self, world: &World) -> kube::Result<VecDeque<Ipv4Addr>> {
        let (mut cursor, granted) = (self.api.get(CURSOR).await?, world.granted());
        let stored = cursor.data.as_ref().and_then(|data| data.get("next")?.parse::<Ipv4Addr>().ok());
        let fits =
            |start: &u32| (GRANT_ADDRESSES.start.to_bits()..=GRANT_ADDRESSES.end.to_bits() - BLOCK).contains(start);
        let after_the_last = || granted.last().map(|last| last.to_bits().saturating_add(BLOCK));
        let start = stored
            .map(Ipv4Addr::to_bits)
            .or_else(after_the_last)
            .filter(fits)
            .unwrap_or(GRANT_ADDRESSES.start.to_bits());
        cursor.data = Some([("next".into(), Ipv4Addr::from_bits(start + BLOCK).to_string())].into());
        self.api.replace(CURSOR, &PostParams::default(), &cursor).await?;
        Ok((start..start + BLOCK).map(Ipv4Addr::from_bits).filter(|address| !granted.contains(address)).collect())
    }
}
