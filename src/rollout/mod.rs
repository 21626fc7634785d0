//! The one path by which a running k0s is ever stopped: order, gates, drain, health and undo.

pub mod controllers;
pub mod drain;
mod failure;
mod fleet;
pub mod gate;
pub mod health;
pub mod lock;
pub mod turn;
pub mod undo;
pub mod workers;

pub use failure::{Failure, Fault, Left};
pub use fleet::{Fleet, POLL, Stop};
