//! kube-router, whose routes are lost if it is replaced at once, and the runs that replace it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::hops::{behind, version};
use super::world::Hiccup;
use super::world::{Fault, World, sample};
use super::{Sim, block_on, run_case};
use crate::host::HttpRequest;
use crate::k0s::config::merge;
use crate::plan::{Code, Phase, PhaseName, Step};

/// The least time between two routers on one node that their peers get through.
const GAP: u64 = 8;
const START_TIME: Duration = Duration::from_secs(6);

/// How the routers of a bad template fail.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Defect {
    NeverReady,
    NoSessions,
    NoRoutes,
}

struct Router {
    template: String,
    /// The revision that its label names.
    revision: usize,
    ready_at: Instant,
    has_idler: bool,
    gone_at: Option<Instant>,
}

impl Router {
    fn is_up(&self) -> bool {
        self.gone_at.is_none() && self.ready_at <= Instant::now()
    }
}

pub struct Network {
    object: Value,
    /// The controllers' version, which k0s writes into the template.
    template: String,
    routers: BTreeMap<String, Router>,
    /// Each template that it has had, with the start of the k0s that gave its arguments their order.
    revisions: Vec<(String, Option<Instant>)>,
    /// Of every template but the first.
    defect: Option<Defect>,
    /// How many nodes get a router without it.
    spared: usize,
    first_template: String,
    /// The nodes whose routers have been deleted, and whether each was cordoned then.
    deletions: Vec<(String, bool)>,
    /// Each Corefile that CoreDNS has been given, and when.
    corefiles: Vec<(String, Instant)>,
    /// When k0s first rewrote its workloads, which stops CoreDNS's pods.
    rewritten_at: Option<Instant>,
}

fn owned(name: &str, uid: &str, revision: usize) -> Value {
    let owner =
        json!({"kind": "DaemonSet", "name": "kube-router", "uid": "set", "controller": true});
    json!({"name": name, "namespace": "kube-system", "uid": format!("{name}/{uid}"),
        "labels": {"controller-revision-hash": revision.to_string()}, "ownerReferences": [owner]})
}

fn own_strategy() -> Value {
    json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 2}})
}

impl Network {
    pub fn daemon_set(&self) -> Value {
        self.object.clone()
    }

    fn defect_of(&self, node: &str) -> Option<Defect> {
        let mut spared = self.deletions.iter().take(self.spared);
        if self.routers.get(node)?.template == self.first_template
            || spared.any(|(own, _)| own == node)
        {
            None
        } else {
            self.defect
        }
    }

    fn is_held(&self) -> bool {
        self.object["spec"]["updateStrategy"]["type"] == "OnDelete"
    }

    fn pod(&self, node: &str) -> Option<Value> {
        let router = self.routers.get(node)?;
        let is_ready = router.is_up() && self.defect_of(node) != Some(Defect::NeverReady);
        let mut metadata = owned(
            &format!("kube-router-{node}"),
            &router.template,
            router.revision,
        );
        metadata["deletionTimestamp"] = json!(router.gone_at.map(|_| "2999-01-01T00:00:00Z"));
        let running = json!({"state": {"running": {}}});
        Some(json!({
            "metadata": metadata,
            "spec": {"nodeName": node, "hostNetwork": true, "containers": [{"image": "router"}]},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}],
                "ephemeralContainerStatuses": Vec::from_iter(router.has_idler.then_some(running))},
        }))
    }
}

impl World {
    fn leader_start(&self) -> Option<Instant> {
        let mut members = self.members.iter();
        members.find_map(|i| Some(self.hosts[*i].process.as_ref()?.started))
    }

    pub fn advance_network(&mut self) {
        let Some(mut network) = self.network.take() else {
            return;
        };
        if let Some(version) = self.controller_versions().min() {
            version.clone_into(&mut network.template);
        }
        if network.template != network.first_template {
            network.rewritten_at.get_or_insert_with(Instant::now);
        }
        let newest = (network.template.clone(), self.leader_start());
        if newest.1.is_some() && network.revisions.last() != Some(&newest) {
            network.revisions.push(newest);
        }
        let is_held = network.is_held();
        for router in network.routers.values_mut() {
            let is_rolled = !is_held && router.revision != network.revisions.len();
            self.require(!is_rolled, "the DaemonSet replaced a router with no gap");
            if is_rolled || router.gone_at.is_some_and(|at| at <= Instant::now()) {
                *router = Router {
                    template: network.template.clone(),
                    revision: network.revisions.len(),
                    ready_at: Instant::now() + START_TIME,
                    has_idler: false,
                    gone_at: None,
                };
            }
        }
        self.network = Some(network);
    }

