//! Mooring's Kubernetes API types, and what its programs must read from the cluster in the same way.

pub mod choice;
pub mod cluster;
pub mod gateway;
#[cfg(test)]
mod manifests;
pub mod names;
pub mod node;
pub mod pod;
pub mod policy;
mod reference;
pub mod standing;
mod text;
pub mod trace;
pub mod upstream;

pub use gateway::StaticGatewayConfiguration;
pub use node::EgressNode;
pub use reference::{BadReference, GatewayRef};
pub use text::{first_few, path};

/// How many seconds a watch lasts. One whose connection was lost in silence, as after a connection-tracking flush on the
/// node, is noticed only then. client-go takes as long.
pub const WATCH_SECONDS: u32 = 45;
