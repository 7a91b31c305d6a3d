//! Finds sandboxes that the plugin never saw, in the record that the runtime keeps of each CNI call.
//!
//! The record names the pod's UID. An address would not do, since it may have passed to another pod.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    fs,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use mooring_cni::{Sandbox, SandboxId};
use serde::Deserialize;

use crate::store::if_present;

/// File times are coarse, so a directory that changed this recently may have changed again under the same time.
const SETTLING: Duration = Duration::from_millis(100);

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
    /// The directory's time of change, if `calls` is known to be all that it had then.
    complete: Option<SystemTime>,
}

impl Cache {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, calls: HashMap::new(), complete: None }
    }

    /// Whether [`Self::read`] could find anything new.
    pub fn may_have_changed(&self) -> bool {
        self.complete.is_none() || self.complete != self.modified()
    }

    fn modified(&self) -> Option<SystemTime> {
        fs::metadata(&self.directory).and_then(|directory| directory.modified()).ok()
    }

    /// Reads the files that are new, and forgets those that have gone.
    pub fn read(&mut self) -> Result<()> {
        self.complete = None;
        let mut complete = self.modified().filter(|time| time.elapsed().is_ok_and(|age| age > SETTLING));
        let entries =
            if_present(fs::read_dir(&self.directory)).with_context(|| self.directory.display().to_string())?;
        let mut known = std::mem::take(&mut self.calls);
        for entry in entries.into_iter().flatten() {
            let entry = entry?;
            let read = || serde_json::from_slice(&fs::read(entry.path()).ok()?).ok();
            match known.remove(&entry.file_name()).or_else(read) {
                Some(call) => drop(self.calls.insert(entry.file_name(), call)),
                // A file that is half written or just deleted is tried again next time.
                None => complete = None,
            }
        }
        self.complete = complete;
        Ok(())
    }

    /// Every sandbox whose network had been set up and not yet torn down when the directory was read.
    pub fn sandboxes(&self) -> Vec<Sandbox> {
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
        sandboxes.collect()
    }
}
