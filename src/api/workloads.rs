//! What owns pods, and what sends them requests.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::pods::label_query;
use super::{Api, ApiError, encode};
use crate::facts::Workloads;
use crate::k8s::detached::HASH_LABEL;
use crate::k8s::resources::{
    DaemonSet, Generations, Pod, ReplicationController, Scale, Service, Workload, WorkloadId,
    WorkloadKind,
};

impl Api {
    async fn selected_pods(
        &self,
        selector: Option<&str>,
    ) -> Result<Option<BTreeSet<String>>, ApiError> {
        if selector.is_none() {
            return Ok(None);
        }
        let pods: Vec<Pod> = self.list("/api/v1/pods", &label_query(selector)).await?;
        Ok(Some(pods.into_iter().map(|pod| pod.metadata.uid).collect()))
    }

    async fn adopters(&self) -> Result<Vec<Workload>, ApiError> {
        let mut all: Vec<Workload> = self.list("/apis/apps/v1/daemonsets", "").await?;
        let unhashed = label_query(Some(&format!("!{HASH_LABEL}")));
        all.extend(
            self.list::<Workload>("/apis/apps/v1/replicasets", &unhashed)
                .await?,
        );
        let controllers: Vec<ReplicationController> =
            self.list("/api/v1/replicationcontrollers", "").await?;
        all.extend(controllers.into_iter().map(Workload::from));
        Ok(all)
    }

    /// One list at a time, as without port forwarding each connection takes one of sshd's ten sessions.
    pub async fn workloads(&self, selector: Option<&str>) -> Result<Workloads, ApiError> {
        Ok(Workloads {
            pods: self.list("/api/v1/pods", "").await?,
            selected: self.selected_pods(selector).await?,
            deployments: self.list("/apis/apps/v1/deployments", "").await?,
            stateful_sets: self.list("/apis/apps/v1/statefulsets", "").await?,
            adopters: self.adopters().await?,
            budgets: self
                .list("/apis/policy/v1/poddisruptionbudgets", "")
                .await?,
            services: self.list("/api/v1/services", "").await?,
            network_policies: self
                .list("/apis/networking.k8s.io/v1/networkpolicies", "")
                .await?,
            claims: self.list("/api/v1/persistentvolumeclaims", "").await?,
            volumes: self.list("/api/v1/persistentvolumes", "").await?,
        })
    }

    /// Absent too for a kind that muster cannot read.
    pub async fn workload(&self, id: &WorkloadId) -> Result<Option<Workload>, ApiError> {
        let plural = match id.kind {
            WorkloadKind::Deployment => "deployments",
            WorkloadKind::StatefulSet => "statefulsets",
            WorkloadKind::ReplicaSet => "replicasets",
            WorkloadKind::Other(_) => return Ok(None),
        };
        let path = format!(
            "/apis/apps/v1/namespaces/{}/{plural}/{}",
            encode(&id.namespace),
            encode(&id.name)
        );
        self.get(&path).await
    }

    pub async fn scale(&self, id: &WorkloadId) -> Result<Scale, ApiError> {
        Ok(match (self.workload(id).await?, &id.kind) {
            (Some(workload), _) => workload.scale(),
            (None, WorkloadKind::Other(_)) => Scale::Unreadable,
            (None, _) => Scale::Deleted,
        })
    }

    async fn made_by_k0s<T: DeserializeOwned>(&self, plural: &str) -> Result<Vec<T>, ApiError> {
        let path = format!("/apis/apps/v1/namespaces/kube-system/{plural}");
        self.list(&path, &label_query(Some("k0s.k0sproject.io/stack")))
            .await
    }

    /// Those that k0s makes, such as kube-proxy and the network provider.
    pub async fn system_daemon_sets(&self) -> Result<Vec<DaemonSet>, ApiError> {
        self.made_by_k0s("daemonsets").await
    }

    pub async fn system_generations(&self) -> Result<Generations, ApiError> {
        let mut generations = Generations::new();
        for (kind, plural) in [("DaemonSet", "daemonsets"), ("Deployment", "deployments")] {
            for Workload { metadata, .. } in self.made_by_k0s(plural).await? {
                generations.insert(format!("{kind} {}", metadata.name), metadata.generation);
            }
        }
        Ok(generations)
    }

    /// The pods of k0s's own workloads that are not Ready. There are several on each node, so they are
    /// listed only if a workload is short of one.
    pub async fn unready_system_pods(
        &self,
        mut sets: Vec<DaemonSet>,
    ) -> Result<Vec<Pod>, ApiError> {
        sets.retain(|set| set.status.number_available < set.status.desired_number_scheduled);
        let mut deployments: Vec<Workload> = self.made_by_k0s("deployments").await?;
        deployments.retain(|deployment| deployment.status.unavailable_replicas > 0);
        let mut short = BTreeSet::from_iter(sets.into_iter().map(|set| set.metadata.name));
        short.extend(deployments.into_iter().map(|one| one.metadata.name));
        if short.is_empty() {
            return Ok(Vec::new());
        }
        let mut pods = self.system_pods().await?;
        pods.retain(|pod| {
            pod.is_active() && !pod.is_ready() && short.contains(&pod.workload().name)
        });
        Ok(pods)
    }

    /// The UIDs of the pods that a Service sends requests to; `None` if it keeps no endpoints.
    pub async fn endpoints(&self, service: &Service) -> Result<Option<BTreeSet<String>>, ApiError> {
        let path = format!(
            "/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices",
            encode(&service.metadata.namespace)
        );
        let selector = format!("kubernetes.io/service-name={}", service.metadata.name);
        let slices: Vec<Value> = self.list(&path, &label_query(Some(&selector))).await?;
        let endpoints = slices
            .iter()
            .filter_map(|slice| slice["endpoints"].as_array())
            .flatten();
        let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] != false);
        let uids = ready.filter_map(|endpoint| endpoint["targetRef"]["uid"].as_str());
        Ok((!slices.is_empty()).then(|| uids.map(str::to_owned).collect()))
    }
}
