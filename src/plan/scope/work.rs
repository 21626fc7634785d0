//! What a run does to one host.

use crate::config::{HookPoint, Host};
use crate::facts::{HostFacts, Known, certificate};
use crate::k0s::Version;
use crate::k8s::resources::{Node, NodeName};
use crate::plan::diff::{Diff, HostDiff, Target};
use crate::plan::in_place::verdict::{Judge, Verdict};
use crate::plan::maintenance::diff::{Part, Reboot};
use crate::plan::{Action, Reason, ReasonKind, Wave, Wipe};
use crate::render::FileKind;
use crate::render::stamp::Stamp;

/// Whether a host's difference is dealt with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Now,
    /// The file or the command line says so.
    LeftOut,
    /// A fact that its work needs is unknown.
    Blocked,
    /// The run stops after the canaries.
    Held,
}

/// One host in a run. Its action is `None` unless its turn is now; `diff` has what is due.
#[derive(Clone, Copy)]
pub struct HostWork<'a> {
    pub host: &'a Host,
    pub diff: &'a HostDiff<'a>,
    pub facts: Option<&'a HostFacts>,
    pub turn: Turn,
    pub action: Action,
    pub reasons: &'a [Reason],
    pub target: Option<&'a Target<'a>>,
    pub wipe: Option<&'a Wipe>,
    pub node: Option<&'a NodeName>,
    /// Its Node, if that is known to exist.
    pub live_node: Option<&'a Node>,
    pub zone: Option<&'a String>,
    /// Whether it is out of service already.
    pub down: bool,
    /// Whether its k0s stops while it may have pods. It is drained if they have somewhere to go.
    pub needs_drain: bool,
    /// Whether its pods are safe from its restart; absent unless that needs a drain.
    pub verdict: Option<Verdict<'a>>,
    /// Whether the kubelet that starts may call pods with probes not Ready for a moment.
    pub resets_readiness: bool,
    /// Whether it runs the command of a maintenance run.
    pub runs_command: bool,
    /// Whether it is the first to get one of its changes.
    pub canary: bool,
    /// Whether it is a controller that joins only once the workers have caught up.
    pub joins_late: bool,
}

impl<'a> HostWork<'a> {
    /// All that is due on a host.
    pub fn of(diff: &'a HostDiff<'a>, all: &Diff<'a>, judge: &Judge<'a>) -> Self {
        let (host, observed, options) = (diff.host, all.inputs.observed, all.inputs.options());
        let facts = observed.facts(host.id);
        let node = diff
            .node
            .as_ref()
            .map_or(Known::Absent, |name| observed.node(name));
        let live_node = node.value().copied();
        // A restored Node reads Ready, whether or not its kubelet has found the API again.
        let is_stopped =
            facts.is_some_and(|facts| facts.process.is_none() || Stamp::predates_restore(facts));
        let is_unready = if host.role.is_controller() {
            !observed.control_plane.is_ready(host.id)
        } else {
            // A kubelet that cannot reach the API hears of no eviction, though its Node reads Ready for a time.
            let reaches_api = observed.reaches_api.get(&host.id).and_then(Known::value);
            live_node.is_some_and(|node| !node.is_ready()) || reaches_api == Some(&false)
        };
        let is_locked_out =
            !host.role.is_controller() && facts.is_some_and(certificate::has_expired_kubelet);
        let down = is_stopped || is_unready || is_locked_out;
        // A kubelet that is not running cannot stop pods, so there is nothing to wait for.
        let may_have_pods =
            !down && (node.cause().is_some() || live_node.is_some_and(Node::is_ready));
        let stops_k0s = diff.action.restarts() || diff.action == Action::Remove;
        let needs_drain = options.drain.enabled && may_have_pods && stops_k0s;
        let (verdict, resets_readiness) = match &diff.target {
            Some(target) if diff.action.restarts() => (
                needs_drain.then(|| judge.verdict(diff, target.facts)),
                judge.resets_readiness(target),
            ),
            _ => (None, true),
        };
        Self {
            host,
            diff,
            facts,
            turn: if diff.is_left_out {
                Turn::LeftOut
            } else {
                Turn::Now
            },
            action: diff.action,
            reasons: &diff.reasons,
            target: diff.target.as_ref(),
            wipe: diff.wipe.as_ref(),
            node: diff.node.as_ref(),
            live_node,
            zone: live_node.and_then(|node| node.metadata.labels.get(&options.zone_label)),
            down,
            needs_drain,
            verdict,
            resets_readiness,
            runs_command: all.request.run.is_some() && diff.part.is_due(),
            canary: false,
            joins_late: false,
        }
    }

    /// The host with its work put off until after the canaries. It may still be sent images.
    pub fn held(self) -> Self {
        Self {
            turn: Turn::Held,
            action: Action::None,
            reasons: &[],
            wipe: None,
            needs_drain: false,
            verdict: None,
            runs_command: false,
            canary: false,
            ..self
        }
    }

    /// The host with nothing done to it, for want of a fact.
    pub fn blocked(self) -> Self {
        Self {
            turn: Turn::Blocked,
            target: None,
            ..self.held()
        }
    }

    /// Whether k0s restarts under its pods, as they are safe from that.
    pub fn is_in_place(&self) -> bool {
        self.verdict.is_some_and(|verdict| verdict.reach.is_safe)
    }

    /// The same work, with a full drain.
    pub fn drained_in_full(self) -> Self {
        Self {
            verdict: None,
            ..self
        }
    }

