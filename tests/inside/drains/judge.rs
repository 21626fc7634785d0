//! Judges a rollout by the case and by the record of the API. Of muster's own words it knows only
//! which workloads the plan named as interrupted.

use std::collections::{BTreeMap, BTreeSet};

use super::case::{Budget, Case, Workload};
use super::record::{Change, Pod, Record, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A hard spread no longer holds once the pods have settled.
    SpreadLost,
    /// A running pod was deleted or preempted on a node that was not cordoned.
    BystanderHurt,
    /// A budget had fewer Ready pods than it asks for, or allows no eviction and saw one.
    BudgetPassed,
    LeftDetached,
    /// A workload had no Ready pod, and the plan did not say so.
    UnnamedInterruption,
}

#[derive(Default)]
pub struct Verdict {
    /// The first sign of each fault.
    pub faults: BTreeMap<Fault, String>,
    /// The UIDs of the pods that were evicted.
    pub evicted: BTreeSet<String>,
    /// The UIDs of the pods that were detached.
    pub surged: BTreeSet<String>,
}

fn fewest_ready(budget: Budget, replicas: usize) -> usize {
    match budget {
        Budget::MinAvailable(pods) => pods,
        Budget::MinPercent(percent) => (replicas * percent).div_ceil(100),
        Budget::MaxUnavailable(pods) => replicas.saturating_sub(pods),
    }
}

/// Whether no number of pods would satisfy the budget, which is a way to say "ask me first".
fn forbids_eviction(budget: Budget) -> bool {
    matches!(budget, Budget::MaxUnavailable(0) | Budget::MinPercent(100))
}

/// Whether the pod's ReplicaSet has deleted it as one too many, as after a hand-back.
fn is_surplus(workload: &Workload, pod: &Pod, before: &State) -> bool {
    let owned = before
        .live_of(&workload.name)
        .filter(|pod| !pod.is_detached);
    pod.disruption.is_none() && owned.count() > workload.homes.len()
}

impl Verdict {
    fn find(&mut self, fault: Fault, sign: String) {
        self.faults.entry(fault).or_insert(sign);
    }

    /// Looks at the first change that shows a pod as deleted.
    fn see_deletion(&mut self, workload: &Workload, pod: &Pod, before: &State) {
        let is_drained = pod.node.iter().any(|node| before.cordoned.contains(node));
        if pod.has_started && !is_drained && !is_surplus(workload, pod, before) {
            self.find(Fault::BystanderHurt, pod.to_string());
        }
        if pod.was_evicted() {
            self.evicted.insert(pod.uid.clone());
            if let Some(budget) = workload.budget.filter(|budget| forbids_eviction(*budget)) {
                self.find(Fault::BudgetPassed, format!("{pod}, under {budget:?}"));
            }
        }
    }

    /// Counts a workload's Ready pods after a change to `pod`.
    fn see_ready_pods(&mut self, workload: &Workload, pod: &Pod, now: &State, is_named: bool) {
        let ready = now.live_of(&workload.name).filter(|pod| pod.serves());
        let (ready, replicas) = (ready.count(), workload.homes.len());
        if let Some(budget) = workload.budget
            && ready < fewest_ready(budget, replicas)
        {
            let sign = format!("{ready} of {replicas} Ready under {budget:?}, after {pod}");
            self.find(Fault::BudgetPassed, sign);
        }
        if ready == 0 && !is_named {
            self.find(Fault::UnnamedInterruption, format!("after {pod}"));
        }
    }

    /// Every spread holds at the start, as the case places its pods so.
    fn see_end(&mut self, case: &Case, end: &State) {
        for workload in &case.workloads {
            let nodes = end.live_of(&workload.name).filter_map(|pod| {
                let name = pod.node.as_ref()?;
                case.nodes.iter().position(|node| node.name == *name)
            });
            let nodes = Vec::from_iter(nodes);
            if !case.holds_spread(workload, &nodes) {
                let sign = format!("{} ends on the nodes {nodes:?}", workload.name);
                self.find(Fault::SpreadLost, sign);
            }
        }
        if let Some(pod) = end.live().find(|pod| pod.is_detached) {
            self.find(Fault::LeftDetached, pod.to_string());
        }
    }
}

