//! Which namespaces may use a gateway.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules;
use crate::GatewayRef;

/// A choice of namespaces, shaped as in the Gateway API.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rules::allowed_namespaces()))]
pub struct AllowedNamespaces {
    /// Same: only the gateway's own namespace. Selector: also those that the selector matches. All: every namespace.
    #[serde(default)]
    pub from: FromNamespaces,
    /// Selects namespaces by their labels. It counts only under from: Selector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::selector")]
    pub selector: Option<LabelSelector>,
}

/// How the namespaces are chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FromNamespaces {
    /// Only the gateway's own.
    #[default]
    Same,
    /// Also those that the selector matches.
    Selector,
    /// Every namespace.
    All,
}

/// [`AllowedNamespaces`], ready to be asked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Consent(Option<Selector>);

impl From<&AllowedNamespaces> for Consent {
    fn from(allowed: &AllowedNamespaces) -> Self {
        Self(match allowed.from {
            FromNamespaces::Same => None,
            FromNamespaces::Selector => allowed.selector.clone().and_then(|selector| selector.try_into().ok()),
            FromNamespaces::All => Some(Selector::default()),
        })
    }
}

impl Consent {
    /// Whether pods in `namespace` may use `gateway`, whose consent this is. A namespace whose `labels` are unknown
    /// matches no selector, not even one that asks for a label's absence.
    pub fn admits(&self, gateway: &GatewayRef, namespace: &str, labels: Option<&BTreeMap<String, String>>) -> bool {
        gateway.namespace == namespace
            || self.0.as_ref().zip(labels).is_some_and(|(others, labels)| others.matches(labels))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_its_own_namespace_may_use_a_gateway_until_the_owner_says_otherwise() {
        let (paying, unlabelled) = (BTreeMap::from([("pays".into(), "yes".into())]), BTreeMap::new());
        let selector = json!({"matchLabels": {"pays": "yes"}});
        let absent = json!({"matchExpressions": [{"key": "pays", "operator": "DoesNotExist"}]});
        for (allowed, expected) in [
            (json!({}), [true, false, false, false]),
            (json!({"from": "Same", "selector": selector}), [true, false, false, false]),
            (json!({"from": "Selector"}), [true, false, false, false]),
            (json!({"from": "Selector", "selector": selector}), [true, true, false, false]),
            (json!({"from": "Selector", "selector": absent}), [true, false, true, false]),
            (json!({"from": "All"}), [true, true, true, false]),
        ] {
            let consent = Consent::from(&serde_json::from_value::<AllowedNamespaces>(allowed.clone()).unwrap());
            let askers = [("egress", None), ("shop", Some(&paying)), ("shop", Some(&unlabelled)), ("shop", None)];
            let admitted =
                askers.map(|(name, labels)| consent.admits(&GatewayRef::new("egress", "shared"), name, labels));
            assert_eq!(admitted, expected, "{allowed}");
        }
    }
}
