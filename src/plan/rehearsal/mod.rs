//! Rehearsals. Before an upgrade to a new minor version, and for `plan --rehearse`, one controller
//! starts the new binaries, flags and k0s.yaml on an isolated copy of the live data.

pub mod check;
pub mod command;
pub mod task;
