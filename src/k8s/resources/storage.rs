//! Claims, and the volumes behind them.

use super::selector::NodeSelector;
use super::{Metadata, Node, Pod};
use crate::k0s::flags::clean_path;

fields! {
    Claim { pub metadata: Metadata, pub spec: ClaimSpec }
    ClaimSpec { pub volume_name: String, pub access_modes: Vec<String> }

    PersistentVolume { pub metadata: Metadata, pub spec: PersistentVolumeSpec }
    PersistentVolumeSpec {
        pub node_affinity: VolumeNodeAffinity,
        pub host_path: Option<Directory>,
        pub local: Option<Directory>,
        pub claim_ref: Option<ClaimName>,
    }
    Directory { pub path: String }
    ClaimName { pub namespace: String, pub name: String }
    VolumeNodeAffinity { pub required: Option<NodeSelector> }
}

impl Claim {
    /// Whether copies of `pod` on two nodes may use it at once. The modes say what the volume can
    /// do, and do not keep a pod from writing.
    pub fn is_shareable_by(&self, pod: &Pod) -> bool {
        let has = |mode: &str| self.spec.access_modes.iter().any(|own| own == mode);
        has("ReadWriteMany") || (has("ReadOnlyMany") && pod.only_reads(&self.metadata.name))
    }
}

impl PersistentVolume {
    /// Where its data is on a host, if it is in a directory of the host's own.
    pub fn path(&self) -> Option<String> {
        let directory = self.spec.host_path.as_ref().or(self.spec.local.as_ref())?;
        Some(clean_path(&directory.path))
    }

    pub fn is_reachable_from(&self, node: &Node) -> bool {
        let required = self.spec.node_affinity.required.as_ref();
        required.is_none_or(|selector| selector.selects(node))
    }
}
