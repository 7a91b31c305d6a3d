//! Gives gateway pools their static addresses and grants workers their use.

fn main() {}
