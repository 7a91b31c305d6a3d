//! The daemon on each node. Every node is a worker, whose pods may use gateways; those of a gateway pool serve them too.

mod addresses;
mod chain;
mod cluster;
mod gateway;
mod kernel;
mod keys;
mod metrics;
mod node;
mod pod;
mod policy;
mod router;
mod sandboxes;
mod share;
mod shared;
mod store;
#[cfg(test)]
mod testing;
mod uninstall;

use std::{net::IpAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use clap::{Args, Parser, Subcommand};
use kube::Client;
use mooring_cni::STATE_DIR;
use mooring_netns::Netns;
use mooring_telemetry::log::{self, Format};
use mooring_wireguard::Backend;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::{JoinSet, block_in_place},
};
use tracing::info;
use tracing_subscriber::EnvFilter;

use crate::{
    chain::Chain,
    cluster::{Cluster, Events, Report},
    kernel::sysctl::Sysctl,
    node::Node,
    router::Router,
    sandboxes::Sandboxes,
    store::{NAT_NETNS, ROUTER_NETNS, Store},
    uninstall::Release,
};

/// Programs a node's tunnels, routes and rules for Mooring.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Where state is kept between daemons. It must not survive a reboot.
    #[arg(long, global = true, default_value = STATE_DIR)]
    state_dir: PathBuf,
    /// A level, or a filter as in RUST_LOG.
    #[arg(long, global = true, default_value = "info")]
    log_level: String,
    /// How the log is written.
    #[arg(long, global = true, value_enum, ignore_case = true, default_value_t)]
    log_format: Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Makes the two network namespaces that outlive the daemon. This step alone needs to be privileged.
    Prepare,
    /// Runs until it is told to stop.
    Run(Box<Settings>),
}

#[derive(Args)]
struct Settings {
    /// The node's name in Kubernetes.
    #[arg(long, env = "NODE_NAME")]
    node_name: String,
    /// The node's addresses. The first IPv4 one identifies the uplink.
    #[arg(long, env = "NODE_IP", value_delimiter = ',', required = true)]
    node_ip: Vec<IpAddr>,
    /// The UDP port on which a gateway node listens.
    #[arg(long, default_value_t = 51871, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// The largest packet inside a tunnel. By default, what the uplink allows, up to 1500.
    #[arg(long, value_parser = clap::value_parser!(u32).range(576..=8940))]
    mtu: Option<u32>,
    /// The age at which WireGuard keys are replaced; 0 for never.
    #[arg(long, default_value_t = 720)]
    key_lifetime_hours: u32,
    /// The TCP port for /metrics, /livez and /readyz on the node's first address; 0 for none.
    #[arg(long, default_value_t = 0)]
    metrics_port: u16,
    /// The most connections that are logged on standard output in a second; 0 for no flow log.
    #[arg(long, default_value_t = 0)]
    flow_log_lines_per_second: u32,
    /// The plugin to install.
    #[arg(long, default_value = "/usr/local/bin/mooring-cni")]
    cni_plugin: PathBuf,
    /// The node's CNI plugins.
    #[arg(long, default_value = "/opt/cni/bin")]
    cni_bin_dir: PathBuf,
    /// The node's network configurations.
    #[arg(long, default_value = "/etc/cni/net.d")]
    cni_conf_dir: PathBuf,
    /// Where the container runtime records its CNI calls.
    #[arg(long, default_value = "/var/lib/cni/results")]
    cni_cache_dir: PathBuf,
    /// Where the container runtime pins pods' network namespaces.
    #[arg(long, default_value = "/var/run/netns")]
    netns_dir: PathBuf,
    /// A writable mount of /proc/sys/net.
    #[arg(long, default_value = "/proc/sys/net")]
    sysctl_dir: PathBuf,
}

