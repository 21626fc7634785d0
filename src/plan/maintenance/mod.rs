//! A maintenance run: a restart with a command, a reboot, or both.
//!
//! Its work leaves nothing that the file could be compared with, so each host's restart commits a
//! record. A run that was stopped goes on with the hosts that have none, and its end removes them all.

pub mod check;
pub mod diff;
pub mod round;
pub mod task;
