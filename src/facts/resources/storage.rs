//! Claims, and the volumes behind them.

use serde::de::IgnoredAny;

use super::selector::NodeSelector;
use super::{Metadata, Node};

fields! {
    Claim { pub metadata: Metadata, pub spec: ClaimSpec }
    ClaimSpec { pub volume_name: String, pub access_modes: Vec<String> }

    PersistentVolume { pub metadata: Metadata, pub spec: PersistentVolumeSpec }
    PersistentVolumeSpec { pub node_affinity: VolumeNodeAffinity, pub host_path: Option<IgnoredAny> }
    VolumeNodeAffinity { pub required: Option<NodeSelector> }
}

impl Claim {
    /// Whether pods on two nodes may use it at once.
    pub fn is_shareable(&self) -> bool {
        self.spec
            .access_modes
            .iter()
            .any(|mode| mode.ends_with("Many"))
    }
}

impl PersistentVolume {
    pub fn is_reachable_from(&self, node: &Node) -> bool {
        let required = self.spec.node_affinity.required.as_ref();
        required.is_none_or(|selector| selector.selects(node))
    }
}
