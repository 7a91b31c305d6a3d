//! What runs inside the lab's namespaces.

mod boot;
mod fabric;
mod internet;
mod machines;
pub(crate) mod mounts;
mod network;
mod recorder;
mod server;

pub use boot::boot;
pub use server::serve;

// On every host, wherever they are on the machine: nodes cover `/opt` and `/var/lib` with their own.
const SHARED: &str = "/run/lab";
const PROGRAM: &str = "/run/lab/lab";
pub(crate) const STATE: &str = "/run/lab/state";
pub(crate) const TOOLS: &str = "/run/lab/tools";
