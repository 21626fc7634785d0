//! How a node is emptied without a gap in any service.
//!
//! `limits` says what a workload allows, `health` how it is doing, `fate` what becomes of each of
//! its pods, and `pace` when.
//!
//! The plan shows the fates of the pods that it saw. Pods come and go during a rollout, so the
//! executor asks the same functions about those that it finds.

mod fate;
mod health;
mod limits;
mod pace;
pub mod placement;

pub use fate::{Decision, DrainPlan, Fate, Obstacle};
pub use health::{PodState, SETTLE, WorkloadView, shortfall};
pub use limits::LimitsByWorkload;
pub use pace::{Move, Situation, WorkloadHealth, next_move};
