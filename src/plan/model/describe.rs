//! A plan in words and in JSON. Nothing here shows a file's content, a hook's text or a variable.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{
    Change, ClusterStep, Commit, FORMAT_VERSION, HealthCheck, HostTask, NodeMove, Phase, Plan,
    Recovery, Replan, Rollback, SaveKept, Schedule, Step, Then, Work,
};
use crate::config::{HostId, HostName};
use crate::k8s::objects::ObjectId;
use crate::plan::policy::quorum::Disruption;
use crate::text::{count, duration, file_name, some_of};

const NAMES_SHOWN: usize = 8;

fn changes(commit: &Commit) -> String {
    if commit.changes.is_empty() {
        return "no file".to_owned();
    }
    let each = commit.changes.iter().map(|change| match change {
        Change::Put(file) => file.path.clone(),
        Change::Remove(file) => format!("the deletion of {}", file.path),
        Change::Access(path, _) => format!("the mode and owner of {path}"),
    });
    some_of(each, NAMES_SHOWN)
}

impl fmt::Display for HealthCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut signs = Vec::new();
        if self.old_boot.is_some() {
            signs.push("a new boot");
        }
        signs.push("a stable k0s");
        if self.serves_api {
            signs.push("a ready API server");
        }
        match &self.node {
            Some(node) if node.ready => signs.push("a Ready node"),
            Some(_) => signs.push("a live kubelet"),
            None => {}
        }
        write!(
            f,
            "wait up to {} for {}",
            duration(
                self.deadline
                    .map_or(self.timeout, |deadline| deadline.min(self.timeout))
            ),
            signs.join(", ")
        )
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stage(stage) => {
                write!(
                    f,
                    "stage {}",
                    some_of(
                        stage.files.iter().map(|staging| &staging.file.path),
                        NAMES_SHOWN
                    )
                )
            }
            Self::ReadVersion { .. } => f.write_str("read the version of the staged k0s"),
            Self::Validate(validation) => {
                let config = if validation.config.is_some() {
                    " and k0s.yaml"
                } else {
                    ""
                };
                write!(f, "validate the flags{config} with k0s")?;
                validation
                    .version
                    .iter()
                    .try_for_each(|version| write!(f, " {version}"))
            }
            Self::Sysinfo(_) => f.write_str("check the host with k0s sysinfo"),
            Self::ImportImages(_) => f.write_str("import the staged images"),
            Self::NoteStamp { .. } => f.write_str("record that the running k0s is out of date"),
            Self::Gate(gate) if gate.disruption == Disruption::Restart => {
                f.write_str("check that the other controllers can serve without it")
            }
            Self::Gate(gate) if gate.disruption == Disruption::Recover => f.write_str(
                "check that there is no quorum, or that it holds without this controller",
            ),
            Self::Gate(_) => {
                f.write_str("check that the other controllers keep a quorum without it")
            }
            Self::Hook(hook) if hook.commands.is_empty() => {
                write!(f, "forget the hook {}", hook.point)
            }
            Self::Hook(hook) => write!(
                f,
                "run the hook {} ({})",
                hook.point,
                count(hook.commands.len(), "command")
            ),
            Self::Cordon { node } => write!(f, "cordon {node}"),
            Self::Drain(drain) if drain.in_place.is_some() => write!(
                f,
                "move only the pods on {} that the restart would hurt, and wait until the others can be spared",
                drain.node
            ),
            Self::Drain(drain) => write!(
                f,
                "drain {}, for up to {}",
                drain.node,
                duration(drain.settings.timeout)
            ),
            Self::AwaitDetach { node, timeout } => write!(
                f,
                "wait up to {} for volumes to detach from {node}",
                duration(*timeout)
            ),
            Self::Checks(checks) => write!(f, "pass {}", count(checks.commands.len(), "check")),
            Self::Soak { duration: time, .. } => write!(f, "keep checking for {}", duration(*time)),
            Self::OweHook(point) => write!(f, "record that the hook {point} is pending"),
            Self::TryPod { node } => write!(f, "note whether {node} starts pods"),
            Self::TakeBaseline { node, .. } => write!(f, "note what {node} runs"),
            Self::OrderPod { node } => write!(f, "ask {node} for a new pod"),
            Self::AwaitPods(check) => {
                let proof = if check.compares_containers {
                    ", and compare their containers"
                } else {
                    ""
                };
                write!(
                    f,
                    "wait up to {} for {} to run pods{proof}",
                    duration(check.timeout),
                    check.node
                )
            }
            Self::RenewNetwork(renewal) => write!(
                f,
                "replace the network's old pods on {}, and prove traffic to and from another node",
                renewal.node
            ),
            Self::ReplacePods(renewal) => {
                write!(f, "replace the pods that are left on {}", renewal.node)
            }
            Self::DeletePods(node) => write!(f, "delete the pods on {node}, which have the old CA"),
            Self::AwaitServingCertificate { .. } => {
                f.write_str("wait for the kubelet's serving certificate")
            }
            Self::RunCommand(_) => f.write_str("run the command as root"),
            Self::IfRebootPending(_) => f.write_str(
                "ask whether it needs a reboot, which then takes the place of the restart",
            ),
            Self::ExpectReboot { node } => write!(f, "note that {node} reboots"),
            Self::Disarm => f.write_str("stop the rollback timer"),
            Self::Uncordon { node } => write!(f, "remove muster's cordon and taints from {node}"),
            Self::Hold { node, .. } => write!(f, "keep {node} cordoned until `muster uncordon`"),
            Self::RestoreBaseline { node, .. } => {
                write!(f, "read what {node} ran when it was drained")
            }
            Self::LiftHold { node } => write!(f, "uncordon {node}"),
            Self::AwaitWorkloads(wait) => write!(
                f,
                "wait up to {} for the workloads of {} to be Ready",
                duration(wait.timeout),
                wait.node
            ),
            Self::Taint {
                node,
                taint,
                unless_pods_stay,
            } => {
                let proviso = if *unless_pods_stay {
                    ", unless pods stay"
                } else {
                    ""
                };
                write!(f, "taint {node} with {}{proviso}", taint.id())
            }
            Self::StageToken(token) => write!(f, "stage a {} join token", token.role.command()),
            Self::Write { commit, .. } => write!(f, "write {}", changes(commit)),
            Self::Commit {
                commit,
                timer: Some(timer),
            } => {
                write!(
                    f,
                    "arm the rollback timer for {}, and commit {}",
                    duration(*timer),
                    changes(commit)
                )
            }
            Self::Commit {
                commit,
                timer: None,
            } => write!(f, "commit {}", changes(commit)),
            Self::Fence(_) => {
                f.write_str("stop k0s, keep it from starting, and save its data as a backup")
            }
            Self::Restore(step) => write!(f, "restore {}", file_name(&step.archive)),
            Self::WithdrawProfile(name) => {
                write!(f, "delete the ConfigMap {name}, for k0s to write again")
            }
            Self::Restart(paths) => write!(f, "restart {}", paths.service),
            Self::Reboot(_) => f.write_str("reboot"),
            Self::HandOver(check) => write!(
                f,
                "let the next hosts begin once k0s has started {}",
                some_of(&check.components, NAMES_SHOWN)
            ),
            Self::Recheck(_) => {
                f.write_str("repeat the preflight checks, now that the hooks have run")
            }
            Self::MoveBackups(step) => write!(
                f,
                "move {} to a controller that stays",
                count(step.archives.len(), "backup")
            ),
            Self::AwaitHealth(check) | Self::AwaitRecovery(check) => check.fmt(f),
            Self::Lead(lead) if lead.components.is_empty() => {
                f.write_str("forget the proof that it owes")
            }
            Self::Lead(lead) => {
                let names = lead.components.iter().map(|component| component.name);
                write!(f, "have {} lead, and stay up", some_of(names, NAMES_SHOWN))
            }
            Self::BeginMove(NodeMove { node, twin }) => match twin {
                Some(twin) => write!(f, "create the Node {twin} as a copy of {node}"),
                None => write!(f, "note that {node} gets another address"),
            },
            Self::FinishMove(NodeMove { node, twin }) => match twin {
                Some(twin) => write!(f, "delete the Node {twin}"),
                None => write!(
                    f,
                    "replace the DaemonSets' pods on the host network of {node}"
                ),
            },
            Self::ClaimMember(_) => write!(f, "give the restored etcd member this host's URL"),
            Self::MoveMember(step) => write!(f, "give its etcd member the URL {}", step.url),
            Self::Confirm => f.write_str("confirm the change"),
            Self::UpdateNode(update) => {
                write!(
                    f,
                    "remove muster's cordon and taints from {}, and set its own labels and taints",
                    update.name
                )
            }
            Self::LeaveEtcd { member } => write!(f, "remove its etcd member {member}"),
            Self::Reset(wipe) => write!(f, "delete k0s and {}", wipe.paths.data_dir),
            Self::DeleteNode(name) => write!(f, "delete the Node {name}"),
            Self::DeleteControlNode(name) => write!(f, "delete the ControlNode {name}"),
            Self::Backup {
                into: Some(file), ..
            } => write!(f, "save a backup as {}", file.path.display()),
            Self::Backup { into: None, .. } => {
                f.write_str("take and check a backup, and leave it on the host")
            }
            Self::Verify(step) => write!(
                f,
                "start a copy of the control plane from {}, and read every kind",
                file_name(&step.archive)
            ),
            Self::Rehearse(rehearsal) => {
                let versions = rehearsal.trials.iter().map(|trial| match &trial.version {
                    Some(version) => format!("k0s {version}"),
                    None => "the staged k0s".to_owned(),
                });
                write!(
                    f,
                    "start {} on a copy of the data",
                    some_of(versions, NAMES_SHOWN)
                )
            }
            Self::Defragment => f.write_str("compact and defragment its etcd member"),
            Self::Recover { recovery, .. } => f.write_str(match recovery {
                Recovery::RollBack => "roll back the open change",
                Recovery::KeepIfHealthy { .. } => {
                    "confirm the open change if the host is healthy, or else roll it back"
                }
                Recovery::Keep(_) => "wait for the host, and confirm the open change",
            }),
        }
    }
}

