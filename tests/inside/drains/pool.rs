//! One case in the cluster: its namespace, its Nodes, and what their kubelets would do.
//!
//! The Nodes have no heartbeat. The lab's controller manager is told to wait longer than the test.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::case::Case;
use super::client::Client;
use super::objects::{self, POOL};
use super::record::{Change, Pod, Record, State};

/// How long a pod takes to start, and to stop. It is long enough for a drain that does not wait to
/// show.
const POD_TIME: Duration = Duration::from_millis(300);
/// How long nothing has to change for pods that are all Ready to count as settled.
const QUIET: Duration = Duration::from_secs(1);
/// The scheduler tries a pod that has no node again well within this time.
const QUIET_IF_PENDING: Duration = Duration::from_secs(6);
/// A ReplicaSet that a quota has refused waits twice as long before each new attempt.
const QUIET_IF_MISSING: Duration = Duration::from_secs(45);
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(100);

pub struct Pool {
    pub case: Case,
    pub client: Client,
    record: Mutex<Record>,
    changed_at: Mutex<Instant>,
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(POLL).await;
    }
}

impl Pool {
    pub fn new(case: Case, client: Client) -> Arc<Self> {
        Arc::new(Self {
            case,
            client,
            record: Mutex::default(),
            changed_at: Mutex::new(Instant::now()),
        })
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    fn state(&self) -> State {
        self.record().latest.clone()
    }

    /// The path of a resource in the case's namespace.
    fn path(&self, group: &str, resource: &str) -> String {
        format!("/{group}/namespaces/{}/{resource}", self.case.name())
    }

    fn pod_path(&self, pod: &Pod) -> String {
        self.path("api/v1", &format!("pods/{}", pod.name))
    }

    /// The query that selects its Nodes.
    pub fn node_query(&self) -> String {
        format!("labelSelector={POOL}%3D{}", self.case.name())
    }

    async fn set_ready(&self, pod: &Pod, is_ready: bool) {
        let status = if is_ready { "True" } else { "False" };
        let conditions =
            ["Ready", "ContainersReady"].map(|kind| json!({"type": kind, "status": status}));
        let status = json!({"phase": "Running", "podIP": "10.244.0.2", "conditions": conditions});
        let patch = json!({"metadata": {"uid": pod.uid}, "status": status});
        let path = format!("{}/status", self.pod_path(pod));
        self.client.patch(&path, &patch).await;
    }

    /// Starts a pod that has a node, or ends one that is deleted.
    async fn tend(self: Arc<Self>, pod: Pod) {
        sleep(POD_TIME).await;
        if pod.is_deleted {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}});
            self.client.delete(&self.pod_path(&pod), &options).await;
        } else {
            self.set_ready(&pod, true).await;
        }
    }

    fn note(&self, object: &Value, change: Change) -> bool {
        let is_news = self.record().add(object, change);
        if is_news {
            *self.changed_at.lock().unwrap() = Instant::now();
        }
        is_news
    }

    /// Keeps the record, and plays the kubelets, for as long as it is polled.
    pub async fn follow(self: &Arc<Self>) -> ! {
        let pods = self.path("api/v1", "pods?");
        let pods = self.client.watch(&pods, |object, is_gone| {
            let pod = Pod::of(&object, is_gone);
            let is_due = pod.node.is_some() && !is_gone && (pod.is_deleted || !pod.has_started);
            if self.note(&object, Change::Pod(pod.clone())) && is_due {
                tokio::spawn(self.clone().tend(pod));
            }
        });
        let nodes = format!("/api/v1/nodes?{}&", self.node_query());
        let nodes = self.client.watch(&nodes, |node, _| {
            let name = node["metadata"]["name"].as_str().unwrap().to_owned();
            let is_cordoned = node["spec"]["unschedulable"] == true;
            self.note(&node, Change::Node { name, is_cordoned });
        });
        tokio::select! {
            never = pods => never,
            never = nodes => never,
        }
    }

    /// Has the pods that are still on a node stop serving for a moment.
    pub async fn reboot(&self, node: &str) {
        let mut pods = Vec::from_iter(self.state().live().cloned());
        pods.retain(|pod| pod.node.as_deref() == Some(node));
        for is_ready in [false, true] {
            join_all(pods.iter().map(|pod| self.set_ready(pod, is_ready))).await;
            sleep(POD_TIME).await;
        }
    }

    /// Binds each pod to its home. The Nodes do not exist yet, so the scheduler cannot come first.
    async fn place_pods(&self) {
        let all_exist = async || self.state().live().count() == self.case.pods();
        eventually("the pods exist", all_exist).await;
        let state = self.state();
        for workload in &self.case.workloads {
            let mut pods = Vec::from_iter(state.live_of(&workload.name));
            pods.sort_by_key(|pod| &pod.name);
            for (pod, home) in pods.iter().zip(&workload.homes) {
                let target = json!({"name": self.case.nodes[*home].name});
                let binding = json!({"metadata": {"name": pod.name}, "target": target});
                let path = format!("{}/binding", self.pod_path(pod));
                self.client.create(&path, &binding).await;
            }
        }
        let all_serve = async || self.state().live().all(Pod::serves);
        eventually("the pods are Ready", all_serve).await;
    }

    /// Creates an object, and waits until its controller has written the status that `is_counted`.
    async fn create_counted(
        &self,
        path: &str,
        object: &Value,
        is_counted: impl Fn(&Value) -> bool,
    ) {
        self.client.create(path, object).await;
        let path = format!("{path}/{}", object["metadata"]["name"].as_str().unwrap());
        let has_status = async || is_counted(&self.client.get(&path).await["status"]);
        eventually(&format!("{path} has its status"), has_status).await;
    }

    /// Makes the case's objects, and starts the record once all its pods are Ready.
    pub async fn create(&self, kubelet_version: &str) {
        let (case, client) = (&self.case, &self.client);
        let namespace = json!({"metadata": {"name": case.name()}});
        client.create("/api/v1/namespaces", &namespace).await;
        for workload in &case.workloads {
            let (resource, object) = objects::workload(case, workload);
            let path = self.path("apis/apps/v1", resource);
            client.create(&path, &object).await;
        }
        self.place_pods().await;
        for number in 0..case.nodes.len() {
            let node = objects::node(case, number, kubelet_version);
            client.create("/api/v1/nodes", &node).await;
        }
        for workload in &case.workloads {
            if let Some(budget) = objects::budget(workload) {
                let path = self.path("apis/policy/v1", "poddisruptionbudgets");
                let is_counted = |status: &Value| status["currentHealthy"] == workload.homes.len();
                self.create_counted(&path, &budget, is_counted).await;
            }
        }
        if let Some(quota) = objects::quota(case) {
            let path = self.path("api/v1", "resourcequotas");
            let is_counted = |status: &Value| status["used"]["pods"].is_string();
            self.create_counted(&path, &quota, is_counted).await;
        }
        self.settle().await;
        self.record().restart();
    }

    /// Waits until the controllers and the scheduler have done what they will.
    pub async fn settle(&self) {
        let began = Instant::now();
        eventually("the pods have settled", async || {
            let state = self.state();
            let owned = state.live().filter(|pod| !pod.is_detached);
            let quiet = if owned.count() != self.case.pods() {
                QUIET_IF_MISSING
            } else if state.live().all(Pod::serves) {
                QUIET
            } else {
                QUIET_IF_PENDING
            };
            let is_decided = state.live().all(|pod| pod.is_ready || pod.is_unschedulable);
            is_decided && began.max(*self.changed_at.lock().unwrap()).elapsed() >= quiet
        })
        .await;
    }

    /// Deletes what would slow later cases down. The namespace stays, as deleting one costs more
    /// requests than a case makes.
    pub async fn remove(&self) {
        let now = json!({"gracePeriodSeconds": 0});
        let collections = [
            self.path("apis/policy/v1", "poddisruptionbudgets"),
            self.path("apis/apps/v1", "deployments"),
            self.path("apis/apps/v1", "replicasets"),
            self.path("apis/apps/v1", "statefulsets"),
            self.path("api/v1", "pods"),
            format!("/api/v1/nodes?{}", self.node_query()),
        ];
        for path in collections {
            self.client.delete(&path, &now).await;
        }
    }
}
