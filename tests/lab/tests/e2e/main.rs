//! End-to-end tests: real pods and packets in the lab. Start from [`harness`].

mod background;
mod harness;
mod turns;
mod upstream;

mod admission;
mod azure;
mod bystanders;
mod chaos;
mod checks;
mod cluster;
mod commands;
mod drain;
mod egress;
mod examples;
mod explain;
mod failover;
mod hosts;
mod idle;
mod install;
mod isolation;
mod lab;
mod leaks;
mod live;
mod maintenance;
mod migration;
mod monitoring;
mod policy;
mod ports;
mod probes;
mod prometheus;
mod refusals;
mod routing;
mod sharing;
mod state;
