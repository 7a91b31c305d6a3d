//! What concerns only the embedded engine, and so need not run again under a kernel that has WireGuard.

mod crowd;
mod damage;
mod interop;
