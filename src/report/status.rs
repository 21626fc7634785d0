//! The cluster at a glance, a row a host.

use serde::Serialize;

use crate::config::{HostId, HostName};
use crate::facts::{HostFacts, Known, Observed, certificate};
use crate::k0s::{Role, Version};
use crate::plan::{Action, FORMAT_VERSION, HostPlan, Plan};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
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
}

/// What `muster status` prints.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    format_version: u32,
    cluster: String,
    lock: Option<String>,
    hosts: Vec<Row>,
    warnings: Vec<String>,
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

/// `None` for a host that `--hosts` leaves out.
fn drift(host: &HostPlan) -> Option<Action> {
    if host.skipped {
        host.blocked
    } else if !host.stale_files.is_empty() && !host.action.is_disruptive() {
        Some(Action::Restart)
    } else {
        Some(host.action)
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

impl Row {
    fn new(observed: &Observed, host: &HostPlan) -> Self {
        let facts = observed.facts(host.id);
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
            drift: facts.and(drift(host)),
            certificate_days: facts.and_then(certificate::days_left),
        }
    }

    fn cells(&self) -> [String; 8] {
        [
            self.name.to_string(),
            self.role.to_string(),
            cell(self.version.as_ref()),
            self.service.unwrap_or("unreachable").to_owned(),
            cell(self.node.as_ref()),
            cell(self.etcd),
            cell(self.drift),
            cell(self.certificate_days.map(|days| format!("{days}d"))),
        ]
    }
}

impl Status {
    pub fn new(observed: &Observed, plan: &Plan) -> Self {
        let mut hosts: Vec<&HostPlan> = plan
            .hosts
            .iter()
            .filter(|host| observed.is_selected(host.id))
            .collect();
        hosts.sort_by_key(|host| host.id);
        let mut warnings = Vec::new();
        if !observed.control_plane.has_ready_api() {
            warnings.extend(observed.nodes.cause().map(ToString::to_string));
        }
        for messages in [
            &plan.notes.refusals,
            &plan.notes.blocked,
            &plan.notes.warnings,
        ] {
            warnings.extend(messages.lines());
        }
        Self {
            format_version: FORMAT_VERSION,
            cluster: plan.cluster.clone(),
            lock: observed
                .reached()
                .find_map(|(_, facts)| facts.lock_holder.clone()),
            hosts: hosts
                .into_iter()
                .map(|host| Row::new(observed, host))
                .collect(),
            warnings,
        }
    }

    pub fn text(&self) -> String {
        let heading = [
            "HOST", "ROLE", "VERSION", "SERVICE", "NODE", "ETCD", "DRIFT", "CERTS",
        ];
        let table = super::table(heading, self.hosts.iter().map(Row::cells));
        let lock = self
            .lock
            .as_ref()
            .map_or_else(|| "free".to_owned(), |holder| format!("held by {holder}"));
        let warnings: String = self
            .warnings
            .iter()
            .map(|warning| format!("\nwarning: {warning}"))
            .collect();
        format!("{table}\n\nLock: {lock}{warnings}")
    }
}
