//! etcd as a whole: its quorum, its size and its alarms.

use serde::Serialize;

use super::Diagnosis;
use crate::k0s::config as k0s_config;
use crate::plan::membership::Unlisted;
use crate::plan::policy::quorum::{Quorum, Topology};
use crate::plan::{Code, Inputs};
use crate::text::size;

const WARNING_PERCENT: u64 = 80;
const FAULT_PERCENT: u64 = 90;

/// The embedded etcd at a glance.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdState {
    pub members: usize,
    /// Those that are part of the quorum.
    pub up: usize,
    /// How many more may fail; absent without a quorum.
    pub can_lose: Option<usize>,
    /// Of the database that is nearest to its quota; absent if no member has told its size.
    pub bytes: Option<u64>,
    pub quota_bytes: u64,
}

impl EtcdState {
    pub fn of(inputs: Inputs) -> Option<Self> {
        let (observed, plane) = (inputs.observed, &inputs.observed.control_plane);
        let topology = Topology::of(inputs.cluster, observed);
        let quorum = topology.has_etcd.then(|| Quorum::new(plane, topology))?;
        let sizes = observed.joined_controllers().map(|(id, facts)| {
            let quota = k0s_config::etcd_quota(facts.k0s_config().unwrap_or_default());
            (plane.health.get(&id).map_or(0, |health| health.size), quota)
        });
        let (bytes, quota_bytes) =
            sizes.max_by_key(|(bytes, quota)| (bytes * 100 / quota, *bytes))?;
        // An unlisted member cannot be asked, so the quorum of a listed one may rest on it.
        let rests_on_unlisted = quorum.up() > 0 && !Unlisted::find(inputs).members.is_empty();
        Some(Self {
            members: quorum.voters,
            up: quorum.up(),
            can_lose: quorum.margin().or(rests_on_unlisted.then_some(0)),
            bytes: (bytes > 0).then_some(bytes),
            quota_bytes,
        })
    }

    /// What a member that is down means for the rest.
    pub fn consequence(&self) -> String {
        match self.can_lose {
            None => "etcd has no quorum".to_owned(),
            Some(0) => "etcd can lose no further member".to_owned(),
            Some(more) => format!("etcd can lose {more} more"),
        }
    }

    pub fn usage(&self) -> Option<String> {
        Some(format!(
            "{} of {}",
            size(self.bytes?),
            size(self.quota_bytes)
        ))
    }

    pub(super) fn examine_size(&self, diagnosis: &mut Diagnosis) {
        let (Some(bytes), Some(usage)) = (self.bytes, self.usage()) else {
            return;
        };
        let finding = Code::EtcdNearQuota.about_cluster(format!(
            "etcd's database takes {usage}, and at that quota it stops accepting writes"
        ));
        match bytes * 100 / self.quota_bytes {
            FAULT_PERCENT.. => diagnosis.add(finding),
            WARNING_PERCENT.. => diagnosis.remarks.add(finding),
            _ => {}
        }
    }
}