    pub fn router_on(&self, node: &str) -> Option<Value> {
        self.network.as_ref()?.pod(node)
    }

    fn defect_on(&self, i: usize) -> Option<Defect> {
        self.network.as_ref()?.defect_of(&format!("h{i}"))
    }

    pub fn bgp_sessions(&self, i: usize) -> usize {
        usize::from(self.defect_on(i) != Some(Defect::NoSessions))
    }

    pub fn has_lost_routes(&self, i: usize) -> bool {
        self.defect_on(i) == Some(Defect::NoRoutes)
    }

    fn delete_router(&mut self, node: &str, options: &Value) -> Option<()> {
        let is_cordoned = self.nodes[node]["spec"]["unschedulable"] == true;
        let network = self.network.as_mut()?;
        let is_alone = network
            .routers
            .iter()
            .all(|(other, router)| other == node || router.is_up());
        let router = network
            .routers
            .get_mut(node)
            .filter(|router| router.gone_at.is_none())?;
        let grace = options["gracePeriodSeconds"].as_u64().unwrap_or(30);
        let gap = if router.has_idler { grace } else { 0 };
        router.gone_at = Some(Instant::now() + Duration::from_secs(gap));
        network.deletions.push((node.to_owned(), is_cordoned));
        self.require(gap >= GAP, "a router was replaced with no gap");
        self.require(is_alone, "two routers were away at once");
        Some(())
    }

    pub fn serve_network(&mut self, request: &HttpRequest) -> Option<(u16, Value)> {
        let network = self.network.as_mut()?;
        let path = request.path.split('?').next().unwrap();
        let body = || request.body.parse::<Value>().unwrap();
        let found = match (
            request.method.as_str(),
            &Vec::from_iter(path.split('/'))[..],
        ) {
            ("PATCH", [.., "daemonsets", "kube-router"]) => {
                merge(&mut network.object, &body());
                json!({})
            }
            ("GET", [.., "configmaps", "coredns"]) => {
                let labels = json!({"k0s.k0sproject.io/stack": "coredns"});
                json!({"metadata": {"labels": labels}, "data": {"Corefile": network.corefiles.last()?.0}})
            }
            ("PATCH", [.., "configmaps", "coredns"]) => {
                let text = body()["data"]["Corefile"].as_str()?.to_owned();
                network.corefiles.push((text, Instant::now()));
                json!({})
            }
            ("GET", [.., "controllerrevisions"]) => {
                let revisions = network.revisions.iter().zip(1..).map(|((image, _), n)| {
                    let mut arguments = ["--a=1", "--b", "--c=1"];
                    arguments.rotate_left(n % 3);
                    let spec = json!({"containers": [{"image": image, "args": arguments}]});
                    json!({"metadata": owned("revision", image, n), "revision": n, "data": {"spec": {"template": {"spec": spec}}}})
                });
                json!({"items": revisions.collect::<Value>()})
            }
            ("GET", [.., "kube-system", "pods"]) => {
                let dns = |node: &String| json!({"spec": {"nodeName": node}, "status": {"podIP": "10.244.1.1", "conditions": [{"type": "Ready", "status": "True"}]}});
                let nodes = network.routers.keys();
                json!({"items": nodes.flat_map(|node| [network.pod(node).unwrap(), dns(node)]).collect::<Value>()})
            }
            ("PATCH", [.., name, "ephemeralcontainers"]) => {
                network
                    .routers
                    .get_mut(name.strip_prefix("kube-router-")?)?
                    .has_idler = true;
                json!({})
            }
            ("PATCH", [.., "pods", name]) => {
                let router = network
                    .routers
                    .get_mut(name.strip_prefix("kube-router-")?)?;
                let label = &body()["metadata"]["labels"]["controller-revision-hash"];
                router.revision = label.as_str()?.parse().ok()?;
                json!({})
            }
            ("DELETE", [.., "pods", name]) => {
                json!(self.delete_router(name.strip_prefix("kube-router-")?, &body()))
            }
            _ => return None,
        };
        Some((200, found))
    }
}

const CLUSTER: [&str; 4] = ["controller+worker", "worker", "worker", "worker"];

/// A cluster on v1.32 with kube-router, whose file lets two workers be away and asks for `to`.
async fn routed(to: u32) -> Sim {
    with_routers(behind(&CLUSTER, 32, to).await)
}

