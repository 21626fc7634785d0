//! As much of the Kubernetes API and of etcd's as a rollout uses.

use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::copies::PAUSE;
use super::world::{Hiccup, World, address};
use crate::host::{HostError, HttpRequest, Response};

/// How long a Node reads Ready without its kubelet.
pub const NODE_GRACE: Duration = Duration::from_secs(50);

pub const RETRY_AFTER: Duration = Duration::from_secs(7);

pub fn index(node: &str) -> usize {
    node[1..].parse().unwrap()
}

/// Plays the hiccup that awaits this request, if one does.
pub async fn hiccup(
    world: &Mutex<World>,
    request: &HttpRequest,
) -> Option<Result<Response, HostError>> {
    let evictions = usize::from(request.path.ends_with("/eviction"));
    {
        let (mut world, line) = (
            world.lock().unwrap(),
            format!("{} {}", request.method, request.path),
        );
        let overlaps = evictions > 0 && world.stalled_evictions > 0;
        world.require(
            !overlaps,
            "two evictions of one workload were under way at once",
        );
        let position = world
            .hiccups
            .iter()
            .position(|(start, _)| line.starts_with(start))?;
        if let (_, Hiccup::Status(status)) = world.hiccups.remove(position) {
            return Some(Ok(Response {
                status,
                retry_after: Some(RETRY_AFTER),
                body: b"busy".to_vec(),
            }));
        }
        world.stalled_evictions += evictions;
    }
    tokio::time::sleep(request.timeout).await;
    world.lock().unwrap().stalled_evictions -= evictions;
    Some(Err(HostError::TimedOut {
        step: "the request",
        after: request.timeout,
    }))
}

impl World {
    fn node(&self, name: &str) -> Option<Value> {
        let (mut node, host) = (self.nodes.get(name)?.clone(), &self.hosts[index(name)]);
        let is_ready = host.is_up()
            || host
                .last_seen_up
                .is_some_and(|at| at.elapsed() < NODE_GRACE);
        let version = host
            .process
            .as_ref()
            .and_then(|process| process.version().split('+').next());
        node["status"] = json!({
            "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "Unknown" }}],
            "addresses": [{"type": "InternalIP", "address": address(index(name))}],
            "nodeInfo": {"kubeletVersion": version.unwrap_or_default()},
            "allocatable": {"cpu": "2", "pods": if host.has("FEW_PODS") { "1" } else { "110" }},
            "images": [{"names": Vec::from_iter(self.lists_pause_image.then_some(PAUSE))}],
            "volumesAttached": Vec::from_iter(self.attached_until.filter(|until| *until > Instant::now()).map(|_| "disk")),
        });
        Some(node)
    }

    fn patch_node(&mut self, name: &str, patch: &Value) -> (u16, Value) {
        let serial = self.next_serial();
        let Some(node) = self.nodes.get_mut(name) else {
            return (404, json!({}));
        };
        if patch["metadata"]["resourceVersion"] != node["metadata"]["resourceVersion"] {
            return (409, json!({}));
        }
        let was_cordoned = node["spec"]["unschedulable"] == true;
        crate::k0s::config::merge(node, patch);
        node["metadata"]["resourceVersion"] = serial.to_string().into();
        let (is_cordoned, theirs) = (
            node["spec"]["unschedulable"] == true,
            node["metadata"]["annotations"]["cordoned-by-hand"] == "yes",
        );
        self.require(is_cordoned || !theirs, "someone else's cordon was lifted");
        if is_cordoned && !was_cordoned && !self.members.contains(&index(name)) {
            let ours = self
                .nodes
                .iter()
                .filter(|(_, node)| !node["metadata"]["annotations"]["muster/cordoned"].is_null());
            let window: Vec<usize> = ours
                .map(|(name, _)| index(name))
                .filter(|i| !self.members.contains(i))
                .collect();
            self.require(
                self.run
                    .as_ref()
                    .is_none_or(|run| window.len() <= run.budget),
                "more workers were cordoned than the budget allows",
            );
            self.windows.push(window);
        }
        (200, json!({}))
    }

    /// The first controller leads. Listing holds no election, which would disturb those that tests follow.
    fn list_leases(&self) -> Value {
        let now = jiff::Timestamp::from_second(self.epoch.elapsed().as_secs() as i64).unwrap();
        let leader = self
            .members
            .iter()
            .find(|host| self.api_is_ready(**host))
            .unwrap();
        let leases = ["kube-controller-manager", "kube-scheduler"].map(|name| {
            json!({"metadata": {"name": name, "namespace": "kube-system"},
                "spec": {"holderIdentity": format!("h{leader}_1"), "renewTime": now.to_string()}})
        });
        json!({"items": leases})
    }

