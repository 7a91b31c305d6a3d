//! Real packets between throwaway namespaces, for every pair of back ends that the running kernel allows.

mod caller;
mod configuration;
mod embedded;
mod handshakes;
mod network;
mod traffic;
