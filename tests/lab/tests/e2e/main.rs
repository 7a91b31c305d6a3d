//! End-to-end tests: real pods and packets in the lab. Start from [`harness`].

// What the tests are written with.
mod background;
mod checks;
mod examples;
mod harness;
mod prometheus;
mod turns;
mod upstream;
mod user;
mod zones;

// The tests.
mod admission;
mod azure;
mod bystanders;
mod chaos;
mod cluster;
mod commands;
mod drain;
mod egress;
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
mod refusals;
mod routing;
mod sharing;
mod state;
