//! WireGuard devices, in the kernel or in an embedded engine.
//!
//! A [`Device`] has its link in one network namespace and its UDP socket in another. Every call blocks.

mod allowed;
mod device;
mod engine;
mod kernel;
mod key;
mod link;
mod pace;

pub use device::{Backend, Device, Peer, UnknownBackend};
pub use key::{InvalidKey, PrivateKey, PublicKey};
