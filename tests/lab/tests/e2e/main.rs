//! End-to-end tests: real pods and packets in the lab. Start from [`harness`].

mod harness;

mod admission;
mod azure;
mod bystanders;
mod checks;
mod cluster;
mod egress;
mod hosts;
mod isolation;
mod lab;
mod leaks;
mod live;
mod policy;
mod refusals;
mod state;
