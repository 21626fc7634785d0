//! The shape of a plan's work: phases in order, each with its tasks and their schedule.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::{Action, ClusterStep, HealthCheck, Step, StepName};
use crate::config::{Cluster, Host, HostId};
use crate::facts::InstallPaths;
use crate::k8s::resources::NodeName;
use crate::plan::policy::quorum::Topology;
use crate::plan::policy::window::Rolling;

/// What a phase is for. The JSON values are in the manual, and stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PhaseName {
    Observe,
    #[serde(rename = "resume")]
    Recover,
    #[serde(rename = "reclaim pods")]
    ReclaimPods,
    Stage,
    #[serde(rename = "run hooks")]
    Hooks,
    #[serde(rename = "import images")]
    ImportImages,
    #[serde(rename = "pull images")]
    PullImages,
    Rehearse,
    #[serde(rename = "wait for DaemonSets")]
    AwaitDaemonSets,
    #[serde(rename = "back up")]
    BackUp,
    #[serde(rename = "verify the backup")]
    Verify,
    Defragment,
    #[serde(rename = "rewrite Secrets")]
    RewriteSecrets,
    #[serde(rename = "publish the CA")]
    PublishCa,
    Write,
    #[serde(rename = "fence controllers")]
    Fence,
    #[serde(rename = "finish the restore")]
    FinishRestore,
    #[serde(rename = "revive controllers")]
    RecoverControllers,
    #[serde(rename = "remove dead hosts")]
    RemoveDead,
    #[serde(rename = "found the cluster")]
    Bootstrap,
    Join,
    #[serde(rename = "join controllers")]
    JoinControllers,
    #[serde(rename = "prove the leaders")]
    ProveLeaders,
    #[serde(rename = "taint pending nodes")]
    TaintPending,
    #[serde(rename = "prepare CoreDNS")]
    PrepareDns,
    #[serde(rename = "hold the network")]
    HoldNetwork,
    #[serde(rename = "roll controllers")]
    RollControllers,
    #[serde(rename = "wait for worker profiles")]
    AwaitProfiles,
    #[serde(rename = "join workers")]
    JoinWorkers,
    #[serde(rename = "roll workers")]
    RollWorkers,
    #[serde(rename = "renew the network")]
    RenewNetwork,
    #[serde(rename = "release the network")]
    ReleaseNetwork,
    #[serde(rename = "remove hosts")]
    Remove,
    #[serde(rename = "drain nodes")]
    Drain,
    #[serde(rename = "uncordon nodes")]
    Uncordon,
    Manifests,
    #[serde(rename = "wait for Ready")]
    AwaitReady,
    #[serde(rename = "wait for status")]
    AwaitStatus,
    #[serde(rename = "wait for unhealthy hosts")]
    AwaitRecovery,
    #[serde(rename = "save kept objects")]
    SaveKept,
    Reset,
    #[serde(rename = "store the configuration")]
    StoreConfig,
    #[serde(rename = "wait for charts")]
    AwaitCharts,
    #[serde(rename = "close the run")]
    CloseRun,
}

impl fmt::Display for PhaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Recover => f.write_str("recover open restarts"),
            Self::RecoverControllers => f.write_str("recover controllers"),
            Self::Bootstrap => f.write_str("bootstrap the cluster"),
            same => same.serialize(f),
        }
    }
}

/// What happens to a task's transaction if one of its steps fails.
#[derive(Clone)]
pub enum Rollback {
    /// The task opens none.
    Nothing,
    /// The previous files go back. `health` then has to hold, unless the host was down before.
    RestoreFiles { health: Option<Box<HealthCheck>> },
    /// The previous files go back only until k0s is restarted: a new minor version may migrate the data.
    OnlyBeforeRestart { health: Option<Box<HealthCheck>> },
    /// The files of a first install stay, as the host may have joined.
    KeepInstalled,
}

/// The steps that go with restoring a host's files.
#[derive(Clone, Default)]
pub struct RollbackSteps {
    /// Take the host out of service again, if it is back in.
    pub before: Vec<Step>,
    /// In place of `before` on a host that is down, whose etcd member may vote all the same. They
    /// only delay the rollback: a change that stayed open would keep later runs from mending the rest.
    pub before_if_down: Vec<Step>,
    /// Tried before k0s restarts on its previous files. They may fail, as its API may be down.
    pub attempts: Vec<Step>,
    /// Take back what the task has told the rest of the cluster.
    pub undo: Vec<Step>,
    /// Have to pass once k0s is healthy on its previous files.
    pub proof: Vec<Step>,
    /// Put the host back into service, whether or not it was ever restarted.
    pub after: Vec<Step>,
}

/// What takes the place of a restart in place that has proved wrong.
#[derive(Clone)]
pub struct Fallback {
    /// Stages the files again, which a rollback has taken away.
    pub staging: Vec<Step>,
    /// The same restart, after a full drain.
    pub task: HostTask,
}

/// The steps for one host in one phase. The first that fails ends the task.
#[derive(Clone)]
pub struct HostTask {
    pub host: HostId,
    /// The action that this task carries out, and whose outcome is reported.
    pub action: Option<Action>,
    /// Steps that come first and disturb nothing, so that they may run before the host's turn.
    pub preparation: Vec<Step>,
    pub steps: Vec<Step>,
    pub rollback: Rollback,
    pub rollback_steps: RollbackSteps,
    pub fallback: Option<Box<Fallback>>,
}

