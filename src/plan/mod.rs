//! From what is wanted and what was observed to a [`Plan`]. Pure: no network, disk, clock or chance.

mod compare;
mod model;
mod objects;
mod order;
pub mod quorum;
mod reason;
mod refuse;
pub mod removal;
pub mod saved;
pub mod versions;
pub mod workloads;

pub use model::*;
pub use reason::{Cause, Reason};

use crate::config::{Cluster, Host};
use crate::k0s::Version;
use crate::kube::marks::{self, Registration};
use crate::kube::resources::Node;
use crate::observe::{Facts, Observed, Survey};
use crate::render::{self, Addresses, Setting, Subject, Wanted};

/// What the command line adds to the file.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Intent {
    /// Restart the selected hosts even if nothing has changed.
    pub restart: bool,
    pub reboot: bool,
    pub prune: bool,
    pub allow_downgrade: bool,
}

/// The controller that founds the cluster, if none has yet.
fn founder(cluster: &Cluster, survey: &Survey) -> Option<usize> {
    let controllers = || {
        survey
            .seen()
            .filter(|(i, _)| cluster.hosts[*i].role.is_controller())
    };
    if controllers().any(|(_, facts)| facts.joined()) {
        return None;
    }
    let staying = || controllers().filter(|(i, _)| !cluster.hosts[*i].reset && survey.selected[*i]);
    // One that has a CA was founding it when an earlier run stopped.
    staying()
        .find(|(_, facts)| facts.has_ca_key)
        .or_else(|| staying().next())
        .map(|(i, _)| i)
}

fn node_reasons(node: &Node, wanted: &Wanted, before: &Registration) -> Vec<Reason> {
    let unmarked = marks::unmarked(node);
    let mut after = unmarked.clone();
    Registration::of(&wanted.flags, wanted.role).impose(
        &mut after,
        before,
        wanted.version.as_ref(),
    );
    let labels = |node: &Node| {
        node.metadata
            .labels
            .iter()
            .map(|(key, value)| (format!("label {key}"), value.clone()))
            .collect()
    };
    let taints = |node: &Node| {
        node.taints()
            .map(|taint| (format!("taint {}", taint.id()), taint.value))
            .collect()
    };
    let show = |name: &String, value: &str| (name.clone(), value.to_owned());
    let mut reasons = reason::differences(Cause::Node, &labels(&unmarked), &labels(&after), show);
    reasons.extend(reason::differences(
        Cause::Node,
        &taints(&unmarked),
        &taints(&after),
        show,
    ));
    reasons.extend(marks::is_marked(node).then(|| {
        Reason::new(
            Cause::Leftover,
            "a cordon or taint from an earlier run is lifted",
        )
    }));
    reasons
}

struct Planner<'a> {
    survey: &'a Survey,
    intent: Intent,
    setting: Setting<'a>,
    versions: Vec<Option<Version>>,
    founder: Option<usize>,
}