fn with_routers(mut sim: Sim) -> Sim {
    sim.spec["options"]["concurrency"]["workerDisruptionCount"] = 2.into();
    let router = |node: &String| {
        let router = Router {
            template: version(32),
            revision: 1,
            ready_at: Instant::now(),
            has_idler: false,
            gone_at: None,
        };
        (node.clone(), router)
    };
    let routers = sim.world().nodes.keys().map(router).collect();
    let leader_start = sim.world().leader_start();
    sim.world().network = Some(Network {
        object: json!({"metadata": {"name": "kube-router", "uid": "set"}, "spec": {"updateStrategy": own_strategy()}}),
        template: version(32),
        routers,
        revisions: vec![(version(32), leader_start)],
        defect: None,
        spared: 0,
        first_template: version(32),
        deletions: Vec::new(),
        corefiles: Vec::new(),
        rewritten_at: None,
    });
    sim
}

fn with_network<T>(sim: &Sim, look: impl FnOnce(&mut Network) -> T) -> T {
    look(sim.world().network.as_mut().unwrap())
}

fn assert_renewed_once(sim: &Sim, to: u32) {
    with_network(sim, |network| {
        assert!(
            network
                .routers
                .values()
                .all(|router| router.is_up() && router.template == version(to))
        );
        assert_eq!(network.deletions.len(), CLUSTER.len());
        assert_eq!(network.object["spec"]["updateStrategy"], own_strategy());
        assert!(!network.object.to_string().contains("muster"));
    });
}

#[test]
fn a_worker_gets_its_router_once_and_while_it_is_drained() {
    for to in [33, 34] {
        block_on(async {
            let sim = routed(to).await;
            let plan = sim.look().await.plan;
            assert!(
                plan.findings
                    .lines()
                    .concat()
                    .contains("on h0 (10.0.0.1) with no drain")
            );
            sim.converge().await;
            assert_renewed_once(&sim, to);
            let mut deletions = with_network(&sim, |network| network.deletions.clone());
            assert_eq!(deletions.pop(), Some(("h0".to_owned(), false)));
            assert!(deletions.iter().all(|(_, was_cordoned)| *was_cordoned));
        });
    }
}

#[test]
fn a_controller_that_restarts_or_leaves_replaces_no_router() {
    block_on(async {
        let roles = ["controller", "controller", "controller", "worker", "worker"];
        let mut sim = with_routers(behind(&roles, 32, 32).await);
        sim.set_env(0..3, "A", "1");
        let plan = sim.look().await.plan;
        assert!(
            plan.phases
                .iter()
                .all(|phase| phase.name != PhaseName::RenewNetwork)
        );
        sim.converge().await;
        sim.spec["hosts"][0]["reset"] = true.into();
        sim.converge().await;
        with_network(&sim, |network| {
            assert_eq!((network.revisions.len(), network.deletions.len()), (3, 0));
            assert_eq!(network.object["spec"]["updateStrategy"], own_strategy());
        });
    });
}

#[test]
fn a_router_that_does_not_work_reaches_one_node_however_often_it_is_applied() {
    for (defect, cause) in [
        (Defect::NeverReady, "the new kube-router to be Ready"),
        (Defect::NoRoutes, "it reaches no pod of another node"),
        (Defect::NoSessions, "it has 0 of its 1 BGP sessions"),
    ] {
        run_case(defect, async {
            let sim = routed(33).await;
            with_network(&sim, |network| network.defect = Some(defect));
            for _ in 0..2 {
                let error = sim.failure().await;
                assert!(
                    error.contains(cause) && error.contains("it is cordoned"),
                    "{error}"
                );
                let deletions = with_network(&sim, |network| network.deletions.clone());
                assert_eq!(deletions.len(), 1);
                assert_eq!(
                    sim.world().nodes[&deletions[0].0]["spec"]["unschedulable"],
                    true
                );
            }
            with_network(&sim, |network| network.defect = None);
            sim.converge().await;
            assert_renewed_once(&sim, 33);
        });
    }
}

#[test]
fn a_node_that_is_drained_beside_one_whose_router_fails_keeps_its_own() {
    block_on(async {
        let sim = routed(33).await;
        with_network(&sim, |network| {
            (network.defect, network.spared) = (Some(Defect::NoRoutes), 1);
        });
        sim.failure().await;
        assert_eq!(with_network(&sim, |network| network.deletions.len()), 2);
        with_network(&sim, |network| network.defect = None);
        sim.converge().await;
        assert_renewed_once(&sim, 33);
    });
}

