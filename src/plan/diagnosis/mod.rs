//! Whether the cluster is healthy, and if not, why. A fault is reported at its root: what follows
//! from it is left out, or is part of its message.

mod controllers;
mod disks;
mod etcd;
mod host;
mod leaders;
mod leftovers;
mod nodes;
mod system;

use std::collections::BTreeSet;

pub use etcd::EtcdState;
pub use leaders::leaders;

use super::backup::stored;
use super::clocks::Clocks;
use super::scope::Scope;
use super::{Code, Finding, Findings, Inputs, Need, Subject, restore, split_brain};
use crate::config::HostId;
use crate::facts::Known;
use crate::text::some_of;
use host::Examined;

/// For this long after an API server is back, an election may go on and a kubelet may back off.
const SETTLING_SECONDS: f64 = 25.0;
const LONGEST_START_SECONDS: i64 = 120;
/// A journal is long, and many hosts in trouble mostly share their cause.
const MOST_SUSPECTS: usize = 12;

/// The cluster's health at one moment.
#[derive(Default)]
pub struct Diagnosis {
    /// What makes it unhealthy, the deepest cause first.
    pub faults: Vec<Finding>,
    /// What may become a fault, and what is still starting.
    pub remarks: Findings,
    /// The facts that would make it more exact.
    pub needs: Vec<Need>,
    /// The hosts that are known not to work, so that no more is said of them.
    explained: BTreeSet<HostId>,
}

impl Diagnosis {
    pub fn is_healthy(&self) -> bool {
        self.faults.is_empty()
    }

    /// Whether it says all that a plan's `finding` does: the same, or the cause of it.
    pub fn covers(&self, finding: &Finding) -> bool {
        const SYMPTOMS: [Code; 9] = [
            Code::HostUnhealthy,
            Code::HostBlocked,
            Code::ApiDown,
            Code::NodesUnknown,
            Code::ObjectsUnknown,
            Code::ChartsUnknown,
            Code::QuorumAtRisk,
            Code::WorkerBudgetSpent,
            Code::InterruptWorkloads,
        ];
        let mut own = self.faults.iter().chain(self.remarks.iter());
        own.any(|own| is_alike(own, finding))
            || (!self.is_healthy() && SYMPTOMS.contains(&finding.code))
    }

    /// A host that `muster drain` holds, or that the file puts aside, is expected to be away.
    fn add_for(&mut self, host: &Examined, finding: Finding) {
        self.explained.insert(host.entry.id);
        if finding.code == Code::Settling {
            self.remarks.add(finding);
        } else if host.is_put_aside() {
            self.remarks.add(finding.into_warning());
        } else {
            self.add(finding);
        }
    }

    fn add(&mut self, fault: Finding) {
        self.faults.push(fault.into_warning());
    }

    /// Adds the first that `fault` finds on each host of which nothing is said yet.
    fn examine<'h, 'a: 'h>(
        &mut self,
        hosts: impl IntoIterator<Item = &'h Examined<'a>>,
        fault: impl Fn(&Examined<'a>) -> Option<Finding>,
    ) {
        for host in hosts {
            if !self.explained.contains(&host.entry.id)
                && let Some(finding) = fault(host)
            {
                self.add_for(host, finding);
            }
        }
    }
}

fn is_alike(a: &Finding, b: &Finding) -> bool {
    a.code == b.code && a.subject == b.subject
}

/// Whether a controller has only just come back, as after a rollout. k0s starts these two components
/// once its API server is ready.
fn has_young_controller(inputs: Inputs) -> bool {
    inputs.observed.joined_controllers().any(|(_, facts)| {
        let mut last = ["kube-controller-manager", "kube-scheduler"].into_iter();
        facts.age().is_some_and(|age| age < LONGEST_START_SECONDS)
            && last.all(|name| {
                facts
                    .components
                    .get(name)
                    .is_none_or(|own| own.age < SETTLING_SECONDS)
            })
    })
}

fn split(inputs: Inputs) -> Option<Finding> {
    let (cluster, stale) = (inputs.cluster, &inputs.observed.stale_side);
    if stale.is_empty() {
        return split_brain::check(cluster, inputs.observed);
    }
    let names = some_of(stale.iter().map(|id| &cluster[*id].name), 6);
    let finding = Code::SplitBrain.about_cluster(format!(
        "the controllers are split: the etcd data on {names} is of a second, stale cluster"
    ));
    Some(
        finding.with_fix(if stale.iter().all(|id| cluster[*id].reset) {
            "`muster apply` removes it"
        } else {
            "`muster apply` saves that data, and joins each to the cluster again"
        }),
    )
}

