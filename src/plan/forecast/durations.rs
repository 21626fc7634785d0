//! How long each thing takes: as the pods and the history say, or else as it usually does.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::facts::{Measured, PastRollouts};
use crate::k0s::dns::RELOAD_TIME;
use crate::k8s::resources::{NodeName, Pod, WorkloadId};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{ClusterStep, HostTask, Step};
use crate::text::duration;

pub const OBSERVING: Duration = Duration::from_secs(1);
/// A few requests to the API, or one script on a host.
const SMALL_STEP: Duration = Duration::from_millis(100);
const PROBE_POD: Duration = Duration::from_millis(1500);
const WORKER_RESTART: Duration = Duration::from_secs(4);
const CONTROLLER_RESTART: Duration = Duration::from_secs(10);
const REBOOT: Duration = Duration::from_secs(90);
const RESET: Duration = Duration::from_secs(10);
const NETWORK_RENEWAL: Duration = Duration::from_secs(25);
const TRIAL: Duration = Duration::from_secs(35);
const PROOF_OF_LEAD: Duration = Duration::from_secs(15);
/// For a pod whose start has not been seen, on top of its probes' own delays.
const POD_START: Duration = Duration::from_secs(5);

/// The time of one step.
pub struct Estimate {
    pub time: Duration,
    pub is_known: bool,
    /// What it waits for, if it is a wait worth naming.
    pub awaited: Option<String>,
}

impl Estimate {
    fn of(time: Duration) -> Self {
        Self {
            time,
            is_known: true,
            awaited: None,
        }
    }

    fn waiting_for(what: &str, time: Duration) -> Self {
        let awaited = Some(what.to_owned());
        Self {
            awaited,
            ..Self::of(time)
        }
    }

    fn unknown() -> Self {
        Self {
            is_known: false,
            ..Self::of(SMALL_STEP)
        }
    }
}

/// The time from a pod's start until it was first Ready. Its status has lost that if its kubelet or
/// one of its containers has restarted since.
fn start_up(pod: &Pod, k0s_started: Option<i64>) -> Option<Duration> {
    let (started, ready) = (pod.started_at()?, pod.ready_since()?);
    let is_reset =
        pod.restarts() > 0 || k0s_started.is_some_and(|at| (started + 1..=ready).contains(&at));
    let seconds = u64::try_from(ready - started).ok()?;
    (!is_reset).then(|| Duration::from_secs(seconds))
}

fn median(mut times: Vec<Duration>) -> Option<Duration> {
    times.sort();
    times.get(times.len().saturating_sub(1) / 2).copied()
}

/// The median of each measurement.
fn typical<'m>(hosts: impl Iterator<Item = &'m Measured> + Clone) -> Measured {
    let of = |field: fn(&Measured) -> Option<Duration>| {
        median(hosts.clone().filter_map(field).collect())
    };
    Measured {
        restart: of(|measured| measured.restart),
        reboot: of(|measured| measured.reboot),
        command: of(|measured| measured.command),
        lost_containers: false,
    }
}

/// All that is known of this cluster's times.
pub struct Durations<'a> {
    past: Option<&'a PastRollouts>,
    of_workers: Measured,
    of_controllers: Measured,
    /// Those that have been seen.
    pub start_ups: BTreeMap<WorkloadId, Duration>,
    guessed_start_ups: BTreeMap<WorkloadId, Duration>,
}