// Slow work runs on threads of its own, so two suffice however large the node is.
#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let filter = EnvFilter::try_new(&arguments.log_level).context("--log-level")?;
    log::start(arguments.log_format, filter);
    // A task that died would leave its part of the node unattended. The next daemon carries on from the stored state.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(101);
    }));
    let store = Store::open(arguments.state_dir)?;
    match arguments.command {
        Command::Prepare => store.pin_namespaces(),
        Command::Run(settings) => {
            run(store, *settings).await?;
            // Tasks may be in the middle of a blocking call, for which the runtime would wait.
            std::process::exit(0)
        }
    }
}

async fn run(store: Store, settings: Settings) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let client = Client::try_default().await?;
    let mut release = Release::follow(client.clone());
    let Some(&IpAddr::V4(address)) = settings.node_ip.iter().find(|address| address.is_ipv4()) else {
        bail!("the node has no IPv4 address");
    };
    let backend = Backend::detect().context("cannot tell whether the kernel has WireGuard")?;
    info!(version = env!("CARGO_PKG_VERSION"), %backend, "starting");
    let (router, nat) = (Arc::new(Router::new(store.namespace(ROUTER_NETNS)?)), Arc::new(store.namespace(NAT_NETNS)?));
    let node = Arc::new(Node {
        name: settings.node_name.clone(),
        address,
        netns: Netns::current()?,
        netns_dir: settings.netns_dir,
        sysctl: Sysctl(settings.sysctl_dir),
        store,
        backend,
        port: settings.port,
        mtu: settings.mtu,
        key_lifetime: (settings.key_lifetime_hours > 0)
            .then(|| Duration::from_hours(settings.key_lifetime_hours.into())),
        cluster: Cluster::follow(client.clone(), &settings.node_name),
        report: Report::default(),
        metrics: Default::default(),
        events: Events::new(client, &settings.node_name),
    });
    node.report.set("daemon", move |status| {
        (status.version, status.backend) = (env!("CARGO_PKG_VERSION").into(), backend.to_string());
    });

    let (sandboxes, inherited) = Sandboxes::open(node.clone(), router.clone())?;
    let mut tasks = JoinSet::new();
    let sight = router.clone().start(node.clone(), &mut tasks)?;
    if let lines @ 1.. = settings.flow_log_lines_per_second {
        node.report.outcome("flow log", router::flow_log::start(node.clone(), router.clone(), sight.clone(), lines));
    }
    tasks.spawn(sandboxes::traces::answer(sandboxes.clone(), sight.clone()));
    sandboxes.resume(inherited);
    tasks.spawn(sandboxes.clone().search(settings.cni_cache_dir));
    tasks.spawn(gateway::run(node.clone(), nat.clone()));
    if settings.metrics_port != 0 {
        let scraper = metrics::Scraper::new(node.clone(), router, sight, nat.clone());
        // kubelet and Prometheus call the pod's address, which is the node's first of either family.
        tasks.spawn(metrics::serve(scraper, (settings.node_ip[0], settings.metrics_port).into()));
    }
    let chain = Chain { plugin: settings.cni_plugin, bin_dir: settings.cni_bin_dir, conf_dir: settings.cni_conf_dir };
    let stopping = async {
        terminate.recv().await;
        release.is_ending().await
    };
    let ending = tokio::select! {
        failed = sandboxes::server::serve(sandboxes.clone()) => return failed,
        failed = chain.maintain(node.clone()) => return failed,
        () = node.report.publish(node.cluster.clone(), &settings.node_name) => return Ok(()),
        ending = stopping => ending,
    };
    if !ending {
        return Ok(());
    }

    info!("uninstalling");
    tasks.shutdown().await;
    sandboxes.stop().await;
    // Each step is tried whatever became of the others. Pods keep their guards, and lose their links with the router.
    let steps = block_in_place(|| [chain.unchain(), gateway::remove(&node, nat), node.store.clear()]);
    // The runtime needs a moment to notice the new chain, and until then it calls the plugin.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let [unchained, others @ ..] = steps;
    others.into_iter().fold(unchained.and_then(|()| chain.remove_plugin()), Result::and)
}
