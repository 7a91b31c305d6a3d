//! `kubectl mooring drain`.

mod progress;

use std::{fmt, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use mooring_crds::{
    EgressNode, GatewayRef,
    names::{DRAIN_ANNOTATION, GATEWAY_ROLE_LABEL},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use self::progress::{Progress, stranded};
use crate::cluster::explain;

const POLL: Duration = Duration::from_millis(500);
/// Workers hear of a drain when the gateway node does, so its first count may miss their last flows.
const QUIET_POLLS: u32 = 4;

/// What to drain, and how.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The gateway node, as NAME or node/NAME
    #[arg(value_parser = node_name)]
    node: String,
    /// How long to wait, such as 90s or 1h30m; 0 waits without limit
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
    /// Go on even if no other node serves one of its gateways
    #[arg(long)]
    force: bool,
    /// Let the node take new flows again
    #[arg(long, conflicts_with_all = ["timeout", "force"])]
    undo: bool,
}

/// Why a node is not drained, where a script may want to tell.
#[derive(Debug)]
pub enum Unfinished {
    /// No other node serves these gateways.
    LastNode(Vec<GatewayRef>),
    /// The time ran out in this state.
    TimedOut(String),
}

impl Unfinished {
    /// The process's exit code.
    pub fn exit_code(&self) -> ExitCode {
        match self {
            Self::LastNode(_) => 3.into(),
            Self::TimedOut(_) => 4.into(),
        }
    }
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::LastNode(gateways) => write!(
                f,
                "it is the last node that serves {}, so it would keep getting new flows. Add a node or undo another's \
                 drain, or pass --force",
                gateways.iter().join(", ")
            ),
            Self::TimedOut(state) => write!(f, "timed out: {state}"),
        }
    }
}

impl std::error::Error for Unfinished {}

struct Drain<'a> {
    options: &'a Options,
    nodes: Api<Node>,
    egress_nodes: Api<EgressNode>,
}

/// Drains a node, or undoes that.
pub async fn run(client: Client, options: &Options) -> Result<()> {
    let drain = Drain { options, nodes: Api::all(client.clone()), egress_nodes: Api::all(client) };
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
        let all = match self.egress_nodes.list(&ListParams::default().labels(GATEWAY_ROLE_LABEL)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => bail!("Mooring is not installed in this cluster"),
            listed => listed?.items,
        };
        ensure!(!all.is_empty(), "it is not a gateway node, and the cluster has none");
        let own = all.iter().find(|node| node.name_any() == self.options.node).with_context(|| {
            format!("it is not a gateway node; those are {}", all.iter().map(EgressNode::name_any).join(", "))
        })?;
        let mut others = Vec::new();
        for other in all.iter().filter(|node| node.name_any() != self.options.node) {
            // A dead node's last report stays as it was.
            if self.nodes.get_opt(&other.name_any()).await?.is_some_and(is_ready) {
                others.push(other);
            }
        }
        let stranded = stranded(own, &others);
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
                    eprintln!("{}: {state}", self.options.node);
                    shown = state;
                }
                sleep(POLL).await;
            }
            Ok(())
        };
        let limit = if self.options.timeout.is_zero() { Duration::MAX } else { self.options.timeout };
        timeout(limit, follow).await.map_err(|_| Unfinished::TimedOut(shown))?
    }
}

fn is_ready(node: Node) -> bool {
    let mut conditions = node.status.and_then(|status| status.conditions).into_iter().flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// The name goes into a URL's path, so it may hold only what a node's name can.
fn node_name(text: &str) -> Result<String> {
    let text = text.trim().to_lowercase();
    let name = text.strip_prefix("node/").unwrap_or(&text);
    let plain = name.chars().all(|each| each.is_ascii_alphanumeric() || "-.".contains(each));
    ensure!(plain && name.starts_with(char::is_alphanumeric), "a node's name has letters, digits, '-' and '.'");
    Ok(name.into())
}

fn duration(text: &str) -> Result<Duration> {
    let text = text.trim().to_lowercase();
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| signed.try_into().ok());
    parsed.or((text == "0").then_some(Duration::ZERO)).context("give a duration with its unit, such as 90s or 1h30m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_taken_as_people_type_them_and_never_as_paths() {
        for text in ["gateway-0", " Gateway-0\r", "node/gateway-0"] {
            assert_eq!(node_name(text).unwrap(), "gateway-0");
        }
        for text in ["", "..", "node/", "a/status", "a?watch", "a b"] {
            assert!(node_name(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn durations_need_a_unit_unless_they_are_zero() {
        for (text, seconds) in [("0", 0), ("0s", 0), (" 90S ", 90), ("1h30m", 5400)] {
            assert_eq!(duration(text).unwrap().as_secs(), seconds);
        }
        for text in ["", "30", "-1s", "soon"] {
            assert!(duration(text).is_err(), "{text:?}");
        }
    }
}
