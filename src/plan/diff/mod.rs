//! The first stage: each host and each object against the file.

mod disk;
mod host;
mod objects;
mod process;
mod purpose;
mod removal;
mod running;
mod target;
mod versions;

pub use host::HostDiff;
pub use objects::ObjectWork;
pub use purpose::Purpose;
pub use running::RunningK0s;
pub use target::Target;

use std::collections::BTreeSet;

use super::keys::KeyChange;
use super::keys::diff::Situation;
use super::policy::quorum::Topology;
use super::{Apply, Findings, Inputs, Need, Replan, Rotation, dynamic_config, maintenance};
use crate::config::HostId;
use crate::k0s::config::host_of;
use crate::render::keys::Keys;
use crate::render::{Addresses, ClusterInputs, DynamicEdit, worker_profiles};

/// All that differs between the cluster and the file.
pub struct Diff<'a> {
    pub inputs: Inputs<'a>,
    pub request: &'a Apply,
    pub purpose: Purpose<'a>,
    /// Whether the command is `restart` or `rotate`, which install, upgrade and remove nothing.
    pub only_restarts: bool,
    /// In the file's order.
    pub hosts: Vec<HostDiff<'a>>,
    pub objects: ObjectWork<'a>,
    /// The controller that creates the cluster, if none has yet.
    pub bootstrap: Option<HostId>,
    pub dynamic_config: bool,
    pub dynamic: Option<DynamicEdit>,
    pub served: worker_profiles::WorkerProfiles,
    pub keys: KeyChange,
    pub topology: Topology,
    pub findings: Findings,
    pub needs: Vec<Need>,
}

fn bootstrap_controller(inputs: Inputs) -> Option<HostId> {
    let (cluster, observed) = (inputs.cluster, inputs.observed);
    let mut controllers: Vec<_> = observed
        .reached()
        .filter(|(id, _)| cluster[*id].role.is_controller())
        .collect();
    if controllers.iter().any(|(_, facts)| facts.joined()) {
        return None;
    }
    controllers.retain(|(id, _)| !cluster[*id].reset && inputs.works_on(*id));
    let servers = observed
        .reached()
        .filter_map(|(_, facts)| host_of(facts.api_server()?));
    let servers = BTreeSet::from_iter(servers);
    // One that has a CA was creating the cluster when an earlier run stopped. In a restore, the
    // workers should be the first to have their API server back.
    let best = controllers.iter().min_by_key(|(_, facts)| {
        let is_called = servers.iter().any(|server| facts.has_address(server));
        (!facts.has_ca_key, !is_called)
    });
    best.map(|(id, _)| *id)
}

fn cluster_inputs(
    inputs: Inputs<'_>,
    dynamic: Option<DynamicEdit>,
    keys: Keys,
) -> ClusterInputs<'_> {
    let (cluster, observed) = (inputs.cluster, inputs.observed);
    let dynamic_config = dynamic_config::diff::is_on(inputs);
    ClusterInputs {
        cluster,
        local: &observed.local,
        addresses: Addresses::observed(cluster, observed),
        dynamic_config,
        dynamic,
        profiles: worker_profiles::WorkerProfiles::new(cluster, observed, dynamic_config),
        keys,
        joined_controller: observed.model_controller(),
    }
}

impl<'a> Diff<'a> {
    pub fn of(request: &'a Apply, purpose: Purpose<'a>, inputs: Inputs<'a>) -> Self {
        let (cluster, observed) = (inputs.cluster, inputs.observed);
        let (mut findings, mut needs) = (Findings::default(), Vec::new());
        let restarts_as = match purpose {
            Purpose::Apply | Purpose::Keys(_) => request.only_restarts_as(),
            Purpose::Rebuild(_) | Purpose::Hop { .. } => None,
        };
        let only_restarts = restarts_as.is_some();
        let bootstrap = if only_restarts {
            None
        } else {
            bootstrap_controller(inputs)
        };
        let versions = versions::choose(inputs, purpose, &mut findings, &mut needs);
        let dynamic = dynamic_config::diff::edit(inputs, request.intent, purpose, &versions);
        let maintenance = maintenance::diff::MaintenanceRun::of(request, inputs);
        if let Some(run) = &maintenance {
            findings.extend(run.staleness());
            needs.extend(run.need());
        }
        if observed.local.archive.is_none()
            && (cluster.version.is_none() || !inputs.done.has(Replan::Restored))
        {
            needs.extend(request.restore.clone().map(Need::Archive));
        }
        let mut keys = match purpose {
            Purpose::Keys(step) => KeyChange::only(step),
            _ => Situation {
                inputs,
                request,
                is_held: request.intent.restart || request.intent.canary,
                bootstraps: bootstrap.is_some(),
                versions: &versions,
            }
            .change(),
        };
        findings.extend(std::mem::take(&mut keys.findings));
        needs.append(&mut keys.needs);
        let comparer = host::Comparer {
            inputs,
            intent: request.intent,
            shared: cluster_inputs(inputs, dynamic, keys.keys.clone()),
            versions,
            bootstrap,
            restores: request.restore.is_some(),
            hop: purpose.hop(),
            restarts_as,
            replaces_ca: request
                .rotation
                .is_some_and(|rotation| rotation != Rotation::SecretsKey),
            node_owners: removal::NodeOwners::of(inputs),
            maintenance,
        };
        Self {
            inputs,
            request,
            purpose,
            only_restarts,
            hosts: cluster
                .hosts
                .iter()
                .map(|host| comparer.compare(host, &mut findings))
                .collect(),
            objects: match purpose {
                Purpose::Hop { .. } | Purpose::Keys(_) => ObjectWork::default(),
                _ => objects::decide(inputs, request.intent, &mut findings, &mut needs),
            },
            bootstrap,
            dynamic_config: comparer.shared.dynamic_config,
            dynamic: comparer.shared.dynamic,
            served: comparer.shared.profiles,
            keys,
            topology: Topology::of(cluster, observed),
            findings,
            needs,
        }
    }
}
