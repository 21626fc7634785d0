//! Kubernetes as data and rules: the resources that a rollout reads, what muster notes on them, and
//! who owns an object's fields. Nothing here makes a request.

pub mod baseline;
pub mod detached;
pub mod hold;
pub mod keep_mark;
pub mod kubeconfig;
pub mod marks;
pub mod network;
pub mod objects;
pub mod ownership;
pub mod portable;
pub mod relocation;
pub mod resources;
pub mod unchanged;
pub mod wishes;