impl<'a> Durations<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        let past = scope.inputs.observed.past_rollouts.value();
        let of_role = |is_controller: bool| {
            let hosts = scope
                .hosts
                .iter()
                .filter(move |work| work.host.role.is_controller() == is_controller);
            typical(hosts.filter_map(move |work| past?.hosts.get(&work.host.name)))
        };
        let mut durations = Self {
            past,
            of_workers: of_role(false),
            of_controllers: of_role(true),
            start_ups: BTreeMap::new(),
            guessed_start_ups: BTreeMap::new(),
        };
        durations.learn_start_ups(scope);
        durations
    }

    /// A pod that took longer than a drain would wait has been unready for some other reason.
    fn learn_start_ups(&mut self, scope: &Scope) {
        let hosts = scope.hosts.iter();
        let k0s_starts: BTreeMap<&NodeName, i64> = hosts
            .filter_map(|work| Some((work.node?, work.facts?.process.as_ref()?.started)))
            .collect();
        let workloads = scope.inputs.observed.workloads.value();
        let pods = workloads.iter().flat_map(|workloads| &workloads.pods);
        let mut seen: BTreeMap<WorkloadId, Vec<Duration>> = BTreeMap::new();
        for pod in pods.filter(|pod| pod.is_replica() && !pod.is_of_daemon_set()) {
            let time = start_up(pod, k0s_starts.get(&pod.spec.node_name).copied());
            let times = seen.entry(pod.workload()).or_default();
            times.extend(time.filter(|time| *time < scope.inputs.options().drain.timeout));
            let guess = POD_START + pod.probe_delay() + pod.probing_time();
            self.guessed_start_ups.insert(pod.workload(), guess);
        }
        for (id, times) in seen {
            if let Some(time) = median(times).or_else(|| self.past?.start_ups.get(&id).copied()) {
                self.start_ups.insert(id, time);
            }
        }
    }

    /// How long a new pod of the workload takes to get Ready.
    pub fn of_start_up(&self, id: &WorkloadId) -> Duration {
        let time = self.start_ups.get(id).or(self.guessed_start_ups.get(id));
        time.copied().unwrap_or(POD_START)
    }

    fn measured(&self, work: &HostWork) -> Measured {
        let mut measured = if work.host.role.is_controller() {
            self.of_controllers
        } else {
            self.of_workers
        };
        if let Some(own) = self.past.and_then(|past| past.hosts.get(&work.host.name)) {
            measured.update(*own);
        }
        measured
    }

    pub fn of_preparation(&self, task: &HostTask) -> Duration {
        PROBE_POD * task.preparation.len() as u32
    }

    /// Without what a drain's pods add to it.
    pub fn of_step(&self, step: &Step, work: &HostWork) -> Estimate {
        let measured = self.measured(work);
        let is_controller = work.host.role.is_controller();
        match step {
            Step::Restart(_) => {
                let usual = if is_controller {
                    CONTROLLER_RESTART
                } else {
                    WORKER_RESTART
                };
                Estimate::waiting_for("k0s to restart", measured.restart.unwrap_or(usual))
            }
            Step::Reboot(_) | Step::IfRebootPending(_) => {
                Estimate::waiting_for("hosts to reboot", measured.reboot.unwrap_or(REBOOT))
            }
            Step::RunCommand(_) => match measured.command {
                Some(time) => Estimate::waiting_for("the command", time),
                None => Estimate::unknown(),
            },
            Step::Soak { duration: time, .. } => {
                Estimate::waiting_for(&format!("the soak of {}", duration(*time)), *time)
            }
            Step::Lead(_) => Estimate::waiting_for("a controller to lead", PROOF_OF_LEAD),
            Step::Reset(_) => Estimate::waiting_for("k0s to be removed", RESET),
            Step::Rehearse(rehearsal) => {
                Estimate::waiting_for("the rehearsal", TRIAL * rehearsal.trials.len() as u32)
            }
            Step::RenewNetwork(_) | Step::ReplacePods(_) => {
                Estimate::waiting_for("the network's new pods", NETWORK_RENEWAL)
            }
            Step::TryPod { .. } => Estimate::of(PROBE_POD),
            Step::AwaitPods(_) if is_controller || !work.keeps_containers() => {
                Estimate::of(PROBE_POD)
            }
            Step::Stage(stage) if stage.bulky().next().is_some() => Estimate::unknown(),
            Step::Hook(_) | Step::Checks(_) | Step::ImportImages(_) | Step::Backup { .. } => {
                Estimate::unknown()
            }
            _ => Estimate::of(SMALL_STEP),
        }
    }
}

pub fn of_cluster_step(step: &ClusterStep) -> Duration {
    match step {
        ClusterStep::AwaitProfiles { .. }
        | ClusterStep::AwaitManifests(_)
        | ClusterStep::AwaitReady { .. } => Duration::from_secs(10),
        ClusterStep::AwaitDaemonSets(_) | ClusterStep::AwaitChart(_) => Duration::from_secs(30),
        ClusterStep::StoreCorefile(_) => RELOAD_TIME,
        _ => SMALL_STEP,
    }
}
