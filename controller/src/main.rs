//! Gives gateway pools their static addresses and grants workers their use.

use std::{
    env,
    net::{IpAddr, SocketAddr, TcpListener},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::Context;
use clap::{Args, Parser, Subcommand};
use mooring_controller::{
    azure::{Azure, ConfigSource, Transports},
    cluster::{self, Replica, lease::Candidate, webhook},
    metrics,
    settings::Settings,
};
use mooring_telemetry::log::{self, Format};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;

/// Gives gateway pools their static addresses and grants workers their use.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// How the log is written.
    #[arg(long, global = true, value_enum, ignore_case = true, default_value_t)]
    log_format: Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs one replica.
    Run(Box<Run>),
    /// Idles on a gateway node. Told to end, it first waits for the node's draining flows.
    Guard {
        /// The node's name.
        #[arg(long, env = "NODE_NAME")]
        node: String,
    },
    /// Reads a cloud config and prints what Mooring makes of it, without calling Azure.
    CheckConfig {
        /// The cloud config, as JSON or YAML.
        file: PathBuf,
    },
}

#[derive(Args)]
#[command(args_override_self = true)]
struct Run {
    /// The cloud config, as JSON or YAML. It is read again as it changes.
    #[arg(long, value_name = "FILE")]
    cloud_config: PathBuf,
    /// The chart's settings, as JSON.
    #[arg(long, env = "MOORING_SETTINGS", default_value = "{}", value_parser = |text: &str| serde_json::from_str::<Settings>(text))]
    settings: Settings,
    /// PEM certificates to trust beside the system's.
    #[arg(
        long,
        env = "MOORING_EXTRA_CA_BUNDLE",
        default_value = "",
        allow_hyphen_values = true,
        hide_env_values = true
    )]
    extra_ca_bundle: String,
    /// The name of this replica's pod.
    #[arg(long, env = "POD_NAME")]
    pod_name: String,
    /// The address of this replica's pod, against which the discovered pod range is checked.
    #[arg(long, env = "POD_IP")]
    pod_ip: Option<IpAddr>,
    /// Where the webhook listens. The default is port 9443 of the pod's address.
    #[arg(long, value_name = "ADDRESS:PORT", required_unless_present = "pod_ip")]
    listen: Option<SocketAddr>,
    /// The TCP port for /metrics and /livez, on the webhook's address; 0 for none.
    #[arg(long, default_value_t = 0)]
    metrics_port: u16,
    /// How long the Lease lasts without a renewal.
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u64).range(2..=3600))]
    lease_seconds: u64,
    /// error, warn, info, debug or trace.
    #[arg(long, default_value = "info")]
    log_level: Level,
}

fn main() -> ExitCode {
    let Cli { log_format, command } = Cli::parse();
    let result = match command {
        Command::Run(options) => run(*options, log_format),
        Command::Guard { node } => guard(&node, log_format),
        Command::CheckConfig { file } => source(file).read().map(|config| println!("{config}")).map_err(Into::into),
    };
    result.inspect_err(|error| eprintln!("{error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn source(path: PathBuf) -> ConfigSource {
    let environment = env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    ConfigSource { path, environment: environment.collect() }
}

/// Sets up logging and TLS, and connects to the API server.
async fn start(level: Level, format: Format) -> anyhow::Result<kube::Client> {
    // Libraries log requests and bodies at their finer levels, and those hold secrets.
    let filter = Targets::new().with_target("mooring_controller", level).with_default(Level::ERROR);
    log::start(format, filter);
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let mut config = kube::Config::infer().await?;
    // The proxy is for Azure: the API server is inside the cluster.
    config.proxy_url = None;
    Ok(config.try_into()?)
}

#[tokio::main(flavor = "current_thread")]
async fn guard(node: &str, format: Format) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let client = start(Level::INFO, format).await?;
    tracing::info!("guarding {node}");
    terminate.recv().await;
    cluster::guard::hold(client, node).await;
    Ok(())
}

#[tokio::main(worker_threads = 2)]
async fn run(options: Run, format: Format) -> anyhow::Result<()> {
    let replica =
        Replica { client: start(options.log_level, format).await?, name: options.pod_name, address: options.pod_ip };
    let azure = Azure::new(source(options.cloud_config), Transports::new(options.extra_ca_bundle.as_bytes())?);
    let listen = options.listen.or(options.pod_ip.map(|ip| (ip, 9443).into())).context("give --listen or --pod-ip")?;
    let listener = TcpListener::bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
    let candidate = Candidate::new(&replica, Duration::from_secs(options.lease_seconds));
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = webhook::serve(&replica.client, listener) => result?,
        result = metrics::serve((listen.ip(), options.metrics_port).into()), if options.metrics_port != 0 => result?,
        () = candidate.run(|| cluster::lead(&replica, &options.settings, &azure)) => {}
        _ = terminate.recv() => {}
    }
    if !matches!(tokio::time::timeout(Duration::from_secs(10), candidate.resign()).await, Ok(Ok(()))) {
        tracing::warn!("cannot give up the Lease; the next leader waits for it to run out");
    }
    Ok(())
}
