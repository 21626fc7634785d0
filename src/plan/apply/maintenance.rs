//! A maintenance run: a restart with a command, a reboot, or both.
//!
//! Its work leaves nothing that the file could be compared with, so each host's restart commits a
//! record. A run that was stopped goes on with the hosts that have none, and its end removes them all.

use std::collections::BTreeSet;

use super::{Draft, HostDraft, Target};
use crate::config::{Host, HostId};
use crate::digest::Digest;
use crate::facts::baseline::Baseline;
use crate::facts::resources::Node;
use crate::facts::{HostFacts, Known, MAINTAINED, marks};
use crate::plan::{
    Apply, ClusterStep, Code, Finding, Inputs, Need, Phase, PhaseName, Plan, Reason, ReasonKind,
    RunCommand, Severity, Step, Then,
};
use crate::render::{File, Kind};
use crate::secret;
use crate::text::count;

/// Long enough to go on after a weekend, and too short to be taken for next week's run.
const RESUMABLE_SECONDS: i64 = 5 * 86_400;

/// After a longer pause there may be new packages, and the operator says whether a run goes on.
const LONGEST_PAUSE_SECONDS: i64 = 6 * 3600;

const STILL_RUNS: &str = "the command of a maintenance run is still running";

/// Whether a host's restart is a reboot.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Reboot {
    #[default]
    No,
    Yes,
    /// The host is asked once the command has run.
    IfPending,
}

/// A host's part in a maintenance run.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Part {
    #[default]
    None,
    /// A run that was stopped has been here.
    Done,
    Due(Reboot),
}

impl Part {
    pub fn is_due(self) -> bool {
        matches!(self, Self::Due(_))
    }
}

fn selection(inputs: Inputs) -> String {
    let hosts = inputs
        .cluster
        .hosts
        .iter()
        .filter(|host| inputs.works_on(host.id));
    let names = Vec::from_iter(hosts.map(|host| host.name.as_str()));
    Digest::of(names.join(" ")).short().to_owned()
}

/// What tells this run from one that asks for something else. A command's run goes on even without
/// the host that stopped it, while a reboot of other hosts is a new request.
fn identity(request: &Apply, inputs: Inputs) -> Option<String> {
    let intent = request.intent;
    if request.run.is_none() && !intent.reboot && !intent.reboot_if_needed {
        return None;
    }
    let work = request.run.clone().unwrap_or_else(|| selection(inputs));
    let asked = serde_json::json!([work, intent.reboot, intent.reboot_if_needed]);
    Some(Digest::of(asked.to_string()).short().to_owned())
}

/// The line that says that none of the selected hosts is due any more.
fn completion(inputs: Inputs) -> String {
    format!("complete {}\n", selection(inputs))
}

fn record_age(facts: &HostFacts) -> Option<i64> {
    Some(facts.now - facts.files.get(MAINTAINED)?.modified)
}

/// One maintenance run.
pub(super) struct Run<'a> {
    request: &'a Apply,
    inputs: Inputs<'a>,
    id: String,
    /// Whether it was stopped while it removed its records.
    is_complete: bool,
}

impl<'a> Run<'a> {
    pub fn of(request: &'a Apply, inputs: Inputs<'a>) -> Option<Self> {
        let mut run = Self {
            request,
            inputs,
            id: identity(request, inputs)?,
            is_complete: false,
        };
        let (hosts, completion) = (inputs.observed.reached(), completion(inputs));
        run.is_complete = hosts
            .filter(|(id, _)| inputs.works_on(*id))
            .filter_map(|(id, facts)| run.record_on(id, facts))
            .any(|text| text.ends_with(&completion));
        Some(run)
    }

    /// It holds its format version.
    fn first_line(&self) -> String {
        format!("1 {}\n", self.id)
    }

    /// The host's record of this run, if it has one that counts.
    fn record_on<'f>(&self, host: HostId, facts: &'f HostFacts) -> Option<&'f str> {
        let starts_over =
            self.request.intent.resume == Some(false) && !self.inputs.history.has_restarted(host);
        let text = facts.text(MAINTAINED)?;
        (!starts_over
            && record_age(facts)? < RESUMABLE_SECONDS
            && text.starts_with(&self.first_line()))
        .then_some(text)
    }

    /// Refuses to go on unasked with a run that has had a long pause, between two hosts or since the last.
    pub fn staleness(&self) -> Option<Finding> {
        if self.request.intent.resume.is_some() || !self.inputs.history.is_empty() {
            return None;
        }
        let hosts = self.inputs.observed.reached();
        let done = hosts.filter(|(id, facts)| {
            self.inputs.works_on(*id) && self.record_on(*id, facts).is_some()
        });
        let ages: BTreeSet<i64> = done
            .filter_map(|(_, facts)| record_age(facts))
            .chain([0])
            .collect();
        let longest = ages
            .iter()
            .zip(ages.iter().skip(1))
            .map(|(newer, older)| older - newer)
            .max()?;
        let problem = format!(
            "the same command was left unfinished, and {} have passed since it did some of the hosts",
            count((ages.last()? / 3600) as usize, "hour")
        );
        (longest > LONGEST_PAUSE_SECONDS).then(|| Code::StaleRun.about_cluster(problem))
    }

    /// The file that marks a host as done. A rollback takes it away again.
    pub fn record(&self) -> File {
        File::text(Kind::Upkeep, MAINTAINED, 0o600, self.first_line())
    }

    fn reboot(&self, draft: &HostDraft) -> Reboot {
        let intent = self.request.intent;
        match self.inputs.observed.reboots.get(&draft.host.id) {
            _ if intent.reboot => Reboot::Yes,
            _ if !intent.reboot_if_needed => Reboot::No,
            _ if self.request.run.is_some() => Reboot::IfPending,
            Some(Known::Is(true) | Known::Absent) => Reboot::Yes,
            Some(Known::Is(false)) => Reboot::No,
            _ => Reboot::IfPending,
        }
    }

    pub fn part(&self, draft: &HostDraft, facts: &HostFacts) -> Part {
        if !facts.joined() {
            Part::None
        } else if self.is_complete || self.record_on(draft.host.id, facts).is_some() {
            Part::Done
        } else {
            Part::Due(self.reboot(draft))
        }
    }

    pub fn reasons(&self, reboot: Reboot) -> Vec<Reason> {
        let command = self.request.run.as_deref().map(secret::command);
        let mut statements = Vec::from_iter(command.map(|text| format!("`{text}` runs as root")));
        statements.extend(
            match reboot {
                Reboot::Yes if self.request.intent.reboot => Some("a reboot was asked for"),
                Reboot::Yes => Some("the host asks for a reboot, or cannot tell"),
                Reboot::IfPending => Some("the host is rebooted if it asks for that by then"),
                Reboot::No if statements.is_empty() => Some("a restart was asked for"),
                Reboot::No => None,
            }
            .map(str::to_owned),
        );
        let each = statements.into_iter();
        each.map(|text| Reason::new(ReasonKind::Request, text))
            .collect()
    }

    /// With no command to change their minds, the hosts are asked now, and the plan is exact.
    pub fn need(&self) -> Option<Need> {
        let asks_now = self.request.intent.reboot_if_needed && self.request.run.is_none();
        let observed = self.inputs.observed;
        let unasked: Vec<_> = observed
            .reached()
            .map(|(id, _)| id)
            .filter(|id| self.inputs.works_on(*id) && !observed.reboots.contains_key(id))
            .collect();
        (asks_now && !unasked.is_empty()).then_some(Need::Reboots(unasked))
    }
}

