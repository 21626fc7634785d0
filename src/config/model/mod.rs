//! A cluster as the user wants it, validated. Nothing here depends on what the hosts look like.

mod cluster;
mod faults;
mod host;
mod options;

pub use cluster::Cluster;
pub use faults::*;
pub use host::*;
pub use options::*;
