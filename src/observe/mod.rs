//! Looking at hosts and at the cluster. Nothing here writes to either.

pub mod certificate;
mod facts;
pub mod local;
pub mod manifests;
mod pulse;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

pub use facts::{Address, Facts, FileFact, Process, STATE_DIR};
pub use pulse::Pulse;

use crate::config::select::{NoMatch, Selector};
use crate::config::{Binary, Cluster, Host};
use crate::host::{HostError, Machine, Op, Site};
use crate::kube::etcd::ControlPlane;
use crate::kube::resources::{DisruptionBudget, Node, Pod};
use crate::kube::{Api, ApiError, Controller};
use local::{Local, LocalError};
use manifests::ObjectFacts;

pub const CLUSTER_CONFIG: &str =
    "/apis/k0s.k0sproject.io/v1beta1/namespaces/kube-system/clusterconfigs/k0s";

#[derive(Clone)]
pub enum Observed {
    Seen(Box<Facts>),
    Failed(HostError),
    /// A worker that `--hosts` leaves out.
    NotAsked,
}

#[derive(Clone)]
pub struct ApiFacts {
    pub nodes: BTreeMap<String, Node>,
    pub objects: Result<ObjectFacts, ApiError>,
    /// The configuration in the API, if it is dynamic.
    pub cluster_config: Option<Value>,
}

/// Everything that a plan rests on. Hosts are in the file's order.
#[derive(Clone)]
pub struct Survey {
    pub hosts: Vec<Observed>,
    pub selected: Vec<bool>,
    pub local: Local,
    pub control_plane: ControlPlane,
    pub api: Result<ApiFacts, ApiError>,
}

impl Survey {
    pub fn facts(&self, host: usize) -> Option<&Facts> {
        if let Observed::Seen(facts) = &self.hosts[host] {
            Some(facts)
        } else {
            None
        }
    }

