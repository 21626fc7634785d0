//! Tables of facts in and plans out. The facts start as those of a healthy cluster of three
//! controllers, h0 to h2, and two workers, h3 and h4; each row changes them or the file.

mod availability;
mod backups;
mod certificates;
mod commands;
mod diagnosis;
pub mod facts;
mod fates;
mod forecast;
mod hops;
mod import;
mod in_place;
mod maintenance;
mod manifests;
mod objects;
mod preflight;
mod readings;
mod refusals;
mod relocation;
mod room;
mod rounds;
mod safeguards;
mod selection;
mod settings;
mod steps;
mod text_diffs;
mod unchanged;
mod unknowns;
mod unread_config;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::config::{Cluster, HostId, PreflightCheck};
use crate::facts::keys::ControllerKeys;
use crate::facts::{Archive, Cause, ControllerHealth, HostFacts, Known, Member, Observed};
use crate::k0s::config::Database;
use crate::k8s::resources::Node;
use crate::plan::{
    self, Apply, ClusterStep, Code, Command, Consents, Findings, Inputs, Need, Phase, Plan,
    Recovery, Request, Rollback, RoundsDone, Step, Subject, Then, Work,
};

#[derive(Clone)]
pub struct Given {
    spec: Value,
    manifests: Vec<Value>,
    observed: Observed,
    command: Command,
    history: RoundsDone,
    consents: Consents,
    skipped: Vec<PreflightCheck>,
    /// The facts of the same hosts before k0s was installed.
    bare: Observed,
}

fn id(host: usize) -> HostId {
    HostId::at(host)
}

fn failed() -> Cause {
    Cause::Failed("it broke".to_owned())
}

impl Given {
    /// A cluster that was built from `spec`, as `read` makes that.
    fn built(spec: Value, read: fn(Cluster) -> Cluster) -> Self {
        let cluster = read(crate::config::tests::cluster(&spec));
        Self {
            spec,
            manifests: Vec::new(),
            observed: facts::built(&cluster),
            command: Command::Apply(Apply::default()),
            history: RoundsDone::default(),
            consents: Consents::new(),
            skipped: Vec::new(),
            bare: facts::bare(&cluster),
        }
    }

    fn healthy() -> Self {
        let spec = facts::spec(&["controller", "controller", "controller", "worker", "worker"]);
        let mut given = Self::built(spec, |cluster| cluster);
        given.observed.workloads = Known::Is(facts::web(&["h3", "h4", "h3", "h4"]));
        given
    }

    fn cluster(&self) -> Cluster {
        let mut cluster = crate::config::tests::cluster(&self.spec);
        cluster.manifests.clone_from(&self.manifests);
        cluster.options.skipped_preflight.extend(&self.skipped);
        cluster
    }

    /// The facts, with what a row has written into them parsed.
    fn parsed(&self) -> Observed {
        let mut observed = self.observed.clone();
        for known in observed.hosts.values_mut() {
            if let Known::Is(facts) = known {
                *facts = facts.clone().parsed();
            }
        }
        observed
    }

    fn plan(&self) -> Plan {
        plan::make(
            &Request::on_all_hosts(self.command.clone()),
            Inputs::new(
                &self.cluster(),
                &self.parsed(),
                &self.history,
                &self.consents,
            ),
        )
    }

    fn entry(&mut self, host: usize) -> &mut Value {
        &mut self.spec["hosts"][host]
    }

    fn config(&mut self) -> &mut Value {
        &mut self.spec["k0s"]["config"]["spec"]
    }

    fn facts(&mut self, host: usize) -> &mut HostFacts {
        let Some(Known::Is(facts)) = self.observed.hosts.get_mut(&id(host)) else {
            panic!("h{host} is unknown")
        };
        facts
    }

    fn node(&mut self, host: usize) -> &mut Node {
        let Known::Is(nodes) = &mut self.observed.nodes else {
            panic!("the Nodes are unknown")
        };
        nodes.get_mut(format!("h{host}").as_str()).unwrap()
    }

    fn members(&mut self) -> &mut Vec<Member> {
        self.observed.control_plane.members.as_mut().unwrap()
    }

    fn apply(&mut self) -> &mut Apply {
        let Command::Apply(apply) = &mut self.command else {
            panic!("it is not an apply")
        };
        apply
    }

    /// From a backup of this cluster.
    fn restore(&mut self, database: Option<Database>) {
        self.apply().restore = Some("backup.tar.gz".into());
        self.observed.local.archive = Some(Archive {
            id: "7".to_owned(),
            keys: ControllerKeys {
                ca: Some("pem".to_owned()),
                ..ControllerKeys::default()
            },
            database,
            config: Some(json!({})),
            version: None,
            files: Default::default(),
            revision: (database == Some(Database::Etcd)).then_some(1),
        });
    }

    /// A change that drains.
    fn change(&mut self, hosts: impl IntoIterator<Item = usize>) {
        for host in hosts {
            self.entry(host)["environment"] = json!({"GOGC": "50"});
        }
    }

