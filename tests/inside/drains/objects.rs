//! The Kubernetes objects of a case.

use serde_json::{Value, json};

use super::case::{Affinity, Budget, Case, Kind, Topology, Workload};

/// The label that keeps a case's pods on its own nodes.
pub const POOL: &str = "pool";
const ZONE: &str = "topology.kubernetes.io/zone";
const HOSTNAME: &str = "kubernetes.io/hostname";

fn processors(tenths: usize) -> String {
    format!("{tenths}00m")
}

fn selector(workload: &Workload) -> Value {
    json!({"matchLabels": {"app": workload.name}})
}

pub fn priority_class(value: usize) -> Value {
    json!({"metadata": {"name": format!("priority-{value}")}, "value": value})
}

/// A Ready Node. Its address is that of its entry in the file, where a controller comes first.
pub fn node(case: &Case, number: usize, kubelet_version: &str) -> Value {
    let node = &case.nodes[number];
    let labels = json!({POOL: case.name(), HOSTNAME: node.name, ZONE: format!("z{}", node.zone)});
    let cpu = processors(case.allocatable(number));
    let resources = json!({"cpu": cpu, "memory": "4Gi", "pods": "110"});
    json!({
        "metadata": {"name": node.name, "labels": labels},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": format!("10.0.0.{}", number + 2)}],
            "nodeInfo": {"kubeletVersion": kubelet_version},
            "capacity": resources,
            "allocatable": resources,
        },
    })
}

fn affinity(case: &Case, workload: &Workload) -> Value {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
    let siblings = json!({"labelSelector": selector(workload), "topologyKey": HOSTNAME});
    match workload.affinity {
        None => Value::Null,
        Some(Affinity::Apart) => json!({"podAntiAffinity": {REQUIRED: [siblings]}}),
        Some(Affinity::RatherApart) => {
            json!({"podAntiAffinity": {PREFERRED: [{"weight": 100, "podAffinityTerm": siblings}]}})
        }
        Some(Affinity::InZone(zone)) => {
            let rule = json!({"key": ZONE, "operator": "In", "values": [format!("z{zone}")]});
            json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}})
        }
        Some(Affinity::Near(other)) => {
            let others = selector(&case.workloads[other]);
            json!({"podAffinity": {REQUIRED: [{"labelSelector": others, "topologyKey": ZONE}]}})
        }
    }
}

fn spread(workload: &Workload) -> Option<Value> {
    let spread = workload.spread?;
    let revision = match workload.kind {
        Kind::StatefulSet => "controller-revision-hash",
        _ => "pod-template-hash",
    };
    Some(json!([{
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "topologyKey": if spread.over == Topology::Zone { ZONE } else { HOSTNAME },
        "labelSelector": selector(workload),
        "matchLabelKeys": spread.by_revision.then_some([revision]),
    }]))
}

fn template(case: &Case, workload: &Workload) -> Value {
    let class = (workload.priority > 0).then(|| format!("priority-{}", workload.priority));
    json!({
        "metadata": {"labels": {"app": workload.name}},
        "spec": {
            "nodeSelector": {POOL: case.name()},
            "priorityClassName": class,
            "affinity": affinity(case, workload),
            "topologySpreadConstraints": spread(workload),
            "terminationGracePeriodSeconds": 5,
            "containers": [{
                "name": "app",
                "image": "lab.invalid/idle:1",
                "resources": {"requests": {"cpu": processors(workload.size)}},
            }],
        },
    })
}

/// The Deployment or StatefulSet, and the name of its resource.
pub fn workload(case: &Case, workload: &Workload) -> (&'static str, Value) {
    let (resource, mut spec) = match workload.kind {
        Kind::StatefulSet => ("statefulsets", json!({"podManagementPolicy": "Parallel"})),
        Kind::Recreate => ("deployments", json!({"strategy": {"type": "Recreate"}})),
        Kind::Rolling { surge, unavailable } => {
            let limits = json!({"maxSurge": surge, "maxUnavailable": unavailable});
            (
                "deployments",
                json!({"strategy": {"rollingUpdate": limits}}),
            )
        }
    };
    spec["replicas"] = workload.homes.len().into();
    spec["selector"] = selector(workload);
    spec["template"] = template(case, workload);
    let object = json!({"metadata": {"name": workload.name}, "spec": spec});
    (resource, object)
}

pub fn budget(workload: &Workload) -> Option<Value> {
    let mut spec = match workload.budget? {
        Budget::MinAvailable(pods) => json!({"minAvailable": pods}),
        Budget::MinPercent(percent) => json!({"minAvailable": format!("{percent}%")}),
        Budget::MaxUnavailable(pods) => json!({"maxUnavailable": pods}),
    };
    spec["selector"] = selector(workload);
    Some(json!({"metadata": {"name": workload.name}, "spec": spec}))
}

pub fn quota(case: &Case) -> Option<Value> {
    let pods = case.pods() + case.quota_room?;
    Some(json!({"metadata": {"name": "pods"}, "spec": {"hard": {"pods": pods.to_string()}}}))
}