impl fmt::Display for ClusterStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TaintPending(nodes) => write!(
                f,
                "taint {} with muster/pending",
                some_of(nodes, NAMES_SHOWN)
            ),
            Self::ReclaimPods(nodes) => write!(
                f,
                "reattach the pods that an earlier run detached on {}",
                some_of(nodes, NAMES_SHOWN)
            ),
            Self::SaveKept(SaveKept { file, ca, .. }) => {
                let also = if ca.is_some() { " and the CA" } else { "" };
                write!(
                    f,
                    "save the objects annotated orphan{also} to {}",
                    file.display()
                )
            }
            Self::RestoreKept {
                objects, patience, ..
            } => {
                let names = objects
                    .iter()
                    .map(|object| ObjectId::of(object).to_string());
                write!(f, "restore {}", some_of(names, NAMES_SHOWN))?;
                if patience.is_zero() {
                    return Ok(());
                }
                write!(f, " if need be, for up to {}", duration(*patience))
            }
            Self::DeleteKeptFile(file) => write!(f, "delete {}", file.display()),
            Self::FinishKept(_) => f.write_str("check that every kept object is back"),
            Self::Track { add, .. } => {
                write!(f, "list {} in the inventory", count(add.len(), "object"))
            }
            Self::Apply { manifest, .. } => write!(f, "apply {}", ObjectId::of(manifest)),
            Self::Prune(objects) => {
                write!(
                    f,
                    "delete {}",
                    some_of(objects.iter().map(|(id, _)| id.to_string()), NAMES_SHOWN)
                )
            }
            Self::ReleaseLeases { .. } => f.write_str("free the Leases of the old controllers"),
            Self::FinishRestore(_) => f.write_str(
                "delete the records of controllers that are gone, and point kube-proxy at those that run",
            ),
            Self::RewriteSecrets(rewrite) => f.write_str(match rewrite.member {
                Some(_) => "write every Secret again, and check its value in etcd",
                None => "write every Secret again",
            }),
            Self::AwaitRootCa { .. } => f.write_str("wait until every namespace offers its pods the new CA"),
            Self::RenewTokens { .. } => f.write_str("have the Secrets of service account tokens filled in again"),
            Self::SetClientCas { .. } => f.write_str("take the old CAs from the aggregated API servers"),
            Self::ResumeWrites(_) => f.write_str("clear the alarm NOSPACE, and try a write"),
            Self::SaveInventory => f.write_str("save the inventory"),
            Self::AwaitProfiles { timeout, .. } => write!(
                f,
                "wait up to {} for the controllers to serve the worker profiles",
                duration(*timeout)
            ),
            Self::PullImages(pull) => write!(
                f,
                "have k0s's own images on {}",
                count(pull.nodes.len(), "node")
            ),
            Self::StoreCorefile(_) => f.write_str("give CoreDNS a lame duck period, and wait for its pods to reload"),
            Self::HoldNetwork => f.write_str("keep the network's DaemonSets from replacing their pods"),
            Self::AwaitManifests(_) => f.write_str("wait for k0s to apply its manifests"),
            Self::ReleaseNetwork(_) => f.write_str("give the network's DaemonSets their strategy back"),
            Self::AwaitDaemonSets(_) => f.write_str("wait for k0s's DaemonSets to be rolled out"),
            Self::AwaitReady { nodes, timeout } => {
                let names = some_of(nodes.iter().map(|(_, name)| name), NAMES_SHOWN);
                write!(
                    f,
                    "wait up to {} for {names} to be Ready",
                    duration(*timeout)
                )
            }
            Self::AwaitStatus { hosts, .. } => {
                write!(
                    f,
                    "wait for k0s's status socket on {}",
                    count(hosts.len(), "worker")
                )
            }
            Self::CloseMaintenance { hosts, .. } => {
                write!(
                    f,
                    "remove this run's record from {}",
                    count(hosts.len(), "host")
                )
            }
            Self::StoreConfig(_) => f.write_str("store the edited ClusterConfig"),
            Self::StoreSettings { .. } => {
                f.write_str("store the file's settings in the ClusterConfig")
            }
            Self::AwaitChart(change) => {
                write!(f, "wait for Helm to roll out the chart {}", change.name)
            }
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parallel { limit } => write!(f, "up to {limit} at a time"),
            Self::OneAtATime => f.write_str("one at a time"),
            Self::LeaderLast => f.write_str("one at a time, etcd's leader last"),
            Self::Recovery(_) => {
                f.write_str("together while there is no quorum, or else one at a time")
            }
            Self::Rolling(rolling) => write!(
                f,
                "a canary first, then {} at a time, zone by zone",
                rolling.budget
            ),
        }
    }
}

