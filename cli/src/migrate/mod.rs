//! `kubectl mooring migrate`. It keeps no state of its own: each turn reads the cluster, plans, and does the first step
//! that is not done. So it can be interrupted anywhere.

mod change;
mod facts;
mod gitops;
mod objections;
mod pods;
mod steps;
#[cfg(test)]
mod tests;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use kube::Client;
use tokio::time::{Instant, sleep, timeout};

use self::{facts::Facts, pods::Pods, steps::Step};
use crate::{
    ask::confirm,
    exit::{self, Unfinished},
    output::{plain, print, sections},
    parse,
};

const POLL: Duration = Duration::from_millis(300);

/// Which way to go.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Remove what is left of kube-egress-gateway. After this there is no way back
    #[arg(long, conflicts_with = "undo")]
    finish: bool,
    /// Give the gateways back to kube-egress-gateway
    #[arg(long)]
    undo: bool,
    /// Only show the plan
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// How long to wait, such as 90s or 1h30m; 0 waits without limit
    #[arg(long, default_value = "20m", value_name = "DURATION", value_parser = parse::duration)]
    timeout: Duration,
}

/// Where the command is to leave the cluster.
#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Switch,
    Finish,
    Undo,
}

/// Its answer is whether the cluster has got there, or under `--dry-run` whether it could.
pub async fn run(client: &Client, options: &Options) -> Result<ExitCode> {
    let goal = match options {
        Options { finish: true, .. } => Goal::Finish,
        Options { undo: true, .. } => Goal::Undo,
        _ => Goal::Switch,
    };
    let facts = Facts::read(client, goal).await?;
    let mut steps = steps::plan(&facts, goal);
    steps.retain(|step| !step.is_done());
    if steps.is_empty() {
        print("There is nothing to do.\n")?;
        return Ok(exit::answer(true));
    }
    let pods = Pods::read(client, &facts, goal).await?;
    let objections = [objections::rivals(&facts, goal), objections::others(&facts, goal), pods.objections].concat();
    print(&sections([
        facts.table(),
        block("Plan:", steps.iter().zip(1..).map(|(step, number)| format!("{number}. {}", step.title))),
        block("Warnings:", pods.warnings.iter().map(|warning| format!("- {warning}"))),
        block("It cannot go on:", objections.iter().map(|objection| format!("- {objection}"))),
    ]))?;
    if options.dry_run || !objections.is_empty() {
        return Ok(exit::answer(objections.is_empty()));
    }
    if !options.yes && !confirm("\nGo on?")? {
        eprintln!("Nothing was changed.");
        return Ok(exit::answer(false));
    }

    let mut state = String::new();
    let reached = timeout(options.timeout, advance(client, goal, &mut state)).await;
    let facts = reached.unwrap_or_else(|_| Err(Unfinished::TimedOut(state).into()));
    let facts = facts.context("stopped partway, and can be run again")?;
    let leftovers = facts.gateways.iter().filter_map(|gateway| gateway.takeover()?.leftover.as_ref()).unique();
    let farewell = match goal {
        Goal::Switch => "Mooring serves the gateways. `--undo` goes back; `--finish` removes kube-egress-gateway.",
        Goal::Finish => "The takeover is finished. Now uninstall kube-egress-gateway's release.",
        Goal::Undo => "kube-egress-gateway has the gateways again.",
    };
    let kept = block("Its load balancer was not deleted:", leftovers.map(|why| format!("- {why}")));
    print(&format!("\n{}", sections([kept, format!("{farewell}\n")])))?;
    Ok(exit::answer(true))
}

/// Returns the facts in which every step is done. `state` is what it last waited for.
async fn advance(client: &Client, goal: Goal, state: &mut String) -> Result<Facts> {
    loop {
        let start = Instant::now();
        let facts = Facts::read(client, goal).await?;
        let reading = start.elapsed();
        let Some(Step { changes, waits, .. }) = steps::plan(&facts, goal).into_iter().find(|step| !step.is_done())
        else {
            return Ok(facts);
        };
        if let Some(objection) = objections::rivals(&facts, goal).first() {
            bail!("{objection}");
        }
        let waiting = format!("waiting for {}", some(&waits));
        if changes.is_empty() && *state != waiting {
            eprintln!("{}", plain(&waiting));
            *state = waiting;
        }
        // While it only waits, it leaves a large cluster's API server two thirds of the time.
        let pause = if changes.is_empty() { POLL.max(reading * 2) } else { POLL };
        change::apply(client, changes).await?;
        sleep(pause).await;
    }
}

fn block(heading: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: String = lines.map(|line| format!("  {}\n", plain(&line))).collect();
    if lines.is_empty() { lines } else { format!("{heading}\n{lines}") }
}

/// As much of a list as fits in a line.
fn some(items: &[String]) -> String {
    mooring_crds::first_few(items, 5)
}
