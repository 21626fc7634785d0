//! What a backup of k0s's holds of a cluster.

use crate::facts::HostFacts;
use crate::k0s::config::Storage;

/// Why a backup on this controller would lack the cluster's data, if it would.
pub fn lack(facts: &HostFacts) -> Option<&'static str> {
    match (facts.storage(), facts.database()) {
        (_, Some(_)) => None,
        (Storage::ExternalEtcd, None) => Some("k0s takes no backup with an external etcd"),
        (_, None) => {
            Some("k0s's backup holds certificates and no data, as that is in kine's database")
        }
    }
}
