//! Reads the pool's virtual network: its ranges, and whatever would replace a public address on the way out.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::{IpNet, Ipv4Net};
use serde_json::Value;

use crate::{
    azure::{Azure, ResourceId},
    pool::document::{items, malformed, parsed, reference},
    problem::{Problem, Reason},
};

/// The network around a pool.
#[derive(Clone, Debug, Default)]
pub struct Network {
    /// The range of every subnet in the pool's virtual network, if it could be read.
    pub ranges: Option<Vec<IpNet>>,
    /// The pool's subnets that override public addresses, with [`Reason::EgressOverridden`], or could not be read.
    pub trouble: BTreeMap<ResourceId, Problem>,
}

pub async fn read(azure: &Azure, used: BTreeSet<ResourceId>) -> Network {
    let mut network = Network::default();
    for collection in used.iter().map(ResourceId::collection).collect::<BTreeSet<_>>() {
        let listed = azure.list(&collection).await.map(Option::unwrap_or_default);
        if let Ok(subnets) = &listed {
            network.ranges.get_or_insert_default().extend(subnets.iter().flat_map(ranges));
        }
        for id in used.iter().filter(|id| id.is_within(&collection)) {
            let checked = async { check(azure, id, listed.as_ref().map_err(Clone::clone)?).await };
            network.trouble.extend(checked.await.err().map(|problem| (id.clone(), problem)));
        }
    }
    network
}

fn ranges(subnet: &Value) -> impl Iterator<Item = IpNet> {
    let properties = &subnet["properties"];
    items(&properties["addressPrefixes"]).iter().chain([&properties["addressPrefix"]]).filter_map(parsed)
}

async fn check(azure: &Azure, id: &ResourceId, subnets: &[Value]) -> Result<(), Problem> {
    let subnet = subnets.iter().find(|subnet| reference(subnet).as_ref() == Some(id));
    let properties = &subnet.ok_or_else(|| malformed(id.collection(), id.name()))?["properties"];
    let overridden = |by: String, remedy: &str| {
        Err(Reason::EgressOverridden.because(format!(
            "{by} would replace the public addresses in the subnet {id}, so nothing is sent. Move the pool to another \
             subnet, {remedy}, or use a private gateway"
        )))
    };
    if let Some(gateway) = reference(&properties["natGateway"]) {
        return overridden(format!("the NAT gateway {}", gateway.name()), "detach the NAT gateway");
    }
    let Some(table) = reference(&properties["routeTable"]) else { return Ok(()) };
    let document = azure.get(&table).await?.ok_or_else(|| malformed(id, "route table"))?;
    for route in items(&document["properties"]["routes"]).iter().map(|route| &route["properties"]) {
        // Two halves of the address space are a default route too.
        let range = parsed::<Ipv4Net>(&route["addressPrefix"]).filter(|range| range.prefix_len() <= 1);
        let hop = route["nextHopType"].as_str().unwrap_or_default();
        if let Some(range) = range.filter(|_| !hop.eq_ignore_ascii_case("Internet")) {
            return overridden(
                format!("the route {range} to {hop} in {}", table.name()),
                "give that route the next hop Internet",
            );
        }
    }
    Ok(())
}
