//! `kubectl mooring pools`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use itertools::Itertools;
use kube::Client;
use mooring_crds::{cluster::NodePool, gateway::PoolKind};
use serde::Serialize;

use crate::{
    output::{self, Cell, Export},
    read,
};

/// Which pools, and how.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Only these, by their own or their scale sets' names
    #[arg(value_name = "POOL")]
    pools: Vec<String>,
    /// The format
    #[arg(short, long, ignore_case = true)]
    output: Option<Export>,
}

#[derive(Serialize)]
struct Pools {
    pools: Vec<Pool>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Pool {
    name: String,
    /// A pool of virtual machines has none.
    scale_set: Option<String>,
    resource_group: String,
    id: String,
    nodes: u32,
    gateway_nodes: u32,
    gateways: u32,
}

impl From<NodePool> for Pool {
    fn from(NodePool { name, azure, nodes, gateway_nodes, gateways }: NodePool) -> Self {
        let scale_set = (azure.kind == PoolKind::ScaleSet).then_some(azure.name);
        Self { name, scale_set, resource_group: azure.resource_group, id: azure.id, nodes, gateway_nodes, gateways }
    }
}

impl Pool {
    fn is(&self, name: &str) -> bool {
        self.scale_set.iter().chain([&self.name]).any(|own| own.eq_ignore_ascii_case(name.trim()))
    }
}

pub async fn run(client: &Client, options: &Options) -> Result<()> {
    let (_, overview) = read::required_overview(client).await?;
    let mut pools: Vec<Pool> = overview.pools.into_iter().map(Into::into).collect();
    for name in &options.pools {
        let known = || pools.iter().map(|pool| &pool.name).join(", ");
        ensure!(pools.iter().any(|pool| pool.is(name)), "there is no pool {name:?}; those that exist: {}", known());
    }
    pools.retain(|pool| options.pools.is_empty() || options.pools.iter().any(|name| pool.is(name)));
    let all = Pools { pools };
    output::export(options.output, &all, || all.flat(), |wide| all.text(wide))
}

impl Pools {
    fn flat(&self) -> Result<BTreeMap<String, String>> {
        let mut flat = BTreeMap::new();
        for Pool { name, scale_set, resource_group, id, .. } in &self.pools {
            let scale_set = scale_set.clone().unwrap_or_default();
            for (field, value) in [("scaleSet", &scale_set), ("resourceGroup", resource_group), ("id", id)] {
                let first = flat.insert(format!("{name}.{field}"), value.clone()).is_none();
                ensure!(first, "two pools are called {name}; name the one that you mean by its scale set");
            }
        }
        Ok(flat)
    }

    fn text(&self, wide: bool) -> String {
        let headings = ["NAME", "SCALE SET", "RESOURCE GROUP", "NODES", "GATEWAY NODES", "GATEWAYS", "ID"];
        let rows = self.pools.iter().map(|pool| {
            [
                (&pool.name).into(),
                Cell::list(&pool.scale_set),
                (&pool.resource_group).into(),
                pool.nodes.into(),
                pool.gateway_nodes.into(),
                pool.gateways.into(),
                (&pool.id).into(),
            ]
        });
        output::table(headings.map(|heading| (heading, wide || heading != "ID")), rows)
    }
}
