//! What more than one command reads.

use std::fmt::Debug;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::ListParams,
    core::{DeserializeGuard, PartialObjectMeta},
};
use mooring_crds::{
    EgressNode, GatewayRef, StaticGatewayConfiguration as Gateway,
    choice::{Choice, NamespaceDefault},
    cluster::{self, EgressCluster, EgressClusterStatus},
    names::{GATEWAY_ANNOTATION, GATEWAY_ROLE_LABEL},
};
use serde::de::DeserializeOwned;

use crate::parse::Named;

/// Enough requests at once to hide a distant API server's latency.
pub const AT_ONCE: usize = 16;

/// The pods that are on a node, have a network of their own and have not finished.
const LIVE: &str = "spec.nodeName!=,spec.hostNetwork=false,status.phase!=Succeeded,status.phase!=Failed";
/// Bounds the memory, however many pods there are.
const PAGE: u32 = 2000;

/// Passes the metadata of each pod that could use a gateway to `each`.
pub async fn live_pods(api: Api<Pod>, mut each: impl FnMut(PartialObjectMeta<Pod>)) -> Result<()> {
    let mut page = ListParams::default().fields(LIVE).limit(PAGE);
    loop {
        let pods = api.list_metadata(&page).await?;
        pods.items.into_iter().for_each(&mut each);
        page.continue_token = pods.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// The gateways that a pod names, or else its namespace's `default`. A wrong annotation names none.
pub fn chosen(pod: &PartialObjectMeta<Pod>, default: Option<&NamespaceDefault>) -> Vec<GatewayRef> {
    let own = pod.annotations().get(GATEWAY_ANNOTATION).map(String::as_str);
    Choice::read(&pod.namespace().unwrap_or_default(), own, default).unwrap_or_default().gateways
}

/// The objects of that name, in whatever namespace.
pub async fn named<K>(client: &Client, name: &str) -> Result<Vec<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    Ok(Api::all(client.clone()).list(&ListParams::default().fields(&format!("metadata.name={name}"))).await?.items)
}

/// Lists one of Mooring's own kinds.
pub async fn list<K>(api: Api<K>, params: ListParams) -> Result<Vec<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    match api.list(&params).await {
        Err(kube::Error::Api(status)) if status.code == 404 => bail!("Mooring is not installed in this cluster"),
        listed => Ok(listed?.items),
    }
}

/// The gateways that are `named`, or else all of the chosen namespace, or of `everywhere`.
pub async fn gateways(client: &Client, everywhere: bool, named: &[Named]) -> Result<Vec<Gateway>> {
    if named.is_empty() {
        let api = if everywhere { Api::all(client.clone()) } else { Api::default_namespaced(client.clone()) };
        return list(api, ListParams::default()).await;
    }
    if everywhere {
        bail!("a name is looked for in one namespace: write NAMESPACE/NAME, and leave out -A");
    }
    let get = async |named: &Named| {
        let found = Api::namespaced(client.clone(), named.namespace(client)).get_opt(&named.name).await?;
        found.with_context(|| format!("there is no gateway {}", named.gateway(client)))
    };
    stream::iter(named).map(get).buffered(AT_ONCE).try_collect().await
}

/// Says on standard error that there is nothing to show, as kubectl does.
pub fn none_found(client: &Client, everywhere: bool) {
    match everywhere {
        true => eprintln!("No gateways found."),
        false => eprintln!("No gateways found in the namespace {}; -A shows all.", client.default_namespace()),
    }
}

/// The UID of the `EgressCluster`, and what the controller has published in it.
pub async fn overview(client: &Client) -> Result<Option<(String, EgressClusterStatus)>> {
    let object = Api::<EgressCluster>::all(client.clone()).get_opt(cluster::NAME).await?;
    Ok(object.and_then(|object| object.uid().zip(object.status)))
}

/// The same, for a command that cannot do without.
pub async fn required_overview(client: &Client) -> Result<(String, EgressClusterStatus)> {
    overview(client).await?.context("Mooring's controller has published nothing; `kubectl mooring doctor` says why")
}

/// A node of a gateway pool.
pub struct GatewayNode {
    pub name: String,
    pub egress: EgressNode,
    pub node: Option<Node>,
}

impl GatewayNode {
    /// Whether kubelet says that the node is alive. A dead node's last report stays as it was.
    pub fn is_ready(&self) -> bool {
        let mut conditions =
            self.node.iter().flat_map(|node| &node.status).flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
    }
}

/// The gateway nodes, without a look at any worker. One whose status cannot be read counts as having none.
pub async fn gateway_nodes(client: &Client) -> Result<Vec<GatewayNode>> {
    let listed = egress_nodes(client, ListParams::default().labels(GATEWAY_ROLE_LABEL)).await?;
    let nodes = &Api::<Node>::all(client.clone());
    let complete = async |egress: EgressNode| {
        let name = egress.name_any();
        anyhow::Ok(GatewayNode { node: nodes.get_opt(&name).await?, name, egress })
    };
    stream::iter(listed).map(complete).buffered(AT_ONCE).try_collect().await
}

/// Daemons write the status, and one node must not be able to hide the others.
pub async fn egress_nodes(client: &Client, params: ListParams) -> Result<Vec<EgressNode>> {
    let listed = list(Api::<DeserializeGuard<EgressNode>>::all(client.clone()), params).await?;
    let readable = listed.into_iter().map(|node| {
        node.0.unwrap_or_else(|invalid| {
            let mut node = EgressNode::new(&invalid.metadata.name.unwrap_or_default(), Default::default());
            node.status.get_or_insert_default().problem = Some(format!("its status is invalid: {}", invalid.error));
            node
        })
    });
    Ok(readable.collect())
}
