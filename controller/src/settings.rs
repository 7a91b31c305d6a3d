//! What the administrator chose when installing the chart.

use ipnet::IpNet;
use mooring_crds::gateway::parse_ranges;
use serde::{Deserialize, Deserializer, de::Error};

use crate::azure::ResourceId;

/// The chart's values that concern the controller. values.yaml documents each.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Settings {
    /// Tells this cluster's prefixes from another's.
    #[serde(deserialize_with = "text")]
    pub cluster_id: Option<String>,
    /// Where prefixes are made unless a gateway says otherwise.
    #[serde(deserialize_with = "text")]
    pub public_ip_prefix_resource_group: Option<String>,
    /// Which prefixes and groups gateways may name; `None` allows any.
    pub allowed_public_ip_prefixes: Option<Vec<Allowance>>,
    /// Ranges that never use a gateway, beside the discovered ones.
    #[serde(deserialize_with = "ranges")]
    pub exception_cidrs: Vec<IpNet>,
    /// The URL against which gateway nodes check their addresses.
    #[serde(deserialize_with = "text")]
    pub echo_url: Option<String>,
}

/// Prefixes that some namespaces may name.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allowance {
    /// A subscription, a resource group or one prefix.
    pub scope: ResourceId,
    /// `None` stands for every namespace.
    pub namespaces: Option<Vec<String>>,
}

impl Settings {
    /// Whether a gateway in `namespace` may name `prefix`.
    pub fn allows(&self, namespace: &str, prefix: &ResourceId) -> bool {
        let covers = |allowance: &Allowance| {
            let listed = |names: &Vec<String>| names.iter().any(|name| name.trim().eq_ignore_ascii_case(namespace));
            prefix.is_within(&allowance.scope) && allowance.namespaces.as_ref().is_none_or(listed)
        };
        self.allowed_public_ip_prefixes.as_ref().is_none_or(|allowances| allowances.iter().any(covers))
    }
}

/// The text without its surrounding spaces, unless nothing is left.
pub fn given(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

fn text<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(input)?.as_deref().and_then(given).map(Into::into))
}

fn ranges<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<IpNet>, D::Error> {
    let entries = Option::<Vec<String>>::deserialize(input)?.unwrap_or_default();
    parse_ranges("gatewayCNIManager.exceptionCidrs", &entries).map_err(D::Error::custom)
}
