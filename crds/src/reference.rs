//! The name by which pods, grants and addresses refer to a gateway.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Kubernetes' limit for a namespace's name.
const MAX_NAMESPACE: usize = 63;
/// Kubernetes' limit for a custom resource's name.
const MAX_NAME: usize = 253;

/// A gateway's namespace and name, written `NAMESPACE/NAME`.
///
/// It carries no UID: a gateway that is made again under the same name is the same gateway to its pods.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GatewayRef {
    /// The gateway's namespace.
    pub namespace: String,
    /// The gateway's name.
    pub name: String,
}

/// Text that cannot name a gateway.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not the name of a StaticGatewayConfiguration")]
pub struct BadReference(String);

impl GatewayRef {
    /// Refers to an object that the API server has already accepted.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Reads `NAME` or `NAMESPACE/NAME` as someone in `namespace` typed it. Spaces and letter case cannot tell two
    /// objects apart, so they are ignored.
    pub fn typed_in(namespace: &str, text: &str) -> Result<Self, BadReference> {
        let (namespace, name) = text.split_once('/').unwrap_or((namespace, text));
        let clean = format!("{}/{}", namespace.trim(), name.trim()).to_ascii_lowercase();
        clean.parse().map_err(|_| BadReference::of(text))
    }
}

impl BadReference {
    fn of(text: &str) -> Self {
        Self(text.chars().take(MAX_NAME).collect())
    }
}

fn is_name(text: &str, limit: usize) -> bool {
    (1..=limit).contains(&text.len()) && text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}

impl FromStr for GatewayRef {
    type Err = BadReference;

    fn from_str(text: &str) -> Result<Self, BadReference> {
        text.split_once('/')
            .filter(|(namespace, name)| is_name(namespace, MAX_NAMESPACE) && is_name(name, MAX_NAME))
            .map(|(namespace, name)| Self::new(namespace, name))
            .ok_or_else(|| BadReference::of(text))
    }
}

impl fmt::Display for GatewayRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl TryFrom<String> for GatewayRef {
    type Error = BadReference;

    fn try_from(text: String) -> Result<Self, BadReference> {
        text.parse()
    }
}

impl From<GatewayRef> for String {
    fn from(gateway: GatewayRef) -> Self {
        gateway.to_string()
    }
}

impl JsonSchema for GatewayRef {
    fn schema_name() -> Cow<'static, str> {
        "GatewayRef".into()
    }

    // The API server refuses what `from_str` would, so that one bad object cannot break everybody's watch.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "pattern": format!("^[a-z0-9.-]{{1,{MAX_NAMESPACE}}}/[a-z0-9.-]{{1,{MAX_NAME}}}$"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_survives_its_text_form() {
        let gateway = GatewayRef::new("shop", "partner.eu");
        assert_eq!(gateway.to_string().parse(), Ok(gateway));
        assert!("partner".parse::<GatewayRef>().is_err());
    }
}
