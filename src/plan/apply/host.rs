//! One host's action, and the reasons for it.

use std::collections::BTreeMap;

use super::maintenance::{self, Part};
use super::{HostDraft, Target, disk, preflight, process, removal};
use crate::config::{HookPoint, Host, HostId};
use crate::facts::baseline::Baseline;
use crate::facts::marks::{self, Registration};
use crate::facts::resources::Node;
use crate::facts::{Cause, HostFacts, Known};
use crate::k0s::Version;
use crate::plan::reason::differences;
use crate::plan::{
    Action, Code, Findings, HostPlan, Inputs, Intent, Reason, ReasonKind, hooks, membership,
};
use crate::render::revision::Revision;
use crate::render::{self, ClusterInputs, HostInputs};
use crate::text::some_of;

/// What is the same for every host.
pub(super) struct Planner<'a, 'f> {
    pub inputs: Inputs<'a>,
    pub intent: Intent,
    pub shared: ClusterInputs<'a>,
    /// The same, for the file as the first release read it.
    pub first_reading: Option<ClusterInputs<'f>>,
    /// A host has none where its local binary has never been run, or where nothing says.
    pub versions: BTreeMap<HostId, Version>,
    pub bootstrap: Option<HostId>,
    pub hop: Option<u32>,
    /// Whether the command is `restart`, which installs, upgrades and removes nothing.
    pub only_restarts: bool,
    pub node_owners: removal::NodeOwners,
    pub maintenance: Option<maintenance::Run<'a>>,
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
    Registration::of(&desired.flags, desired.role).impose(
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
            |key, value| (key.clone(), value.to_owned()),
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

impl<'a> Planner<'a, '_> {
    fn target<'f>(
        &self,
        shared: &ClusterInputs,
        id: HostId,
        facts: &'f HostFacts,
        findings: &mut Findings,
    ) -> Target<'f> {
        let host = &shared.cluster[id];
        let inputs = HostInputs {
            host,
            facts: Some(facts),
            version: self.versions.get(&host.id).cloned(),
            is_bootstrap: self.bootstrap == Some(host.id),
        };
        let desired = render::host(shared, &inputs);
        let installed = if facts.joined() { facts.flags() } else { None };
        Target {
            facts,
            files: disk::compare(host, &desired, facts, self.intent, findings),
            registered: Registration::of(installed.as_ref().unwrap_or(&desired.flags), host.role),
            desired,
            hop: self.hop,
        }
    }

    /// What a host runs with, if it differs only by how the first release read the file.
    fn as_started<'f>(&self, draft: &HostDraft, facts: &'f HostFacts) -> Option<Target<'f>> {
        let shared = self.first_reading.as_ref()?;
        let (id, said_already) = (draft.host.id, &mut Findings::default());
        let target = self.target(shared, id, facts, said_already);
        let reasons = process::compare(&shared.cluster[id], &target, shared, said_already);
        (reasons.is_empty() && self.requests(draft).is_empty()).then_some(target)
    }

    /// The reasons to restart a host that the command line gives.
    fn requests(&self, draft: &HostDraft) -> Vec<Reason> {
        let is_asked = self.intent.restart && !self.inputs.history.has_restarted(draft.host.id);
        match (&self.maintenance, draft.part) {
            (Some(run), Part::Due(reboot)) => run.reasons(reboot),
            (None, _) if is_asked => {
                vec![Reason::new(ReasonKind::Request, "a restart was asked for")]
            }
            _ => Vec::new(),
        }
    }

    fn action(
        &self,
        draft: &HostDraft,
        target: &Target,
        findings: &mut Findings,
    ) -> (Action, Vec<Reason>) {
        let host = draft.host;
        if !target.facts.joined() {
            let part = if self.bootstrap == Some(host.id) {
                "creates the cluster"
            } else {
                "joins the cluster"
            };
            return (Action::Install, vec![Reason::new(ReasonKind::Absent, part)]);
        }
        let mut reasons = process::compare(host, target, &self.shared, findings);
        // A host that restarts anyway needs no request, but a maintenance run does more than that.
        if reasons.is_empty() || self.maintenance.is_some() {
            reasons.extend(self.requests(draft));
        }
        if reasons
            .iter()
            .any(|reason| reason.kind == ReasonKind::Version)
        {
            (Action::Upgrade, reasons)
        } else if !reasons.is_empty() {
            (Action::Restart, reasons)
        } else {
            (Action::Write, target.files.reasons.clone())
        }
    }

    fn leftovers(&self, host: &Host, facts: &HostFacts) -> Vec<Reason> {
        let mut reasons = Vec::new();
        let has_debris = facts.has_debris && !self.inputs.history.has_staged_any(host.id);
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
        if facts.owes_lead {
            let statement =
                "its controller manager and scheduler have yet to show that they can lead";
            reasons.push(Reason::new(ReasonKind::Leftover, statement));
        }
        reasons
    }

    fn take_part(&self, draft: &mut HostDraft, target: &mut Target, findings: &mut Findings) {
        let Some(run) = &self.maintenance else { return };
        draft.part = run.part(draft, target.facts);
        match draft.part {
            Part::Due(_) => target.files.put.push(run.record()),
            Part::Done if !self.inputs.history.has_restarted(draft.host.id) => {
                findings.add(Code::RunResumed.about(
                    draft.host,
                    "done already, by the same command in an unfinished run",
                ))
            }
            Part::Done | Part::None => {}
        }
    }

    fn converge(&self, draft: &mut HostDraft<'a>, facts: &'a HostFacts, findings: &mut Findings) {
        let host = draft.host;
        let mut target = self.target(&self.shared, host.id, facts, findings);
        let node = target
            .desired
            .node
            .as_deref()
            .map(|name| self.inputs.observed.node(name));
        let live_node = node.as_ref().and_then(Known::value).copied();
        preflight::check_host(host, &target, live_node, self.inputs.history, findings);

        self.take_part(draft, &mut target, findings);
        let (mut action, mut reasons) = self.action(draft, &target, findings);
        if action == Action::Upgrade && self.only_restarts {
            findings.add(Code::RestartChangesVersion.about(
                host,
                "the file asks for another k0s version than it runs, and `restart` changes none",
            ));
        }
        if action.restarts()
            && let Some(started) = self.as_started(draft, facts)
        {
            let subjects = some_of(reasons.iter().map(|reason| &reason.subject), 4);
            findings.add(Code::OldReading.about(
                host,
                format!("it runs with the config as an older muster read it, and gets the new values at its next restart: {subjects}"),
            ));
            (action, reasons) = (Action::Write, started.files.reasons.clone());
            target = started;
        }
        if facts.joined()
            && let Some(node) = live_node
        {
            reasons.extend(node_reasons(node, &target));
        }
        reasons.extend(self.leftovers(host, facts));
        if action == Action::Write
            && let Some(finding) = maintenance::reason_to_hold(draft, facts, live_node)
        {
            findings.add(finding);
            draft.plan.skipped = true;
            reasons.clear();
        }
        let has_cluster = !self.inputs.observed.nodes.is_absent();
        let is_running = facts.joined() && facts.process.is_some();
        if has_cluster && is_running && node.is_some_and(|node| node.is_absent()) {
            warn_of_missing_node(host, action, findings);
        }
        if reasons
            .iter()
            .any(|reason| reason.kind == ReasonKind::Profile)
        {
            target.rewrite_stamp();
        }
        // The record is part of the transaction, so a rollback takes it away again.
        match action {
            Action::Install => target
                .files
                .put
                .extend(hooks::record(host, HookPoint::AfterInstall)),
            Action::Upgrade => target
                .files
                .put
                .extend(hooks::record(host, HookPoint::AfterUpgrade)),
            _ => {}
        }
        draft.plan.action = if reasons.is_empty() {
            Action::None
        } else {
            action
        };
        draft.plan.reasons = reasons;
        draft.plan.stale_files.clone_from(&target.files.stale);
        draft.plan.node.clone_from(&target.desired.node);
        draft.plan.version.clone_from(&target.desired.version);
        draft.target = Some(target);
    }

    /// Says whether the host is out of service, where it is, and whether it has to be drained.
    fn locate(&self, draft: &mut HostDraft) {
        let Inputs {
            cluster, observed, ..
        } = self.inputs;
        let (host, plan) = (draft.host, &mut draft.plan);
        let node = plan
            .node
            .as_deref()
            .map_or(Known::Absent, |name| observed.node(name));
        // A restored Node reads Ready, whether or not its kubelet has found the API again.
        let is_stopped = observed
            .facts(host.id)
            .is_some_and(|facts| facts.process.is_none() || Revision::predates_restore(facts));
        let is_unready = if host.role.is_controller() {
            !observed.control_plane.is_ready(host.id)
        } else {
            node.value().is_some_and(|node| !node.is_ready())
        };
        plan.down = is_stopped || is_unready;
        plan.zone = node.value().and_then(|node| {
            node.metadata
                .labels
                .get(&cluster.options.zone_label)
                .cloned()
        });
        // A kubelet that is not running cannot stop pods, so there is nothing to wait for.
        let may_have_pods = match node {
            Known::Is(node) => node.is_ready() && !plan.down,
            Known::Absent => false,
            Known::Unknown(_) => !plan.down,
        };
        let stops_k0s = plan.action.restarts() || plan.action == Action::Remove;
        plan.drain = cluster.options.drain.enabled && may_have_pods && stops_k0s;
    }

    pub fn host(&self, host: &'a Host, findings: &mut Findings) -> HostDraft<'a> {
        let observed = self.inputs.observed;
        let plan = HostPlan {
            skipped: !self.inputs.works_on(host.id),
            ..HostPlan::unchanged(host)
        };
        let mut draft = HostDraft {
            host,
            plan,
            target: None,
            wipe: None,
            old_member: None,
            keeps_pods: false,
            held: None,
            part: Part::None,
        };
        let known = &observed.hosts[&host.id];
        if draft.plan.skipped {
            draft.plan.node = membership::node_of(host, observed);
            if host.maintenance {
                findings.add(
                    Code::HostSkipped.about(host, "skipped, as the file has `maintenance: true`"),
                );
            } else if let Some(cause @ (Cause::Unreachable(_) | Cause::Failed(_))) = known.cause() {
                findings.add(
                    Code::HostUnreachable
                        .about(host, format!("left out, and not reached: {cause}"))
                        .into_warning(),
                );
            }
        } else {
            match known {
                Known::Is(facts) if !facts.systemd => {
                    findings.add(Code::NoSystemd.about(host, "it does not run systemd"));
                }
                _ if self.only_restarts && host.reset => {
                    draft.plan.skipped = true;
                    draft.plan.node = membership::node_of(host, observed);
                    findings.add(Code::HostSkipped.about(
                        host,
                        "skipped, as it has `reset: true`, and `restart` removes no host",
                    ));
                }
                Known::Is(facts) if self.only_restarts && !facts.joined() => {
                    draft.plan.skipped = true;
                    findings.add(Code::NotInstalled.about(
                        host,
                        "it is not in the cluster, and `restart` installs no host",
                    ));
                }
                Known::Is(facts) if !host.reset => self.converge(&mut draft, facts, findings),
                Known::Is(_) | Known::Absent => {
                    removal::decide(&mut draft, observed, &self.node_owners, findings)
                }
                Known::Unknown(Cause::Unreachable(_)) if host.reset => {
                    removal::decide(&mut draft, observed, &self.node_owners, findings)
                }
                Known::Unknown(cause) => {
                    draft.plan.node = membership::node_of(host, observed);
                    findings.add(Code::HostUnreachable.about(host, cause.to_string()));
                }
            }
        }
        self.locate(&mut draft);
        draft
    }
}
