//! What a plan has to say besides its steps: notes, warnings, and what stops all or part of it.

use std::collections::BTreeSet;

use serde::{Serialize, Serializer};
use serde_json::json;

use super::Code;
use crate::config::{Host, HostId, HostName};
use crate::k0s::Version;
use crate::k0s::effects::FixedChange;
use crate::k8s::objects::ObjectId;
use crate::k8s::resources::WorkloadId;
use crate::text::some_of;

/// The codes that the operator has accepted with `--allow`.
pub type Consents = BTreeSet<Code>;

/// What a finding does to a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    Note,
    /// It is harmless to ignore, or has been consented to.
    Warning,
    /// Some work is left out, or has no effect. The rest runs, and the run then fails.
    Blocked,
    /// No step runs, unless `--allow` names the code.
    NeedsConsent,
    /// No step runs.
    Refused,
}

/// What a finding is about. A message names its subject itself, unless that is a host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Cluster,
    Host(HostId, HostName),
    Object(ObjectId),
    Workload(WorkloadId),
}

impl From<&Host> for Subject {
    fn from(host: &Host) -> Self {
        Self::Host(host.id, host.name.clone())
    }
}

impl From<&ObjectId> for Subject {
    fn from(id: &ObjectId) -> Self {
        Self::Object(id.clone())
    }
}

impl From<&WorkloadId> for Subject {
    fn from(id: &WorkloadId) -> Self {
        Self::Workload(id.clone())
    }
}

impl Serialize for Subject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (kind, name) = match self {
            Self::Cluster => ("cluster", None),
            Self::Host(_, name) => ("host", Some(name.as_str().to_owned())),
            Self::Object(id) => ("object", Some(id.to_string())),
            Self::Workload(id) => ("workload", Some(id.to_string())),
        };
        json!({"type": kind, "name": name}).serialize(serializer)
    }
}

/// One thing that the operator has to know.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: Code,
    pub message: String,
    pub fix: Option<String>,
    pub subject: Subject,
}

impl Code {
    pub fn about(self, subject: impl Into<Subject>, message: impl Into<String>) -> Finding {
        Finding {
            severity: self.severity(),
            code: self,
            message: message.into(),
            fix: (!self.fix().is_empty()).then(|| self.fix().to_owned()),
            subject: subject.into(),
        }
    }

    pub fn about_cluster(self, message: impl Into<String>) -> Finding {
        self.about(Subject::Cluster, message)
    }
}

const ON_HOP: &str = "on the way through ";

/// A finding's message without the hop that it names. Several hops may raise one finding, and a
/// plan names only one of them.
pub fn without_hop(message: &str) -> &str {
    let named = message.strip_prefix(ON_HOP);
    let parts = named.and_then(|named| named.split_once(": "));
    parts.map_or(message, |(_, rest)| rest)
}

impl Finding {
    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self {
            fix: Some(fix.into()),
            ..self
        }
    }

    pub fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn into_warning(self) -> Self {
        self.with_severity(Severity::Warning)
    }

    /// Makes a warning of a loss that the operator has accepted.
    pub fn granted_by(self, consents: &Consents) -> Self {
        if self.severity == Severity::NeedsConsent && consents.contains(&self.code) {
            return Self {
                fix: None,
                ..self.into_warning()
            };
        }
        self
    }

    /// Makes a warning of a finding, unless it `matters` to this run.
    pub fn warning_unless(self, matters: bool) -> Self {
        if matters { self } else { self.into_warning() }
    }

    /// Says that it is the hop to `version` that raises it.
    pub fn on_hop(self, version: &Version) -> Self {
        Self {
            message: format!("{ON_HOP}{version}: {}", self.message),
            ..self
        }
    }

    /// The way to avoid a loss comes before the way to accept it.
    fn advice(&self) -> String {
        let fix = self
            .fix
            .as_ref()
            .map(|fix| format!(". {fix}"))
            .unwrap_or_default();
        match self.severity {
            Severity::NeedsConsent => format!(
                "{fix}. To go ahead all the same, add `--allow {}`",
                self.code
            ),
            _ => fix,
        }
    }
}

impl From<FixedChange> for Finding {
    fn from(FixedChange { path, from, to }: FixedChange) -> Self {
        Code::FixedSetting.about_cluster(format!(
            "{path} cannot change on a live cluster, from {from} to {to}"
        ))
    }
}

