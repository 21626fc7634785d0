//! One host's action, and the reasons for it.

use std::collections::BTreeMap;

use super::target::Target;
use super::{disk, process, removal};
use crate::config::{HookPoint, Host, HostId};
use crate::facts::{Cause, HostFacts, Known, Observed};
use crate::k0s::Version;
use crate::k0s::reach::Reach;
use crate::k8s::baseline::Baseline;
use crate::k8s::marks::{self, Registration};
use crate::k8s::resources::{Node, NodeName};
use crate::plan::maintenance::diff::{self as maintenance, Part};
use crate::plan::reason::differences;
use crate::plan::relocation::Relocation;
use crate::plan::task::hooks;
use crate::plan::{Action, Code, Findings, Inputs, Intent, Reason, ReasonKind, Wipe, membership};
use crate::render::{self, ClusterInputs, File, HostInputs};
use crate::systemd;

/// How one host differs from its entry.
pub struct HostDiff<'a> {
    pub host: &'a Host,
    pub action: Action,
    pub reasons: Vec<Reason>,
    /// Whether the file or the command line keeps the run away from it.
    pub is_left_out: bool,
    pub node: Option<NodeName>,
    /// Absent for a host that is not selected, removed or not reached.
    pub target: Option<Target<'a>>,
    /// What is deleted from a host that is removed.
    pub wipe: Option<Wipe>,
    pub part: Part,
}

impl<'a> HostDiff<'a> {
    fn unchanged(host: &'a Host, node: Option<NodeName>) -> Self {
        Self {
            host,
            action: Action::None,
            reasons: Vec::new(),
            is_left_out: false,
            node,
            target: None,
            wipe: None,
            part: Part::None,
        }
    }

    fn left_out(host: &'a Host, node: Option<NodeName>) -> Self {
        Self {
            is_left_out: true,
            ..Self::unchanged(host, node)
        }
    }

    pub fn has_reason(&self, kind: ReasonKind) -> bool {
        kind.is_among(&self.reasons)
    }
}

/// Compares hosts with their entries. It holds what is the same for all of them.
pub struct Comparer<'a> {
    pub inputs: Inputs<'a>,
    pub intent: Intent,
    pub shared: ClusterInputs<'a>,

    /// A host has none where its local binary has never been run, or where nothing says.
    pub versions: BTreeMap<HostId, Version>,
    pub bootstrap: Option<HostId>,
    /// Whether that starts from a backup.
    pub restores: bool,
    pub hop: Option<u32>,
    /// The command, if it is one that installs, upgrades and removes nothing.
    pub restarts_as: Option<&'static str>,
    /// Whether the command rotates the CAs, which goes on without a worker that is off.
    pub replaces_ca: bool,
    pub node_owners: removal::NodeOwners,
    pub maintenance: Option<maintenance::MaintenanceRun<'a>>,
}

fn labels(node: &Node) -> BTreeMap<String, String> {
    node.metadata
        .labels
        .iter()
        .map(|(key, value)| (format!("label {key}"), value.clone()))
        .collect()
}

fn taints(node: &Node) -> BTreeMap<String, String> {
    node.taints()
        .map(|taint| (format!("taint {}", taint.id()), taint.value))
        .collect()
}

fn node_reasons(node: &Node, target: &Target) -> Vec<Reason> {
    let desired = &target.desired;
    let before = marks::unmarked(node);
    let mut after = before.clone();
    Registration::of(&desired.flags, desired.role).apply_to(
        &mut after,
        &target.registered,
        desired.version.as_ref(),
    );
    let mut reasons = Vec::new();
    for list in [labels, taints] {
        reasons.extend(differences(
            ReasonKind::Node,
            &list(&before),
            &list(&after),
            |key, value| (key.into(), value.into()),
            |_| Reach::UNKNOWN,
        ));
    }
    if marks::is_marked(node) {
        reasons.push(Reason::new(
            ReasonKind::Leftover,
            "a cordon or taint from an earlier run is removed",
        ));
    } else if Baseline::of(node).is_some() {
        reasons.push(Reason::new(
            ReasonKind::Leftover,
            "the pods that an earlier run disturbed are waited for",
        ));
    }
    reasons
}

/// A kubelet registers its Node only when it starts.
fn warn_of_missing_node(host: &Host, action: Action, findings: &mut Findings) {
    let remedy = if action.restarts() {
        "The restart".to_owned()
    } else {
        maintenance::restart_command(host)
    };
    let finding = Code::NodeMissing.about(host, "its Node does not exist");
    findings.add(finding.with_fix(format!("{remedy} registers it again")));
}

