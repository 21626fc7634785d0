//! The API of pods, and of what owns and selects them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::api::index;
use super::losses::Volume;
use super::pods::{App, NewPods, Pod};
use super::world::World;
use crate::host::HttpRequest;

const HASH: &str = "abc";
const PROXY_BACKOFF: Duration = Duration::from_secs(40);

/// What watchers have been told.
#[derive(Default)]
pub struct Watch {
    pods: BTreeMap<String, Value>,
    events: Vec<Value>,
    /// An API server that restarts has no events from before.
    oldest: usize,
}

impl Watch {
    pub fn forget(&mut self) {
        self.oldest = self.events.len();
    }

    fn record(&mut self, kind: &str, mut pod: Value) {
        pod["metadata"]["resourceVersion"] = (self.events.len() + 1).to_string().into();
        self.events.push(json!({"type": kind, "object": pod}));
    }
}

pub fn parameter<'a>(query: &'a str, before: &str) -> Option<&'a str> {
    query.split_once(before)?.1.split('&').next()
}

fn metadata(name: &str) -> Value {
    json!({"namespace": "default", "name": name})
}

fn items(all: impl Iterator<Item = Value>) -> Value {
    json!({"items": all.collect::<Value>()})
}

impl World {
    fn describe(&self, name: &str, pod: &Pod) -> Value {
        let is_stale = pod.stale_until.is_some_and(|until| until > Instant::now());
        let ready = if is_stale || pod.is_ready() {
            "True"
        } else {
            "False"
        };
        let container = format!("{name}/{}", pod.restarts - usize::from(is_stale));
        let mut object = json!({
            "metadata": {"name": name, "namespace": "default", "uid": name, "annotations": pod.annotations, "deletionTimestamp": pod.gone_at.map(|_| "2999-01-01T00:00:00Z")},
            "spec": {"nodeName": pod.node},
            "status": {"phase": "Running", "podIP": "10.244.0.1", "conditions": [{"type": "Ready", "status": ready}], "containerStatuses": [{"containerID": container, "state": {"running": {}}}]},
        });
        if pod.node.is_empty() {
            object["status"] = json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no node has room"}]});
        }
        if name.starts_with("muster-probe") {
            object["metadata"]["namespace"] = "kube-system".into();
            object["metadata"]["labels"] = json!({"muster/probe": "1"});
        }
        if pod.ends_at.is_some() {
            object["spec"]["restartPolicy"] = "Never".into();
            object["metadata"]["ownerReferences"] =
                json!([{"kind": "Job", "name": name, "controller": true}]);
            let started = jiff::Timestamp::from_second(
                pod.ready_at
                    .map_or(0, |at| (at - self.epoch).as_secs() as i64),
            );
            object["status"]["startTime"] = started.unwrap().to_string().into();
        }
        let Some(app) = self.apps.get(&pod.app) else {
            return object;
        };
        object["metadata"]["labels"] = json!({"app": pod.app, "pod": name});
        match (&pod.detached, app.kind) {
            (Some(note), _) => object["metadata"]["annotations"]["muster/detached"] = json!(note),
            (None, "Deployment") => {
                object["metadata"]["labels"]["pod-template-hash"] = HASH.into();
                object["metadata"]["ownerReferences"] = json!([{"kind": "ReplicaSet", "name": format!("{}-{HASH}", pod.app), "controller": true}]);
            }
            (None, kind) => {
                object["metadata"]["ownerReferences"] =
                    json!([{"kind": kind, "name": pod.app, "controller": true}])
            }
        }
        if app.is_probed {
            object["spec"]["containers"] = json!([{"readinessProbe": {}}]);
        }
        object["spec"]["terminationGracePeriodSeconds"] = app.flush.as_secs().max(30).into();
        if app.fills_node {
            object["spec"]["overhead"] = json!({"cpu": "2"});
            object["spec"]["priority"] = app.priority.into();
        }
        if app.writes_to_host {
            object["spec"]["volumes"] =
                json!([{"name": "data", "hostPath": {"path": "/var/lib/k0s/files"}}]);
            object["spec"]["initContainers"] = json!([{"volumeMounts": [{"name": "data"}]}]);
        }
        if app.has_claim {
            object["spec"]["volumes"] = json!([{"persistentVolumeClaim": {"claimName": "data"}}]);
        } else if let Some(node) = app.pin {
            object["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
        }
        object
    }

    fn catch_up(&mut self) {
        let mut before = std::mem::take(&mut self.watch.pods);
        for (name, pod) in &self.pods {
            let now = self.describe(name, pod);
            if before.remove(name).as_ref() != Some(&now) {
                self.watch.record("MODIFIED", now.clone());
            }
            self.watch.pods.insert(name.clone(), now);
        }
        for gone in before.into_values() {
            self.watch.record("DELETED", gone);
        }
    }

    /// The lines of a watch.
    pub fn pod_events(&mut self, query: &str) -> String {
        self.catch_up();
        let since: usize = parameter(query, "resourceVersion=")
            .unwrap()
            .parse()
            .unwrap();
        if since < self.watch.oldest {
            return json!({"type": "ERROR", "object": {"kind": "Status", "code": 410}}).to_string();
        }
        self.watch.events[since..]
            .iter()
            .map(|event| format!("{event}\n"))
            .collect()
    }

    fn list_pods(&mut self, query: &str) -> Value {
        if let Some(node) = parameter(query, "nodeName%3D") {
            let on_node = self.pods.iter().filter(|(_, pod)| pod.node == node);
            let own = on_node.map(|(name, pod)| self.describe(name, pod));
            return items(own.chain(self.router_on(node)));
        }
        self.catch_up();
        self.full_pod_lists += 1;
        json!({"metadata": {"resourceVersion": self.watch.events.len().to_string()}, "items": Vec::from_iter(self.watch.pods.values())})
    }

    fn evict(&mut self, name: &str, eviction: &Value, is_dry_run: bool) -> (u16, Value) {
        let Some(pod) = self.pods.get(name) else {
            return (404, json!({}));
        };
        if pod.gone_at.is_some() {
            return (201, json!({}));
        }
        let healthy = self
            .pods_of(&pod.app)
            .filter(|(other, pod)| *other != name && pod.is_ready())
            .count();
        if self
            .apps
            .get(&pod.app)
            .and_then(|app| app.min_available)
            .is_some_and(|least| healthy < least)
        {
            let message = format!("The disruption budget {} needs more healthy pods", pod.app);
            return (429, json!({"details": {"causes": [{"message": message}]}}));
        }
        if is_dry_run {
            return (201, json!({}));
        }
        let has_clients =
            pod.is_ready() && self.apps.get(&pod.app).is_some_and(|app| app.is_probed);
        let proxies_lag = self
            .run
            .as_ref()
            .and_then(|run| run.api_restarted_at)
            .is_some_and(|at| at.elapsed() < PROXY_BACKOFF);
        self.require(
            !has_clients || !proxies_lag,
            "a pod went while the proxies could not hear of it",
        );
        self.judge_loss(|other, _| other == name, false);
        self.judge_eviction(
            name,
            eviction["deleteOptions"]["gracePeriodSeconds"].as_u64(),
        );
        let flush = self.apps.get(&self.pods[name].app).map(|app| app.flush);
        let stop_time =
            flush.unwrap_or_default() + Duration::from_millis(self.rng.below(1500) as u64);
        self.pods.get_mut(name).unwrap().gone_at = Some(Instant::now() + stop_time);
        self.evictions += 1;
        self.evicted_at.push(Instant::now());
        (201, json!({}))
    }

    fn patch_pod(&mut self, name: &str, patch: &Value) -> (u16, Value) {
        let Some(pod) = self.pods.get_mut(name) else {
            return (404, json!({}));
        };
        let note = patch["metadata"]["annotations"]["muster/detached"].as_str();
        let label = &patch["metadata"]["labels"]["pod-template-hash"];
        assert_eq!(
            *label,
            if note.is_some() {
                Value::Null
            } else {
                HASH.into()
            }
        );
        pod.detached = note.map(str::to_owned);
        if note.is_some() {
            let path = format!("/var/lib/muster/detached/{}_{name}.pod", pod.node);
            let owner =
                json!([{"apiVersion": "", "kind": "Deployment", "name": pod.app, "uid": pod.app}]);
            let has_timer = self
                .members
                .iter()
                .any(|host| self.hosts[*host].files.contains_key(&path));
            self.require(has_timer, "a pod was detached with no end");
            self.require(
                patch["metadata"]["ownerReferences"] == owner,
                "a pod was detached with no owner",
            );
        }
        self.judge_surge();
        (200, json!({}))
    }

    fn create_probe(&mut self, pod: &Value) -> (u16, Value) {
        let name = pod["metadata"]["name"].as_str().unwrap();
        if self.refuses_probes {
            return (403, json!({"message": "a policy forbids it"}));
        }
        if self.pods.contains_key(name) {
            return (409, json!({}));
        }
        let mut probe = Pod::bare(pod["spec"]["nodeName"].as_str().unwrap());
        probe.ready_at = None;
        self.pods.insert(name.to_owned(), probe);
        (201, json!({}))
    }

    fn owner(&self, name: &str, app: &App) -> Value {
        let lacks_pods = self
            .pods_of(name)
            .filter(|(_, pod)| pod.detached.is_none())
            .count()
            < app.replicas;
        let failure =
            json!({"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"});
        json!({
            "metadata": metadata(name),
            "spec": {"replicas": app.replicas, "strategy": {"rollingUpdate": {"maxSurge": app.max_surge, "maxUnavailable": app.max_unavailable}}, "template": {"metadata": {"labels": {"app": name}}}},
            "status": {"conditions": Vec::from_iter((lacks_pods && app.new_pods == NewPods::HitQuota).then_some(failure))},
        })
    }

    fn owners(&self, kind: &str) -> Value {
        let apps = self.apps.iter().filter(|(_, app)| app.kind == kind);
        items(apps.map(|(name, app)| self.owner(name, app)))
    }

    fn budgets(&self) -> Value {
        items(self.apps.iter().filter_map(|(name, app)| {
            let status = json!({"expectedPods": app.replicas, "desiredHealthy": app.min_available?});
            Some(json!({"metadata": metadata(name), "spec": {"selector": {"matchLabels": {"app": name}}}, "status": status}))
        }))
    }

    fn endpoints(&self, service: &str) -> Value {
        let endpoint = |(name, pod): (&String, &Pod)| json!({"targetRef": {"uid": name}, "conditions": {"ready": pod.is_ready() && !self.has_stuck_endpoints}});
        json!({"items": [{"endpoints": self.pods_of(service).map(endpoint).collect::<Value>()}]})
    }

    fn warnings(&self, pod: &str) -> Value {
        let is_stuck = self
            .pods
            .get(pod)
            .is_some_and(|pod| !self.hosts[index(&pod.node)].starts_pods());
        items(
            is_stuck
                .then(|| json!({"message": "Failed to create pod sandbox"}))
                .into_iter(),
        )
    }

    pub fn serve_workloads(&mut self, request: &HttpRequest) -> Option<(u16, Value)> {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let body = || serde_json::from_str::<Value>(&request.body).unwrap();
        let found = match (
            request.method.as_str(),
            &path.split('/').collect::<Vec<&str>>()[..],
        ) {
            ("POST", [.., name, "eviction"]) => {
                return Some(self.evict(name, &body(), query.contains("dryRun")));
            }
            ("POST", [.., "pods"]) => return Some(self.create_probe(&body())),
            ("PATCH", [.., "pods", name]) => return Some(self.patch_pod(name, &body())),
            ("DELETE", [.., "pods", name]) => json!({"deleted": self.pods.remove(*name).is_some()}),
            ("GET", [.., "pods"]) => self.list_pods(query),
            ("GET", [.., "events"]) => self.warnings(parameter(query, "uid%3D")?),
            ("GET", [.., "deployments"]) => self.owners("Deployment"),
            ("GET", [.., "statefulsets"]) => self.owners("StatefulSet"),
            ("GET", [.., "deployments" | "statefulsets", name]) => {
                let app = self.apps.get(*name)?;
                let mut owner = self.owner(name, app);
                if app.is_paused {
                    owner["status"] = json!({});
                }
                owner
            }
            ("GET", [.., "poddisruptionbudgets"]) => self.budgets(),
            ("GET", [.., "services"]) => {
                let served = self.apps.iter().filter(|(_, app)| app.is_probed);
                let service = |name: &String, key: &str| json!({"metadata": metadata(name), "spec": {"selector": {key: name}}});
                let alone = self.pods.iter().filter(|(_, pod)| {
                    self.apps
                        .get(&pod.app)
                        .is_some_and(|app| app.has_service_per_pod)
                });
                items(
                    served
                        .map(|(name, _)| service(name, "app"))
                        .chain(alone.map(|(name, _)| service(name, "pod"))),
                )
            }
            ("GET", [.., "endpointslices"]) => self.endpoints(parameter(query, "service-name%3D")?),
            ("GET", [.., "persistentvolumes"]) => items(self.volumes.iter().map(Volume::object)),
            ("GET", [.., "persistentvolumeclaims"]) => items(
                self.volumes
                    .iter()
                    .map(|_| json!({"metadata": metadata("data"), "spec": {"volumeName": "disk"}})),
            ),
            ("GET", [.., "replicasets", name]) => {
                let name = name.strip_suffix(HASH)?.strip_suffix('-')?;
                let mut replica_set = self.owner(name, self.apps.get(name)?);
                replica_set["metadata"]["ownerReferences"] =
                    json!([{"kind": "Deployment", "name": name, "uid": name, "controller": true}]);
                replica_set
            }
            (
                "GET",
                [
                    ..,
                    "networkpolicies" | "replicasets" | "replicationcontrollers",
                ],
            ) => json!({"items": []}),
            _ => return None,
        };
        Some((200, found))
    }
}
