//! Refuses a drain that a workload has asked something of in words that muster does not know.

use std::collections::BTreeSet;

use crate::facts::Workloads;
use crate::k8s::resources::{Metadata, Pod, WorkloadId};
use crate::k8s::wishes::{self, ANNOTATION, Wish};
use crate::plan::{Code, Finding};

fn finding(id: &WorkloadId, holder: &str, metadata: &Metadata, known: &[Wish]) -> Option<Finding> {
    let word = wishes::unknown(metadata, known)?;
    let words = Vec::from_iter(known.iter().map(|wish| wish.word())).join(", ");
    let problem =
        format!("{holder} has `{word}` in its annotation {ANNOTATION}, which there takes {words}");
    Some(Code::MistypedDrainWish.about(id, problem))
}

/// For the pods of one node, and their owners.
pub fn mistyped(pods: &[&Pod], workloads: &Workloads) -> Vec<Finding> {
    let mut findings = Vec::from_iter(pods.iter().filter_map(|pod| {
        let id = pod.workload();
        finding(&id, &format!("a pod of {id}"), &pod.metadata, Wish::OF_PODS)
    }));
    let ids = BTreeSet::from_iter(pods.iter().map(|pod| pod.workload()));
    for (id, owner) in workloads.owners().filter(|(id, _)| ids.contains(id)) {
        findings.extend(finding(
            &id,
            &id.to_string(),
            &owner.metadata,
            Wish::OF_OWNERS,
        ));
    }
    findings
}
