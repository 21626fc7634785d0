//! The one place that decides whether a controller may be stopped. The plan asks it about what was
//! observed, and the rollout asks again just before each turn.

use std::collections::BTreeMap;

use super::{Action, Plan, Stage, removal};
use crate::config::Cluster;
use crate::kube::etcd::{ControlPlane, Health};
use crate::observe::Survey;
use crate::text::count;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Safe,
    /// The API stops for a time, and no order of restarts could prevent it.
    Outage(String),
    Unsafe(String),
}

/// The controllers, as far as a quorum is concerned.
#[derive(Clone, Debug)]
pub struct Standing {
    /// Those that count, whether up or not.
    voters: usize,
    needs_majority: bool,
    /// For each host that is up: whether its API server is too.
    up: BTreeMap<usize, bool>,
}

impl Standing {
    /// `listed` is the number of joined controllers in the file, for when etcd cannot say.
    pub fn new(plane: &ControlPlane, needs_majority: bool, listed: usize) -> Self {
        let votes = |health: &Health| {
            let member = plane
                .members
                .iter()
                .flatten()
                .find(|member| Some(&member.id) == health.member.as_ref());
            // An API server that is ready has just read through its own etcd member.
            (health.api_ready || health.in_quorum)
                && member.map_or(
                    plane.members.is_none() || health.member.is_none(),
                    |member| !member.learner,
                )
        };
        Self {
            voters: plane.members.as_ref().map_or(listed, |members| {
                members.iter().filter(|member| !member.learner).count()
            }),
            needs_majority,
            up: plane
                .health
                .iter()
                .filter(|(_, health)| votes(health))
                .map(|(&host, health)| (host, health.api_ready))
                .collect(),
        }
    }

    pub fn has_quorum(&self) -> bool {
        self.up.len() >= self.needed(self.voters)
    }

    fn needed(&self, voters: usize) -> usize {
        if self.needs_majority {
            voters / 2 + 1
        } else {
            1
        }
    }

    fn others(&self, host: usize) -> impl Iterator<Item = bool> {
        self.up
            .iter()
            .filter(move |(other, _)| **other != host)
            .map(|(_, api)| *api)
    }

    fn shortfall(&self, others: usize, needed: usize) -> Verdict {
        Verdict::Unsafe(format!(
            "{others} of the other {} would be up, and a quorum needs {needed}",
            count(self.voters.saturating_sub(1), "controller")
        ))
    }

    pub fn restart(&self, host: usize) -> Verdict {
        let (others, needed) = (self.others(host).count(), self.needed(self.voters));
        let is_last_api = self.up.get(&host) == Some(&true) && !self.others(host).any(|api| api);
        if others >= needed && !is_last_api {
            Verdict::Safe
        } else if self.voters <= needed && others + 1 >= self.voters {
            Verdict::Outage(format!(
                "with {}, the Kubernetes API stops while one restarts; pods keep running",
                count(self.voters, "controller")
            ))
        } else if others >= needed {
            Verdict::Unsafe("it has the only API server that is ready".to_owned())
        } else {
            self.shortfall(others, needed)
        }
    }

    /// `is_member` is false for a host that has already left etcd.
    pub fn removal(&self, host: usize, is_member: bool) -> Verdict {
        let (others, needed) = (
            self.others(host).count(),
            self.needed(self.voters.saturating_sub(is_member.into())),
        );
        if others >= needed && self.has_quorum() {
            Verdict::Safe
        } else {
            self.shortfall(others, needed)
        }
    }

    fn gain(&mut self, host: usize, is_new: bool) {
        self.up.insert(host, true);
        self.voters += usize::from(is_new);
    }

    fn lose(&mut self, host: usize, is_member: bool) {
        self.up.remove(&host);
        self.voters = self.voters.saturating_sub(is_member.into());
    }
}

/// Whether the cluster runs its own etcd, and how many controllers in the file have joined or may have.
pub fn shape(cluster: &Cluster, survey: &Survey) -> (bool, usize) {
    let controllers = || {
        (0..cluster.hosts.len())
            .filter(|&i| cluster.hosts[i].role.is_controller())
            .map(|i| survey.facts(i))
    };
    (
        controllers().flatten().any(|facts| facts.has_etcd_data),
        controllers()
            .filter(|facts| facts.is_none_or(|facts| facts.joined()))
            .count(),
    )
}