/// Why a host has to be left as it is, after a command of an earlier run.
pub(super) fn reason_to_hold(
    draft: &HostDraft,
    facts: &HostFacts,
    node: Option<&Node>,
) -> Option<Finding> {
    let is_unproven = node.is_some_and(|node| {
        node.spec.unschedulable && marks::has_own_cordon(node) && Baseline::is_unproven(node)
    });
    if facts.runs_command {
        Some(Code::CommandUnfinished.about(draft.host, format!("left as it is, as {STILL_RUNS}")))
    } else if is_unproven && draft.part != Part::Done {
        let problem =
            "left as it is, as it has not passed the pod check since a maintenance run's command";
        let fix = format!("Run that again, or {}", restart_command(draft.host));
        Some(
            Code::CommandUnfinished
                .about(draft.host, problem)
                .with_fix(fix),
        )
    } else {
        None
    }
}

pub(super) fn restart_command(host: &Host) -> String {
    let name = shlex::try_quote(host.name.as_str()).unwrap_or_default();
    format!("`muster restart --hosts {name}`")
}

impl HostDraft<'_> {
    pub(super) fn reboot(&self) -> Reboot {
        match self.part {
            Part::Due(reboot) => reboot,
            Part::None | Part::Done => Reboot::No,
        }
    }
}

impl Draft<'_> {
    pub(super) fn runs_command(&self, draft: &HostDraft) -> bool {
        self.request.run.is_some() && draft.part.is_due()
    }

    pub(super) fn command(&self, draft: &HostDraft, target: &Target) -> Option<Step> {
        if !self.runs_command(draft) {
            return None;
        }
        Some(Step::RunCommand(RunCommand {
            command: self.request.run.clone()?,
            environment: draft.host.environment.clone(),
            node: self.checked_node(draft).cloned(),
            run: identity(self.request, self.inputs)?,
            passed_since: match self.request.intent.resume {
                Some(true) => target.facts.now - RESUMABLE_SECONDS,
                None => target.facts.now - LONGEST_PAUSE_SECONDS,
                Some(false) => target.facts.now + 1,
            },
        }))
    }

    /// A command waits for an earlier one by itself, and a restart would cut that short.
    pub(super) fn check_commands(&mut self) {
        for one in &self.hosts {
            let is_busy = (one.target.as_ref()).is_some_and(|target| target.facts.runs_command);
            if !self.runs_command(one) {
                if is_busy && one.plan.action.restarts() {
                    self.findings.add(
                        Code::CommandUnfinished
                            .about(one.host, STILL_RUNS)
                            .with_severity(Severity::Refused),
                    );
                }
            } else if one.plan.node.is_some() && !one.plan.drain {
                self.findings
                    .add(Code::NotDrained.about(one.host, "the command runs there with no drain"));
            }
        }
    }

    /// After all else, so that whatever fails, the same command does no host twice.
    pub(super) fn close_maintenance(&self, plan: &mut Plan) {
        let mut hosts: Vec<&HostDraft> = self.hosts.iter().collect();
        hosts.retain(|one| one.part != Part::None);
        if hosts.is_empty() || plan.leaves_work_out() {
            return;
        }
        // The first keeps its record to the last, so it has to be one that has a record.
        let completion = completion(self.inputs);
        hosts.sort_by_key(|one| {
            let facts = self.inputs.observed.facts(one.host.id);
            let text = facts.and_then(|facts| facts.text(MAINTAINED));
            !text.is_some_and(|text| text.ends_with(&completion))
        });
        let step = ClusterStep::CloseMaintenance {
            hosts: hosts.iter().map(|one| one.host.id).collect(),
            limit: self.inputs.cluster.options.limit,
            completion,
        };
        let phase = Phase::on_cluster(PhaseName::CloseRun, vec![step]);
        match &mut plan.then {
            Then::Done => plan.phases.extend(phase),
            Then::Replan { expected, .. } => expected.extend(phase),
        }
    }
}
