//! The pods of kube-router, Calico and kube-proxy, when k0s rewrites their DaemonSets.
//!
//! The DaemonSets are held before the controllers change. Each worker that restarts gets its new pods
//! before it is uncordoned, the other nodes get theirs afterwards, and then the hold is released. It is
//! a fact on the DaemonSets, so any later apply finishes what a run has begun.

pub mod check;
pub mod dns;
pub mod round;
pub mod scope;
pub mod task;
