//! Azure resource ids, which come back in any letter case.

use std::{cmp::Ordering, fmt, str::FromStr, sync::Arc};

use serde::Deserialize;

/// The id of a subscription or of anything in it. It keeps its spelling and compares without case.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct ResourceId {
    text: Arc<str>,
    folded: Arc<str>,
}

/// Text that is no resource id.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an Azure resource id such as /subscriptions/ID/resourceGroups/GROUP")]
pub struct BadId(String);

impl ResourceId {
    fn new(text: &str) -> Self {
        Self { text: text.into(), folded: text.to_lowercase().into() }
    }

    /// The id of a resource group, from names that someone typed.
    pub fn of_group(subscription: &str, group: &str) -> Result<Self, BadId> {
        let text = format!("/subscriptions/{subscription}/resourceGroups/{group}");
        text.parse().ok().filter(|id: &Self| id.segments().count() == 4).ok_or(BadId(text))
    }

    /// The id or collection at `path` below this one.
    pub fn child(&self, path: &str) -> Self {
        Self::new(&format!("{self}/{path}"))
    }

    /// The parts between the slashes.
    pub fn segments(&self) -> impl Iterator<Item = &str> {
        self.text.split('/').skip(1)
    }

    /// The last segment.
    pub fn name(&self) -> &str {
        self.segments().last().unwrap_or_default()
    }

    /// The subscription's id.
    pub fn subscription(&self) -> &str {
        self.segments().nth(1).unwrap_or_default()
    }

    /// The resource group that this is in.
    pub fn group(&self) -> Self {
        self.first(4)
    }

    /// The collection that lists this resource.
    pub fn collection(&self) -> Self {
        self.first(self.segments().count() - 1)
    }

    /// This resource or its ancestor of the type `kind`, such as `virtualMachineScaleSets`.
    pub fn ancestor(&self, kind: &str) -> Option<Self> {
        let at = self.segments().step_by(2).position(|segment| segment.eq_ignore_ascii_case(kind))?;
        Some(self.first(2 * at + 2))
    }

    /// Whether this is `scope` or lies below it.
    pub fn is_within(&self, scope: &Self) -> bool {
        self.folded.strip_prefix(&*scope.folded).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// The id in lower case.
    pub fn folded(&self) -> &str {
        &self.folded
    }

    fn first(&self, segments: usize) -> Self {
        Self::new(&self.segments().take(segments).flat_map(|segment| ["/", segment]).collect::<String>())
    }
}

impl FromStr for ResourceId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let id = Self::new(text.trim().trim_end_matches('/'));
        // A dot segment would address another resource than the one that was checked.
        let plain = id.segments().all(|segment| !matches!(segment, "" | "." | ".."));
        let whole = id.folded.starts_with("/subscriptions/") && id.segments().count().is_multiple_of(2);
        if plain && whole { Ok(id) } else { Err(BadId(text.into())) }
    }
}

impl TryFrom<String> for ResourceId {
    type Error = BadId;

    fn try_from(text: String) -> Result<Self, BadId> {
        text.parse()
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}

impl PartialEq for ResourceId {
    fn eq(&self, other: &Self) -> bool {
        self.folded == other.folded
    }
}

impl Eq for ResourceId {}

impl Ord for ResourceId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.folded.cmp(&other.folded)
    }
}

impl PartialOrd for ResourceId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SET: &str = "/subscriptions/s/resourceGroups/MC_a/providers/Microsoft.Compute/virtualMachineScaleSets/gw";

    #[test]
    fn ids_compare_without_case_and_keep_their_spelling() {
        let instance: ResourceId = format!(" {SET}/virtualMachines/3/\r\n").parse().unwrap();
        let set = instance.ancestor("virtualmachinescalesets").unwrap();
        assert_eq!(set, SET.to_uppercase().parse().unwrap());
        assert_eq!((set.to_string().as_str(), set.group().name()), (SET, "MC_a"));
    }

    #[test]
    fn a_longer_name_is_not_within_a_shorter_one() {
        let id: ResourceId = SET.parse().unwrap();
        assert!(id.is_within(&ResourceId::of_group("S", "mc_A").unwrap()));
        assert!(!id.is_within(&ResourceId::of_group("s", "MC_").unwrap()));
    }

    #[test]
    fn text_that_would_address_something_else_is_refused() {
        for text in ["", "gw", "/subscriptions", "/subscriptions/s/resourceGroups/..", "/subscriptions//a/b"] {
            assert!(text.parse::<ResourceId>().is_err(), "{text}");
        }
        assert!(ResourceId::of_group("s", "a/providers/b").is_err());
    }
}
