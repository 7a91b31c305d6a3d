//! `kubectl mooring`. Each subcommand is a module with its `Options` and a `run`.

mod cluster;
mod drain;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Operates Mooring, the static egress gateway.
#[derive(Parser)]
#[command(bin_name = "kubectl mooring", version)]
struct Cli {
    #[command(flatten)]
    cluster: cluster::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Send a gateway node's new flows elsewhere, and wait until its open ones have ended
    Drain(drain::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {}", cluster::explain(&error));
    error.downcast_ref().map_or(ExitCode::FAILURE, drain::Unfinished::exit_code)
}

async fn run(cli: Cli) -> anyhow::Result<()> {
    let client = cli.cluster.connect().await?;
    match cli.command {
        Command::Drain(options) => drain::run(client, &options).await,
    }
}