    /// Whether it has a Node whose kubelet can stop pods.
    pub fn may_have_pods(&self) -> bool {
        self.facts.is_none_or(|facts| facts.process.is_some())
            && self.live_node.is_some_and(Node::is_ready)
    }

    pub fn is_skipped(&self) -> bool {
        self.turn != Turn::Now
    }

    pub fn is_joined(&self) -> bool {
        self.facts.is_some_and(HostFacts::joined)
    }

    pub fn has_reason(&self, kind: ReasonKind) -> bool {
        kind.is_among(self.reasons)
    }

    /// The target that the plan shows, which a held host does not get in this run.
    pub fn planned_target(&self) -> Option<&'a Target<'a>> {
        if self.turn == Turn::Held {
            None
        } else {
            self.target
        }
    }

    /// The k0s that it is to run.
    pub fn version(&self) -> Option<&'a Version> {
        self.planned_target()?.desired.version.as_ref()
    }

    pub fn wave(&self) -> Wave {
        match (self.action, self.host.role.is_controller()) {
            (Action::None, _) => Wave::Untouched,
            (Action::Write, _) => Wave::Write,
            (Action::Drain | Action::Uncordon, _) => Wave::Hold,
            (Action::Remove, _) if self.down => Wave::RemoveDead,
            (Action::Remove, _) => Wave::Remove,
            (Action::Install, true) if self.joins_late => Wave::JoinControllersLate,
            (Action::Install, true) => Wave::JoinControllers,
            (Action::Install, false) => Wave::JoinWorkers,
            (_, true) if self.down => Wave::RecoverControllers,
            (_, true) => Wave::RollControllers,
            (_, false) => Wave::RollWorkers,
        }
    }

    /// The changes that it tries out. A host that is down is asked less, so it proves nothing to
    /// those that are up.
    pub fn risks(&self) -> impl Iterator<Item = String> {
        let state = if self.down { "down" } else { "up" };
        let risks = self.reasons.iter().filter_map(Reason::risk);
        risks.map(move |risk| format!("{state} {risk}"))
    }

    /// Whether it is installed, or changes its version.
    pub fn gets_version(&self) -> bool {
        matches!(self.action, Action::Install | Action::Upgrade)
    }

    pub fn changes_minor_version(&self) -> bool {
        self.action == Action::Upgrade && self.target.is_some_and(Target::changes_minor_version)
    }

    pub fn reboot(&self) -> Reboot {
        match self.diff.part {
            Part::Due(reboot) => reboot,
            Part::None | Part::Done => Reboot::No,
        }
    }

    /// Whether the machine itself is expected to stop.
    pub fn goes_down(&self) -> bool {
        self.reboot() != Reboot::No || self.action == Action::Drain
    }

    /// Whether its containers run on through its restart. Kubernetes supports no new minor version
    /// of the kubelet under running pods, and the command of a maintenance run may do anything.
    pub fn keeps_containers(&self) -> bool {
        self.target.is_some()
            && self.reboot() == Reboot::No
            && !self.runs_command
            && !self.renews_pods()
            && !self.changes_minor_version()
            && self.new_name().is_none()
    }

    /// Whether all its pods start afresh, to read a new CA.
    pub fn renews_pods(&self) -> bool {
        self.action.restarts()
            && self
                .target
                .is_some_and(|target| target.desired.renews_pods())
    }

    /// The name that its Node gets in this run, if that is another.
    pub fn new_name(&self) -> Option<&'a NodeName> {
        self.planned_target()?.relocation.new_name.as_ref()
    }

    /// Its Node's name, and the one that it gets.
    pub fn node_names(&self) -> impl Iterator<Item = &'a NodeName> + use<'a> {
        self.node.into_iter().chain(self.new_name())
    }

    /// Whether its Node is deleted, so that no pod can stay on it.
    pub fn loses_node(&self) -> bool {
        self.action == Action::Remove || self.new_name().is_some()
    }

    /// The same work once k0s has restarted, when its Node has the new name.
    pub fn renamed(self) -> Self {
        Self {
            node: self.new_name().or(self.node),
            ..self
        }
    }

    /// Whether its controller manager and scheduler have yet to show that they can lead.
    pub fn owes_lead(&self) -> bool {
        !self.is_skipped() && self.target.is_some_and(|target| target.facts.owes_lead)
    }

    /// Its target, if k0s runs a containerd on it that images can be imported into.
    pub fn importer(&self) -> Option<&'a Target<'a>> {
        let target = self.target?;
        let has_own_runtime = target.facts.flags()?.text("cri-socket").is_some();
        (self.host.role.runs_pods() && !self.down && !has_own_runtime).then_some(target)
    }

    /// Whether a command of the operator's runs on it before k0s starts.
    pub fn is_prepared_by_hook(&self) -> bool {
        let points: &[HookPoint] = match self.action {
            Action::Install if !self.facts.is_some_and(HostFacts::has_had_cluster) => {
                &[HookPoint::BeforeInstall]
            }
            Action::Upgrade => &[HookPoint::BeforeUpgrade],
            _ => &[],
        };
        let mut points = points.iter().chain([&HookPoint::BeforeApply]);
        points.any(|point| self.host.hooks.contains_key(point))
    }

    /// Whether `apply.before` waits for the host's own task. It may run a file that the task commits.
    pub fn defers_hook(&self) -> bool {
        let mut new_files = self.target.iter().flat_map(|target| &target.files.put);
        self.action == Action::Install
            || (self.action.restarts() && new_files.any(|file| file.kind == FileKind::Upload))
    }
}
