//! The simulator's own behaviour, seen as a client sees it.

mod access;
mod client;
mod faults;
mod identity;
mod network;
mod reading;
mod recordings;
mod scale_sets;
mod serving;
mod specification;
