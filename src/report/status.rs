//! The cluster at a glance: a row a host, then the faults and the verdict.

use std::collections::BTreeMap;

use serde::Serialize;

use super::layout;
use crate::config::{HostId, HostName};
use crate::facts::{HostFacts, Known, Observed, certificate};
use crate::k0s::{Role, Version};
use crate::k8s::hold::{Hold, Holder};
use crate::k8s::resources::NodeName;
use crate::plan::backup::stored;
use crate::plan::diagnosis::{self, Diagnosis, EtcdState};
use crate::plan::{
    Action, FORMAT_VERSION, Finding, FindingGroup, Findings, HostPlan, Inputs, Plan, Severity,
};
use crate::text::{age, count};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StatusRow {
    address: String,
    name: HostName,
    role: Role,
    reachable: bool,
    error: Option<String>,
    version: Option<Version>,
    service: Option<&'static str>,
    node: Option<String>,
    etcd: Option<&'static str>,
    drift: Option<Action>,
    certificate_days: Option<i64>,
    node_name: Option<NodeName>,
    maintenance: bool,
    reboot_pending: Option<bool>,
    held: Option<Holder>,
}

#[derive(Serialize)]
struct StatusFinding {
    #[serde(flatten)]
    finding: Finding,
    /// Whether it makes the cluster unhealthy.
    fault: bool,
}

/// The backup that `latest` stands for.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct LatestBackup {
    name: String,
    host: HostName,
    age_seconds: i64,
    predates_ca: bool,
}

impl LatestBackup {
    fn line(&self) -> String {
        let caveat = if self.predates_ca {
            ", from before the cluster was last created, restored or given a new CA"
        } else {
            ""
        };
        format!(
            "Backup: {} old, on {}{caveat}",
            age(self.age_seconds),
            self.host
        )
    }
}

/// What `muster status` prints.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    format_version: u32,
    healthy: bool,
    /// The faults first, by their depth.
    findings: Vec<StatusFinding>,
    cluster: String,
    etcd: Option<EtcdState>,
    leaders: BTreeMap<&'static str, Option<String>>,
    backup: Option<LatestBackup>,
    lock: Option<String>,
    hosts: Vec<StatusRow>,
    warnings: Vec<String>,
    /// The warnings, with their labels and the hosts' own names.
    #[serde(skip)]
    lines: Vec<String>,
    /// Without a controller, neither the backups nor the lock are known.
    #[serde(skip)]
    has_reached_controller: bool,
}

fn node(observed: &Observed, name: &str) -> String {
    match observed.node(name) {
        Known::Is(node) => {
            let readiness = if node.is_ready() { "Ready" } else { "NotReady" };
            let cordon = if node.spec.unschedulable {
                ",cordoned"
            } else {
                ""
            };
            format!("{readiness}{cordon}")
        }
        Known::Absent => "absent".to_owned(),
        Known::Unknown(_) => "unknown".to_owned(),
    }
}

fn etcd(observed: &Observed, host: HostId) -> Option<&'static str> {
    let plane = &observed.control_plane;
    let health = plane.health.get(&host)?;
    if !observed.facts(host)?.has_etcd_data {
        None
    } else if plane.member_of(host).is_some_and(|member| member.learner) {
        Some("learner")
    } else if !health.in_quorum {
        Some("down")
    } else if health.leader {
        Some("leader")
    } else {
        Some("follower")
    }
}

fn service(observed: &Observed, host: &HostPlan, facts: &HostFacts) -> &'static str {
    match (&facts.process, facts.unit()) {
        (Some(_), _) if host.role.is_controller() && !observed.control_plane.is_ready(host.id) => {
            "unready"
        }
        (Some(_), _) => "running",
        (None, Some(_)) if facts.service_state.contains("auto-restart") => "crashing",
        (None, Some(_)) => "stopped",
        (None, None) => "absent",
    }
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

impl StatusRow {
    fn new(observed: &Observed, host: &HostPlan) -> Self {
        let facts = observed.facts(host.id);
        let live_node = host
            .node
            .as_ref()
            .and_then(|name| observed.node(name).value().copied());
        Self {
            address: host.address.clone(),
            name: host.name.clone(),
            role: host.role,
            reachable: facts.is_some(),
            error: observed.hosts[&host.id].cause().map(ToString::to_string),
            version: facts.and_then(HostFacts::version),
            service: facts.map(|facts| service(observed, host, facts)),
            node: host.node.as_deref().map(|name| node(observed, name)),
            etcd: etcd(observed, host.id),
            drift: if facts.is_some() { host.drift() } else { None },
            certificate_days: facts.and_then(certificate::days_left),
            node_name: host.node.clone(),
            maintenance: host.maintenance,
            reboot_pending: facts.and_then(|facts| facts.reboot_pending.value().copied()),
            held: live_node.and_then(Hold::of).map(|hold| hold.holder),
        }
    }

    fn cells(&self) -> [String; 10] {
        let unseen = if self.maintenance {
            "maintenance"
        } else {
            "unreachable"
        };
        let reboot = self
            .reboot_pending
            .map(|is| if is { "pending" } else { "no" });
        [
            cell(self.name.own()),
            self.name.as_str().to_owned(),
            self.role.to_string(),
            cell(self.version.as_ref()),
            self.service.unwrap_or(unseen).to_owned(),
            cell(self.node.as_ref()),
            cell(self.etcd),
            cell(self.drift),
            cell(self.certificate_days.map(|days| format!("{days}d"))),
            cell(reboot),
        ]
    }
}

