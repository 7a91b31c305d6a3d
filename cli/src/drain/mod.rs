//! `kubectl mooring drain`.

mod progress;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use mooring_crds::{EgressNode, names::DRAIN_ANNOTATION};
use serde_json::json;
use tokio::time::{sleep, timeout};

use self::progress::{Progress, stranded};
use crate::{cluster::explain, exit::Unfinished, output::plain, parse, read};

const POLL: Duration = Duration::from_millis(500);
/// Workers hear of a drain when the gateway node does, so its first count may miss their last flows.
const QUIET_POLLS: u32 = 4;

/// What to drain, and how.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The gateway node, as NAME or node/NAME
    #[arg(value_parser = parse::node)]
    node: String,
    /// How long to wait, such as 90s or 1h30m; 0 waits without limit
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = parse::duration)]
    timeout: Duration,
    /// Go on even if no other node serves one of its gateways
    #[arg(long)]
    force: bool,
    /// Let the node take new flows again
    #[arg(long, conflicts_with_all = ["timeout", "force"])]
    undo: bool,
}

struct Drain<'a> {
    options: &'a Options,
    client: Client,
    nodes: Api<Node>,
    egress_nodes: Api<EgressNode>,
}

/// Drains a node, or undoes that.
pub async fn run(client: Client, options: &Options) -> Result<()> {
    let drain = Drain { options, nodes: Api::all(client.clone()), egress_nodes: Api::all(client.clone()), client };
    let name = &options.node;
    let node = drain.nodes.get_opt(name).await.with_context(|| format!("cannot read the node {name}"))?;
    let node = node.with_context(|| format!("there is no node {name}"))?;
    if options.undo {
        drain.annotate(None).await?;
        let cordoned = node.spec.is_some_and(|spec| spec.unschedulable == Some(true));
        let rest = if cordoned { ", but takes no new flows until `kubectl uncordon`" } else { "" };
        println!("{name} is no longer marked as draining{rest}");
        return Ok(());
    }
    drain.check().await.with_context(|| format!("cannot drain {name}"))?;
    drain.annotate(Some("true")).await?;
    // Another node may have gone, or begun to drain, in the meantime.
    let finished = async {
        drain.wait().await?;
        drain.check().await
    };
    finished.await.with_context(|| format!("{name} is not drained, and stays marked until --undo"))?;
    println!("{name} is drained");
    Ok(())
}

impl Drain<'_> {
    /// Checks that this is a gateway node whose flows have somewhere else to go.
    async fn check(&self) -> Result<()> {
        let all = read::gateway_nodes(&self.client).await?;
        ensure!(!all.is_empty(), "it is not a gateway node, and the cluster has none");
        let (own, others): (Vec<_>, Vec<_>) = all.iter().partition(|each| each.name == self.options.node);
        let own = own.first().with_context(|| {
            format!("it is not a gateway node; those are {}", all.iter().map(|each| &each.name).join(", "))
        })?;
        let others: Vec<_> = others.into_iter().filter(|each| each.is_ready()).map(|each| &each.egress).collect();
        let stranded = stranded(&own.egress, &others);
        ensure!(stranded.is_empty() || self.options.force, Unfinished::LastNode(stranded));
        Ok(())
    }

    async fn annotate(&self, value: Option<&str>) -> Result<()> {
        let patch = Patch::Merge(json!({ "metadata": { "annotations": { DRAIN_ANNOTATION: value } } }));
        let patched = self.nodes.patch(&self.options.node, &PatchParams::default(), &patch).await;
        patched.map(drop).with_context(|| format!("cannot annotate {}", self.options.node))
    }

    /// Shows each new state until no flow remains. It outlasts an API server's restart.
    async fn wait(&self) -> Result<()> {
        let (mut shown, mut quiet) = (String::new(), 0);
        let follow = async {
            while quiet < QUIET_POLLS {
                let progress = self.egress_nodes.get(&self.options.node).await.map(|node| Progress::of(&node));
                quiet = if progress.as_ref().is_ok_and(Progress::is_done) { quiet + 1 } else { 0 };
                let state = match progress {
                    Ok(progress) => progress.to_string(),
                    Err(kube::Error::Api(status)) if status.code < 429 => bail!("{}", status.message),
                    Err(error) => format!("cannot read its flows: {}", explain(&error.into())),
                };
                if state != shown {
                    eprintln!("{}: {}", self.options.node, plain(&state));
                    shown = state;
                }
                sleep(POLL).await;
            }
            Ok(())
        };
        timeout(self.options.timeout, follow).await.map_err(|_| Unfinished::TimedOut(shown))?
    }
}