/// For a Node that is younger than the backup which the cluster has just gone back to.
fn lost_in_restore(target: &Target, observed: &Observed) -> Option<Reason> {
    let name = target.desired.node.as_ref().and(target.facts.joined_as())?;
    let is_lost = observed.nodes.value().is_some() && observed.node(&name).is_absent();
    (is_lost && observed.unfinished_restore().is_some()).then(|| {
        Reason::new(
            ReasonKind::Request,
            "the backup lacks its Node, which it registers again",
        )
    })
}

/// The files that go with a host's action. They are part of its transaction, so a rollback takes
/// them away again.
fn records(host: &Host, target: &Target, action: Action, reasons: &[Reason]) -> Vec<File> {
    let mut files = Vec::new();
    // The stamp is taken off the disk before a restart for a profile, so the commit brings it back.
    let stamped = systemd::environment_path(target.desired.paths.service);
    if ReasonKind::Profile.is_among(reasons) && target.files.new_file(&stamped).is_none() {
        let mut desired = target.desired.files.iter();
        files.extend(desired.find(|file| file.path == stamped).cloned());
    }
    files.extend(match action {
        Action::Install if target.facts.has_had_cluster() => None,
        Action::Install => hooks::record(host, HookPoint::AfterInstall),
        Action::Upgrade => hooks::record(host, HookPoint::AfterUpgrade),
        _ => None,
    });
    files
}

impl<'a> Comparer<'a> {
    fn target(&self, host: &Host, facts: &'a HostFacts, findings: &mut Findings) -> Target<'a> {
        let inputs = HostInputs {
            host,
            facts: Some(facts),
            version: self.versions.get(&host.id).cloned(),
            is_bootstrap: self.bootstrap == Some(host.id),
        };
        let desired = render::host(&self.shared, &inputs);
        let installed = if facts.joined() { facts.flags() } else { None };
        Target {
            facts,
            files: disk::compare(host, &desired, facts, self.intent, findings),
            registered: Registration::of(installed.unwrap_or(&desired.flags), host.role),
            relocation: Relocation::of(host, facts, &desired, self.inputs.observed),
            desired,
            hop: self.hop,
        }
    }

    /// The reasons to restart a host that the command line gives.
    fn requests(&self, host: &Host, part: Part) -> Vec<Reason> {
        let is_asked = self.intent.restart && !self.inputs.done.has_restarted(host.id);
        match (&self.maintenance, part) {
            (Some(run), Part::Due(reboot)) => run.reasons(reboot),
            (None, _) if is_asked => vec![maintenance::plain_restart()],
            _ => Vec::new(),
        }
    }

    fn action(
        &self,
        host: &Host,
        target: &Target,
        part: Part,
        findings: &mut Findings,
    ) -> (Action, Vec<Reason>) {
        if !target.facts.joined() {
            let statement = match self.bootstrap == Some(host.id) {
                true if self.restores => "starts the cluster from the backup",
                true => "creates the cluster",
                false if target.facts.has_had_cluster() => "joins the cluster again",
                false => "joins the cluster",
            };
            return (
                Action::Install,
                vec![Reason::new(ReasonKind::Absent, statement)],
            );
        }
        let mut reasons = process::compare(host, target, &self.shared, findings);
        let Target {
            facts,
            desired,
            relocation,
            ..
        } = target;
        reasons.extend(relocation.restart_reasons(host, facts, desired, self.inputs.observed));
        reasons.extend(lost_in_restore(target, self.inputs.observed));
        // A host that restarts anyway needs no request, but a maintenance run does more than that.
        if reasons.is_empty() || self.maintenance.is_some() {
            reasons.extend(self.requests(host, part));
        }
        if ReasonKind::Version.is_among(&reasons) {
            (Action::Upgrade, reasons)
        } else if !reasons.is_empty() {
            (Action::Restart, reasons)
        } else {
            (Action::Write, target.files.reasons.clone())
        }
    }

    fn leftovers(&self, host: &Host, facts: &HostFacts) -> Vec<Reason> {
        let mut reasons = Vec::new();
        let has_debris = facts.has_debris && !self.inputs.done.has_staged_any(host.id);
        if facts.open_transaction.is_some() {
            reasons.push(Reason::new(
                ReasonKind::Leftover,
                "a change from an earlier run is confirmed or rolled back",
            ));
        } else if has_debris || facts.has_tokens {
            let statement = "staged files or join tokens from an earlier run are removed";
            reasons.push(Reason::new(ReasonKind::Leftover, statement));
        }
        reasons.extend(hooks::owed_reasons(host, facts));
        if facts.owed_restore.is_some() {
            let statement = "the restore that it has started from is finished";
            reasons.push(Reason::new(ReasonKind::Leftover, statement));
        }
        if facts.owes_lead {
            let statement =
                "its controller manager and scheduler have yet to show that they can lead";
            reasons.push(Reason::new(ReasonKind::Leftover, statement));
        }
        reasons
    }

    fn converge(
        &self,
        host: &'a Host,
        facts: &'a HostFacts,
        findings: &mut Findings,
    ) -> HostDiff<'a> {
        let observed = self.inputs.observed;
        let mut target = self.target(host, facts, findings);
        let name = match &target.relocation.new_name {
            Some(_) => facts.joined_as(),
            None => target.desired.node.clone(),
        };
        let node = name.as_ref().map(|name| observed.node(name));
        let live_node = node.as_ref().and_then(Known::value).copied();
        let run = self.maintenance.as_ref();
        let part = run.map_or(Part::None, |run| run.part(host, facts, findings));
        if part.is_due() {
            target
                .files
                .put
                .extend(run.map(maintenance::MaintenanceRun::record));
        }

        let (action, mut reasons) = self.action(host, &target, part, findings);
        if let (Action::Upgrade, Some(command)) = (action, self.restarts_as) {
            findings.add(Code::RestartChangesVersion.about(
                host,
                format!("the file asks for another k0s version than it runs, and `{command}` changes none"),
            ));
        }
        if facts.joined()
            && let Some(node) = live_node
        {
            reasons.extend(node_reasons(node, &target));
        }
        reasons.extend(target.relocation.other_reasons(action.restarts()));
        reasons.extend(self.leftovers(host, facts));
        let is_running = facts.joined() && facts.process.is_some();
        if !observed.nodes.is_absent() && is_running && node.is_some_and(|node| node.is_absent()) {
            warn_of_missing_node(host, action, findings);
        }
        if action == Action::Write
            && let Some(finding) = maintenance::reason_to_hold(host, part, facts, live_node)
        {
            findings.add(finding);
            return HostDiff {
                target: Some(target),
                part,
                ..HostDiff::left_out(host, name)
            };
        }

        let records = records(host, &target, action, &reasons);
        target.files.put.extend(records);
        HostDiff {
            action: if reasons.is_empty() {
                Action::None
            } else {
                action
            },
            reasons,
            target: Some(target),
            part,
            ..HostDiff::unchanged(host, name)
        }
    }

