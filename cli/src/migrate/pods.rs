//! What a migration means for the users' running pods.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use itertools::Itertools;
use k8s_openapi::api::{
    core::v1::{Namespace, Pod},
    networking::v1::{NetworkPolicy, NetworkPolicyEgressRule},
};
use kube::{
    Api, Client, ResourceExt,
    api::ListParams,
    core::{PartialObjectMeta, SelectorExt},
};
use mooring_crds::{GatewayRef, choice::NamespaceDefault, names::GATEWAY_ANNOTATION, path};

use super::{
    Goal,
    facts::{ENDPOINTS, Facts, all_of, resource},
    some,
};
use crate::read;

/// A pod that uses gateways.
struct User {
    pod: PartialObjectMeta<Pod>,
    gateways: Vec<GatewayRef>,
}

#[derive(Default)]
pub struct Pods {
    pub warnings: Vec<String>,
    pub objections: Vec<String>,
}

impl Pods {
    pub async fn read(client: &Client, facts: &Facts, goal: Goal) -> Result<Self> {
        Ok(match goal {
            Goal::Switch => {
                let policies = Api::<NetworkPolicy>::all(client.clone()).list(&ListParams::default()).await?.items;
                Self { warnings: restricted(facts, &users(client).await?, &policies), objections: Vec::new() }
            }
            Goal::Finish => Self::default(),
            Goal::Undo => {
                let endpoints = all_of(client, &resource(ENDPOINTS)).await?;
                let owners = endpoints.iter().flat_map(|endpoint| endpoint.owner_references());
                stranded(&users(client).await?, &owners.map(|pod| &pod.uid).collect())
            }
        })
    }
}

async fn users(client: &Client) -> Result<Vec<User>> {
    let namespaces = Api::<Namespace>::all(client.clone()).list_metadata(&ListParams::default()).await?;
    let defaults: BTreeMap<_, _> = namespaces
        .iter()
        .filter_map(|each| Some((each.name_any(), NamespaceDefault::of(each.annotations())?)))
        .collect();
    let mut users = Vec::new();
    let each = |pod: PartialObjectMeta<Pod>| {
        let gateways = read::chosen(&pod, pod.metadata.namespace.as_ref().and_then(|name| defaults.get(name)));
        users.extend((!gateways.is_empty()).then_some(User { pod, gateways }));
    };
    read::live_pods(Api::all(client.clone()), each).await?;
    Ok(users)
}

/// Upstream's tunnel begins inside the pod, so no policy has applied to this traffic until now.
fn restricted(facts: &Facts, users: &[User], policies: &[NetworkPolicy]) -> Vec<String> {
    let enforcing: BTreeSet<_> =
        facts.gateways.iter().filter(|each| each.spec.enforce_network_policy).map(|each| each.reference()).collect();
    let egress = policies.iter().filter_map(|policy| {
        let (selector, rules) = mooring_crds::policy::egress(policy)?;
        Some((policy.namespace(), (policy.name_any(), selector, rules.iter().any(allows_all))))
    });
    let egress = egress.into_group_map();
    let mut by_policies = BTreeMap::<_, Vec<_>>::new();
    for User { pod, .. } in users.iter().filter(|user| user.gateways.iter().any(|each| enforcing.contains(each))) {
        let nearby = egress.get(&pod.namespace()).into_iter().flatten();
        let selecting: Vec<_> = nearby.filter(|(_, selector, _)| selector.matches(pod.labels())).collect();
        if !selecting.is_empty() && !selecting.iter().any(|(_, _, open)| *open) {
            let names = selecting.iter().map(|(name, ..)| name).join(", ");
            by_policies.entry((pod.namespace(), names)).or_default().push(path(&pod.metadata));
        }
    }
    let warn = |((_, policies), pods): ((_, String), Vec<String>)| {
        format!(
            "NetworkPolicy ({policies}) will now restrict the gateway traffic of {}. Allow their destinations first, or \
             set enforceNetworkPolicy: false on the gateway",
            some(&pods)
        )
    };
    by_policies.into_iter().map(warn).collect()
}

fn allows_all(rule: &NetworkPolicyEgressRule) -> bool {
    let peers = rule.to.as_deref().unwrap_or_default();
    let mut blocks = peers.iter().filter_map(|peer| peer.ip_block.as_ref());
    let everywhere = blocks.any(|block| block.cidr == "0.0.0.0/0" && block.except.iter().flatten().next().is_none());
    (peers.is_empty() || everywhere) && rule.ports.iter().flatten().next().is_none()
}

/// `known` has the UIDs of the pods that upstream set up.
fn stranded(users: &[User], known: &BTreeSet<&String>) -> Pods {
    let is_upstreams_way = |User { pod, gateways }: &&User| {
        let own = pod.annotations().get(GATEWAY_ANNOTATION).zip(pod.namespace());
        own.is_some_and(|(name, namespace)| *gateways == [GatewayRef::new(namespace, name)])
    };
    let (plain, novel): (Vec<_>, Vec<_>) = users.iter().partition(is_upstreams_way);
    let new = plain.into_iter().filter(|user| !user.pod.metadata.uid.as_ref().is_some_and(|uid| known.contains(uid)));
    let say = |users: Vec<&User>, text: &str| {
        let names: Vec<_> = users.iter().map(|user| path(&user.pod.metadata)).collect();
        Vec::from_iter((!names.is_empty()).then(|| format!("{text}: {}", some(&names))))
    };
    Pods {
        warnings: say(
            new.collect(),
            "these pods began under Mooring, and are cut off from their gateway until you replace them",
        ),
        objections: say(
            novel,
            "kube-egress-gateway knows only a pod's own annotation with one name in its namespace, unlike",
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_pod_is_warned_about_only_if_its_gateway_traffic_can_be_refused() {
        let metadata = json!({"name": "a", "namespace": "shop", "labels": {"app": "a"}});
        let users = [User {
            pod: from_value(json!({"metadata": metadata})).unwrap(),
            gateways: vec![GatewayRef::new("shop", "a")],
        }];
        let warns = |enforce: bool, specs: &[Value]| {
            let gateway = json!({"metadata": metadata, "spec": {"enforceNetworkPolicy": enforce}});
            let facts = Facts { gateways: vec![from_value(gateway).unwrap()], ..Facts::default() };
            let policies = specs.iter().map(|spec| from_value(json!({"metadata": metadata, "spec": spec})).unwrap());
            !restricted(&facts, &users, &policies.collect::<Vec<_>>()).is_empty()
        };
        let egress = |rules: Value| json!({"policyTypes": ["Egress"], "egress": rules});
        let block = |except: Value| egress(json!([{"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": except}}]}]));
        let denying = [egress(json!([]))];
        assert!(warns(true, &denying) && !warns(false, &denying));
        assert!(
            warns(true, &[block(json!(["10.0.0.0/8"]))]) && warns(true, &[egress(json!([{"ports": [{"port": 53}]}]))])
        );
        assert!(!warns(true, &[egress(json!([])), egress(json!([{}]))]) && !warns(true, &[block(json!([]))]));
        assert!(!warns(true, &[json!({"policyTypes": ["Ingress"]})]));
        assert!(!warns(true, &[json!({"policyTypes": ["Egress"], "podSelector": {"matchLabels": {"app": "b"}}})]));
    }
}
