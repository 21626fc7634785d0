//! The manual's own commands, taken from its pages and run in the lab.

pub mod guides;
pub mod keys;
mod reader;
pub mod runbook;
