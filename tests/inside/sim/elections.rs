//! The controller manager and the scheduler, and the Leases that say whose copy leads.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::world::World;
use super::{Sim, block_on};
use crate::config::PreflightCheck;

/// k0s starts a component again after this long.
const RESPAWN: Duration = Duration::from_secs(5);
const LEASE_TIME: Duration = Duration::from_secs(15);
/// A controller manager with this in its k0s.yaml exits once it has led for a moment.
const FATAL: &str = "node-cidr-mask-size-ipv6";
const FATAL_AFTER: Duration = Duration::from_secs(2);

/// One component's election.
#[derive(Default)]
pub struct Election {
    /// The host, the start of its process, and since when it leads.
    holder: Option<(usize, Instant, Instant)>,
    renewed: Option<Instant>,
    /// How many processes have led.
    terms: usize,
    /// When the process that was ended on each host starts again.
    respawns: BTreeMap<usize, Instant>,
}

impl World {
    /// When the component's process on a host started, if one runs.
    pub fn component_start(&self, name: &str, host: usize) -> Option<Instant> {
        let k0s = self.hosts[host].process.as_ref()?.started;
        let respawn = self
            .elections
            .get(name)
            .and_then(|election| election.respawns.get(&host));
        let start = respawn.map_or(k0s, |respawn| k0s.max(*respawn));
        (self.hosts[host].is_up() && start <= Instant::now()).then_some(start)
    }

    pub fn stop_component(&mut self, name: &str, host: usize) {
        let election = self.elections.entry(name.to_owned()).or_default();
        election.respawns.insert(host, Instant::now() + RESPAWN);
    }

    fn cannot_lead(&self, name: &str, host: usize) -> bool {
        let config = self.hosts[host]
            .text("/etc/k0s/k0s.yaml")
            .unwrap_or_default();
        name == "kube-controller-manager" && config.contains(FATAL)
    }

    fn live_holder(&self, name: &str) -> Option<(usize, Instant)> {
        let (host, start, since) = self.elections.get(name)?.holder?;
        (self.component_start(name, host) == Some(start)).then_some((host, since))
    }

    /// A free Lease goes to the process that has run for longest, which a canary's has not.
    fn elect(&mut self, name: &str) -> Value {
        let now = Instant::now();
        match self.live_holder(name) {
            Some((host, since))
                if self.cannot_lead(name, host) && since.elapsed() > FATAL_AFTER =>
            {
                self.stop_component(name, host)
            }
            Some(_) => self.elections.get_mut(name).unwrap().renewed = Some(now),
            None => {}
        }
        let candidates = self
            .members
            .iter()
            .filter_map(|host| Some((self.component_start(name, *host)?, *host)));
        let first = candidates.min();
        let election = self.elections.entry(name.to_owned()).or_default();
        if election.holder.is_none() || election.renewed.is_some_and(|at| at.elapsed() > LEASE_TIME)
        {
            election.holder = first.map(|(start, host)| (host, start, now));
            election.renewed = Some(now);
            election.terms += 1;
        }
        let holder = election
            .holder
            .map(|(host, start, _)| format!("h{host}_{:?}", start - self.epoch));
        let time = |at: Instant| {
            let seconds = (at - self.epoch).as_secs() / 2 * 2;
            jiff::Timestamp::from_second(seconds as i64)
                .unwrap()
                .to_string()
        };
        json!({"metadata": {"resourceVersion": election.terms.to_string()}, "spec": {
            "holderIdentity": holder.unwrap_or_default(),
            "renewTime": election.renewed.map(time),
            "acquireTime": time(election.holder.map_or(now, |(_, start, _)| start)),
            "leaseTransitions": election.terms - 1,
        }})
    }

    pub fn serve_election(&mut self, method: &str, name: &str, body: &str) -> (u16, Value) {
        if method == "GET" {
            return (200, self.elect(name));
        }
        let patch: Value = body.parse().unwrap();
        let version = patch["metadata"]["resourceVersion"].as_str();
        if version.is_some_and(|version| version != self.elections[name].terms.to_string()) {
            return (409, json!({}));
        }
        self.require(
            self.live_holder(name).is_none(),
            "a Lease was taken from a leader that runs",
        );
        self.elections.get_mut(name).unwrap().holder = None;
        (200, json!({}))
    }
}

fn has_setting(sim: &Sim) -> Vec<bool> {
    let world = sim.world();
    Vec::from_iter((0..3).map(|host| world.cannot_lead("kube-controller-manager", host)))
}

#[test]
fn a_setting_that_kills_only_a_leader_reaches_one_controller_and_is_rolled_back() {
    block_on(async {
        let mut sim = Sim::running(3, 1).await;
        sim.take_starts();
        sim.spec["k0s"]["config"]["spec"]["controllerManager"] =
            json!({"extraArgs": {FATAL: "64"}});
        let error = sim.failure().await;
        assert!(
            error.contains("lead: kube-controller-manager exits"),
            "{error}"
        );
        assert_eq!(has_setting(&sim), [false; 3]);
        assert_eq!(sim.take_starts(), [1, 1]);
    });
}

#[test]
fn a_good_setting_leads_on_the_canary_and_then_reaches_the_rest() {
    block_on(async {
        let mut sim = Sim::running(3, 1).await;
        sim.take_starts();
        sim.spec["k0s"]["config"]["spec"]["scheduler"] = json!({"extraArgs": {"v": "2"}});
        sim.converge().await;
        assert_eq!(sim.take_starts(), [1, 2, 0]);
        let holder = sim.world().elections["kube-scheduler"].holder;
        assert_eq!(holder.map(|(host, ..)| host), Some(1));
    });
}

#[test]
fn a_new_cluster_whose_controller_manager_cannot_lead_is_no_success() {
    block_on(async {
        let mut sim = Sim::new(0, &["controller", "controller", "controller"]);
        sim.spec["k0s"]["config"]["spec"]["controllerManager"] =
            json!({"extraArgs": {FATAL: "64"}});
        let error = sim.failure().await;
        assert!(
            error.contains("lead: kube-controller-manager exits"),
            "{error}"
        );
    });
}

#[test]
fn a_proof_that_fails_with_no_way_back_is_owed_until_it_passes() {
    block_on(async {
        let mut sim = Sim::running(3, 0).await;
        sim.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
        sim.spec["k0s"]["config"]["spec"]["controllerManager"] =
            json!({"extraArgs": {FATAL: "64"}});
        for _ in 0..3 {
            assert!(
                sim.failure()
                    .await
                    .contains("lead: kube-controller-manager exits")
            );
            assert_eq!(has_setting(&sim), [false, true, false]);
        }
        sim.take_starts();
        sim.spec["k0s"]["config"]["spec"]["controllerManager"] = json!({});
        sim.converge().await;
        assert_eq!(sim.take_starts(), [1, 2, 0]);
    });
}

#[test]
fn a_leader_that_is_put_aside_is_not_stopped_and_the_proof_can_be_skipped() {
    block_on(async {
        let mut sim = Sim::running(3, 0).await;
        sim.spec["hosts"][0]["maintenance"] = true.into();
        sim.spec["k0s"]["config"]["spec"]["scheduler"] = json!({"extraArgs": {"v": "2"}});
        assert!(sim.failure().await.contains("is led by h0"));
        assert!(
            sim.world()
                .elections
                .values()
                .all(|election| !election.respawns.contains_key(&0))
        );
        sim.reading = |mut cluster| {
            cluster
                .options
                .skipped_preflight
                .insert(PreflightCheck::Leadership);
            cluster
        };
        sim.converge().await;
    });
}
