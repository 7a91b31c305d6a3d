//! Mooring's Kubernetes API types.

pub mod names;
pub mod node;
mod reference;

pub use node::EgressNode;
pub use reference::{BadReference, GatewayRef};
