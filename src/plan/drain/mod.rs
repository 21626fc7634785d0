//! How a node is emptied without a gap in any service.
//!
//! A `Profile` says what a workload allows, `fate` what becomes of each of its pods, and `pace`
//! when. The plan shows the fates of the pods that it saw. Pods come and go during a rollout, so the
//! executor asks the same functions about those that it finds.

mod fate;
mod pace;
pub(super) mod placement;
mod profile;

use std::sync::Arc;

pub use fate::{Decision, Fate, Obstacle};
pub use pace::{Move, Prospect, Situation, Standing};
pub use profile::{Profile, Profiles};

use crate::config::Drain;

/// All that one node's drain goes by.
#[derive(Clone)]
pub struct DrainPlan {
    pub node: String,
    pub settings: Drain,
    /// Whether containers run on through what follows the drain.
    pub keeps_containers: bool,
    /// Whether the node is removed afterwards.
    pub is_final: bool,
    /// Whether the operator has accepted the end of pods that no controller replaces.
    pub may_delete_bare_pods: bool,
    pub profiles: Arc<Profiles>,
}