impl HostTask {
    /// A task that only serves the host's action.
    pub fn new(host: HostId, steps: Vec<Step>) -> Self {
        Self {
            host,
            action: None,
            preparation: Vec::new(),
            steps,
            rollback: Rollback::Nothing,
            rollback_steps: RollbackSteps::default(),
            fallback: None,
        }
    }

    pub fn unless_empty(host: HostId, steps: Vec<Step>) -> Option<Self> {
        (!steps.is_empty()).then(|| Self::new(host, steps))
    }

    /// A task that carries an action out.
    pub fn of_action(host: HostId, action: Action, steps: Vec<Step>, rollback: Rollback) -> Self {
        Self {
            action: Some(action),
            rollback,
            ..Self::new(host, steps)
        }
    }

    /// One task for each host, with the steps of all its `tasks` in order.
    pub fn merge(tasks: Vec<Self>) -> Vec<Self> {
        let mut by_host: BTreeMap<HostId, Vec<Step>> = BTreeMap::new();
        for task in tasks {
            by_host.entry(task.host).or_default().extend(task.steps);
        }
        by_host
            .into_iter()
            .map(|(host, steps)| Self::new(host, steps))
            .collect()
    }

    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.preparation.iter().chain(&self.steps)
    }

    /// Whether it starts, stops or removes k0s.
    pub fn is_disruptive(&self) -> bool {
        self.action.is_some_and(Action::is_disruptive)
    }

    /// Whether it restarts k0s under pods that a full drain would have moved.
    pub fn is_in_place(&self) -> bool {
        let mut steps = self.steps.iter();
        steps.any(|step| matches!(step, Step::Drain(drain) if drain.in_place.is_some()))
    }

    /// The name under which one of its steps is reported. An install counts as one step.
    pub fn name_of(&self, step: &Step) -> StepName {
        match step {
            Step::Gate(_) | Step::LeaveEtcd { .. } => step.name(),
            _ if self.action == Some(Action::Install) => StepName::Install,
            _ => step.name(),
        }
    }
}

/// When a phase's tasks start.
#[derive(Clone, Debug)]
pub enum Schedule {
    /// All run, whether or not others fail.
    Parallel {
        limit: usize,
    },
    /// In order, up to the first failure.
    OneAtATime,
    /// One at a time, with whichever leads etcd by then last, so that there is one election.
    LeaderLast,
    /// As `LeaderLast` if there is a quorum by then. Without one no controller would become ready alone, so
    /// they start together.
    Recovery(Topology),
    Rolling(Rolling),
}

/// What a phase works on.
#[derive(Clone)]
pub enum Work {
    Hosts {
        schedule: Schedule,
        tasks: Vec<HostTask>,
    },
    Cluster(Vec<ClusterStep>),
}

/// When a phase starts. None does after a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// Once all those before it have ended.
    AfterAll,
    /// Or sooner, once every task of the one before has passed its [`Step::HandOver`].
    OnHandOver,
}

/// A part of a plan.
#[derive(Clone)]
pub struct Phase {
    pub name: PhaseName,
    pub start: Start,
    pub work: Work,
}

impl Phase {
    /// `None` if there is nothing to do.
    pub fn on_hosts(name: PhaseName, schedule: Schedule, tasks: Vec<HostTask>) -> Option<Self> {
        (!tasks.is_empty()).then_some(Self {
            name,
            start: Start::AfterAll,
            work: Work::Hosts { schedule, tasks },
        })
    }

    /// Runs as many tasks at once as the file allows. `None` if there is nothing to do.
    pub fn in_parallel(name: PhaseName, cluster: &Cluster, tasks: Vec<HostTask>) -> Option<Self> {
        let limit = cluster.options.limit;
        Self::on_hosts(name, Schedule::Parallel { limit }, tasks)
    }

    /// `None` if there is nothing to do.
    pub fn on_cluster(name: PhaseName, steps: Vec<ClusterStep>) -> Option<Self> {
        (!steps.is_empty()).then_some(Self {
            name,
            start: Start::AfterAll,
            work: Work::Cluster(steps),
        })
    }

    pub fn tasks(&self) -> &[HostTask] {
        match &self.work {
            Work::Hosts { tasks, .. } => tasks,
            Work::Cluster(_) => &[],
        }
    }

    /// Its name, or for hooks which of them it runs.
    pub fn title(&self) -> String {
        match self.tasks().first().and_then(|task| task.steps.first()) {
            Some(Step::Hook(hook)) if self.name == PhaseName::Hooks => {
                format!("{} {}", self.name, hook.point)
            }
            _ => self.name.to_string(),
        }
    }

    /// How many hosts it concerns.
    pub fn size(&self) -> usize {
        match &self.work {
            Work::Hosts { tasks, .. } => tasks.len(),
            Work::Cluster(steps) => steps.iter().map(ClusterStep::hosts).sum(),
        }
    }
}

/// What is done after the phases, however they ended, unless the lock was lost.
#[derive(Clone, Default)]
pub struct Cleanup {
    /// Hosts to clear of staged files and join tokens.
    pub tidy: Vec<(HostId, InstallPaths)>,
    /// After a failure, nodes whose detached pods are handed back, and that muster's cordon and taints
    /// are lifted from if their hosts can run pods.
    pub release: Vec<(HostId, NodeName)>,
    /// How many hosts are tidied at once.
    pub limit: usize,
}

impl Cleanup {
    /// Clears these hosts, and releases no node.
    pub fn tidying<'a>(cluster: &Cluster, hosts: impl Iterator<Item = &'a Host>) -> Self {
        Self {
            tidy: hosts
                .map(|host| (host.id, InstallPaths::of(host)))
                .collect(),
            release: Vec::new(),
            limit: cluster.options.limit,
        }
    }
}
