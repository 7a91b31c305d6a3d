//! Who may have a grant, and which address it gets.

use std::{collections::VecDeque, net::Ipv4Addr};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use mooring_crds::{
    GatewayRef,
    choice::Choice,
    names::GATEWAY_ANNOTATION,
    node::{GRANT_ADDRESSES, Grant, Request},
    pod::has_ended,
};
use tokio::sync::Mutex;

use crate::world::World;

/// The ConfigMap that holds the first address that no leader has reserved.
const CURSOR: &str = "mooring-grants";
/// One API write reserves this many addresses. The range has 61,000 such blocks.
const BLOCK: u32 = 4096;

/// Checks the pod that `node`'s daemon names as evidence. Returns the grant's `namespace`.
pub async fn check(client: &Client, world: &World, node: &str, request: &Request) -> anyhow::Result<Option<String>> {
    let Request { gateway, pod_namespace: namespace, pod_name: name } = request;
    // The names go into a URL, and pods are named by the same rule as gateways.
    ensure!(
        format!("{namespace}/{name}").parse::<GatewayRef>().is_ok(),
        "{name:?} in {namespace:?} is not a pod's name"
    );
    let pod = Api::<Pod>::namespaced(client.clone(), namespace).get_opt(name).await?;
    earns(world, node, gateway, &pod.with_context(|| format!("the pod {name} does not exist"))?)
}

/// Ends each of `node`'s grants whose namespace is no longer allowed, unless the pod of an allowed one needs it. That pod's
/// connections must not notice, so the grant keeps its address; the daemon cuts the others off.
pub async fn review(client: &Client, world: &World, node: &str, grants: &mut Vec<Grant>) -> anyhow::Result<()> {
    let doubtful =
        |grant: &Grant| grant.namespace.as_ref().is_some_and(|namespace| !world.admits(&grant.gateway, namespace));
    let doubted: Vec<_> = grants.iter().filter(|grant| doubtful(grant)).map(|grant| grant.address).collect();
    if doubted.is_empty() {
        return Ok(());
    }
    let pods =
        Api::<Pod>::all(client.clone()).list(&ListParams::default().fields(&format!("spec.nodeName={node}"))).await?;
    grants.retain_mut(|grant| {
        let earned = || pods.iter().find_map(|pod| earns(world, node, &grant.gateway, pod).ok());
        !doubted.contains(&grant.address) || earned().map(|namespace| grant.namespace = namespace).is_some()
    });
    Ok(())
}

fn earns(world: &World, node: &str, gateway: &GatewayRef, pod: &Pod) -> anyhow::Result<Option<String>> {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    ensure!(world.admits(gateway, &namespace), "a pod in {namespace} may not use it");
    let own = pod.annotations().get(GATEWAY_ANNOTATION).map(String::as_str);
    let choice = Choice::read(&namespace, own, world.default_of(&namespace).as_ref());
    ensure!(choice.is_ok_and(|choice| choice.gateways.contains(gateway)), "the pod {name} does not name it");
    let spec = pod.spec.as_ref().filter(|spec| spec.node_name.as_deref() == Some(node));
    let spec = spec.with_context(|| format!("the pod {name} is not on this node"))?;
    ensure!(spec.host_network != Some(true), "the pod {name} uses the host's network");
    ensure!(!has_ended(pod), "the pod {name} has ended");
    Ok(Some(namespace).filter(|namespace| *namespace != gateway.namespace))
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
