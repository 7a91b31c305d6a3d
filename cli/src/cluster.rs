//! Reaching the cluster as `kubectl` does.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use itertools::Itertools;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::parse;

const CONNECT: Duration = Duration::from_secs(15);
/// A large list can take the API server long, and it gives up by itself after a minute.
const ANSWER: Duration = Duration::from_secs(65);

/// Which cluster to talk to.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Cluster options")]
#[group(skip)]
pub struct Options {
    /// The kubeconfig file [default: $KUBECONFIG, or else ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, global = true, value_parser = parse::namespace)]
    namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    user: Option<String>,
    /// A group to impersonate; it can be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP", requires = "user")]
    groups: Vec<String>,
}

impl Options {
    /// A client for that cluster, whose default namespace is the chosen one.
    pub async fn connect(&self) -> Result<Client> {
        // It fails only if there is a provider already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let mut config = self.config().await.context("cannot load the kubeconfig")?;
        (config.connect_timeout, config.read_timeout) = (Some(CONNECT), Some(ANSWER));
        // Otherwise the time for an answer would run from the last one on the same connection.
        config.reset_reader_on_write = true;
        if let Some(namespace) = self.namespace.clone().filter(|name| !name.is_empty()) {
            config.default_namespace = namespace;
        }
        if let Some(user) = &self.user {
            config.auth_info.impersonate = Some(user.clone());
            config.auth_info.impersonate_groups = Some(self.groups.clone());
        }
        Ok(config.try_into()?)
    }

    async fn config(&self) -> Result<Config> {
        let choice =
            KubeConfigOptions { context: self.context.clone().filter(|name| !name.is_empty()), ..Default::default() };
        Ok(match &self.kubeconfig {
            Some(file) => Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &choice).await?,
            None if choice.context.is_some() => Config::from_kubeconfig(&choice).await?,
            None => Config::infer().await?,
        })
    }
}

/// An error and its causes on one line, with the API server's refusals in its own words.
pub fn explain(error: &anyhow::Error) -> String {
    let mut causes = Vec::<String>::new();
    for cause in error.chain() {
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            causes.push(status.message.clone());
            break;
        }
        // Many errors quote their cause.
        let text = cause.to_string();
        if !causes.last().is_some_and(|last| last.contains(&text)) {
            causes.push(text);
        }
    }
    causes.iter().join(": ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
        time::sleep,
    };

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pause_between_requests_does_not_shorten_the_wait_for_an_answer() -> Result<()> {
        let (listener, file) = (TcpListener::bind("127.0.0.1:0").await?, tempfile::NamedTempFile::new()?);
        let cluster = json!({"name": "slow", "cluster": {"server": format!("http://{}", listener.local_addr()?)}});
        let context = json!({"name": "slow", "context": {"cluster": "slow"}});
        serde_json::to_writer(
            &file,
            &json!({"current-context": "slow", "clusters": [cluster], "contexts": [context]}),
        )?;
        tokio::spawn(async move {
            let (requests, mut answers) = listener.accept().await?.0.into_split();
            let mut lines = BufReader::new(requests).lines();
            while let Some(line) = lines.next_line().await? {
                if line.is_empty() {
                    sleep(ANSWER * 2 / 3).await;
                    answers.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 13\r\n\r\n{\"groups\":[]}").await?;
                }
            }
            anyhow::Ok(())
        });
        let client = Options { kubeconfig: Some(file.path().into()), ..Options::default() }.connect().await?;
        for _ in 0..2 {
            assert_eq!(client.list_api_groups().await?.groups, []);
            sleep(ANSWER * 2 / 3).await;
        }
        Ok(())
    }
}