    fn kubernetes(&mut self, request: &HttpRequest) -> (u16, Value) {
        let path = request.path.split('?').next().unwrap();
        let found = |object: Option<Value>| object.map_or((404, json!({})), |object| (200, object));
        match (
            request.method.as_str(),
            &path.split('/').skip(1).collect::<Vec<&str>>()[..],
        ) {
            ("GET", ["readyz"]) => (200, json!({})),
            ("GET", [.., "daemonsets"]) => (200, self.list_daemon_sets()),
            ("GET", [.., "nodes"]) => (
                200,
                json!({"items": self.nodes.keys().filter_map(|name| self.node(name)).collect::<Value>()}),
            ),
            ("GET", [.., "nodes", name]) => found(self.node(name)),
            ("PATCH", [.., "nodes", name]) => {
                self.patch_node(name, &serde_json::from_str(&request.body).unwrap())
            }
            ("DELETE", [.., "nodes", name]) => found(self.nodes.remove(*name)),
            ("GET", [.., "leases"]) => (200, self.list_leases()),
            (method, [.., "kube-system", "leases", name]) => {
                self.serve_election(method, name, &request.body)
            }
            ("GET", [.., "leases", name]) if name.starts_with("k0s-") => (
                200,
                json!({"spec": {"renewTime": (self.epoch.elapsed().as_secs() / 5).to_string()}}),
            ),
            ("GET", [.., "leases", name]) => {
                let host = &self.hosts[index(name)];
                // A new kubelet's first try at its Lease comes before its Node, and fails.
                if host.process.as_ref().is_some_and(|process| {
                    process.is_first && process.started.elapsed().as_secs() < 10
                }) {
                    return found(None);
                }
                let renewal = host
                    .process
                    .as_ref()
                    .filter(|_| host.is_up())
                    .map(|process| {
                        format!("{} {}", process.id, process.started.elapsed().as_secs() / 3)
                    });
                found(
                    self.nodes
                        .get(*name)
                        .map(|_| json!({"spec": {"renewTime": renewal.unwrap_or_default()}})),
                )
            }
            _ => self
                .serve_images(request)
                .or_else(|| self.serve_network(request))
                .or_else(|| self.serve_workloads(request))
                .unwrap_or_else(|| self.objects.serve(request)),
        }
    }

    fn etcd(&mut self, host: usize, request: &HttpRequest) -> Value {
        let leader = self
            .members
            .iter()
            .find(|member| self.api_is_ready(**member))
            .map(usize::to_string);
        let member = |i: &usize| json!({"ID": i.to_string(), "name": format!("h{i}"), "peerURLs": [format!("https://{}:2380", address(*i))]});
        match request.path.rsplit('/').next().unwrap() {
            "health" => json!({"health": leader.is_some().to_string()}),
            "status" => {
                let revision = self.hosts[host].data.revision.to_string();
                json!({"header": {"member_id": host.to_string(), "revision": revision}, "leader": leader})
            }
            "defragment" => {
                let can_be_spared = self.members.len() < 3 || self.has_quorum_without(Some(host));
                self.require(
                    can_be_spared,
                    "a member that the quorum rests on was defragmented",
                );
                self.defragmented.push(host);
                json!({})
            }
            "compaction" | "alarm" | "put" | "deleterange" => json!({}),
            "list" => json!({"members": self.members.iter().map(member).collect::<Value>()}),
            _ => {
                let id: Value = serde_json::from_str(&request.body).unwrap();
                let id: usize = id["ID"].as_str().unwrap().parse().unwrap();
                self.members.retain(|member| *member != id);
                self.require(
                    self.has_quorum_without(None),
                    "a removal took the quorum away",
                );
                json!({})
            }
        }
    }

    pub fn serve(
        &mut self,
        host: usize,
        is_etcd: bool,
        request: &HttpRequest,
    ) -> Result<Response, HostError> {
        self.api_calls += 1;
        let (status, body) = match is_etcd {
            _ if !self.hosts[host].is_up() || !self.members.contains(&host) => {
                return Err(HostError::Request("nothing listens".to_owned()));
            }
            _ if self.api_is_ready(host)
                && let Some(answer) = self.serve_keys(host, request) =>
            {
                answer
            }
            true => (200, self.etcd(host, request)),
            false if self.api_is_ready(host) && request.path.contains("watch=1") => {
                return Ok(Response {
                    status: 200,
                    retry_after: None,
                    body: self.pod_events(&request.path).into_bytes(),
                });
            }
            false if self.api_is_ready(host) && request.path == "/metrics" => {
                return Ok(Response {
                    status: 200,
                    retry_after: None,
                    body: self.metrics.clone().into_bytes(),
                });
            }
            false if self.api_is_ready(host) => self.kubernetes(request),
            false => (500, json!({"message": "etcd has no leader"})),
        };
        Ok(Response {
            status,
            retry_after: None,
            body: body.to_string().into_bytes(),
        })
    }
}
