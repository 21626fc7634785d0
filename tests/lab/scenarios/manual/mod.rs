//! The manual's own commands, taken from its pages and run in the lab.

pub mod guides;
mod reader;
pub mod runbook;