impl fmt::Display for Replan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TransactionsEnded => "the open restarts have ended",
            Self::VersionsRead => "the k0s version is known",
            Self::QuorumRecovered => "the API answers",
            Self::ProfilesServed => "every controller serves the new worker profiles",
            Self::Hopped => "this hop is done",
            Self::ControllersSettled => "the controllers are ready for new keys",
            Self::KeysChanged => "this round of keys is done",
            Self::Fenced => "the survivors' data is saved",
            Self::Restored => "the controllers are restored",
            Self::HostsReset => "the hosts are reset",
        })
    }
}

impl Rollback {
    /// What happens if a step fails, where anything does.
    pub fn description(&self) -> Option<&'static str> {
        match self {
            Self::Nothing => None,
            Self::RestoreFiles { .. } => Some("roll back"),
            Self::OnlyBeforeRestart { .. } => Some("roll back, unless k0s has been restarted"),
            Self::KeepInstalled => Some("keep the installed files"),
        }
    }
}

fn lines<T: fmt::Display>(steps: impl IntoIterator<Item = T>) -> Vec<String> {
    steps.into_iter().map(|step| step.to_string()).collect()
}

impl Plan {
    /// Each host's name, by its position in the file.
    pub fn names(&self) -> std::collections::BTreeMap<HostId, &HostName> {
        self.hosts
            .iter()
            .map(|host| (host.id, &host.name))
            .collect()
    }

