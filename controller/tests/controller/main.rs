//! The controller's tests. Only Azure is simulated in them.

mod kubernetes;
