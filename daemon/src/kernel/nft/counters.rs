//! Reads the counters on a set's elements.

use std::collections::HashMap;

use anyhow::{Context, Result};
use mooring_netns::Netns;
use nftables::{
    expr::{Elem, Expression, NamedExpression},
    helper::{DEFAULT_NFT, get_current_ruleset_with_args},
    schema::{NfListObject, NfObject},
    stmt::Counter,
};

use super::NAME;

/// What has matched one element.
#[derive(Clone, Copy, Debug)]
pub struct Count {
    pub packets: u64,
    pub bytes: u64,
}

/// The counts in a set of the IPv4 table, by element: an address or a number, in its usual spelling.
pub fn counts(netns: &Netns, set: &str) -> Result<HashMap<String, Count>> {
    let listed = netns.enter(|| get_current_ruleset_with_args(DEFAULT_NFT, ["-n", "list", "set", "ip", NAME, set]))?;
    let listed = listed.with_context(|| format!("cannot list the set {set}"))?;
    let elements = listed.objects.iter().filter_map(|object| match object {
        NfObject::ListObject(NfListObject::Set(set)) => set.elem.as_deref(),
        _ => None,
    });
    Ok(elements.flatten().filter_map(count).collect())
}

fn count(element: &Expression) -> Option<(String, Count)> {
    let Expression::Named(NamedExpression::Elem(Elem { val, counter, .. })) = element else { return None };
    let Some(Counter::Anonymous(Some(counter))) = counter else { return None };
    let key = match &**val {
        Expression::String(text) => text.to_string(),
        Expression::Number(number) => number.to_string(),
        _ => return None,
    };
    Some((key, Count { packets: counter.packets? as u64, bytes: counter.bytes? as u64 }))
}
