//! End-to-end tests: real pods and packets in the lab. Start from [`harness`].

mod harness;

mod azure;
mod cluster;
mod egress;
mod lab;
mod refusals;