    fn hook(&mut self, host: usize, point: &str) {
        let (action, stage) = point.split_once('.').unwrap();
        self.entry(host)["hooks"][action][stage] = json!(["true"]);
    }

    fn select(&mut self, hosts: &[usize]) {
        self.observed.selected = hosts.iter().copied().map(id).collect();
    }

    fn wipe(&mut self, host: usize) {
        self.observed
            .hosts
            .insert(id(host), self.bare.hosts[&id(host)].clone());
        self.observed.control_plane.health.remove(&id(host));
    }

    fn start_bare(&mut self) {
        self.observed = self.bare.clone();
    }

    fn stop(&mut self, host: usize) {
        self.facts(host).process = None;
        self.observed
            .control_plane
            .health
            .entry(id(host))
            .and_modify(|health| *health = Default::default());
    }

    fn health(&mut self, host: usize) -> &mut ControllerHealth {
        let health = &mut self.observed.control_plane.health;
        health.get_mut(&id(host)).unwrap()
    }

    fn runs(&mut self, host: usize, version: &str) {
        let facts = self.facts(host);
        facts.process.as_mut().unwrap().binary.tag = version.to_owned();
        facts.files.get_mut("/usr/local/bin/k0s").unwrap().tag = version.to_owned();
    }

    fn cut_off(&mut self, host: usize) {
        self.observed.hosts.insert(
            id(host),
            Known::Unknown(Cause::Unreachable("no route".to_owned())),
        );
        self.observed.control_plane.health.remove(&id(host));
    }

    /// No API server answers, though no process has stopped.
    fn lose_api(&mut self) {
        self.observed
            .control_plane
            .health
            .values_mut()
            .for_each(|health| *health = Default::default());
        self.observed.control_plane.members = None;
        self.observed.nodes = Known::Unknown(failed());
        self.observed.objects =
            crate::facts::objects::ObjectFacts::unknown(&self.manifests, &failed());
        self.observed.workloads = Known::default();
    }
}

fn word(step: &Step) -> String {
    match step {
        Step::Hook(hook) if hook.is_owed => format!("owed:{}", hook.point),
        Step::Hook(hook) => hook.point.to_string(),
        Step::IfRebootPending(steps) => {
            format!(
                "if-pending({})",
                Vec::from_iter(steps.iter().map(word)).join(" ")
            )
        }
        other => match other {
            Step::Stage(stage) if stage.files.iter().any(|file| file.is_staged) => "stage-rest",
            Step::Stage(_) => "stage",
            Step::ReadVersion { .. } => "read-version",
            Step::Validate(_) => "validate",
            Step::Sysinfo(_) => "sysinfo",
            Step::ImportImages(_) => "import",
            Step::NoteStamp { .. } => "note",
            Step::Gate(_) => "gate",
            Step::Checks(_) => "checks",
            Step::Soak { .. } => "soak",
            Step::OweHook(_) => "owe",
            Step::AwaitDetach { .. } => "detach",
            Step::TryPod { .. } => "try",
            Step::OrderPod { .. } => "order",
            Step::TakeBaseline { .. } => "baseline",
            Step::AwaitPods(_) => "pods",
            Step::Disarm => "disarm",
            Step::Uncordon { .. } => "uncordon",
            Step::Hold { .. } => "hold",
            Step::RestoreBaseline { .. } => "restore-baseline",
            Step::LiftHold { .. } => "lift",
            Step::AwaitWorkloads(_) => "workloads",
            Step::Cordon { .. } => "cordon",
            Step::Drain(drain) if drain.in_place.is_some() => "in-place",
            Step::Drain(_) => "drain",
            Step::Taint { .. } => "taint",
            Step::StageToken(_) => "token",
            Step::Write { .. } => "write",
            Step::Commit { timer: Some(_), .. } => "arm+commit",
            Step::Commit { timer: None, .. } => "commit",
            Step::Fence(_) => "fence",
            Step::Verify(_) => "verify",
            Step::Rehearse(_) => "rehearse",
            Step::RenewNetwork(_) => "network",
            Step::ReplacePods(_) | Step::DeletePods(_) => "replace pods",
            Step::AwaitServingCertificate { .. } => "serving certificate",
            Step::Defragment => "defragment",
            Step::Restore(_) => "restore",
            Step::WithdrawProfile(_) => "withdraw",
            Step::Restart(_) => "restart",
            Step::Reboot(_) => "reboot",
            Step::HandOver(_) => "hand-over",
            Step::AwaitHealth(_) => "health",
            Step::Lead(_) => "lead",
            Step::AwaitRecovery(_) => "recovery",
            Step::Recheck(_) => "recheck",
            Step::MoveBackups(_) => "move-backups",
            Step::Confirm => "confirm",
            Step::UpdateNode(_) => "node",
            Step::LeaveEtcd { .. } => "leave-etcd",
            Step::ClaimMember(_) => "claim",
            Step::BeginMove(_) => "begin-move",
            Step::FinishMove(_) => "finish-move",
            Step::MoveMember(_) => "move-member",
            Step::Reset(_) => "reset",
            Step::DeleteNode(_) => "delete-node",
            Step::DeleteControlNode(_) => "delete-control-node",
            Step::Backup { .. } => "backup",
            Step::Recover {
                recovery: Recovery::RollBack,
                ..
            } => "roll-back",
            Step::Recover {
                recovery: Recovery::KeepIfHealthy { .. },
                ..
            } => "keep-if-healthy",
            Step::Recover {
                recovery: Recovery::Keep(_),
                ..
            } => "keep",
            Step::RunCommand(_) => "run",
            Step::ExpectReboot { .. } => "expect-reboot",
            Step::Hook(_) | Step::IfRebootPending(_) => unreachable!(),
        }
        .to_owned(),
    }
}

