//! `cargo lab bench`: measurements, each beside a baseline from the same run.

mod attach;
mod balancer;
mod commands;
mod crowd;
mod ends;
mod failover;
mod figures;
mod load;
mod packets;
mod path;
mod reactions;
mod rules;
mod scale;
mod starts;
mod stopwatch;
mod tunnel;
mod usage;
mod wireguard_go;

use std::{path::Path, process::Command};

use anyhow::Result;
use mooring_netns::Netns;
use serde_json::Value;

pub use self::{ends::End, wireguard_go::WireguardGo};
use crate::{Lab, Options, Run, checkout, tools::SYSTEM_PATH};

/// The benchmarks.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Name {
    /// TCP throughput of the embedded engine
    Tunnel,
    /// Small packets a second and round trips of the embedded engine
    Packets,
    /// Throughput and new connections a second from a pod to `internet`
    Path,
    /// CNI ADD of an annotated pod
    Attach,
    /// CNI ADD of a plain pod
    Passthrough,
    /// What many excluded ranges, NetworkPolicies and flows cost
    Rules,
    /// The largest supported cluster, beside a tenth of it
    Scale,
    /// How soon running pods follow edits, restarts and damage
    Reactions,
    /// How soon new connections work after their gateway node dies
    Failover,
}

/// Runs a benchmark and prints its figures. The result has `ours`, `baseline` and `ratio`. `program` is the `lab` binary.
pub fn run(name: Name, program: &Path) -> Result<Value> {
    match name {
        Name::Tunnel => tunnel::run(),
        Name::Packets => packets::run(),
        Name::Path => path::run(program),
        Name::Attach => attach::run(program),
        Name::Passthrough => attach::passthrough(program),
        Name::Rules => rules::run(program),
        Name::Scale => scale::run(program),
        Name::Reactions => reactions::run(program),
        Name::Failover => failover::run(program),
    }
}

/// Runs `measure` in a lab of its own, which ends with it.
fn in_lab<T>(program: &Path, options: Options, measure: impl FnOnce(&Lab) -> Result<T>) -> Result<T> {
    let lab = Lab::at(checkout().join("target/lab-bench"))?;
    lab.up(program, &Options { tied: true, ..options })?;
    let measured = measure(&lab);
    lab.down().and(measured)
}

fn sh(netns: &Netns, script: &str) -> Result<()> {
    netns.enter(|| Command::new("sh").env("PATH", SYSTEM_PATH).args(["-ec", script]).run())?.map(drop)
}
