//! A small Azure and a real Kubernetes, made of namespaces, with no link to the machine's network.
//!
//! [`Lab`] starts, drives and stops one from outside. [`inside`] is what runs in it. `docs/lab.md` has the map.

pub mod addresses;
mod api;
mod api_server;
pub mod bench;
mod cgroup;
mod chart;
mod control;
mod daemons;
pub mod demo;
pub mod dist;
mod guest;
mod host;
pub mod images;
pub mod inside;
mod lifecycle;
pub mod manual;
pub mod net;
mod pki;
mod process;
mod runtime;
pub mod tools;
mod workload;

use std::{
    env,
    path::{Path, PathBuf},
};

pub use api::Api;
pub use api_server::ApiServer;
pub use chart::{NAMESPACE, mooring_pod_path};
pub use control::{AzureAnswer, Flow, Node};
pub use daemons::CHAIN;
pub use guest::{Guest, GuestNode};
pub use host::Host;
pub use lifecycle::Options;
pub use process::{Run, wait_for};
pub use runtime::Runtime;
pub use workload::{
    EGRESS_NODES, GATEWAY_ANNOTATION, Gateway, Namespace, Pod, PodSpec, VERSION as API_VERSION, condition, items,
};

/// One lab, known by its state directory. It need not be up.
#[derive(Clone, Debug)]
pub struct Lab {
    dir: PathBuf,
}

impl Lab {
    /// The lab that `MOORING_LAB_DIR` names, or else this checkout's.
    pub fn locate() -> anyhow::Result<Self> {
        Self::at(setting("MOORING_LAB_DIR").map_or_else(|| checkout().join("target/lab"), PathBuf::from))
    }

    /// The lab whose state is in `dir`.
    pub fn at(dir: impl AsRef<Path>) -> anyhow::Result<Self> {
        Ok(Self { dir: std::path::absolute(dir)? })
    }

    /// Where the control plane's and the nodes' logs are. They stay until the next `up`.
    pub fn log_dir(&self) -> PathBuf {
        self.dir.join("log")
    }
}

/// The root of the checkout that the lab was built from.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is at tests/lab")
}

/// An environment variable, unless it is empty.
fn setting(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
