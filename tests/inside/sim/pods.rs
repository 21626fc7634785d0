//! Workloads: their controllers, the scheduler, and what their clients are promised.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::api::index;
use super::world::World;
use crate::plan::Code;

/// How long proxies take to learn of a Ready pod.
const PROXY_LAG: Duration = Duration::from_secs(1);
/// How long after a reboot the API still has a pod's old status.
const STALE_FOR: Duration = Duration::from_secs(20);

/// What becomes of a workload's new pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewPods {
    Start,
    NeverSchedule,
    NeverGetReady,
    /// None is created beyond its replicas.
    HitQuota,
    /// They get Ready only once no other pod of the workload runs.
    AwaitLead,
    /// They tolerate the cordon, and prefer a node that has one.
    Return,
}

#[derive(Clone)]
pub struct App {
    pub kind: &'static str,
    pub replicas: usize,
    pub max_surge: usize,
    pub max_unavailable: usize,
    pub priority: i32,
    pub has_service_per_pod: bool,
    /// Whether each pod asks for all of a node's processor. The scheduler here pays no heed to that.
    pub fills_node: bool,
    /// Whether its Deployment says nothing of its ReplicaSet.
    pub is_paused: bool,
    /// Its disruption budget.
    pub min_available: Option<usize>,
    pub startup: Duration,
    pub new_pods: NewPods,
    /// The only node that it runs on.
    pub pin: Option<&'static str>,
    /// Whether a kubelet that starts calls its pods not Ready for a moment.
    pub is_probed: bool,
    /// Whether the test expects a gap in its service.
    pub may_have_gap: bool,
    /// How long its pods take to stop, and have as their grace period.
    pub flush: Duration,
    /// Whether its data is on a `hostPath`.
    pub writes_to_host: bool,
    /// Whether it is its claim, and not its spec, that ties it to the node `pin`.
    pub has_claim: bool,
}

impl App {
    /// With no budget, and 20 s to get Ready.
    pub fn new(kind: &'static str, replicas: usize) -> Self {
        Self {
            kind,
            replicas,
            max_surge: usize::from(kind == "Deployment"),
            max_unavailable: 0,
            priority: 0,
            has_service_per_pod: false,
            fills_node: false,
            is_paused: false,
            min_available: None,
            startup: Duration::from_secs(20),
            new_pods: NewPods::Start,
            pin: None,
            is_probed: true,
            may_have_gap: false,
            flush: Duration::ZERO,
            writes_to_host: false,
            has_claim: false,
        }
    }

    fn floor(&self) -> usize {
        (self.replicas - 1)
            .min(self.min_available.unwrap_or(usize::MAX))
            .max(1)
    }
}

#[derive(Default)]
pub struct Pod {
    /// Empty for a pod that nothing owns.
    pub app: String,
    /// Empty until it is scheduled.
    pub node: String,
    pub ready_at: Option<Instant>,
    pub gone_at: Option<Instant>,
    /// muster's note on a pod that it has detached.
    pub detached: Option<String>,
    pub restarts: usize,
    pub stale_until: Option<Instant>,
    /// When it ends by itself, if it is a Job's.
    pub ends_at: Option<Instant>,
    pub annotations: BTreeMap<&'static str, &'static str>,
    serial: usize,
}

impl Pod {
    /// A Ready pod that nothing owns.
    pub fn bare(node: &str) -> Self {
        Self {
            node: node.to_owned(),
            ready_at: Some(Instant::now()),
            ..Self::default()
        }
    }

    pub fn is_ready(&self) -> bool {
        self.gone_at.is_none() && self.ready_at.is_some_and(|at| at <= Instant::now())
    }

    fn is_serving(&self) -> bool {
        self.gone_at.is_none()
            && self
                .ready_at
                .is_some_and(|at| at + PROXY_LAG <= Instant::now())
    }
}