    fn remove(&self, host: &'a Host, findings: &mut Findings) -> HostDiff<'a> {
        let removal = removal::of(host, self.inputs.observed, &self.node_owners, findings);
        HostDiff {
            action: if removal.reasons.is_empty() {
                Action::None
            } else {
                Action::Remove
            },
            reasons: removal.reasons,
            wipe: removal.wipe,
            ..HostDiff::unchanged(host, removal.node)
        }
    }

    fn leave_out(&self, host: &'a Host, findings: &mut Findings) -> HostDiff<'a> {
        let observed = self.inputs.observed;
        if host.maintenance {
            findings
                .add(Code::HostSkipped.about(host, "skipped, as the file has `maintenance: true`"));
        } else if host.is_lost {
            findings.add(Code::HostSkipped.about(host, "left out, as it is lost"));
        } else if let Some(cause @ (Cause::Unreachable(_) | Cause::Failed(_))) =
            observed.hosts[&host.id].cause()
        {
            let problem = format!("left out, and not reached: {cause}");
            findings.add(Code::HostUnreachable.about(host, problem).into_warning());
        }
        HostDiff::left_out(host, membership::node_of(host, observed))
    }

    pub fn compare(&self, host: &'a Host, findings: &mut Findings) -> HostDiff<'a> {
        let observed = self.inputs.observed;
        match &observed.hosts[&host.id] {
            _ if !self.inputs.works_on(host.id) => self.leave_out(host, findings),
            Known::Is(facts) if !facts.systemd => {
                findings.add(Code::NoSystemd.about(host, "it does not run systemd"));
                HostDiff::unchanged(host, None)
            }
            _ if host.reset
                && let Some(command) = self.restarts_as =>
            {
                let why =
                    format!("skipped, as it has `reset: true`, and `{command}` removes no host");
                findings.add(Code::HostSkipped.about(host, why));
                HostDiff::left_out(host, membership::node_of(host, observed))
            }
            Known::Is(facts)
                if !facts.joined()
                    && let Some(command) = self.restarts_as =>
            {
                let why = format!("it is not in the cluster, and `{command}` installs no host");
                findings.add(Code::NotInstalled.about(host, why));
                HostDiff::left_out(host, None)
            }
            Known::Is(facts) if !host.reset => self.converge(host, facts, findings),
            Known::Is(_) | Known::Absent => self.remove(host, findings),
            Known::Unknown(Cause::Unreachable(_)) if host.reset => self.remove(host, findings),
            Known::Unknown(_) if self.replaces_ca && !host.role.is_controller() => {
                self.leave_out(host, findings)
            }
            Known::Unknown(cause) => {
                findings.add(Code::HostUnreachable.about(host, cause.to_string()));
                HostDiff::unchanged(host, membership::node_of(host, observed))
            }
        }
    }
}
