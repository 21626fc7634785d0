//! What each kind of step does. A step is safe to repeat, and knows nothing of the steps around it.

pub mod backup;
pub mod checks;
pub mod copy;
mod daemon_sets;
pub mod defragment;
mod download;
pub mod drain;
pub mod dynamic_config;
pub mod gate;
pub mod health;
pub mod hooks;
pub mod images;
pub mod kept;
pub mod leadership;
pub mod maintenance;
pub mod manifests;
pub mod network;
pub mod node;
pub mod pods;
pub mod preflight;
mod probe;
pub mod relocation;
pub mod reset;
pub mod restore;
pub mod stage;
pub mod transaction;
pub mod waits;
