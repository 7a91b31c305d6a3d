//! Finds sandboxes that the plugin never saw, in the record that the runtime keeps of each CNI call.
//!
//! The record names the pod's UID. An address would not do, since it may have passed to another pod.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    fs,
    path::PathBuf,
};

use anyhow::{Context, Result};
use mooring_cni::{Sandbox, SandboxId};
use serde::Deserialize;

use crate::store::if_present;

/// One file of libcni's cache. A sandbox has one for each of its networks, the loopback included.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Call {
    container_id: SandboxId,
    if_name: String,
    #[serde(default)]
    cni_args: Vec<(String, String)>,
    /// Older runtimes name the namespace only in the result.
    netns: Option<PathBuf>,
    result: Option<Outcome>,
}

#[derive(Deserialize)]
struct Outcome {
    #[serde(default)]
    interfaces: Vec<Interface>,
}

#[derive(Deserialize)]
struct Interface {
    sandbox: Option<PathBuf>,
}

impl Call {
    fn netns(&self) -> Option<&PathBuf> {
        let interfaces = self.result.iter().flat_map(|result| &result.interfaces);
        self.netns.iter().chain(interfaces.flat_map(|interface| &interface.sandbox)).find(|path| path.is_absolute())
    }
}

/// The cache's directory, and the files that have been read from it.
pub struct Cache {
    directory: PathBuf,
    calls: HashMap<OsString, Call>,
}

impl Cache {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, calls: HashMap::new() }
    }

    /// Every sandbox whose network has been set up and not yet torn down.
    pub fn sandboxes(&mut self) -> Result<Vec<Sandbox>> {
        let entries =
            if_present(fs::read_dir(&self.directory)).with_context(|| self.directory.display().to_string())?;
        let mut known = std::mem::take(&mut self.calls);
        for entry in entries.into_iter().flatten() {
            let entry = entry?;
            // A file that is half written or just deleted is tried again next time.
            let read = || serde_json::from_slice(&fs::read(entry.path()).ok()?).ok();
            self.calls.extend(known.remove(&entry.file_name()).or_else(read).map(|call| (entry.file_name(), call)));
        }
        let namespaces: BTreeMap<_, _> =
            self.calls.values().filter_map(|call| Some((&call.container_id, call.netns()?))).collect();
        // Kubernetes' runtimes give the primary link this name.
        let sandboxes = self.calls.values().filter(|call| call.if_name == "eth0").filter_map(|call| {
            let (_, uid) = call.cni_args.iter().find(|(name, _)| name == "K8S_POD_UID")?;
            let netns = (*namespaces.get(&call.container_id)?).clone();
            Some(Sandbox {
                id: call.container_id.clone(),
                netns,
                interface: call.if_name.clone(),
                pod_uid: uid.clone(),
            })
        });
        Ok(sandboxes.collect())
    }
}
