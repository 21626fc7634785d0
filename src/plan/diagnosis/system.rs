//! What k0s runs in the cluster: its own pods, its charts and its dynamic configuration.

use std::collections::{BTreeMap, BTreeSet};

use super::Diagnosis;
use super::host::Examined;
use crate::k8s::resources::{Node, NodeName, Pod, WorkloadId};
use crate::plan::{Code, Inputs};
use crate::text::{count, some_of};

/// A pod that gives no reason may take this many seconds to get Ready.
const START_SECONDS: i64 = 120;

/// Whether the kubelet has tried to start the pod, and failed.
fn has_failed(pod: &Pod) -> bool {
    let state = pod.state();
    ["BackOff", "Err", "Invalid"]
        .iter()
        .any(|sign| state.contains(sign))
}

fn is_overdue(inputs: Inputs, pod: &Pod) -> Option<bool> {
    let (vitals, clock) = (
        inputs.observed.vitals.value()?,
        inputs.observed.model_controller()?,
    );
    Some(vitals.since(pod.unready_since()?, clock) > START_SECONDS)
}

/// The pods that are not Ready though their nodes work, by their workloads.
fn unexplained<'a>(
    inputs: Inputs<'a>,
    hosts: &[Examined],
    diagnosis: &Diagnosis,
) -> BTreeMap<WorkloadId, Vec<&'a Pod>> {
    let observed = inputs.observed;
    let ailing = hosts
        .iter()
        .filter(|host| diagnosis.explained.contains(&host.entry.id));
    let ailing: BTreeSet<&NodeName> = ailing.filter_map(|host| host.node_name.as_ref()).collect();
    let nodes = || {
        observed
            .nodes
            .value()
            .into_iter()
            .flat_map(BTreeMap::values)
    };
    let is_open = |node: &Node| node.is_ready() && !node.spec.unschedulable;
    let all_are_open = nodes().next().is_some() && nodes().all(is_open);
    let mut pods: BTreeMap<WorkloadId, Vec<&Pod>> = BTreeMap::new();
    for pod in observed
        .vitals
        .value()
        .into_iter()
        .flat_map(|vitals| &vitals.unready_pods)
    {
        let name = &pod.spec.node_name;
        let is_on_its_own = match observed.node(name).value() {
            Some(node) => node.is_ready() && !ailing.contains(name),
            None => all_are_open,
        };
        if is_on_its_own {
            pods.entry(pod.workload()).or_default().push(pod);
        }
    }
    pods
}

fn examine_pods(inputs: Inputs, hosts: &[Examined], diagnosis: &mut Diagnosis) {
    // They all need the API and the network, so a fault above is more likely their cause.
    let follows_fault = !diagnosis.is_healthy();
    for (id, pods) in unexplained(inputs, hosts, diagnosis) {
        let states = pods.iter().map(|pod| match pod.unschedulable() {
            Some(why) => why.trim_end_matches('.').to_owned(),
            None if pod.spec.node_name.is_empty() => pod.state(),
            None => format!("{} on {}", pod.state(), pod.spec.node_name),
        });
        let problem = format!(
            "{id} has {} not Ready: {}",
            count(pods.len(), "pod"),
            some_of(states, 3)
        );
        if !pods
            .iter()
            .any(|pod| has_failed(pod) || is_overdue(inputs, pod) == Some(true))
        {
            diagnosis.remarks.add(Code::Settling.about(&id, problem));
        } else if follows_fault {
            diagnosis
                .remarks
                .add(Code::SystemPodDown.about(&id, problem));
        } else {
            diagnosis.add(Code::SystemPodDown.about(&id, problem));
        }
    }
}

pub fn examine(inputs: Inputs, hosts: &[Examined], diagnosis: &mut Diagnosis) {
    let observed = inputs.observed;
    examine_pods(inputs, hosts, diagnosis);
    if let Some(why) = observed.config_failure.value() {
        let problem = format!("k0s does not follow its dynamic configuration: {why}");
        diagnosis.add(Code::NotReconciled.about_cluster(problem));
    }
    for (name, chart) in observed.charts.value().into_iter().flatten() {
        if !chart.status.error.is_empty() {
            let problem = format!("the chart {name} has failed. Helm: {}", chart.status.error);
            diagnosis.add(Code::ChartFailed.about_cluster(problem));
        }
    }
}