    pub fn seen(&self) -> impl Iterator<Item = (usize, &Facts)> {
        (0..self.hosts.len()).filter_map(|host| Some((host, self.facts(host)?)))
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.api.as_ref().ok()?.nodes.get(name)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SurveyError {
    #[error(transparent)]
    Selector(#[from] NoMatch),
    #[error(transparent)]
    Local(#[from] LocalError),
}

pub fn site(host: &Host) -> Site {
    Site {
        service: host.role.service(),
        binary: (host.install_path.is_some() || host.os.is_some())
            .then(|| host.binary_path("").to_owned()),
        data_dir: host.flags.data_dir().to_owned(),
        kubelet_dir: host.flags.kubelet_dir(),
        config: host.flags.config_path().to_owned(),
        token: host.token_path().to_owned(),
    }
}

pub fn unix_time() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |time| time.as_secs() as i64)
}

/// Asks one host its one question.
pub async fn host(host: &Host, machine: &dyn Machine) -> Result<Facts, HostError> {
    let site = site(host);
    let op = Op::Observe {
        site: site.clone(),
        files: host.files.iter().map(|file| file.path.clone()).collect(),
    };
    let asked = unix_time();
    let ask = async || {
        machine
            .run(&op)
            .await
            .map(|output| Facts::parse(&output, &site))
    };
    let answer = match ask().await {
        Err(HostError::Dropped(_)) | Ok(None) => ask().await,
        first => first,
    };
    let cut_short = || HostError::Failed {
        step: op.name(),
        status: 0,
        stderr: "the answer is not whole".to_owned(),
    };
    let mut facts = answer?.ok_or_else(cut_short)?;
    facts.clock_offset = facts.now - facts.now.clamp(asked, unix_time().max(asked));
    Ok(facts)
}

/// How to reach a controller's servers, if it has ever started.
pub fn controller(facts: &Facts, machine: &Arc<dyn Machine>) -> Option<Controller> {
    Some(Controller {
        machine: machine.clone(),
        api: facts.api_endpoint()?,
        etcd: facts.etcd_endpoint(),
    })
}

async fn ask_hosts(
    cluster: &Cluster,
    machines: &[Arc<dyn Machine>],
    which: Vec<usize>,
    done: &dyn Fn(),
) -> Vec<(usize, Observed)> {
    let ask = |i: usize| async move {
        let answer = host(&cluster.hosts[i], &*machines[i]).await;
        done();
        (
            i,
            answer.map_or_else(Observed::Failed, |facts| Observed::Seen(Box::new(facts))),
        )
    };
    stream::iter(which)
        .map(ask)
        .buffer_unordered(cluster.options.limit)
        .collect()
        .await
}

async fn ask_api(cluster: &Cluster, api: &Api) -> (ControlPlane, Result<ApiFacts, ApiError>) {
    let control_plane = api.control_plane().await;
    if !control_plane.health.values().any(|health| health.api_ready) {
        return (
            control_plane,
            Err(ApiError::Unavailable("no controller is ready".to_owned())),
        );
    }
    let config = async {
        if cluster.dynamic_config {
            api.get(CLUSTER_CONFIG).await
        } else {
            Ok(None)
        }
    };
    // Objects that cannot be read say nothing about the Nodes.
    let objects = async { Ok(manifests::observe(api, &cluster.manifests).await) };
    let facts = tokio::try_join!(api.nodes(), objects, config);
    (
        control_plane,
        facts.map(|(nodes, objects, cluster_config)| ApiFacts {
            nodes,
            objects,
            cluster_config,
        }),
    )
}

/// Looks at everything at once: the API is asked as soon as the controllers have answered, while
/// the workers still do. `done` is called for each host.
pub async fn survey(
    cluster: &Cluster,
    machines: &[Arc<dyn Machine>],
    api: &Api,
    selector: &Selector,
    done: &dyn Fn(),
) -> Result<Survey, SurveyError> {
    let asked = selector.worth_asking(&cluster.hosts);
    let (controllers, workers): (Vec<usize>, Vec<usize>) =
        (0..cluster.hosts.len()).partition(|&i| cluster.hosts[i].role.is_controller());
    let through_controllers = async {
        let answers = ask_hosts(cluster, machines, controllers, done).await;
        for (i, answer) in &answers {
            let facts = if let Observed::Seen(facts) = answer {
                Some(facts)
            } else {
                None
            };
            api.set(
                *i,
                facts
                    .filter(|facts| facts.joined())
                    .and_then(|facts| controller(facts, &machines[*i])),
            );
        }
        (answers, ask_api(cluster, api).await)
    };
    let workers = ask_hosts(
        cluster,
        machines,
        workers.into_iter().filter(|&i| asked[i]).collect(),
        done,
    );
    let paths = local::paths(cluster);
    let files = async {
        if paths.is_empty() {
            return Ok(BTreeMap::new());
        }
        tokio::task::spawn_blocking(|| local::describe_all(paths))
            .await
            .expect("hashing does not panic")
    };
    let ((controllers, (control_plane, api)), workers, files) =
        tokio::join!(through_controllers, workers, files);

    let mut hosts = vec![Observed::NotAsked; cluster.hosts.len()];
    controllers
        .into_iter()
        .chain(workers)
        .for_each(|(i, answer)| hosts[i] = answer);
    let mut survey = Survey {
        hosts,
        selected: Vec::new(),
        local: Local {
            files: files?,
            ..Local::default()
        },
        control_plane,
        api,
    };
    survey.selected = selector.pick(&cluster.hosts, |i| {
        survey.facts(i).map(|facts| facts.hostname.as_str())
    })?;
    let binaries = survey.seen().filter_map(|(_, facts)| {
        Some((
            facts.files.get(facts.binary_path())?.digest.clone()?,
            facts.disk_version()?,
        ))
    });
    survey.local.versions = binaries.collect();
    Ok(survey)
}

/// Finds the version for a new cluster that the file gives none. With `reuse`, that is the version
/// of a k0s that is still on a controller.
pub async fn find_latest(
    cluster: &Cluster,
    survey: &mut Survey,
    reuse: bool,
) -> Result<(), LocalError> {
    let controllers = || {
        cluster
            .hosts
            .iter()
            .enumerate()
            .filter(|(_, host)| host.role.is_controller())
    };
    let is_new = controllers().all(|(i, host)| {
        matches!(host.binary, Binary::Download { .. })
            && survey.facts(i).is_some_and(|facts| !facts.joined())
    });
    if is_new && cluster.version.is_none() {
        survey.local.latest = Some(
            match controllers()
                .find_map(|(i, _)| survey.facts(i)?.disk_version())
                .filter(|_| reuse)
            {
                Some(version) => version,
                None => local::latest_version(cluster.prerelease).await?,
            },
        );
    }
    Ok(())
}

/// What runs on the nodes that are to be drained.
#[derive(Default)]
pub struct Workloads {
    pub pods: BTreeMap<String, Vec<Pod>>,
    pub budgets: Vec<DisruptionBudget>,
}

pub async fn workloads(
    api: &Api,
    nodes: Vec<String>,
    selector: Option<&str>,
) -> Result<Workloads, ApiError> {
    let on =
        |node: String| async move { api.pods_on(&node, selector).await.map(|pods| (node, pods)) };
    let pods = stream::iter(nodes)
        .map(on)
        .buffer_unordered(4)
        .try_collect();
    tokio::try_join!(pods, api.disruption_budgets())
        .map(|(pods, budgets)| Workloads { pods, budgets })
}
