//! Which gateways a pod uses, by its own annotation and its namespace's.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::{
    BadReference, GatewayRef,
    names::{ENFORCE_ANNOTATION, GATEWAY_ANNOTATION},
};

/// The most gateways that one pod may use.
pub const MAX_PER_POD: usize = 8;

/// The value that opts out.
const NONE: &str = "none";

/// The gateways of one pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    /// In order of name, each once. A plain pod has none.
    pub gateways: Vec<GatewayRef>,
    /// Whether they are its namespace's default.
    pub defaulted: bool,
}

/// An annotation that makes no choice.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {}'s annotation {GATEWAY_ANNOTATION} is wrong: {fault}", if *.defaulted { "namespace" } else { "pod" })]
pub struct BadChoice {
    /// Whether it is the namespace's.
    pub defaulted: bool,
    fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Name(#[from] BadReference),
    #[error("it has an empty entry; to use no gateway, write {NONE}")]
    Empty,
    #[error("it lists {NONE} beside other entries")]
    Mixed,
    #[error("it has more than {MAX_PER_POD} entries")]
    TooMany,
}

impl Choice {
    /// For a pod in `namespace` whose own annotation has the value `own`.
    pub fn read(namespace: &str, own: Option<&str>, default: Option<&NamespaceDefault>) -> Result<Self, BadChoice> {
        let default = default.filter(|default| default.enforced || own.is_none());
        let (value, defaulted) = (default.map(|default| &*default.value).or(own), default.is_some());
        let gateways = value.map_or(Ok(Vec::new()), |value| list(namespace, value));
        Ok(Self { gateways: gateways.map_err(|fault| BadChoice { defaulted, fault })?, defaulted })
    }
}

fn is_none(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case(NONE)
}

fn list(namespace: &str, value: &str) -> Result<Vec<GatewayRef>, Fault> {
    if is_none(value) {
        return Ok(Vec::new());
    }
    let entries = value.split(',').enumerate().map(|(index, entry)| match entry.trim() {
        // It is what a template with a missing variable leaves behind, and another gateway would get that traffic.
        "" => Err(Fault::Empty),
        entry if is_none(entry) => Err(Fault::Mixed),
        _ if index == MAX_PER_POD => Err(Fault::TooMany),
        entry => Ok(GatewayRef::typed_in(namespace, entry)?),
    });
    let mut gateways = entries.collect::<Result<Vec<_>, _>>()?;
    gateways.sort();
    gateways.dedup();
    Ok(gateways)
}

/// What a Namespace says for its pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamespaceDefault {
    /// The annotation, which may be wrong.
    pub value: String,
    /// Whether it holds whatever a pod says.
    pub enforced: bool,
}

impl NamespaceDefault {
    /// The default of a Namespace with these annotations, if it has one.
    pub fn of(annotations: &BTreeMap<String, String>) -> Option<Self> {
        let value = annotations.get(GATEWAY_ANNOTATION).filter(|value| !is_none(value))?.trim().into();
        let enforced =
            annotations.get(ENFORCE_ANNOTATION).is_some_and(|value| !value.trim().eq_ignore_ascii_case("false"));
        Some(Self { value, enforced })
    }

    /// The value of [`DEFAULT_STATUS_ANNOTATION`](crate::names::DEFAULT_STATUS_ANNOTATION) once every node has this
    /// default. It repeats the default, so that a script cannot take an earlier one's status for it.
    pub fn applied(&self) -> String {
        format!("{}: {}", if self.enforced { "enforced" } else { "applied" }, self.value)
    }

    /// Stands for all of a cluster's defaults, which come in order of their namespaces' names.
    pub fn digest<'a>(defaults: impl Iterator<Item = (&'a String, &'a Self)>) -> String {
        let text: String =
            defaults.map(|(namespace, default)| format!("{namespace} {:?}\n", default.applied())).collect();
        let digest = Sha256::digest(&text);
        digest.iter().take(if text.is_empty() { 0 } else { 8 }).map(|byte| format!("{byte:02x}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(own: Option<&str>, annotations: &[(&str, &str)]) -> Result<String, BadChoice> {
        let default =
            NamespaceDefault::of(&annotations.iter().map(|&(name, value)| (name.into(), value.into())).collect());
        let gateways = Choice::read("shop", own, default.as_ref())?.gateways;
        Ok(gateways.iter().map(GatewayRef::to_string).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn an_annotation_is_read_as_people_type_it() {
        for value in ["partner,egress/all", " Egress / ALL ,\r\n Partner\r\n", "partner, shop/partner, egress/all"] {
            assert_eq!(chosen(Some(value), &[]).unwrap(), "egress/all shop/partner");
        }
        assert_eq!(chosen(Some(" None\n"), &[]).unwrap(), "");
    }

    #[test]
    fn an_annotation_that_makes_no_choice_says_why() {
        for (value, reason) in [
            (" ", "empty"),
            ("a,", "empty"),
            ("a, none", "beside"),
            ("a b", "not the name"),
            ("/a", "not the name"),
            ("a/b/c", "not the name"),
            ("\u{1b}[2J", "not the name"),
            (&"a".repeat(254), "not the name"),
            ("a,b,c,d,e,f,g,h,i", "more than 8"),
        ] {
            let error = chosen(Some(value), &[]).unwrap_err().to_string();
            assert!(error.contains(reason) && !error.contains(char::is_control), "{error}");
        }
    }

    #[test]
    fn a_pod_overrides_its_namespace_unless_that_is_forbidden() {
        let pods = |namespace: &[_]| [None, Some("own"), Some("none")].map(|own| chosen(own, namespace).unwrap());
        let default = (GATEWAY_ANNOTATION, "usual");
        assert_eq!(pods(&[default]), ["shop/usual", "shop/own", ""]);
        assert_eq!(pods(&[default, (ENFORCE_ANNOTATION, " False")]), ["shop/usual", "shop/own", ""]);
        assert_eq!(pods(&[default, (ENFORCE_ANNOTATION, "true")]), ["shop/usual"; 3]);
        assert_eq!(pods(&[(GATEWAY_ANNOTATION, "none"), (ENFORCE_ANNOTATION, "true")]), ["", "shop/own", ""]);
        assert!(chosen(None, &[(GATEWAY_ANNOTATION, "")]).unwrap_err().to_string().contains("namespace's"));
    }
}
