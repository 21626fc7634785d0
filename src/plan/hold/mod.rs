//! `drain` and `uncordon`: taking nodes out of service for work on their machines, and putting them
//! back. Neither changes a host, whatever the file says of it.

mod common;
pub mod drain;
pub mod uncordon;