    fn phases_json(&self, phases: &[Phase]) -> Vec<Value> {
        let names = self.names();
        let describe = phases.iter().map(|phase| match &phase.work {
            Work::Cluster(steps) => json!({"name": phase.name, "steps": lines(steps)}),
            Work::Hosts { schedule, tasks } => {
                let tasks: Vec<Value> = tasks
                    .iter()
                    .map(|task| task_json(task, names[&task.host]))
                    .collect();
                json!({"name": phase.name, "schedule": schedule.to_string(), "tasks": tasks})
            }
        });
        describe.collect()
    }
}

fn task_json(task: &HostTask, host: &HostName) -> Value {
    json!({"host": host, "steps": lines(task.all_steps()), "onFailure": task.rollback.description()})
}

impl Serialize for Plan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let replan = match &self.then {
            Then::Done => Value::Null,
            Then::Replan { after, expected } => {
                json!({"after": after, "phases": self.phases_json(expected)})
            }
        };
        let plan = json!({
            "formatVersion": FORMAT_VERSION,
            "cluster": self.cluster,
            "hosts": self.hosts,
            "hops": self.hops,
            "keyRounds": self.key_rounds,
            "objects": self.objects,
            "workloads": self.workloads,
            "resets": self.resets,
            "workerBudget": self.worker_budget,
            "outage": self.outage,
            "forecast": self.forecast,
            "findings": self.findings,
            "warnings": self.findings.warnings().lines_by_address(),
            "blocked": self.findings.blocked().lines_by_address(),
            "phases": ([self.phases_json(&self.on_connect), self.phases_json(&self.phases)].concat()),
            "replan": replan,
        });
        plan.serialize(serializer)
    }
}
