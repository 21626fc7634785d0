//! The rules that the executor asks during a run, about facts that change from second to second.
//! The planner asks the same rules about what was observed.

pub mod drain;
pub mod failure;
pub mod images;
pub mod network_pods;
pub mod pod_check;
pub mod quorum;
pub mod requirement;
pub mod restored_member;
pub mod timing;
pub mod watchers;
pub mod window;