/// A line for each run of tasks with the same steps.
fn phase_lines(phase: &Phase) -> Vec<String> {
    let Work::Cluster(steps) = &phase.work else {
        let mut runs: Vec<(String, String)> = Vec::new();
        for task in phase.tasks() {
            let rollback = match task.rollback {
                Rollback::Nothing => "",
                Rollback::RestoreFiles { .. } => " | roll back",
                Rollback::OnlyBeforeRestart { .. } => " | one way",
                Rollback::KeepInstalled => " | keep",
            };
            let steps: String = task
                .all_steps()
                .map(|step| format!(" {}", word(step)))
                .collect();
            let (host, steps) = (format!(" h{}", task.host.position()), steps + rollback);
            match runs.last_mut() {
                Some((hosts, same)) if *same == steps => *hosts += &host,
                _ => runs.push((host, steps)),
            }
        }
        return runs
            .into_iter()
            .map(|(hosts, steps)| format!("{}{hosts}:{steps}", phase.name))
            .collect();
    };
    let shown = steps
        .iter()
        .filter(|step| step.name() == plan::StepName::Manifests)
        .map(ClusterStep::to_string);
    vec![
        [phase.name.to_string()]
            .into_iter()
            .chain(shown)
            .collect::<Vec<_>>()
            .join(", "),
    ]
}

/// Without those that every plan has, as the tables' cluster has no load balancer.
fn particular(findings: &Findings) -> Findings {
    let standing = [Code::NotHighlyAvailable, Code::KubeconfigNamesOne];
    let own = findings
        .iter()
        .filter(|finding| !standing.contains(&finding.code));
    own.cloned().collect()
}

/// Each code that is found, with the hosts that it is about.
fn codes(findings: &Findings) -> Vec<String> {
    let mut hosts: BTreeMap<Code, BTreeSet<HostId>> = BTreeMap::new();
    for finding in particular(findings) {
        let about = hosts.entry(finding.code).or_default();
        if let Subject::Host(id, _) = finding.subject {
            about.insert(id);
        }
    }
    let lines = hosts.iter().map(|(code, hosts)| {
        hosts.iter().fold(code.to_string(), |line, id| {
            format!("{line} h{}", id.position())
        })
    });
    lines.collect()
}

/// What the plan's own round does, what it leaves out, and what follows.
fn outline(plan: &Plan) -> Vec<String> {
    let mut lines: Vec<String> = plan
        .on_connect
        .iter()
        .chain(&plan.phases)
        .flat_map(phase_lines)
        .collect();
    lines.extend(
        codes(&plan.findings.blocked())
            .iter()
            .map(|line| format!("blocked: {line}")),
    );
    lines.extend(
        plan.needs
            .iter()
            .filter(|need| {
                !matches!(
                    need,
                    Need::KeptObjects(_)
                        | Need::ApiServers(_)
                        | Need::Orphans
                        | Need::Preflight(_)
                        | Need::Survivors { .. }
                )
            })
            .map(|need| format!("needs {need:?}")),
    );
    if let Then::Replan { after, .. } = plan.then {
        lines.push(format!("then {after:?}"));
    }
    lines
}

type Row<Expected> = (&'static str, fn(&mut Given), Expected);

/// Runs every row, and reports all that `judge` finds fault with.
#[track_caller]
fn check<Expected>(rows: &[Row<Expected>], judge: impl Fn(&Plan, &Expected) -> Result<(), String>) {
    let healthy = Given::healthy();
    let mut faults = Vec::new();
    for (name, arrange, expected) in rows {
        let mut given = healthy.clone();
        arrange(&mut given);
        faults.extend(
            judge(&given.plan(), expected)
                .err()
                .map(|fault| format!("## {name}\n{fault}")),
        );
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[track_caller]
fn check_outlines(rows: &[Row<&[&str]>]) {
    check(rows, |plan, expected| match outline(plan) {
        _ if plan.is_refused() => Err(format!("refused: {:?}", plan.findings.refusals().lines())),
        lines if lines == **expected => Ok(()),
        lines => Err(format!("{lines:#?}")),
    });
}
