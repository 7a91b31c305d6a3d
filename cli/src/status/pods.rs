//! Counts each gateway's pods, from the metadata of those that could use it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use mooring_crds::{GatewayRef, StaticGatewayConfiguration as Gateway, choice::NamespaceDefault, gateway::Consent};

use crate::read::{self, AT_ONCE};

/// For each namespace, its default and the gateways that admit it.
type Users<'a> = BTreeMap<String, (Option<NamespaceDefault>, BTreeSet<&'a GatewayRef>)>;

pub async fn count(client: &Client, gateways: &[Gateway]) -> Result<BTreeMap<GatewayRef, u64>> {
    let consents: Vec<_> = gateways.iter().map(|gateway| (gateway.reference(), gateway.spec.consent())).collect();
    let Some((first, _)) = consents.first() else { return Ok(BTreeMap::new()) };
    let api = Api::<Namespace>::all(client.clone());
    let local =
        consents.iter().all(|(each, consent)| each.namespace == first.namespace && *consent == Consent::default());
    let namespaces = match local {
        true => vec![api.get_metadata(&first.namespace).await?],
        false => api.list_metadata(&ListParams::default()).await?.items,
    };
    let users = namespaces.iter().map(|namespace| {
        let name = namespace.name_any();
        let admitting = consents.iter().filter(|(each, consent)| consent.admits(each, &name, Some(namespace.labels())));
        let admitting: BTreeSet<_> = admitting.map(|(gateway, _)| gateway).collect();
        (name, (NamespaceDefault::of(namespace.annotations()), admitting))
    });
    let users: Users = users.filter(|(_, (_, admitting))| !admitting.is_empty()).collect();

    // Once most namespaces are wanted, one list is cheaper than a list for each.
    let apis = match users.len() > AT_ONCE.max(namespaces.len() / 2) {
        true => vec![Api::all(client.clone())],
        false => users.keys().map(|namespace| Api::namespaced(client.clone(), namespace)).collect(),
    };
    let each = stream::iter(apis).map(|api| count_in(api, &users)).buffer_unordered(AT_ONCE);
    let mut all = BTreeMap::new();
    for (gateway, pods) in each.try_collect::<Vec<_>>().await?.into_iter().flatten() {
        *all.entry(gateway).or_default() += pods;
    }
    Ok(all)
}

async fn count_in(api: Api<Pod>, users: &Users<'_>) -> Result<BTreeMap<GatewayRef, u64>> {
    let mut counts = BTreeMap::new();
    read::live_pods(api, |pod| {
        let Some((default, admitting)) = pod.namespace().and_then(|name| users.get(&name)) else { return };
        for gateway in read::chosen(&pod, default.as_ref()).into_iter().filter(|gateway| admitting.contains(gateway)) {
            *counts.entry(gateway).or_default() += 1;
        }
    })
    .await?;
    Ok(counts)
}