/// A cluster whose API cannot tell these is not known to be healthy.
fn unknowns(inputs: Inputs) -> Option<Finding> {
    let observed = inputs.observed;
    let causes = [
        observed.nodes.cause(),
        observed.vitals.cause(),
        observed.charts.cause(),
        observed.config_failure.cause(),
    ];
    let cause = causes.into_iter().flatten().next()?;
    Some(Code::HealthUnknown.about_cluster(format!("the cluster's health is not known: {cause}")))
}

fn ask_further(hosts: &[Examined], diagnosis: &mut Diagnosis) {
    let suspects = hosts.iter().filter(|host| host.is_suspect());
    let unasked = suspects
        .take(MOST_SUSPECTS)
        .filter(|host| host.symptoms().is_none());
    let unasked =
        Vec::from_iter(unasked.filter_map(|host| Some((host.entry.id, host.facts?.paths.clone()))));
    if !unasked.is_empty() {
        diagnosis.needs.push(Need::Symptoms(unasked));
    }
}

pub fn of(inputs: Inputs) -> Diagnosis {
    let (observed, mut diagnosis) = (inputs.observed, Diagnosis::default());
    if let Known::Absent = observed.nodes {
        let finding = Code::NoCluster.about_cluster("no controller has a cluster");
        let finding = finding.with_fix("`muster apply` creates it");
        diagnosis.add(restore::check::interrupted(observed).unwrap_or(finding));
        return diagnosis;
    }
    if let Some(split) = split(inputs) {
        diagnosis.add(split);
        return diagnosis;
    }
    let hosts = Examined::all(inputs);
    let serves = controllers::examine(inputs, &hosts, &mut diagnosis);
    diagnosis.examine(&hosts, Examined::own_fault);
    if serves {
        leaders::examine(inputs, &mut diagnosis);
        nodes::examine(inputs, &hosts, &mut diagnosis);
    }
    let clocks = Clocks::of(observed);
    for host in &hosts {
        let Some(facts) = host.facts else { continue };
        diagnosis
            .remarks
            .extend(disks::running_low(host.entry, facts));
        if let Some(skew) = clocks.skew(host.entry, facts) {
            diagnosis.add_for(host, skew);
        }
    }
    leftovers::examine(inputs, &hosts, &mut diagnosis);
    if serves {
        system::examine(inputs, &hosts, &mut diagnosis);
        if let Some(unknown) = unknowns(inputs) {
            diagnosis.add(unknown);
        }
    }
    if let Some(schedule) = &inputs.options().backups {
        let working = hosts
            .iter()
            .filter(|host| observed.control_plane.is_ready(host.entry.id));
        for host in working.filter(|host| !host.is_put_aside()) {
            let fault = host
                .facts
                .and_then(|facts| stored::fault(schedule, host.entry, facts));
            diagnosis.faults.extend(fault);
        }
    }
    ask_further(&hosts, &mut diagnosis);
    diagnosis
}

/// The faults and warnings that an apply does not deal with, and has not `found` by itself.
pub fn for_plan(scope: &Scope, found: &[&Findings]) -> Findings {
    let inputs = scope.inputs;
    if !scope.diff.purpose.is_apply()
        || !inputs.done.is_empty()
        || inputs.observed.nodes.is_absent()
    {
        return Findings::default();
    }
    let is_dealt_with = |finding: &Finding| match (&finding.subject, finding.code) {
        (_, Code::Settling | Code::RunUnfinished | Code::HealthUnknown | Code::SplitBrain) => true,
        (_, Code::DiskFull | Code::DiskLow) => false,
        (Subject::Cluster, Code::RotationUnfinished) => scope.diff.keys.rounds().next().is_some(),
        (Subject::Host(id, _), _) => scope
            .host(*id)
            .is_some_and(|work| work.action.is_disruptive()),
        _ => false,
    };
    let is_found = |finding: &Finding| {
        let mut all = found.iter().flat_map(|findings| findings.iter());
        all.any(|other| is_alike(other, finding))
    };
    let diagnosis = of(inputs);
    let all = diagnosis.faults.into_iter().chain(diagnosis.remarks);
    all.filter(|finding| !is_dealt_with(finding) && !is_found(finding))
        .collect()
}
