//! The steps of a drain.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Drains;
use crate::config::HostId;
use crate::facts::InstallPaths;
use crate::k8s::marks::Registration;
use crate::k8s::resources::NodeName;
use crate::plan::policy::drain::{DrainPlan, InPlace};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{ClusterStep, Code, Inputs, Phase, PhaseName, Step};

/// A volume that has not detached by now is stuck, and waiting longer would not help.
const DETACH_TIMEOUT: Duration = Duration::from_secs(120);

fn in_place(work: &HostWork) -> Option<InPlace> {
    if !work.is_in_place() {
        return None;
    }
    let (live, target) = (work.live_node?, work.target?);
    let (mut after, desired) = (live.clone(), &target.desired);
    Registration::of(&desired.flags, desired.role).apply_to(
        &mut after,
        &target.registered,
        desired.version.as_ref(),
    );
    Some(InPlace {
        resets_readiness: work.resets_readiness,
        labelled: Arc::new([live.clone(), after]),
        hurt: BTreeMap::new(),
    })
}

/// The controllers that keep this run's lock. One that leaves or is down comes last.
fn timekeepers(inputs: Inputs) -> Arc<[(HostId, InstallPaths)]> {
    let (cluster, observed) = (inputs.cluster, inputs.observed);
    let mut controllers = Vec::from_iter(observed.joined_controllers());
    controllers.retain(|(id, _)| cluster.serves_runs(&cluster[*id]));
    controllers.sort_by_key(|(id, _)| (cluster[*id].reset, !observed.control_plane.is_ready(*id)));
    let paths = controllers
        .into_iter()
        .map(|(id, facts)| (id, facts.paths.clone()));
    paths.collect()
}

pub fn drain_plan(inputs: Inputs, drains: &Drains, work: &HostWork, node: &NodeName) -> DrainPlan {
    let settings = &inputs.options().drain;
    DrainPlan {
        node: node.clone(),
        settings: settings.clone(),
        keeps_containers: work.keeps_containers(),
        is_final: work.loses_node(),
        may_delete_bare_pods: settings.force == Some(true)
            || inputs.consents.contains(&Code::DeleteBarePods),
        may_interrupt_any: inputs.consents.contains(&Code::InterruptWorkloads),
        may_break_budgets: inputs.consents.contains(&Code::BreakBudgets),
        may_preempt: inputs.consents.contains(&Code::PreemptPods) && !work.keeps_containers(),
        limits: drains.limits.clone(),
        minimums: drains.minimums.clone(),
        controllers: timekeepers(inputs),
        hosts: drains.hosts.clone(),
        returning: drains.returning.clone(),
        clock_offset: work.facts.map_or(0, |facts| facts.clock_offset),
        in_place: in_place(work),
    }
}

pub fn cordon_and_drain(
    inputs: Inputs,
    drains: &Drains,
    work: &HostWork,
    node: &NodeName,
) -> [Step; 2] {
    [
        Step::Cordon { node: node.clone() },
        Step::Drain(drain_plan(inputs, drains, work, node)),
    ]
}

/// Empties the host's node, if it is drained. A restart in place has its waits even where no other
/// node could take a pod, or where a cordon would do more than the restart.
pub fn steps(inputs: Inputs, drains: &Drains, work: &HostWork) -> Vec<Step> {
    let options = inputs.options();
    let Some(node) = work.node else {
        return Vec::new();
    };
    let spares_cordon = work.is_in_place()
        && drains
            .on(work)
            .is_some_and(|evictions| evictions.pods == 0 && evictions.has_guarded_pod);
    if !drains.drains(work) || spares_cordon {
        let waits = work
            .is_in_place()
            .then(|| drain_plan(inputs, drains, work, node));
        return Vec::from_iter(waits.map(Step::Drain));
    }
    let mut steps = Vec::from(cordon_and_drain(inputs, drains, work, node));
    let keeps_pods = drains
        .on(work)
        .is_some_and(|evictions| evictions.keeps_pods);
    // NoExecute pays no heed to disruption budgets, so it comes only when they have had their say.
    if let Some(taint) = &options.evict_taint
        && (options.taint_controllers || !work.host.role.is_controller())
        && !(taint.evicts() && keeps_pods)
    {
        steps.push(Step::Taint {
            node: node.clone(),
            taint: taint.clone(),
            unless_pods_stay: taint.evicts(),
        });
    }
    steps
}

/// Waits for the volumes to leave a machine that goes down. One that is still attached then is kept
/// from other nodes for minutes.
pub fn await_detach(inputs: Inputs, drains: &Drains, work: &HostWork) -> Option<Step> {
    let goes_down = work.goes_down() || work.loses_node();
    if !drains.drains(work) || !goes_down {
        return None;
    }
    Some(Step::AwaitDetach {
        node: work.node?.clone(),
        timeout: DETACH_TIMEOUT.min(inputs.options().drain.timeout),
    })
}

/// Keeps evicted pods off the nodes that have yet to be drained, where there are several.
pub fn taint_pending(scope: &Scope, drains: &Drains) -> Option<Phase> {
    let drained = scope.hosts.iter().filter(|work| drains.drains(work));
    let nodes = Vec::from_iter(drained.filter_map(|work| work.node.cloned()));
    if nodes.len() < 2 || !drains.evicts_any() {
        return None;
    }
    Phase::on_cluster(
        PhaseName::TaintPending,
        vec![ClusterStep::TaintPending(nodes)],
    )
}
