//! Which hosts a maintenance run has yet to do, by the records that they have.

use std::collections::BTreeSet;

use crate::config::{Host, HostId};
use crate::digest::Digest;
use crate::facts::{HostFacts, Known, MAINTAINED};
use crate::k0s::reach::{self, Setting};
use crate::k8s::baseline::Baseline;
use crate::k8s::marks;
use crate::k8s::resources::Node;
use crate::mask::Masked;
use crate::plan::{Apply, Code, Finding, Findings, Inputs, Need, Reason, ReasonKind};
use crate::render::{File, FileKind};
use crate::text::count;

/// Long enough to go on after a weekend, and too short to be taken for next week's run.
pub const RESUMABLE_SECONDS: i64 = 5 * 86_400;

/// After a longer pause there may be new packages, and the operator says whether a run goes on.
pub const LONGEST_PAUSE_SECONDS: i64 = 6 * 3600;

pub const STILL_RUNS: &str = "the command of a maintenance run is still running";

/// Whether a host's restart is a reboot.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Reboot {
    #[default]
    No,
    Yes,
    /// The host is asked once the command has run.
    IfPending,
}

/// A host's part in a maintenance run.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Part {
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
/// the host that stopped it, while a reboot of other hosts is a new request. A plain restart counts
/// only if it is meant to be resumed.
pub fn identity(request: &Apply, inputs: Inputs) -> Option<String> {
    let intent = request.intent;
    let is_resumable = intent.restart && (request.has_window || intent.resume.is_some());
    if request.run.is_none() && !intent.reboot && !intent.reboot_if_needed && !is_resumable {
        return None;
    }
    let work = request.run.clone().unwrap_or_else(|| selection(inputs));
    let asked = serde_json::json!([work, intent.reboot, intent.reboot_if_needed]);
    Some(Digest::of(asked.to_string()).short().to_owned())
}

/// The line that says that none of the selected hosts is due any more.
pub fn completion(inputs: Inputs) -> String {
    format!("complete {}\n", selection(inputs))
}

fn record_age(facts: &HostFacts) -> Option<i64> {
    Some(facts.now - facts.files.get(MAINTAINED)?.modified)
}

fn request(what: &str, statement: impl Into<Masked>) -> Reason {
    Reason::new(ReasonKind::Request, statement).with_reach(reach::of(Setting::Request, what))
}

pub fn plain_restart() -> Reason {
    request("restart", "a restart was asked for")
}

/// One maintenance run.
pub struct MaintenanceRun<'a> {
    request: &'a Apply,
    inputs: Inputs<'a>,
    id: String,
    /// Whether it was stopped while it removed its records.
    is_complete: bool,
}

impl<'a> MaintenanceRun<'a> {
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

    /// How each record of this run begins. The 1 is the format version.
    fn first_line(&self) -> String {
        format!("1 {}\n", self.id)
    }

    /// The host's record of this run, if it has one that counts.
    fn record_on<'f>(&self, host: HostId, facts: &'f HostFacts) -> Option<&'f str> {
        let starts_over =
            self.request.intent.resume == Some(false) && !self.inputs.done.has_restarted(host);
        let text = facts.text(MAINTAINED)?;
        (!starts_over
            && record_age(facts)? < RESUMABLE_SECONDS
            && text.starts_with(&self.first_line()))
        .then_some(text)
    }

    /// Refuses to go on unasked with a run that has had a long pause, between two hosts or since the last.
    pub fn staleness(&self) -> Option<Finding> {
        if self.request.intent.resume.is_some() || !self.inputs.done.is_empty() {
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
        File::text(FileKind::Bookkeeping, MAINTAINED, 0o600, self.first_line())
    }

    fn reboot(&self, facts: &HostFacts) -> Reboot {
        let intent = self.request.intent;
        match facts.reboot_pending {
            _ if intent.reboot => Reboot::Yes,
            _ if !intent.reboot_if_needed => Reboot::No,
            _ if self.request.run.is_some() => Reboot::IfPending,
            Known::Is(true) | Known::Absent => Reboot::Yes,
            Known::Is(false) => Reboot::No,
            Known::Unknown(_) => Reboot::IfPending,
        }
    }

    pub fn part(&self, host: &Host, facts: &HostFacts, findings: &mut Findings) -> Part {
        if !facts.joined() {
            return Part::None;
        }
        if !self.is_complete && self.record_on(host.id, facts).is_none() {
            return Part::Due(self.reboot(facts));
        }
        if !self.inputs.done.has_restarted(host.id) {
            findings.add(Code::RunResumed.about(
                host,
                "done already, by the same command in an unfinished run",
            ));
        }
        Part::Done
    }

    pub fn reasons(&self, reboot: Reboot) -> Vec<Reason> {
        let command = self.request.run.as_deref().map(Masked::command);
        let runs = command.map(|command| {
            command.map(|text| format!("`{}` runs as root", text.replace(char::is_control, " ")))
        });
        let mut reasons = Vec::from_iter(runs.map(|text| request("command", text)));
        reasons.push(match reboot {
            Reboot::Yes if self.request.intent.reboot => {
                request("reboot", "a reboot was asked for")
            }
            Reboot::Yes => request("reboot", "the host asks for a reboot, or cannot tell"),
            Reboot::IfPending => {
                request("reboot", "the host is rebooted if it asks for that by then")
            }
            Reboot::No if reasons.is_empty() => plain_restart(),
            Reboot::No => return reasons,
        });
        reasons
    }

    /// With no command to change their minds, the hosts are asked now, and the plan is exact.
    pub fn need(&self) -> Option<Need> {
        let asks_now = self.request.intent.reboot_if_needed && self.request.run.is_none();
        let observed = self.inputs.observed;
        let unasked: Vec<_> = observed
            .reached()
            .filter(|(id, facts)| self.inputs.works_on(*id) && !facts.reboot_pending.was_asked())
            .map(|(id, _)| id)
            .collect();
        (asks_now && !unasked.is_empty()).then_some(Need::Reboots(unasked))
    }
}

/// Why a host has to be left as it is, after a command of an earlier run.
pub fn reason_to_hold(
    host: &Host,
    part: Part,
    facts: &HostFacts,
    node: Option<&Node>,
) -> Option<Finding> {
    let is_unproven = node.is_some_and(|node| {
        node.spec.unschedulable && marks::has_own_cordon(node) && Baseline::is_unproven(node)
    });
    if facts.runs_command {
        Some(Code::CommandUnfinished.about(host, format!("left as it is, as {STILL_RUNS}")))
    } else if is_unproven && part != Part::Done {
        let problem =
            "left as it is, as it has not passed the pod check since a maintenance run's command";
        let fix = format!("Run that again, or {}", restart_command(host));
        Some(Code::CommandUnfinished.about(host, problem).with_fix(fix))
    } else {
        None
    }
}

pub fn restart_command(host: &Host) -> String {
    let name = shlex::try_quote(host.name.as_str()).unwrap_or_default();
    format!("`muster restart --hosts {name}`")
}
