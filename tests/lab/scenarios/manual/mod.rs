//! The manual's own commands, taken from its pages and run in the lab.

#[allow(dead_code, reason = "not every way to read a page has a scenario")]
mod reader;
pub mod runbook;
