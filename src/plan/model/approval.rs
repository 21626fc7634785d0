//! What the operator agreed to. Every round of a run is held to it.

use super::saved::Saved;
use super::{HostReset, Plan};
use crate::plan::Inputs;

/// The limits of what a run may do.
#[derive(Clone, Copy)]
pub enum Approval<'a> {
    /// Whatever the file needs.
    Unlimited,
    /// What `plan --out` saved.
    Saved(&'a Saved),
    /// No deletion but those that were shown before the question.
    Resets(&'a [HostReset]),
}

impl Approval<'_> {
    /// Each way in which a round goes beyond what was agreed to.
    pub fn violations(self, inputs: Inputs, plan: &Plan) -> Vec<String> {
        match self {
            Self::Unlimited => Vec::new(),
            Self::Saved(saved) if inputs.done.is_empty() => {
                saved.moved(inputs.cluster, inputs.observed, plan)
            }
            Self::Saved(saved) => saved.exceeded_by(inputs.cluster, inputs.observed, plan),
            Self::Resets(shown) => {
                let unseen = plan.resets.iter().filter(|reset| !shown.contains(reset));
                unseen
                    .map(|reset| {
                        format!("what would be deleted from host {} has changed", reset.name)
                    })
                    .collect()
            }
        }
    }
}
