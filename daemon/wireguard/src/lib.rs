//! WireGuard devices, in the kernel or in an embedded engine.