impl Status {
    pub fn new(inputs: Inputs, plan: &Plan, diagnosis: &Diagnosis) -> Self {
        let observed = inputs.observed;
        let mut hosts: Vec<&HostPlan> = plan
            .hosts
            .iter()
            .filter(|host| observed.is_selected(host.id))
            .collect();
        hosts.sort_by_key(|host| host.id);
        let unexplained = plan
            .findings
            .iter()
            .filter(|finding| !diagnosis.covers(finding));
        let others: Findings = unexplained
            .chain(diagnosis.remarks.iter())
            .cloned()
            .collect();
        let (refusals, blocked) = (others.refusals(), others.blocked());
        let (cautions, notes) = (others.of(Severity::Warning), others.of(Severity::Note));
        let sections = [
            ("fault", FindingGroup::all(&diagnosis.faults)),
            ("warning", refusals.groups()),
            ("warning", blocked.groups()),
            ("warning", cautions.groups()),
            ("note", notes.groups()),
        ];
        let (mut warnings, mut lines) = (Vec::new(), Vec::new());
        for (label, groups) in sections {
            warnings.extend(groups.iter().map(FindingGroup::line_by_address));
            lines.extend(
                groups
                    .iter()
                    .map(|group| format!("{label}: {}", group.line())),
            );
        }
        for host in &hosts {
            let reboot = observed.hosts[&host.id]
                .value()
                .map(|facts| &facts.reboot_pending);
            if let Some(cause) = reboot
                .filter(|known| known.was_asked())
                .and_then(Known::cause)
            {
                warnings.push(format!("{}: {cause}", host.name.as_str()));
                lines.push(format!("warning: {}: {cause}", host.name));
            }
        }
        let faults = diagnosis.faults.iter().map(|finding| (finding, true));
        let rest = [&refusals, &blocked, &cautions, &notes]
            .into_iter()
            .flat_map(Findings::iter);
        let findings = faults.chain(rest.map(|finding| (finding, false)));
        Self {
            format_version: FORMAT_VERSION,
            healthy: diagnosis.is_healthy(),
            findings: findings
                .map(|(finding, fault)| StatusFinding {
                    finding: finding.clone(),
                    fault,
                })
                .collect(),
            cluster: plan.cluster.clone(),
            etcd: EtcdState::of(inputs),
            leaders: diagnosis::leaders(inputs),
            backup: stored::latest(observed).map(|stored| LatestBackup {
                name: stored.backup.name().to_owned(),
                host: inputs.cluster[stored.host].name.clone(),
                age_seconds: stored.age,
                predates_ca: stored.predates_ca,
            }),
            lock: observed.lock().map(|(_, holder)| holder.to_owned()),
            has_reached_controller: observed
                .reached()
                .any(|(id, _)| inputs.cluster[id].role.is_controller()),
            hosts: hosts
                .into_iter()
                .map(|host| StatusRow::new(observed, host))
                .collect(),
            warnings,
            lines,
        }
    }

    fn summary(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.etcd.map(|etcd| {
            let margin = etcd
                .can_lose
                .map_or("no quorum".to_owned(), |more| format!("can lose {more}"));
            let members = count(etcd.members, "member");
            let usage = etcd.usage().unwrap_or_else(|| "size unknown".to_owned());
            format!("etcd: {} of {members} up, {margin}; {usage}", etcd.up)
        }));
        if !self.leaders.is_empty() {
            let leaders = self.leaders.iter();
            let leaders = leaders
                .map(|(name, host)| format!("{name} on {}", host.as_deref().unwrap_or("none")));
            lines.push(format!("Leaders: {}", Vec::from_iter(leaders).join(", ")));
        }
        lines.push(match &self.backup {
            Some(backup) => backup.line(),
            None if !self.has_reached_controller => "Backup: not known".to_owned(),
            None => "Backup: none on the controllers".to_owned(),
        });
        lines.push(match &self.lock {
            Some(holder) => format!("Lock: held by {holder}"),
            None if !self.has_reached_controller => "Lock: not known".to_owned(),
            None => "Lock: free".to_owned(),
        });
        let holds = self.hosts.iter();
        lines.extend(
            holds.filter_map(|host| Some(format!("{} is {}", host.name, host.held.as_ref()?))),
        );
        lines
    }

    /// For a terminal of this `width`, if it is for one.
    pub fn text(&self, width: Option<usize>) -> String {
        let heading = [
            "NAME", "ADDRESS", "ROLE", "VERSION", "SERVICE", "NODE", "ETCD", "DRIFT", "CERTS",
            "REBOOT",
        ];
        let table = layout::table(
            heading,
            &Vec::from_iter(self.hosts.iter().map(StatusRow::cells)),
            width,
        );
        let verdict = if self.healthy {
            "The cluster is healthy."
        } else {
            "The cluster is not healthy."
        };
        let paragraphs = [
            self.summary().join("\n"),
            self.lines.join("\n"),
            verdict.to_owned(),
        ];
        let said = Vec::from_iter(paragraphs.into_iter().filter(|text| !text.is_empty()));
        format!("{table}\n\n{}", layout::wrap(&said.join("\n\n"), width))
    }
}
