//! Which Leases and pods a restore concerns.

use std::collections::BTreeSet;

use crate::k8s::resources::{Pod, WorkloadId};

/// The values of the label `k8s-app` on the pods that k0s deploys, kube-proxy's aside.
const OWN: [&str; 6] = [
    "kube-dns",
    "kube-router",
    "calico-node",
    "calico-kube-controllers",
    "konnectivity-agent",
    "metrics-server",
];

/// Whether only a controller ever holds this Lease. One that a pod holds may still have its holder.
pub fn is_controllers_lease((namespace, name): &(String, String)) -> bool {
    matches!(
        (namespace.as_str(), name.as_str()),
        ("kube-system", "kube-controller-manager" | "kube-scheduler")
            | ("kube-node-lease", "k0s-endpoint-reconciler")
            | ("k0s-autopilot", "k0s-autopilot-controller")
    ) || (namespace == "kube-node-lease" && name.starts_with("k0s-ctrl-"))
}

fn system_app(pod: &Pod) -> Option<&str> {
    let app = pod.metadata.labels.get("k8s-app")?;
    (pod.metadata.namespace == "kube-system").then_some(app)
}

pub fn is_kube_proxy(pod: &Pod) -> bool {
    system_app(pod) == Some("kube-proxy")
}

/// The workloads that may watch the API, as they have a service account of their own: k0s's, and the others.
pub fn among(pods: &[Pod]) -> (BTreeSet<WorkloadId>, BTreeSet<WorkloadId>) {
    let (mut own, mut others) = (BTreeSet::new(), BTreeSet::new());
    for pod in pods
        .iter()
        .filter(|pod| pod.is_active() && !is_kube_proxy(pod))
    {
        if system_app(pod).is_some_and(|app| OWN.contains(&app)) {
            own.insert(pod.workload());
        } else if !matches!(pod.spec.service_account_name.as_str(), "" | "default") {
            others.insert(pod.workload());
        }
    }
    (own, others)
}
