//! Carrying plans out.
//!
//! `driver` is the one loop that observes, plans and runs. Everything else here sees only the plan:
//! it chooses no step, and asks the live cluster only whether the next one is still safe.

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