impl World {
    pub fn pods_of<'a>(&'a self, app: &'a str) -> impl Iterator<Item = (&'a String, &'a Pod)> {
        self.pods
            .iter()
            .filter(move |(_, pod)| pod.app == app && pod.gone_at.is_none())
    }

    /// The emptiest node that takes the pod, and by preference one without a taint.
    fn place(&self, name: &str, app: &App) -> Option<String> {
        let load = |node: &String| {
            self.pods_of(name)
                .filter(|(_, pod)| pod.node == *node)
                .count()
        };
        let is_cordoned = |node: &serde_json::Value| node["spec"]["unschedulable"] == true;
        let mut fitting = self
            .nodes
            .iter()
            .filter(|(node, _)| app.pin.is_none_or(|pin| pin == *node));
        let best = match app.new_pods {
            NewPods::NeverSchedule => None,
            NewPods::Return => fitting.min_by_key(|(_, node)| !is_cordoned(node)),
            _ => fitting
                .by_ref()
                .filter(|(name, node)| !is_cordoned(node) && self.hosts[index(name)].is_up())
                .min_by_key(|(name, node)| {
                    (
                        node["spec"]["taints"].as_array().map_or(0, Vec::len),
                        load(name),
                    )
                }),
        };
        best.map(|(name, _)| name.clone())
    }

    fn create_pod(&mut self, app: &str, node: String) {
        let serial = self.next_serial();
        let pod = Pod {
            app: app.to_owned(),
            node,
            serial,
            ..Pod::default()
        };
        self.pods.insert(format!("{app}-{serial}"), pod);
    }

    fn scale(&mut self, name: &str, app: &App) {
        if app.kind == "DaemonSet" {
            let nodes = self
                .nodes
                .keys()
                .filter(|node| self.pods_of(name).all(|(_, pod)| pod.node != **node));
            for node in nodes.cloned().collect::<Vec<_>>() {
                self.create_pod(name, node);
            }
            return;
        }
        let mut owned: Vec<_> = self
            .pods_of(name)
            .filter(|(_, pod)| pod.detached.is_none())
            .collect();
        owned.sort_by_key(|(_, pod)| (!pod.is_ready(), pod.node.is_empty(), pod.serial));
        let surplus: Vec<String> = owned
            .iter()
            .skip(app.replicas)
            .map(|(name, _)| (*name).clone())
            .collect();
        let present = if app.new_pods == NewPods::HitQuota {
            self.pods_of(name).count()
        } else {
            owned.len()
        };
        for _ in present..app.replicas {
            self.create_pod(name, String::new());
        }
        for name in surplus {
            self.pods.get_mut(&name).unwrap().gone_at = Some(Instant::now());
        }
    }

    /// What the controllers, the scheduler and the kubelets do by themselves.
    pub fn run_workloads(&mut self) {
        let now = Instant::now();
        let nodes = &self.nodes;
        self.pods.retain(|_, pod| {
            pod.gone_at.or(pod.ends_at).is_none_or(|at| at > now)
                && (pod.node.is_empty() || nodes.contains_key(&pod.node))
        });
        for (name, app) in self.apps.clone() {
            self.scale(&name, &app);
        }
        let waiting = self
            .pods
            .iter()
            .filter(|(_, pod)| pod.ready_at.is_none() && pod.gone_at.is_none());
        for name in waiting.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            let pod = &self.pods[&name];
            let app = self.apps.get(&pod.app);
            let node = match app {
                Some(app) if pod.node.is_empty() => self.place(&pod.app, app).unwrap_or_default(),
                _ => pod.node.clone(),
            };
            let lacks_lead = app.is_some_and(|app| app.new_pods == NewPods::AwaitLead)
                && self
                    .pods_of(&pod.app)
                    .any(|(_, other)| other.ready_at.is_some());
            let starts = !node.is_empty()
                && !lacks_lead
                && self.hosts[index(&node)].starts_pods()
                && app.is_none_or(|app| app.new_pods != NewPods::NeverGetReady);
            let ready_at = starts.then(|| now + app.map_or(Duration::ZERO, |app| app.startup));
            let pod = self.pods.get_mut(&name).unwrap();
            (pod.node, pod.ready_at) = (node, ready_at);
        }
    }

    /// Adds a workload whose pods have long been Ready.
    pub fn run_app(&mut self, name: &str, app: App) {
        self.apps.insert(
            name.to_owned(),
            App {
                new_pods: NewPods::Start,
                ..app.clone()
            },
        );
        self.run_workloads();
        for pod in self.pods.values_mut().filter(|pod| pod.app == name) {
            pod.ready_at = Some(Instant::now() - PROXY_LAG);
        }
        self.apps.insert(name.to_owned(), app);
    }

    /// A quick Deployment, `web`, whose budget lets half of it go.
    pub fn deploy(&mut self, replicas: usize) {
        if replicas > 0 {
            let quick = App {
                startup: Duration::from_secs(1),
                is_probed: false,
                ..App::new("Deployment", replicas)
            };
            self.run_app(
                "web",
                App {
                    min_available: Some(replicas / 2),
                    max_surge: replicas.div_ceil(4),
                    ..quick
                },
            );
        }
        self.starts.clear();
    }

    /// Adds a Job's pod that has just started.
    pub fn run_job(&mut self, node: &str, time: Duration) {
        let ends_at = Some(Instant::now() + time);
        self.pods.insert(
            "job".to_owned(),
            Pod {
                ends_at,
                ..Pod::bare(node)
            },
        );
    }

    pub fn app(&mut self, name: &str) -> &mut App {
        self.apps.get_mut(name).unwrap()
    }

    /// Makes `web` a workload of which no pod may go, and none be doubled.
    pub fn freeze_web(&mut self) {
        let web = self.app("web");
        (web.min_available, web.max_surge) = (Some(web.replicas), 0);
    }

    /// A kubelet that starts has yet to probe its pods.
    pub fn forget_probes(&mut self, host: usize) {
        if !self.hosts[host].resets_readiness() {
            return;
        }
        let node = format!("h{host}");
        for pod in self
            .pods
            .values_mut()
            .filter(|pod| pod.node == node && pod.is_ready())
        {
            if self.apps.get(&pod.app).is_some_and(|app| app.is_probed) {
                pod.ready_at = Some(Instant::now() + Duration::from_secs(4));
            }
        }
    }

    pub fn kill_containers(&mut self, host: usize) {
        let node = format!("h{host}");
        for pod in self.pods.values_mut().filter(|pod| pod.node == node) {
            pod.stale_until = pod.is_ready().then(|| Instant::now() + STALE_FOR);
            (pod.ready_at, pod.restarts) = (None, pod.restarts + 1);
        }
    }

    /// muster is about to take these pods out of service, for good or for a moment.
    pub fn judge_loss(&mut self, is_lost: impl Fn(&str, &Pod) -> bool, is_brief: bool) {
        let mut lost: BTreeMap<String, usize> = BTreeMap::new();
        for (_, pod) in self
            .pods
            .iter()
            .filter(|(name, pod)| pod.is_serving() && is_lost(name, pod))
        {
            *lost.entry(pod.app.clone()).or_default() += 1;
        }
        for (name, number) in lost {
            let Some(app) = self.apps.get(&name) else {
                continue;
            };
            // A pod that is only not Ready serves on, so a proxy that lags does no harm.
            let left = self
                .pods_of(&name)
                .filter(|(name, pod)| {
                    !is_lost(name, pod) && (pod.is_serving() || (is_brief && pod.is_ready()))
                })
                .count();
            let could_move = self
                .pods_of(&name)
                .all(|(_, pod)| self.could_move(pod) && self.has_room_beside(&pod.node));
            let floor = match app.kind {
                "DaemonSet" => self
                    .nodes
                    .len()
                    .saturating_sub(self.run.as_ref().map_or(1, |run| run.budget)),
                _ if is_brief && could_move => {
                    let spared = app.floor().min(app.replicas.saturating_sub(number));
                    spared.max(app.min_available.unwrap_or(1))
                }
                _ if is_brief => app.floor().min(app.replicas.saturating_sub(number)),
                _ => app.floor(),
            };
            let is_excused = app.may_have_gap
                || self.may_lose(Code::InterruptWorkloads)
                || self.may_lose(Code::StrandPods)
                || (app.has_claim && self.may_lose(Code::DeleteVolumes))
                || self.has_crashed
                || (is_brief && !app.is_probed);
            self.require(
                is_excused || left >= floor,
                &format!("{name} lost too many pods"),
            );
        }
    }

    pub fn judge_surge(&mut self) {
        for (name, app) in self.apps.clone() {
            let detached = self
                .pods_of(&name)
                .filter(|(_, pod)| pod.detached.is_some())
                .count();
            self.require(
                detached <= app.max_surge,
                "a workload went beyond its maxSurge",
            );
        }
    }

    /// Whether another node would take the pods of this one.
    pub fn has_room_beside(&self, name: &str) -> bool {
        let mut others = self.nodes.iter().filter(|(other, _)| *other != name);
        others.any(|(_, node)| node["metadata"]["annotations"]["cordoned-by-hand"].is_null())
    }

    /// Whether the node has a pod that a drain would have moved.
    pub fn has_movable_pods(&self, node: &str) -> bool {
        self.has_room_beside(node)
            && self
                .pods
                .values()
                .any(|pod| pod.node == node && self.could_move(pod))
    }

    /// Whether the pod could have been moved without a gap.
    pub fn could_move(&self, pod: &Pod) -> bool {
        self.apps.get(&pod.app).is_some_and(|app| {
            app.kind != "DaemonSet"
                && app.new_pods == NewPods::Start
                && app.pin.is_none()
                && (app.replicas > 1 || app.max_surge > 0)
                && !app.may_have_gap
                && !app.writes_to_host
                && !self.may_lose(Code::InterruptWorkloads)
        })
    }
}
