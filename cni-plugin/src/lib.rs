//! What the plugin and the daemon agree on: one line of JSON each way over a Unix socket.

pub mod defaults;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The plugin's `type` in a network configuration, and its file name.
pub const PLUGIN: &str = "mooring-cni";

/// The CNI versions that the plugin speaks.
pub const VERSIONS: [&str; 5] = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"];

/// The capability that makes the runtime pass a pod's annotations.
pub const ANNOTATIONS_CAPABILITY: &str = "io.kubernetes.cri.pod-annotations";

/// Where the daemon keeps its state. Like the kernel state that it describes, it does not survive a reboot.
pub const STATE_DIR: &str = "/run/mooring";

/// The daemon's socket, in the state directory.
pub const SOCKET: &str = "cni.sock";

/// The folder in the state directory that has a file for each attached sandbox, named by its id.
pub const SANDBOXES: &str = "sandboxes";

/// The longest line that either side reads: a GC request for 10,000 sandboxes fits.
pub const MAX_LINE: u64 = 1 << 20;

/// The runtime's id for a sandbox. It is safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SandboxId(String);

impl TryFrom<String> for SandboxId {
    type Error = &'static str;

    fn try_from(id: String) -> Result<Self, Self::Error> {
        let valid = id.len() <= 200
            && id.starts_with(|first: char| first.is_ascii_alphanumeric())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
        valid.then_some(Self(id)).ok_or("a container id has 1 to 200 letters, digits, '_', '.' and '-'")
    }
}

impl SandboxId {
    /// The id as the runtime wrote it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A pod's network namespace, as the runtime describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    /// The runtime's id.
    pub id: SandboxId,
    /// Where the namespace is pinned on the node.
    pub netns: PathBuf,
    /// The link that the primary CNI made.
    pub interface: String,
    /// The pod's UID.
    pub pod_uid: String,
}

/// What the plugin asks of the daemon.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// Attach the sandbox, and answer once its path works.
    Add(Sandbox),
    /// Say whether the sandbox is attached.
    Check(SandboxId),
    /// Forget the sandbox.
    Del(SandboxId),
    /// Forget every sandbox but these.
    Gc(Vec<SandboxId>),
}

/// The daemon's answer. An error is worded for the pod's owner, who sees it in an event.
pub type Response = Result<(), String>;