/// Walks through the plan's controller steps, each assumed to succeed, and refuses an unsafe one.
pub(super) fn check(cluster: &Cluster, survey: &Survey, plan: &mut Plan) {
    if plan.founder.is_some() || plan.notes.unreached {
        return;
    }
    let (has_etcd, listed) = shape(cluster, survey);
    let mut standing = Standing::new(&survey.control_plane, has_etcd, listed);
    if !standing.has_quorum() && !plan.in_stage(Stage::Revive).is_empty() {
        // Those that run, and only lack a quorum, come back with the ones that are started.
        let waiting = survey.seen().filter(|(_, facts)| {
            facts.is_controller() && facts.joined() && facts.process.is_some()
        });
        waiting.for_each(|(i, _)| standing.gain(i, false));
    }
    let mut steps: Vec<usize> = plan
        .changed()
        .filter(|host| host.role.is_controller())
        .map(|host| host.index)
        .collect();
    steps.sort_by_key(|&i| Stage::of(&plan.hosts[i]));
    for i in steps {
        let member = removal::find_member(&cluster.hosts[i], i, survey);
        let counts = if survey.control_plane.members.is_some() {
            member.is_some()
        } else {
            plan.hosts[i].action == Action::Remove
        };
        let verdict = match Stage::of(&plan.hosts[i]) {
            Stage::RollControllers => standing.restart(i),
            Stage::Remove | Stage::RemoveDead => standing.removal(i, counts),
            Stage::JoinControllers
                if has_etcd
                    && standing.others(i).count() + usize::from(counts) < standing.voters =>
            {
                Verdict::Unsafe(
                    "etcd takes no new member while one of its members is down".to_owned(),
                )
            }
            _ => Verdict::Safe,
        };
        match plan.hosts[i].action {
            Action::Remove => standing.lose(i, counts),
            Action::Install => standing.gain(i, !counts),
            action if action.restarts() => standing.gain(i, false),
            _ => {}
        }
        plan.hosts[i].old_member =
            member.filter(|_| matches!(plan.hosts[i].action, Action::Install | Action::Remove));
        match verdict {
            Verdict::Safe => {}
            Verdict::Outage(why) => plan.outage = Some(why),
            Verdict::Unsafe(why) => {
                let way =
                    "Bring the controller that is down back first, or remove it with `reset: true`";
                plan.notes.refuse(
                    &cluster.hosts[i],
                    format!("it cannot be touched now: {why}. {way}"),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `U` is up, `a` has lost only its API server, and `d` is down. The verdict is for the first.
    fn verdict(controllers: &str, has_etcd: bool) -> &'static str {
        let health = |state: char| Health {
            api_ready: state == 'U',
            in_quorum: has_etcd && state != 'd',
            ..Health::default()
        };
        let plane = ControlPlane {
            health: controllers.chars().map(health).enumerate().collect(),
            members: None,
        };
        match Standing::new(&plane, has_etcd, controllers.len()).restart(0) {
            Verdict::Safe => "safe",
            Verdict::Outage(_) => "outage",
            Verdict::Unsafe(_) => "unsafe",
        }
    }

    #[test]
    fn with_embedded_etcd() {
        let cases = [
            "U", "UU", "UUU", "UUd", "dUU", "Uaa", "UUUUd", "UUUdd", "ddd",
        ];
        let expected = [
            "outage", "outage", "safe", "unsafe", "safe", "unsafe", "safe", "unsafe", "unsafe",
        ];
        assert_eq!(cases.map(|case| verdict(case, true)), expected);
    }

    #[test]
    fn with_kine_or_external_etcd_one_other_api_server_is_enough() {
        assert_eq!(
            ["U", "UU", "UUd", "Ud"].map(|case| verdict(case, false)),
            ["outage", "safe", "safe", "unsafe"]
        );
    }
}
