//! Dynamic configuration: the cluster-wide settings are in the API, and not in each k0s.yaml.
//!
//! `k0s::dynamic_config` knows which settings those are, and `render::dynamic_config` what the file
//! asks of them.

pub mod charts;
pub mod check;
pub mod diff;
pub mod edit;
pub mod round;