#[test]
fn the_canaries_of_an_edit_give_one_node_its_pods_and_none_while_a_controller_lacks_the_edit() {
    for (controllers, renewals) in [(1, 1), (3, 0)] {
        block_on(async {
            let roles = [vec!["controller"; controllers], vec!["worker"; 3]].concat();
            let mut sim = with_routers(behind(&roles, 32, 32).await);
            sim.spec["k0s"]["config"]["spec"]["network"]["kuberouter"]["mtu"] = 1400.into();
            sim.intent.canary = true;
            let phases = sim.look().await.plan.phases;
            let steps = phases
                .iter()
                .flat_map(Phase::tasks)
                .flat_map(|task| &task.steps);
            let renewed = steps.filter(|step| matches!(step, Step::RenewNetwork(_)));
            assert_eq!(renewed.count(), renewals);
            let releases = phases
                .iter()
                .any(|phase| phase.name == PhaseName::ReleaseNetwork);
            assert_eq!(releases, controllers == 1);
        });
    }
}

#[test]
fn a_node_whose_router_failed_is_tried_again_once_the_controllers_have_the_fix() {
    block_on(async {
        let mut sim = routed(33).await;
        with_network(&sim, |network| network.defect = Some(Defect::NeverReady));
        sim.failure().await;
        sim.spec["k0s"]["config"]["spec"]["network"]["kuberouter"]["mtu"] = 1400.into();
        let plan = sim.look().await.plan;
        let first = |name| {
            plan.phases
                .iter()
                .position(|phase| phase.name == name)
                .unwrap()
        };
        let order = [
            PhaseName::RollControllers,
            PhaseName::RenewNetwork,
            PhaseName::RollWorkers,
        ];
        assert!(order.map(first).is_sorted());
    });
}

#[test]
fn a_run_on_some_hosts_leaves_the_hold_for_the_next() {
    block_on(async {
        let mut sim = routed(33).await;
        sim.intent.canary = true;
        sim.apply().await.unwrap();
        assert!(with_network(&sim, |network| network.is_held()));
        let plan = sim.look().await.plan;
        assert!(plan.findings.has(Code::NetworkHeld));
        sim.intent.canary = false;
        sim.converge().await;
        assert_renewed_once(&sim, 33);
    });
}

#[test]
fn coredns_has_read_its_lame_duck_period_before_a_pod_of_it_stops() {
    let corefile = |health: &str| format!(".:53 {{\n    errors\n    {health}\n    reload\n}}\n");
    let prolonged = corefile("health {\n      lameduck 5s\n    }");
    let edited = corefile("health :8081");
    for (before, after) in [(&corefile("health"), &prolonged), (&edited, &edited)] {
        block_on(async {
            let mut sim = routed(33).await;
            with_network(&sim, |network| {
                network.corefiles.push((before.clone(), Instant::now()));
            });
            sim.converge().await;
            sim.spec["k0s"]["version"] = version(34).into();
            sim.converge().await;
            with_network(&sim, |network| {
                let (text, stored_at) = network.corefiles.last().unwrap();
                assert_eq!(text, after);
                assert_eq!(network.corefiles.len(), 1 + usize::from(before != after));
                let head_start = network.rewritten_at.unwrap() - *stored_at;
                assert_eq!(head_start > Duration::from_secs(38), before != after);
            });
        });
    }
}

/// Returns how many steps the first run took.
async fn resumed(fault: Option<(usize, Fault)>) -> usize {
    let sim = routed(33).await;
    sim.world().fault = fault;
    let _ = sim.apply().await;
    let steps = sim.world().steps;
    sim.world().fault = None;
    sleep(Duration::from_secs(1)).await;
    let is_held = with_network(&sim, |network| network.is_held());
    if sim.world().hosts[0].is_up() {
        let status = json!(sim.status().await).to_string();
        assert_eq!(status.contains("network-held"), is_held, "{status}");
    }
    sim.converge().await;
    assert_renewed_once(&sim, 33);
    steps
}

#[test]
fn a_run_that_is_cut_short_at_any_step_is_finished_by_the_next() {
    let run = |fault| run_case(fault, resumed(fault));
    for step in sample(1..=run(None)) {
        run(Some((step, Fault::ALL[5 + step % 3])));
    }
}

#[test]
fn a_probe_pod_that_cannot_be_deleted_does_not_hide_why_a_router_failed() {
    block_on(async {
        let sim = routed(33).await;
        with_network(&sim, |network| network.defect = Some(Defect::NeverReady));
        let refusing = async {
            while with_network(&sim, |network| network.deletions.is_empty()) {
                sleep(Duration::from_millis(100)).await;
            }
            let deletion = "DELETE /api/v1/namespaces/kube-system/pods/muster-probe";
            sim.world().hiccups.push((deletion, Hiccup::Status(403)));
        };
        let (error, ()) = tokio::join!(sim.failure(), refusing);
        assert!(error.contains("the new kube-router to be Ready"), "{error}");
    });
}
