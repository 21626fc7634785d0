//! Restarts in place: k0s restarts under its pods, where they are safe from the change.
//!
//! `k0s::reach` has the table of changes, `verdict` adds what is known of the host, and
//! `policy::drain::in_place` picks the few pods that move all the same.

pub mod stakes;
pub mod verdict;
