//! The tests that need the crate's private modules. They are compiled as part of it.

mod contract;
mod drains;
mod effects;
mod findings;
mod layout;
mod planner;
mod policy;
mod reach;
mod released;
mod released_workloads;
pub mod sim;
pub mod testing;
