//! The room on the disks that k0s writes to.

use crate::config::Host;
use crate::facts::{HostFacts, STATE_DIR, Space};
use crate::plan::{Code, Finding};
use crate::text::size;

/// How little is left, both as a share and as an amount: a tenth of a large disk is plenty.
struct Limit {
    percent: u64,
    bytes: u64,
    inodes: u64,
}

const FULL: Limit = Limit {
    percent: 2,
    bytes: 1 << 30,
    inodes: 10_000,
};
/// The kubelet evicts pods from here on.
const LOW: Limit = Limit {
    percent: 10,
    bytes: 10 << 30,
    inodes: 100_000,
};

impl Limit {
    fn shortage(&self, space: &Space) -> Option<String> {
        let is_short = |left: u64, whole: u64, least: u64| {
            left < least && left * 100 < whole.saturating_mul(self.percent)
        };
        let left = if is_short(space.available, space.size, self.bytes) {
            format!("{} of {}", size(space.available), size(space.size))
        } else if is_short(space.free_inodes, space.inodes, self.inodes) {
            format!("{} of {} inodes", space.free_inodes, space.inodes)
        } else {
            return None;
        };
        Some(format!(
            "the disk under {} has {left} left",
            space.directory
        ))
    }

    fn first_shortage(&self, facts: &HostFacts) -> Option<String> {
        let (data, kubelet) = (&facts.paths.data_dir, &facts.paths.kubelet_dir);
        let (etcd, containerd) = (format!("{data}/etcd"), format!("{data}/containerd"));
        let mut directories = [data, &etcd, &containerd, kubelet, STATE_DIR].into_iter();
        directories.find_map(|directory| self.shortage(facts.space_at(directory)?))
    }
}

pub fn full(host: &Host, facts: &HostFacts) -> Option<Finding> {
    Some(Code::DiskFull.about(host, FULL.first_shortage(facts)?))
}

pub fn running_low(host: &Host, facts: &HostFacts) -> Option<Finding> {
    let shortage = LOW.first_shortage(facts)?;
    full(host, facts)
        .is_none()
        .then(|| Code::DiskLow.about(host, shortage))
}
