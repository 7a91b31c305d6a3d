//! `kubectl mooring addresses`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use itertools::Itertools;
use kube::Client;
use mooring_crds::{GatewayRef, cluster::RetainedPrefix};
use serde::Serialize;

use crate::{
    cluster::explain,
    exit,
    output::{self, Cell, Export},
    parse::{self, Named},
    read,
};

/// Which gateways, and how.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Only these, as NAME or NAMESPACE/NAME
    #[arg(value_name = "GATEWAY", value_parser = parse::named)]
    gateways: Vec<Named>,
    /// The format
    #[arg(short, long, ignore_case = true)]
    output: Option<Export>,
}

#[derive(Serialize)]
struct Addresses {
    gateways: Vec<Published>,
    retained: Vec<RetainedPrefix>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Published {
    gateway: GatewayRef,
    addresses: Vec<String>,
    public: bool,
    /// Whether the addresses outlast the replacement of a node.
    stable: bool,
    prefix_id: Option<String>,
}

/// Its answer is whether the list is whole, which it is not while a gateway has yet to get its addresses.
pub async fn run(client: &Client, everywhere: bool, options: &Options) -> Result<ExitCode> {
    let retained = async {
        let wanted = options.gateways.is_empty() && options.output != Some(Export::Terraform);
        if wanted { retained(client, everywhere).await } else { Vec::new() }
    };
    let (gateways, retained) = tokio::join!(read::gateways(client, everywhere, &options.gateways), retained);
    let gateways = gateways?.into_iter().filter(|gateway| gateway.metadata.deletion_timestamp.is_none());
    let gateways = gateways.map(|gateway| {
        let status = gateway.status.as_ref();
        Published {
            gateway: gateway.reference(),
            addresses: gateway.published().map(Into::into).collect(),
            public: gateway.spec.provision_public_ips,
            stable: status.and_then(|status| status.private_addresses_stable) != Some(false),
            prefix_id: status.and_then(|status| Some(status.prefix.as_ref()?.id.clone())),
        }
    });
    let all = Addresses { gateways: gateways.collect(), retained };
    let pending = all.gateways.iter().filter(|each| each.addresses.is_empty()).map(|each| &each.gateway).join(", ");
    let flat = || {
        // A short list would be applied to an allow-list as if it were whole.
        ensure!(pending.is_empty(), "there are no addresses yet for {pending}");
        let cidr = |address: &String| if address.contains('/') { address.clone() } else { format!("{address}/32") };
        Ok(all
            .gateways
            .iter()
            .map(|each| (each.gateway.to_string(), each.addresses.iter().map(cidr).join(",")))
            .collect())
    };
    output::export(options.output, &all, flat, |wide| {
        if all.gateways.is_empty() {
            read::none_found(client, everywhere);
        }
        all.text(wide)
    })?;
    Ok(exit::answer(pending.is_empty()))
}

/// Someone who may see only a namespace's gateways still gets those.
async fn retained(client: &Client, everywhere: bool) -> Vec<RetainedPrefix> {
    match read::required_overview(client).await {
        Ok((_, mut overview)) => {
            if let Some(problem) = overview.problems.first() {
                eprintln!("warning: the retained prefixes may be out of date: {}", output::plain(&problem.message));
            }
            overview
                .retained_prefixes
                .retain(|each| everywhere || each.gateway.namespace == client.default_namespace());
            overview.retained_prefixes
        }
        Err(error) => {
            eprintln!("warning: cannot list the retained prefixes: {}", output::plain(&explain(&error)));
            Vec::new()
        }
    }
}

impl Addresses {
    fn text(&self, wide: bool) -> String {
        let published = self.gateways.iter().map(|each| {
            let kind = match (each.public, each.stable) {
                (true, _) => "public",
                (false, true) => "private",
                (false, false) => "private, changing with its nodes",
            };
            [(&each.gateway).into(), Cell::list(&each.addresses), kind.into(), Cell::list(&each.prefix_id)]
        });
        let retained = self
            .retained
            .iter()
            .map(|each| [each.range.into(), (&each.gateway).into(), Cell::list(&each.used_by), (&each.id).into()]);
        output::sections([
            output::table([("GATEWAY", true), ("ADDRESSES", true), ("KIND", true), ("ID", wide)], published),
            output::table([("RETAINED", true), ("MADE FOR", true), ("USED BY", true), ("ID", wide)], retained),
        ])
    }
}
