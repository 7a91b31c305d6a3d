//! A strict simulator of the Azure APIs that Mooring uses.
