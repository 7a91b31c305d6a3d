//! The kernel's network state, one namespace at a time. Every call blocks, and needs a tokio runtime on other threads.

pub mod conntrack;
pub mod links;
mod netlink;
pub mod nft;
pub mod routes;
pub mod sysctl;

pub use netlink::Net;
