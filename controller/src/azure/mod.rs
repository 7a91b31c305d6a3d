//! A small client for Azure Resource Manager, and the identity behind it.

mod certificate;
mod client;
mod config;
mod error;
mod id;
mod identity;
mod operation;
mod transport;

pub use client::Azure;
pub use config::{CloudConfig, ConfigSource};
pub use id::ResourceId;
pub use operation::Precondition;
pub use transport::Transports;