impl Planner<'_> {
    fn converge(&self, plan: &mut HostPlan, host: &Host, facts: &Facts, notes: &mut Notes) {
        let version = self.versions[plan.index].clone();
        let subject = Subject {
            index: plan.index,
            facts: Some(facts),
            version,
            founder: self.founder == Some(plan.index),
        };
        let wanted = render::host(&self.setting, &subject);
        let disk = compare::disk(host, &wanted, facts, self.intent.prune, notes);
        let node = wanted
            .node
            .as_deref()
            .and_then(|name| self.survey.node(name));
        let before = Registration::of(
            &facts
                .flags()
                .filter(|_| facts.joined())
                .unwrap_or_else(|| wanted.flags.clone()),
            host.role,
        );
        refuse::host(host, &wanted, facts, node, &disk.work, notes);

        let stale = if facts.joined() {
            compare::process(host, &wanted, facts, self.setting.model, &disk.work, notes)
        } else {
            Vec::new()
        };
        (plan.action, plan.reasons) = match stale {
            _ if !facts.joined() => (
                Action::Install,
                vec![Reason::new(
                    Cause::Absent,
                    if subject.founder {
                        "founds the cluster"
                    } else {
                        "joins the cluster"
                    },
                )],
            ),
            stale if stale.iter().any(|reason| reason.cause == Cause::Version) => {
                (Action::Upgrade, stale)
            }
            stale if !stale.is_empty() => (Action::Restart, stale),
            _ if self.intent.restart => (
                Action::Restart,
                vec![Reason::new(
                    Cause::Request,
                    if self.intent.reboot {
                        "a reboot was asked for"
                    } else {
                        "a restart was asked for"
                    },
                )],
            ),
            _ => (Action::Write, disk.reasons),
        };
        plan.reasons.extend(
            node.filter(|_| facts.joined())
                .map(|node| node_reasons(node, &wanted, &before))
                .unwrap_or_default(),
        );
        if facts.open_turn.is_some() {
            plan.reasons.push(Reason::new(
                Cause::Leftover,
                "a change from an earlier run is confirmed or undone",
            ));
        } else if facts.has_debris || facts.has_tokens {
            plan.reasons.push(Reason::new(
                Cause::Leftover,
                "staged files or join tokens from an earlier run are removed",
            ));
        }
        if plan.reasons.is_empty() {
            plan.action = Action::None;
        }
        if plan.action.restarts()
            && facts.process.is_some()
            && wanted.node.is_some()
            && self.survey.api.is_ok()
            && node.is_none()
        {
            notes.warn(
                host,
                "its Node does not exist; the restart registers it again",
            );
        }
        plan.node.clone_from(&wanted.node);
        plan.version.clone_from(&wanted.version);
        plan.work = Some(Box::new(Work {
            registered: before,
            wanted,
            files: disk.work,
        }));
    }

    fn host(&self, index: usize, notes: &mut Notes) -> HostPlan {
        let (cluster, survey) = (self.setting.cluster, self.survey);
        let host = &cluster.hosts[index];
        let mut plan = HostPlan::unchanged(index, host);
        plan.skipped = !survey.selected[index];
        match &survey.hosts[index] {
            Observed::Failed(error) if plan.skipped => {
                notes.warn(host, format!("left out, and not reached: {error}"))
            }
            Observed::Seen(facts) if plan.skipped => {
                plan.node = facts
                    .flags()
                    .filter(|_| host.role.runs_pods())
                    .map(|flags| facts.node_name(&flags))
            }
            Observed::NotAsked => plan.node = removal::find_node(host, survey),
            Observed::Failed(error) if !(host.reset && error.is_transient()) => {
                notes.refuse_unreached(host, error)
            }
            Observed::Seen(facts) if !facts.systemd => notes.refuse(
                host,
                "it does not run systemd, and muster manages no other init system",
            ),
            Observed::Seen(facts) if !host.reset => self.converge(&mut plan, host, facts, notes),
            _ => removal::plan(&mut plan, host, survey, notes),
        }
        let api_is_down = host.role.is_controller()
            && !survey
                .control_plane
                .health
                .get(&index)
                .is_some_and(|health| health.api_ready);
        let node = plan.node.as_deref().and_then(|name| survey.node(name));
        let is_stopped = survey
            .facts(index)
            .is_some_and(|facts| facts.process.is_none());
        plan.down = is_stopped
            || api_is_down
            || (!host.role.is_controller() && node.is_some_and(|node| !node.is_ready()));
        plan.zone = node.and_then(|node| {
            node.metadata
                .labels
                .get(&cluster.options.zone_label)
                .cloned()
        });
        // A kubelet that is not running cannot stop pods, so there is nothing to wait for.
        let can_drain = !plan.down && node.is_some_and(Node::is_ready);
        plan.drain = cluster.options.drain.enabled
            && can_drain
            && (plan.action.restarts() || plan.action == Action::Remove);
        if plan.down
            && matches!(plan.action, Action::None | Action::Write)
            && !plan.skipped
            && !host.reset
        {
            notes.warn(
                host,
                "it runs as the file says, and is not healthy; see `muster status`",
            );
        }
        plan
    }
}

pub fn make(cluster: &Cluster, survey: &Survey, intent: Intent) -> Plan {
    let addresses = Addresses::new(cluster, |i| survey.facts(i));
    let controllers = || {
        survey
            .seen()
            .map(|(_, facts)| facts)
            .filter(|facts| facts.is_controller() && facts.joined())
    };
    // Going back from a dynamic configuration would lose what was edited in it.
    let dynamic_config = cluster.dynamic_config
        || controllers()
            .filter_map(Facts::flags)
            .any(|flags| flags.is_on("enable-dynamic-config"));
    let mut notes = Notes::default();
    let planner = Planner {
        survey,
        intent,
        setting: Setting {
            cluster,
            local: &survey.local,
            addresses: &addresses,
            dynamic_config,
            model: controllers().next(),
        },
        versions: versions::choose(cluster, survey, &mut notes),
        founder: founder(cluster, survey),
    };
    let hosts: Vec<HostPlan> = (0..cluster.hosts.len())
        .map(|i| planner.host(i, &mut notes))
        .collect();
    let workers = cluster
        .hosts
        .iter()
        .filter(|host| !host.role.is_controller() && !host.reset)
        .count();
    let mut plan = Plan {
        format_version: FORMAT_VERSION,
        cluster: cluster.name.clone(),
        objects: objects::plan(cluster, survey, intent.prune, &mut notes),
        worker_budget: cluster
            .options
            .budget
            .of(workers)
            .min(cluster.options.limit),
        outage: None,
        founder: planner.founder,
        intent,
        hosts,
        notes,
    };
    if dynamic_config && !cluster.dynamic_config {
        plan.notes.warn_all(
            "the controllers use a dynamic configuration, which stays on; say `dynamicConfig: true` in the file",
        );
    }
    versions::check_skew(survey, &mut plan);
    refuse::fleet(cluster, survey, &mut plan);
    quorum::check(cluster, survey, &mut plan);
    order::arrange(survey, &mut plan);
    plan
}