/// Goes through a record that ends with settled pods.
pub fn judge(case: &Case, record: &Record, interrupted: &BTreeSet<String>) -> Verdict {
    let (mut verdict, mut state) = (Verdict::default(), record.first.clone());
    for change in record.changes.values() {
        let Change::Pod(pod) = change else {
            state.apply(change);
            continue;
        };
        let mut workloads = case.workloads.iter();
        let workload = workloads
            .find(|workload| workload.name == pod.workload)
            .unwrap_or_else(|| panic!("no workload has {pod}"));
        if pod.is_deleted && state.pods.get(&pod.uid).is_some_and(|old| !old.is_deleted) {
            verdict.see_deletion(workload, pod, &state);
        }
        if pod.is_detached {
            verdict.surged.insert(pod.uid.clone());
        }
        state.apply(change);
        verdict.see_ready_pods(workload, pod, &state, interrupted.contains(&workload.name));
    }
    verdict.see_end(case, &state);
    verdict
}

mod tests {
    use super::*;
    use crate::inside::drains::case::{Spread, Topology};

    /// One workload, with the pods `a` and `b` on the first two nodes.
    fn case(budget: Option<Budget>) -> Case {
        let mut case = Case::generate(0);
        case.nodes.truncate(2);
        case.workloads.truncate(1);
        let workload = &mut case.workloads[0];
        (workload.homes, workload.affinity, workload.budget) = (vec![0, 1], None, budget);
        workload.spread = Some(Spread {
            over: Topology::Hostname,
            by_revision: false,
        });
        case
    }

    /// Reads `cordon 0`, or a pod's name, node and state, as in `a 0 evicted`.
    fn change(case: &Case, words: &str) -> Change {
        let words = Vec::from_iter(words.split(' '));
        let (name, state) = (words[0], words.get(2).copied().unwrap_or_default());
        let node = case.nodes[words[1].parse::<usize>().unwrap()].name.clone();
        if name == "cordon" {
            return Change::Node {
                name: node,
                is_cordoned: true,
            };
        }
        let disruption = match state {
            "evicted" => Some("EvictionByEvictionAPI"),
            "preempted" => Some("PreemptionByScheduler"),
            _ => None,
        };
        Change::Pod(Pod {
            uid: name.to_owned(),
            name: name.to_owned(),
            workload: case.workloads[0].name.clone(),
            node: Some(node),
            has_started: true,
            is_ready: state != "unready",
            is_unschedulable: false,
            is_detached: state == "detached",
            disruption: disruption.map(str::to_owned),
            is_deleted: disruption.is_some() || state == "deleted",
            is_gone: false,
        })
    }

    fn faults(budget: Option<Budget>, story: &str) -> Vec<Fault> {
        let (case, mut record) = (case(budget), Record::default());
        for words in ["a 0", "b 1", "cordon 0"] {
            record.first.apply(&change(&case, words));
        }
        let changes = story.split(", ").map(|words| change(&case, words));
        record.changes = (0..).zip(changes).collect();
        let verdict = judge(&case, &record, &BTreeSet::new());
        verdict.faults.into_keys().collect()
    }

    #[test]
    fn each_fault_is_found_and_a_surplus_copy_is_none() {
        use Fault::*;
        let (ask_first, both) = (Budget::MaxUnavailable(0), Budget::MinAvailable(2));
        let rows: [(Option<Budget>, &str, &[Fault]); 9] = [
            (None, "a 0 evicted, c 0", &[]),
            (None, "a 0 detached, c 1, a 0, c 1 deleted", &[]),
            (None, "a 0 detached, c 1, a 0 evicted", &[SpreadLost]),
            (None, "b 1 preempted, c 1", &[BystanderHurt]),
            (None, "b 1 deleted, c 1", &[BystanderHurt]),
            (Some(both), "a 0 evicted, c 0", &[BudgetPassed]),
            (Some(ask_first), "c 0, a 0 evicted", &[BudgetPassed]),
            (None, "a 0 detached, c 1", &[LeftDetached]),
            (None, "a 0 unready, b 1 unready", &[UnnamedInterruption]),
        ];
        for (budget, story, expected) in rows {
            assert_eq!(faults(budget, story), expected, "{story}");
        }
    }
}
