//! The one place that decides whether a controller may be stopped. The planner asks it about what
//! was observed, and a [`Gate`] asks again just before each disruptive step.

use std::collections::BTreeMap;

use crate::config::{Cluster, HostId};
use crate::facts::{ControlPlane, Observed};
use crate::text::count;

/// Whether a controller can be spared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Safe,
    /// The API stops for a time, and no order of restarts could prevent it.
    Outage(String),
    Unsafe(String),
}

/// How many controllers the API needs, for when etcd cannot be asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topology {
    /// With kine or an external etcd, one controller is enough.
    pub has_etcd: bool,
    /// The controllers in the file that have joined, or may have.
    pub controllers: usize,
}

impl Topology {
    pub fn has_quorum(self, plane: &ControlPlane) -> bool {
        Quorum::new(plane, self).holds()
    }

    pub fn of(cluster: &Cluster, observed: &Observed) -> Self {
        let all: Vec<_> = cluster
            .controllers()
            .map(|host| observed.facts(host.id))
            .collect();
        Self {
            has_etcd: all.iter().flatten().any(|facts| facts.has_etcd_data),
            controllers: all
                .iter()
                .filter(|facts| facts.is_none_or(|facts| facts.joined()))
                .count(),
        }
    }
}

/// What is about to happen to a controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disruption {
    Restart,
    /// A restart of one that was down. Without a quorum there is nothing to lose by it.
    Recover,
    /// It goes, and the quorum shrinks with it.
    RemoveVoter,
    /// It goes, having left etcd already.
    RemoveNonVoter,
}

/// The question that has to be answered with yes before a controller is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gate {
    pub disruption: Disruption,
    pub topology: Topology,
}

impl Gate {
    pub fn verdict(&self, host: HostId, plane: &ControlPlane) -> Verdict {
        Quorum::new(plane, self.topology).verdict(host, self.disruption)
    }
}

/// The controllers, as far as a quorum is concerned.
#[derive(Clone, Debug)]
pub struct Quorum {
    /// Those that count, whether up or not.
    pub voters: usize,
    needs_majority: bool,
    /// For each host that is up: whether its API server is too.
    up: BTreeMap<HostId, bool>,
}

fn votes(plane: &ControlPlane, host: HostId) -> bool {
    let health = &plane.health[&host];
    let is_voter = match plane.member_of(host) {
        Some(member) => !member.learner,
        None => plane.members.is_none() || health.member.is_none(),
    };
    // An API server that is ready has just read through its own etcd member.
    is_voter && (health.api_ready || health.in_quorum)
}

impl Quorum {
    pub fn new(plane: &ControlPlane, topology: Topology) -> Self {
        let voters = match &plane.members {
            Some(members) => members.iter().filter(|member| !member.learner).count(),
            None => topology.controllers.max(plane.health.len()),
        };
        let up = plane.health.iter().filter(|(host, _)| votes(plane, **host));
        Self {
            voters,
            needs_majority: topology.has_etcd,
            up: up.map(|(host, health)| (*host, health.api_ready)).collect(),
        }
    }

    pub fn holds(&self) -> bool {
        self.margin().is_some()
    }

    pub fn up(&self) -> usize {
        self.up.len()
    }

    /// How many more it can lose; `None` if it is lost.
    pub fn margin(&self) -> Option<usize> {
        self.up.len().checked_sub(self.needed(self.voters))
    }

    fn needed(&self, voters: usize) -> usize {
        if self.needs_majority {
            voters / 2 + 1
        } else {
            1
        }
    }

    pub fn others_up(&self, host: HostId) -> usize {
        self.up.keys().filter(|other| **other != host).count()
    }

    fn shortfall(&self, others: usize, needed: usize) -> Verdict {
        let all = count(self.voters.saturating_sub(1), "controller");
        Verdict::Unsafe(format!(
            "{others} of the other {all} would be up, and a quorum needs {needed}"
        ))
    }

    fn restart(&self, host: HostId) -> Verdict {
        let others = self.others_up(host);
        let needed = self.needed(self.voters);
        let is_last_api = self
            .up
            .iter()
            .filter(|(_, api)| **api)
            .map(|(id, _)| *id)
            .eq([host]);
        if others >= needed && !is_last_api {
            Verdict::Safe
        } else if self.voters <= needed && others + 1 >= self.voters {
            let all = count(self.voters, "controller");
            Verdict::Outage(format!(
                "with {all}, the Kubernetes API stops while one restarts; pods keep running"
            ))
        } else if others >= needed {
            Verdict::Unsafe("it has the only API server that is ready".to_owned())
        } else {
            self.shortfall(others, needed)
        }
    }

    fn removal(&self, host: HostId, remaining_voters: usize) -> Verdict {
        let others = self.others_up(host);
        let needed = self.needed(remaining_voters);
        if others >= needed && self.holds() {
            Verdict::Safe
        } else {
            self.shortfall(others, needed)
        }
    }

    pub fn verdict(&self, host: HostId, disruption: Disruption) -> Verdict {
        match disruption {
            Disruption::Recover if !self.holds() => Verdict::Safe,
            Disruption::Restart | Disruption::Recover => self.restart(host),
            Disruption::RemoveVoter => self.removal(host, self.voters.saturating_sub(1)),
            Disruption::RemoveNonVoter => self.removal(host, self.voters),
        }
    }

    pub fn assume_up(&mut self, host: HostId) {
        self.up.insert(host, true);
    }

    pub fn assume_gone(&mut self, host: HostId) {
        self.up.remove(&host);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::ControllerHealth;

    /// `U` is up, `a` has lost only its API server, and `d` is down. The verdict is for the first.
    fn verdict(controllers: &str, has_etcd: bool) -> &'static str {
        let mut plane = ControlPlane::default();
        for (i, state) in controllers.chars().enumerate() {
            let health = ControllerHealth {
                api_ready: state == 'U',
                in_quorum: has_etcd && state != 'd',
                ..Default::default()
            };
            plane.health.insert(HostId::at(i), health);
        }
        let topology = Topology {
            has_etcd,
            controllers: controllers.len(),
        };
        match Quorum::new(&plane, topology).restart(HostId::at(0)) {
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
