//! Programs a node's tunnels, routes and rules.

fn main() {}
