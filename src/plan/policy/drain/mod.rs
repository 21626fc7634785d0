//! How a node is emptied without a gap in any service.
//!
//! `limits` says what a workload allows, `health` how it is doing, `fate` what becomes of each of
//! its pods, `pace` when, and `room` whether its replacement can start without harm. `in_place`
//! picks the few pods that move where the others are safe.
//!
//! The plan shows the fates of the pods that it saw. Pods come and go during a rollout, so the
//! executor asks the same functions about those that it finds.

mod fate;
mod health;
mod in_place;
mod limits;
mod minimums;
mod pace;
pub mod placement;
pub mod proxies;
mod room;
mod scheduler;
mod survey;
mod topology;

pub use fate::{Decision, DrainPlan, Fate, InPlace, Obstacle, Patience};
pub use health::{PodState, SETTLE, WorkloadView, shortfall};
pub use in_place::Peer;
pub use limits::{Interruption, LimitsByWorkload, Surge};
pub use minimums::Minimums;
pub use pace::{Move, Situation, WorkloadHealth, let_finish, next_move};
pub use room::Room;
pub use scheduler::Scheduler;
