//! The cluster at a glance, a row a host.

use serde::Serialize;

use crate::config::HostName;
use crate::k0s::{Role, Version};
use crate::observe::{Observed, Survey, certificate};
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
    service: Option<String>,
    node: Option<String>,
    etcd: Option<&'static str>,
    drift: Option<Action>,
    certificate_days: Option<i64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    format_version: u32,
    cluster: String,
    lock: Option<String>,
    hosts: Vec<Row>,
    warnings: Vec<String>,
}

fn node(survey: &Survey, host: &HostPlan) -> Option<String> {
    let name = host.node.as_deref()?;
    let Some(node) = survey.node(name) else {
        return Some(
            if survey.api.is_ok() {
                "absent"
            } else {
                "unknown"
            }
            .to_owned(),
        );
    };
    Some(format!(
        "{}{}",
        if node.is_ready() { "Ready" } else { "NotReady" },
        if node.spec.unschedulable {
            ",cordoned"
        } else {
            ""
        }
    ))
}

fn etcd(survey: &Survey, host: usize) -> Option<&'static str> {
    let plane = &survey.control_plane;
    let health = plane
        .health
        .get(&host)
        .filter(|_| survey.facts(host).is_some_and(|facts| facts.has_etcd_data))?;
    Some(
        match plane
            .members
            .iter()
            .flatten()
            .find(|member| Some(&member.id) == health.member.as_ref())
        {
            Some(member) if member.learner => "learner",
            _ if !health.in_quorum => "down",
            _ if health.leader => "leader",
            _ => "follower",
        },
    )
}

fn row(survey: &Survey, host: &HostPlan) -> Row {
    let facts = survey.facts(host.index);
    let api_ready = survey
        .control_plane
        .health
        .get(&host.index)
        .is_some_and(|health| health.api_ready);
    Row {
        address: host.address.clone(),
        name: host.name.clone(),
        role: host.role,
        reachable: facts.is_some(),
        error: if let Observed::Failed(error) = &survey.hosts[host.index] {
            Some(error.to_string())
        } else {
            None
        },
        version: facts.and_then(|facts| facts.version()),
        service: facts.map(|facts| match (&facts.process, facts.unit()) {
            (Some(_), _) if host.role.is_controller() && !api_ready => "unready".to_owned(),
            (Some(_), _) => "running".to_owned(),
            (None, Some(_)) if facts.service_state.contains("auto-restart") => {
                "crashing".to_owned()
            }
            (None, Some(_)) => "stopped".to_owned(),
            (None, None) => "absent".to_owned(),
        }),
        node: node(survey, host),
        etcd: etcd(survey, host.index),
        drift: facts.map(|_| host.action),
        certificate_days: facts.and_then(certificate::days_left),
    }
}

impl Status {
    pub fn new(survey: &Survey, plan: &Plan) -> Self {
        let mut hosts: Vec<&HostPlan> = plan.hosts.iter().filter(|host| !host.skipped).collect();
        hosts.sort_by_key(|host| host.index);
        let api = survey
            .api
            .as_ref()
            .err()
            .filter(|_| plan.founder.is_none())
            .map(ToString::to_string);
        Self {
            format_version: FORMAT_VERSION,
            cluster: plan.cluster.clone(),
            lock: survey
                .seen()
                .find_map(|(_, facts)| facts.lock_holder.clone()),
            hosts: hosts.into_iter().map(|host| row(survey, host)).collect(),
            warnings: api
                .into_iter()
                .chain(plan.notes.refusals.lines())
                .chain(plan.notes.warnings.lines())
                .collect(),
        }
    }

    pub fn text(&self) -> String {
        fn cell(value: &Option<impl ToString>) -> String {
            value
                .as_ref()
                .map_or_else(|| "-".to_owned(), ToString::to_string)
        }
        let heading = [
            "HOST", "ROLE", "VERSION", "SERVICE", "NODE", "ETCD", "DRIFT", "CERTS",
        ]
        .map(str::to_owned)
        .to_vec();
        let cells = |row: &Row| {
            let service = if row.reachable {
                cell(&row.service)
            } else {
                "unreachable".to_owned()
            };
            let days = cell(&row.certificate_days.map(|days| format!("{days}d")));
            vec![
                row.name.to_string(),
                row.role.to_string(),
                cell(&row.version),
                service,
                cell(&row.node),
                cell(&row.etcd),
                cell(&row.drift),
                days,
            ]
        };
        let table = super::table(
            &[heading]
                .into_iter()
                .chain(self.hosts.iter().map(cells))
                .collect::<Vec<Vec<String>>>(),
        );
        let warnings: String = self
            .warnings
            .iter()
            .map(|warning| format!("\nwarning: {warning}"))
            .collect();
        format!(
            "{table}\n\nLock: {}{warnings}",
            self.lock
                .as_ref()
                .map_or_else(|| "free".to_owned(), |holder| format!("held by {holder}"))
        )
    }
}
