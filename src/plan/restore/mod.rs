//! `restore` and `recover`. Each is an apply whose controllers are fenced first, and of which one
//! then starts from a backup. `--restore-from` is the same, with nothing to fence.

pub mod check;
pub mod fence;
pub mod files;
pub mod finish;
pub mod recover;
pub mod round;
pub mod task;
mod workers;

mod command;
pub use command::plan;
