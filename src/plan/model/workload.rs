//! What a plan says about a workload.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::config::HostName;
use crate::k8s::resources::WorkloadId;
use crate::plan::policy::drain::{Fate, Patience};

/// How long a drain lets pods run to their end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Wait {
    pub seconds: u64,
    pub then: Patience,
}

/// The pods of one workload that meet the same fate.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadPlan {
    #[serde(flatten)]
    pub id: WorkloadId,
    pub fate: Fate,
    pub why: &'static str,
    /// What may happen instead, if a replacement cannot be created or scheduled.
    pub fallbacks: BTreeSet<Fate>,
    pub hosts: Vec<HostName>,
    pub pods: usize,
    /// Whether it has no Ready pod on another node.
    pub last_replica: bool,
    /// Whether these pods stay, and may be not Ready for a moment with nothing in their place.
    pub turns_unready: bool,
    /// Whether these pods are away until their nodes are back.
    pub stranded: bool,
    /// Whether these pods run once, as a Job's and bare pods do.
    pub one_off: bool,
    /// The Services whose clients at these pods' nodes are sent to no other node.
    pub local_services: BTreeSet<String>,
    pub waits: Option<Wait>,
    /// Whether a restart in place leaves these pods as they are.
    #[serde(skip)]
    pub is_untouched: bool,
}

impl WorkloadPlan {
    pub fn may_be_interrupted(&self) -> bool {
        self.fate == Fate::Interrupt || self.fallbacks.contains(&Fate::Interrupt)
    }

    /// Whether a reader of this entry knows all that `other` says may happen.
    pub fn shows(&self, other: &Self) -> bool {
        (&self.id, self.fate) == (&other.id, other.fate)
            && self.fallbacks.is_superset(&other.fallbacks)
            && self.last_replica >= other.last_replica
            && self.turns_unready >= other.turns_unready
    }

    fn absorb(&mut self, other: &Self) {
        self.fallbacks.extend(&other.fallbacks);
        self.hosts.extend_from_slice(&other.hosts);
        self.hosts.dedup();
        self.pods += other.pods;
        self.last_replica |= other.last_replica;
        self.turns_unready |= other.turns_unready;
        self.local_services
            .extend(other.local_services.iter().cloned());
        self.waits = self.waits.max(other.waits);
    }

    /// One entry for each workload, fate and reason.
    pub fn merge(plans: Vec<Self>) -> Vec<Self> {
        let mut merged: BTreeMap<(WorkloadId, Fate, &str), Self> = BTreeMap::new();
        for plan in plans {
            let entry = merged.entry((plan.id.clone(), plan.fate, plan.why));
            entry
                .and_modify(|first| first.absorb(&plan))
                .or_insert(plan);
        }
        merged.into_values().collect()
    }
}
