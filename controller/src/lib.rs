//! Gives gateway pools their static addresses and grants workers their use.
//!
//! [`cluster`] folds Kubernetes into the [`world`] and writes back what the world says should be there. [`pool`] reads
//! the world, converges [`azure`], and reports into the world. The two sides never wait for each other.

pub mod azure;
mod backoff;
pub mod cluster;
pub mod metrics;
pub mod pool;
pub mod problem;
pub mod settings;
pub mod world;
