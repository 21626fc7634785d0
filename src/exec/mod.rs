//! Carrying plans out.
//!
//! `driver` is the one loop that observes, plans and runs. Everything else here sees neither the
//! file nor the facts. Where a step depends on how things are at that moment, as at a gate, in a
//! drain or after a failure, it asks the cluster or the host and follows the plan's rule.

mod backup;
mod checks;
mod cleanup;
mod cluster;
mod context;
mod daemon_sets;
mod download;
mod drain;
mod driver;
mod dynamic_config;
mod error;
mod gate;
mod health;
mod journal;
mod kept;
mod leadership;
mod lock;
mod maintenance;
mod manifests;
mod phase;
mod pods;
mod probe;
mod recorder;
mod rollback;
mod rolling;
mod stage;
mod steps;
mod stop;
mod task;
mod transaction;

pub use driver::{Driver, Planned};
pub use stop::Stop;
