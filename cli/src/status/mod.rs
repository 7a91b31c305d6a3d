//! `kubectl mooring status`.

mod pods;

use std::{collections::BTreeMap, net::Ipv4Addr, process::ExitCode};

use anyhow::Result;
use kube::Client;
use mooring_crds::{GatewayRef, StaticGatewayConfiguration, cluster::Trouble, standing::Duty};
use serde::Serialize;

use crate::{
    cluster::explain,
    exit,
    output::{self, BAD, Cell, DOUBTFUL, Format, GOOD},
    parse::{self, Named},
    read::{self, GatewayNode},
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
    output: Option<Format>,
}

#[derive(Serialize)]
struct Status {
    gateways: Vec<Gateway>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Gateway {
    namespace: String,
    name: String,
    ready: bool,
    trouble: Option<Trouble>,
    addresses: Vec<String>,
    spare_addresses: Option<u32>,
    pool: Option<String>,
    /// It is missing if the pods may not be listed.
    pods: Option<u64>,
    nodes: Vec<Post>,
}

/// One node of one gateway.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Post {
    name: String,
    state: Duty,
    private_ip: Ipv4Addr,
    public_ip: Option<Ipv4Addr>,
}

/// Its answer is whether every gateway is ready.
pub async fn run(client: &Client, everywhere: bool, options: &Options) -> Result<ExitCode> {
    let gateways = async {
        let gateways = read::gateways(client, everywhere, &options.gateways).await?;
        let pods = pods::count(client, &gateways).await;
        let pods = pods.map_err(|error| eprintln!("warning: cannot count pods: {}", output::plain(&explain(&error))));
        Ok((gateways, pods.ok()))
    };
    let ((gateways, pods), nodes) = tokio::try_join!(gateways, read::gateway_nodes(client))?;
    let mut posts = posts(&nodes);
    let described = gateways.iter().map(|gateway| {
        let reference = gateway.reference();
        let pods = pods.as_ref().map(|pods| pods.get(&reference).copied().unwrap_or_default());
        Gateway::new(gateway, posts.remove(&reference).unwrap_or_default(), pods)
    });
    let status = Status { gateways: described.collect() };
    output::show(options.output, &status, |wide| {
        if status.gateways.is_empty() {
            read::none_found(client, everywhere);
        }
        let elsewhere = status.gateways.iter().any(|gateway| gateway.namespace != client.default_namespace());
        status.text(everywhere || elsewhere, wide)
    })?;
    Ok(exit::answer(status.gateways.iter().all(|gateway| gateway.ready)))
}

fn posts(nodes: &[GatewayNode]) -> BTreeMap<&GatewayRef, Vec<Post>> {
    let mut posts = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        for (address, state) in node.egress.duties(node.is_ready()) {
            let (private_ip, public_ip) = (address.private_ip, address.public_ip);
            posts.entry(&address.gateway).or_default().push(Post {
                name: node.name.clone(),
                state,
                private_ip,
                public_ip,
            });
        }
    }
    posts
}

impl Gateway {
    fn new(gateway: &StaticGatewayConfiguration, nodes: Vec<Post>, pods: Option<u64>) -> Self {
        let GatewayRef { namespace, name } = gateway.reference();
        // The conditions are the controller's last word, which may be old.
        let ready = gateway.is_ready() && nodes.iter().any(|node| node.state != Duty::Down);
        let unexplained = |reason: &str, message: &str| Trouble { reason: reason.into(), message: message.into() };
        let trouble = match gateway.trouble() {
            Some(condition) => Some(Trouble { reason: condition.reason.clone(), message: condition.message.clone() }),
            None if gateway.status.is_none() => Some(unexplained("Pending", "the controller has not looked at it yet")),
            None => (!ready).then(|| unexplained("NoNode", "none of its nodes is up; is the controller running?")),
        };
        Self {
            namespace,
            name,
            ready,
            trouble,
            addresses: gateway.published().map(Into::into).collect(),
            spare_addresses: gateway.spare_addresses(),
            pool: gateway.status.as_ref().and_then(|status| Some(status.pool.as_ref()?.name.clone())),
            pods,
            nodes,
        }
    }

    fn row(&self) -> [Cell; 8] {
        let healthy = self.nodes.iter().filter(|node| node.state == Duty::Healthy).count();
        let status = match &self.trouble {
            None => Cell::styled(GOOD, "Ready"),
            Some(trouble) if self.ready => Cell::styled(DOUBTFUL, format!("Ready,{}", trouble.reason)),
            Some(trouble) => Cell::styled(BAD, &trouble.reason),
        };
        [
            (&self.namespace).into(),
            (&self.name).into(),
            status,
            Cell::list(&self.addresses),
            format!("{healthy}/{}", self.nodes.len()).into(),
            self.pods.map_or("<unknown>".into(), Into::into),
            Cell::list(self.spare_addresses),
            Cell::list(&self.pool),
        ]
    }
}

impl Status {
    fn text(&self, namespaces: bool, wide: bool) -> String {
        let headings = [
            ("NAMESPACE", namespaces),
            ("NAME", true),
            ("STATUS", true),
            ("ADDRESSES", true),
            ("NODES", true),
            ("PODS", true),
            ("SPARE", wide),
            ("POOL", wide),
        ];
        let label = |gateway: &Gateway| Cell::from(format!("{}/{}", gateway.namespace, gateway.name));
        let posts = self.gateways.iter().flat_map(|gateway| gateway.nodes.iter().map(move |node| (gateway, node)));
        let posts = posts.filter(|(_, node)| wide || self.gateways.len() == 1 || node.state != Duty::Healthy);
        let posts = posts.map(|(gateway, node)| {
            let style = match node.state {
                Duty::Healthy => GOOD,
                Duty::Draining => DOUBTFUL,
                Duty::Down => BAD,
            };
            let state = Cell::styled(style, node.state.name());
            [label(gateway), (&node.name).into(), state, Cell::list(node.public_ip), node.private_ip.into()]
        });
        let troubles =
            self.gateways.iter().filter_map(|each| Some([label(each), (&each.trouble.as_ref()?.message).into()]));
        output::sections([
            output::table(headings, self.gateways.iter().map(Gateway::row)),
            output::table(["GATEWAY", "NODE", "STATE", "PUBLIC", "PRIVATE"].map(|heading| (heading, true)), posts),
            output::columns(troubles),
        ])
    }
}
