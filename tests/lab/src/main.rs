//! A small Azure and a real Kubernetes, made of namespaces.

fn main() {}
