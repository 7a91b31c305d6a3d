//! The logs and metrics that Mooring's programs have in common.

pub mod log;
mod page;

pub use page::Page;