pub fn mistyped_mark(id: &ObjectId) -> Finding {
    Code::MistypedKeepMark.about(
        id,
        format!("{id} would be deleted, despite a mark that looks like muster's"),
    )
}

/// The findings that differ only in their hosts, so that one that holds for many is given once.
pub struct FindingGroup<'a> {
    pub finding: &'a Finding,
    hosts: Vec<&'a HostName>,
}

impl<'a> FindingGroup<'a> {
    /// Only neighbours are grouped, so the order stays.
    pub fn all(findings: impl IntoIterator<Item = &'a Finding>) -> Vec<Self> {
        let mut groups: Vec<FindingGroup> = Vec::new();
        for finding in findings {
            let host = match &finding.subject {
                Subject::Host(_, name) => Some(name),
                _ => None,
            };
            let is_alike = |group: &&mut FindingGroup| {
                let first = group.finding;
                (first.severity, first.code, &first.message, &first.fix)
                    == (
                        finding.severity,
                        finding.code,
                        &finding.message,
                        &finding.fix,
                    )
            };
            match groups.last_mut().filter(is_alike) {
                Some(group) => group.hosts.extend(host),
                None => groups.push(FindingGroup {
                    finding,
                    hosts: Vec::from_iter(host),
                }),
            }
        }
        groups
    }

    fn statement(&self, name: impl Fn(&HostName) -> String) -> String {
        let message = &self.finding.message;
        match self.hosts.len() {
            0 => message.clone(),
            _ => format!(
                "{}: {message}",
                some_of(self.hosts.iter().map(|host| name(host)), 6)
            ),
        }
    }

    pub fn line(&self) -> String {
        let statement = self.statement(HostName::to_string);
        format!(
            "{statement}{} [{}]",
            self.finding.advice(),
            self.finding.code
        )
    }

    /// The line that JSON shows, which calls hosts by their addresses and has no code.
    pub fn line_by_address(&self) -> String {
        self.statement(|host| host.as_str().to_owned()) + &self.finding.advice()
    }
}

/// All the findings of a plan, each once.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Findings(BTreeSet<Finding>);

impl Findings {
    pub fn add(&mut self, finding: Finding) {
        self.0.insert(finding);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, code: Code) -> bool {
        self.iter().any(|finding| finding.code == code)
    }

    fn only(&self, is_wanted: impl Fn(Severity) -> bool) -> Self {
        self.iter()
            .filter(|finding| is_wanted(finding.severity))
            .cloned()
            .collect()
    }

    pub fn of(&self, severity: Severity) -> Self {
        self.only(|own| own == severity)
    }

    /// Those that stop nothing.
    pub fn warnings(&self) -> Self {
        self.only(|severity| severity <= Severity::Warning)
    }

    pub fn blocked(&self) -> Self {
        self.of(Severity::Blocked)
    }

    /// Those that let no step run.
    pub fn refusals(&self) -> Self {
        self.only(|severity| severity >= Severity::NeedsConsent)
    }

    pub fn refuses(&self) -> bool {
        self.iter()
            .any(|finding| finding.severity >= Severity::NeedsConsent)
    }

    /// Whether a host that did not answer is among the refusals.
    pub fn lacks_host(&self) -> bool {
        self.iter().any(|finding| {
            finding.code == Code::HostUnreachable && finding.severity == Severity::Refused
        })
    }

    pub fn groups(&self) -> Vec<FindingGroup<'_>> {
        FindingGroup::all(self.iter())
    }

    pub fn lines(&self) -> Vec<String> {
        self.groups().iter().map(FindingGroup::line).collect()
    }

    pub fn lines_by_address(&self) -> Vec<String> {
        self.groups()
            .iter()
            .map(FindingGroup::line_by_address)
            .collect()
    }
}

impl FromIterator<Finding> for Findings {
    fn from_iter<I: IntoIterator<Item = Finding>>(findings: I) -> Self {
        Self(findings.into_iter().collect())
    }
}

impl IntoIterator for Findings {
    type Item = Finding;
    type IntoIter = std::collections::btree_set::IntoIter<Finding>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl Extend<Finding> for Findings {
    fn extend<I: IntoIterator<Item = Finding>>(&mut self, findings: I) {
        self.0.extend(findings);
    }
}
