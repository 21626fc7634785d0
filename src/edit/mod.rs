//! Writes config files: a change to one that exists, or a new one from a list of hosts.

pub mod balancing;
pub mod inventory;
pub mod new_file;
pub mod patch;
pub mod variables;
