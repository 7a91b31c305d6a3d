//! `kubectl mooring explain`. The pod's node answers; only what keeps a pod from having one is judged here.

use std::{net::IpAddr, process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, Resource, api::ObjectMeta};
use mooring_crds::{
    EgressNode,
    pod::{has_ended, uid_on_node},
    trace::{EgressTrace, EgressTraceSpec, NODE_LABEL, Path, Tunnel, Verdict, node_label},
};
use serde::Serialize;

use crate::{
    ask::ask,
    exit,
    output::{self, BAD, Cell, DOUBTFUL, Format, GOOD},
    parse::{self, Destination, Named},
};

/// Which traffic.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The pod, as NAME, pod/NAME or NAMESPACE/NAME
    #[arg(value_parser = parse::pod)]
    pod: Named,
    /// The destination [default: one path for each of the pod's gateways]
    #[arg(long, value_name = "ADDRESS[:PORT]", value_parser = parse::destination)]
    to: Option<Destination>,
    /// The protocol of that port
    #[arg(long, default_value = "tcp", ignore_case = true)]
    protocol: Protocol,
    /// How long to wait for the node; 0 waits without limit
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = parse::duration)]
    timeout: Duration,
    /// The format
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
}

/// With IANA's numbers.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Protocol {
    Tcp = 6,
    Udp = 17,
    Sctp = 132,
}

#[derive(Serialize)]
struct Explanation {
    namespace: String,
    pod: String,
    node: Option<String>,
    destination: Option<IpAddr>,
    port: Option<u16>,
    paths: Vec<Path>,
}

/// Its answer is whether the traffic gets out, through a gateway or past it.
pub async fn run(client: &Client, everywhere: bool, options: &Options) -> Result<ExitCode> {
    ensure!(!everywhere, "a pod is looked for in one namespace: write NAMESPACE/NAME, and leave out -A");
    let (namespace, name) = (options.pod.namespace(client), &options.pod.name);
    let pod = Api::<Pod>::namespaced(client.clone(), namespace).get_opt(name).await?;
    let pod = pod.with_context(|| format!("there is no pod {name} in the namespace {namespace}"))?;
    let explanation = Explanation {
        paths: paths(client, &pod, options).await?,
        namespace: namespace.into(),
        pod: name.clone(),
        node: pod.spec.and_then(|spec| spec.node_name),
        destination: options.to.map(|to| to.address),
        port: options.to.and_then(|to| to.port),
    };
    output::show(options.output, &explanation, |wide| explanation.text(wide))?;
    Ok(exit::answer(explanation.paths.iter().all(|path| matches!(path.verdict, Verdict::Gateway | Verdict::Bypass))))
}

async fn paths(client: &Client, pod: &Pod, options: &Options) -> Result<Vec<Path>> {
    let (spec, status) = (pod.spec.clone().unwrap_or_default(), pod.status.clone().unwrap_or_default());
    ensure!(!has_ended(pod), "the pod has finished");
    if spec.host_network == Some(true) {
        return Ok(vec![Path::new(Verdict::Bypass, "HostNetwork", "the pod uses its node's network and address")]);
    }
    let Some(node) = spec.node_name else {
        let said = status.conditions.into_iter().flatten().find(|condition| condition.type_ == "PodScheduled");
        let why = said.and_then(|condition| condition.message).unwrap_or("it has not been scheduled yet".into());
        return Ok(vec![Path::new(Verdict::Waiting, "Unscheduled", format!("the pod has no node: {why}"))]);
    };
    // Someone with rights in one namespace cannot tell, and asks all the same.
    if Api::<EgressNode>::all(client.clone())
        .get_opt(&node)
        .await
        .is_ok_and(|own| own.is_none_or(|own| own.status.is_none()))
    {
        let message = format!("Mooring's daemon has never reported from {node}, so the pod uses the node's address");
        return Ok(vec![Path::new(Verdict::Bypass, "NoDaemon", message)]);
    }

    let metadata = ObjectMeta {
        generate_name: Some("explain-".into()),
        labels: Some([(NODE_LABEL.into(), node_label(&node).into())].into()),
        owner_references: pod.owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    let silence = format!("the daemon on {node} does not answer; `kubectl mooring doctor` checks it");
    let spec = EgressTraceSpec {
        node,
        pod_uid: uid_on_node(pod),
        address: options.to.map(|to| to.address.to_string()),
        port: options.to.and_then(|to| to.port),
        protocol: options.protocol as u8,
    };
    let api = Api::namespaced(client.clone(), options.pod.namespace(client));
    let question = EgressTrace { metadata, spec, status: None };
    ask(&api, question, options.timeout, silence, |trace| Some(trace.status?.paths)).await
}

impl Explanation {
    fn text(&self, wide: bool) -> String {
        let destination = self.destination.map(|address| match self.port {
            Some(port) => std::net::SocketAddr::from((address, port)).to_string(),
            None => address.to_string(),
        });
        let mut rows = vec![("Pod:", Some(Cell::from(format!("{}/{}", self.namespace, self.pod))))];
        rows.extend([("Node:", self.node.as_ref().map(Into::into)), ("Destination:", destination.map(Into::into))]);
        for path in &self.paths {
            let style = match path.verdict {
                Verdict::Gateway => GOOD,
                Verdict::Bypass | Verdict::Waiting | Verdict::Unknown => DOUBTFUL,
                Verdict::Dropped => BAD,
            };
            rows.extend([
                ("Verdict:", Some(Cell::styled(style, format!("{:?} ({})", path.verdict, path.reason)))),
                ("  Why:", Some((&path.message).into())),
                ("  Link:", path.link.as_ref().map(Into::into)),
                ("  Gateway:", path.gateway.as_ref().map(Into::into)),
                ("  Gateway node:", path.gateway_node.as_ref().map(Into::into)),
                ("  Source address:", path.address.map(Into::into)),
            ]);
            let notable = |tunnel: &&Tunnel| wide || tunnel.draining || tunnel.state != "healthy";
            rows.extend(path.tunnels.iter().filter(notable).map(|tunnel| ("  Tunnel:", Some(describe(tunnel).into()))));
        }
        output::columns(rows.into_iter().filter_map(|(label, value)| Some([label.into(), value?])))
    }
}

fn describe(tunnel: &Tunnel) -> String {
    let parts = [
        Some(format!("{} is {}", tunnel.node, tunnel.state)),
        tunnel.draining.then(|| "draining".into()),
        tunnel.address.map(|address| format!("sends from {address}")),
        tunnel.round_trip_micros.map(|micros| format!("round trip {:.2} ms", f64::from(micros) / 1000.0)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
