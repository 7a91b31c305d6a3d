//! Reaching the cluster as `kubectl` does.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use itertools::Itertools;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

const PATIENCE: Duration = Duration::from_secs(15);

/// Which cluster to talk to.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The kubeconfig file [default: $KUBECONFIG, or else ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl Options {
    /// A client for that cluster.
    pub async fn connect(self) -> Result<Client> {
        // It fails only if there is a provider already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let mut config = self.config().await.context("cannot load the kubeconfig")?;
        (config.connect_timeout, config.read_timeout) = (Some(PATIENCE), Some(PATIENCE));
        Ok(config.try_into()?)
    }

    async fn config(self) -> Result<Config> {
        let choice = KubeConfigOptions { context: self.context.filter(|name| !name.is_empty()), ..Default::default() };
        Ok(match self.kubeconfig {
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
