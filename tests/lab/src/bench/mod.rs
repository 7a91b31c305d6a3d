//! `cargo lab bench`: measurements, each beside a baseline from the same run.

mod failover;
mod stopwatch;
mod wireguard_go;

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

/// The benchmarks.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Name {
    /// How soon new connections work after their gateway node dies. WIREGUARD_GO names the baseline's binary
    Failover,
}

/// Runs a benchmark and prints its figures. The result has `ours`, `baseline` and `ratio`. `program` is the `lab` binary.
pub fn run(name: Name, program: &Path) -> Result<Value> {
    match name {
        Name::Failover => failover::run(program),
    }
}
