//! Looking at etcd and the API, through the controllers that have answered.

use std::collections::BTreeMap;

use serde_json::Value;

use super::answers::{Answers, known};
use super::objects;
use crate::api::{Api, ApiError, Controller, Reconciled};
use crate::config::{Cluster, HostId};
use crate::facts::objects::ObjectFacts;
use crate::facts::{Chart, ControlPlane, HostFacts, Known, Vitals};
use crate::host::Machines;
use crate::k0s::config::{CHARTS, items};
use crate::k8s::baseline::Baseline;
use crate::k8s::detached;
use crate::k8s::resources::{Node, NodeName, Pod};
use crate::plan::split_brain;

/// All that the API has to say.
pub(super) struct ApiFacts {
    pub control_plane: ControlPlane,
    pub stale_side: Vec<HostId>,
    pub nodes: Known<BTreeMap<NodeName, Node>>,
    pub vitals: Known<Vitals>,
    pub objects: ObjectFacts,
    pub cluster_config: Known<Value>,
    pub charts: Known<BTreeMap<String, Chart>>,
}

/// Asks etcd and the API.
pub(super) struct ClusterObserver<'a> {
    pub cluster: &'a Cluster,
    pub machines: &'a Machines,
    pub api: &'a Api,
    pub clock: &'a dyn Fn() -> i64,
}

impl ClusterObserver<'_> {
    async fn ask_cluster_config(&self) -> Known<Value> {
        if self.cluster.dynamic_config {
            known(self.api.cluster_config().await)
        } else {
            Known::Absent
        }
    }

    pub(super) async fn ask_config_failure(&self, config: &Known<Value>) -> Known<String> {
        let Some(config) = config.value() else {
            return Known::Absent;
        };
        match self.api.reconciliation(config).await {
            Ok(Some(Reconciled::Badly(why))) => Known::Is(why),
            Ok(Some(Reconciled::Well) | None) => Known::Absent,
            Err(error) => Known::Unknown(error.cause()),
        }
    }

    /// A drain leaves a baseline on its Node for as long as a pod there may be detached.
    pub(super) async fn ask_detached(
        &self,
        nodes: &Known<BTreeMap<NodeName, Node>>,
    ) -> Known<Vec<Pod>> {
        let mut pods = Vec::new();
        let nodes = nodes.value().into_iter().flatten();
        for (name, _) in nodes.filter(|(_, node)| Baseline::of(node).is_some()) {
            match self.api.pods_on(name, None).await {
                Ok(found) => pods.extend(found),
                Err(error) => return Known::Unknown(error.cause()),
            }
        }
        pods.retain(|pod| pod.is_active() && detached::origin(pod).is_some());
        Known::Is(pods)
    }

    async fn ask_charts(&self, controllers: &Answers) -> Known<BTreeMap<String, Chart>> {
        let answered = controllers.values().filter_map(Known::value);
        let mut configs = answered
            .filter_map(HostFacts::k0s_config)
            .chain([self.cluster.config()]);
        if self.cluster.dynamic_config || configs.any(|config| !items(config, CHARTS).is_empty()) {
            known(self.api.charts().await.map(Some))
        } else {
            Known::Absent
        }
    }

    async fn ask_vitals(&self) -> Result<Vitals, ApiError> {
        let (read_at, leases) = ((self.clock)(), self.api.leases().await?);
        let daemon_sets = self.api.system_daemon_sets().await?;
        Ok(Vitals {
            read_at,
            leases,
            unready_pods: self.api.unready_system_pods(daemon_sets.clone()).await?,
            daemon_sets,
        })
    }

    /// Has all later requests go to these controllers, but for a stale side of a split brain.
    async fn find_routes(&self, controllers: &Answers) -> (ControlPlane, Vec<HostId>) {
        for (id, answer) in controllers {
            let joined = answer.value().filter(|facts| facts.joined());
            match joined.and_then(|facts| Controller::new(facts, &self.machines[id])) {
                Some(controller) => self.api.add(*id, controller),
                None => self.api.forget(*id),
            }
        }
        let plane = self.api.control_plane().await;
        let stale_side = split_brain::stale_side(self.cluster, controllers, &plane);
        if stale_side.is_empty() {
            return (plane, stale_side);
        }
        stale_side.iter().for_each(|id| self.api.forget(*id));
        (self.api.control_plane().await, stale_side)
    }

    pub(super) async fn ask_api(&self, controllers: &Answers) -> ApiFacts {
        let manifests = &self.cluster.manifests;
        let (control_plane, stale_side) = self.find_routes(controllers).await;
        if control_plane.has_ready_api() {
            let (nodes, vitals, objects, cluster_config, charts) = tokio::join!(
                self.api.nodes(),
                self.ask_vitals(),
                objects::observe(self.api, manifests),
                self.ask_cluster_config(),
                self.ask_charts(controllers)
            );
            return ApiFacts {
                control_plane,
                stale_side,
                nodes: known(nodes.map(Some)),
                vitals: known(vitals.map(Some)),
                objects,
                cluster_config,
                charts,
            };
        }
        if controllers
            .values()
            .all(|answer| answer.value().is_some_and(|facts| !facts.joined()))
        {
            return ApiFacts {
                control_plane,
                stale_side,
                nodes: Known::Absent,
                vitals: Known::Absent,
                objects: ObjectFacts::absent(manifests),
                cluster_config: Known::Absent,
                charts: Known::Absent,
            };
        }
        let cause = ApiError::Unavailable("no controller is ready".to_owned()).cause();
        ApiFacts {
            control_plane,
            stale_side,
            nodes: Known::Unknown(cause.clone()),
            vitals: Known::Unknown(cause.clone()),
            objects: ObjectFacts::unknown(manifests, &cause),
            cluster_config: Known::Unknown(cause.clone()),
            charts: Known::Unknown(cause),
        }
    }
}
