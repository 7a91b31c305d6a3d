//! Completion. kubectl runs `kubectl_complete-mooring` with the words so far, and reads one candidate from each line.

use std::{env, fmt::Debug, path::Path, time::Duration};

use anyhow::Result;
use clap::{Arg, Command, CommandFactory, FromArgMatches};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{Api, Resource, ResourceExt, api::ListParams, config::Kubeconfig};
use mooring_crds::{EgressNode, StaticGatewayConfiguration, names::GATEWAY_ROLE_LABEL};
use serde::de::DeserializeOwned;

use crate::{Cli, cluster, output, read};

/// Someone is waiting with a finger on the key.
const PATIENCE: Duration = Duration::from_secs(3);
/// Tells kubectl whether to offer files too.
const FILES: &str = ":0";
const NO_FILES: &str = ":4";

/// Which shell.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

pub fn script(options: &Options) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut Cli::command(), "kubectl-mooring", &mut script);
    output::print(&String::from_utf8(script)?)
}

/// The words to complete, if this program was run under the name that kubectl looks for.
pub fn request() -> Option<Vec<String>> {
    let mut words = env::args_os().map(|word| word.to_string_lossy().into_owned());
    (Path::new(&words.next()?).file_stem()? == "kubectl_complete-mooring").then(|| words.collect())
}

/// Prints the candidates for the last of `words`.
pub async fn answer(words: &[String]) -> Result<()> {
    let (typed, before) = words.split_last().map_or(("", words), |(last, before)| (last, before));
    let mut root = Cli::command().ignore_errors(true);
    let line = ["mooring"].into_iter().chain(before.iter().map(String::as_str));
    let matches = root.try_get_matches_from_mut(line).unwrap_or_default();
    root.build();
    let command = matches.subcommand_name().and_then(|name| root.find_subcommand(name)).unwrap_or(&root);
    let (flag, typed) = match typed.split_once('=').filter(|_| typed.starts_with('-')) {
        Some((flag, value)) => (Some(flag), value),
        None => (before.last().map(String::as_str), typed),
    };
    let argument = flag.and_then(|flag| option(command, flag));
    let mut found: Vec<String> = match argument.or(command.get_positionals().next()) {
        _ if argument.is_none() && typed.starts_with('-') => {
            command.get_arguments().filter_map(Arg::get_long).map(|long| format!("--{long}")).collect()
        }
        None => command.get_subcommands().map(|each| each.get_name().into()).collect(),
        Some(argument) if argument.get_possible_values().is_empty() => {
            let cluster = cluster::Options::from_arg_matches(&matches).unwrap_or_default();
            let names = tokio::time::timeout(PATIENCE, names(&cluster, argument.get_id().as_str())).await;
            names.ok().and_then(Result::ok).unwrap_or_default()
        }
        Some(argument) => argument.get_possible_values().iter().map(|value| value.get_name().into()).collect(),
    };
    found.retain(|candidate| candidate.starts_with(typed));
    found.push(if argument.is_some_and(|each| each.get_id() == "kubeconfig") { FILES } else { NO_FILES }.into());
    output::print(&found.iter().map(|line| output::plain(line) + "\n").collect::<String>())
}

/// The option that `flag` spells, if it takes a value.
fn option<'a>(command: &'a Command, flag: &str) -> Option<&'a Arg> {
    command.get_opts().find(|option| {
        option.get_long().is_some_and(|long| flag == format!("--{long}"))
            || option.get_short().is_some_and(|short| flag == format!("-{short}"))
    })
}

async fn names(cluster: &cluster::Options, argument: &str) -> Result<Vec<String>> {
    let (client, all) = (cluster.connect(), ListParams::default());
    let overview = async |client| Ok::<_, anyhow::Error>(read::required_overview(&client).await?.1);
    match argument {
        "context" => Ok(Kubeconfig::read()?.contexts.into_iter().map(|context| context.name).collect()),
        "namespace" => listed(Api::<Namespace>::all(client.await?), all).await,
        "pod" => listed(Api::<Pod>::default_namespaced(client.await?), all).await,
        "gateways" => listed(Api::<StaticGatewayConfiguration>::default_namespaced(client.await?), all).await,
        "node" => listed(Api::<EgressNode>::all(client.await?), all.labels(GATEWAY_ROLE_LABEL)).await,
        "pools" => Ok(overview(client.await?).await?.pools.into_iter().map(|pool| pool.name).collect()),
        "prefix" => {
            Ok(overview(client.await?).await?.retained_prefixes.iter().map(|each| each.range.to_string()).collect())
        }
        _ => Ok(Vec::new()),
    }
}

async fn listed<K>(api: Api<K>, params: ListParams) -> Result<Vec<String>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    Ok(api.list_metadata(&params).await?.iter().map(ResourceExt::name_any).collect())
}
