//! `apply` and `restart`: bringing the cluster in line with the file.
//!
//! [`decide`] settles what happens to each host and object, and whether that is safe. `phases` then
//! turns those decisions into steps.

mod canary;
mod certificates;
mod charts;
mod create;
mod disk;
mod dynamic;
mod health;
mod hops;
mod host;
mod images;
mod interruptions;
mod kept;
mod leadership;
mod maintenance;
mod objects;
mod order;
mod phases;
mod preflight;
mod process;
mod profiles;
mod recover;
mod removal;
mod restart;
mod restore;
mod safeguards;
mod settle;
mod stage;
mod stamp;
mod stranded;
mod tasks;
mod unknowns;
mod versions;
mod workloads;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::drain::Profiles;
use super::quorum::Topology;
use super::{
    Action, Apply, Findings, HostPlan, Inputs, Need, Plan, Replan, Requirement, Wave, Wipe,
    WorkloadPlan,
};
use crate::config::{Host, HostId};
use crate::facts::marks::Registration;
use crate::facts::{HostFacts, Observed};
use crate::k0s::Version;
use crate::plan::Code;
use crate::render::{Addresses, ClusterInputs, Desired, DynamicEdit, profile};
use disk::FileWork;
use hops::Hop;
use objects::ObjectWork;

/// The command that an apply is part of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose<'a> {
    Apply,
    /// With the file of what it keeps.
    Rebuild(&'a Path),
    /// An upgrade across several minor versions, on its way through this one.
    Hop(u32),
}

impl<'a> Purpose<'a> {
    fn kept_file(self) -> Option<&'a Path> {
        match self {
            Self::Apply | Self::Hop(_) => None,
            Self::Rebuild(file) => Some(file),
        }
    }

    fn hop(self) -> Option<u32> {
        match self {
            Self::Apply | Self::Rebuild(_) => None,
            Self::Hop(minor) => Some(minor),
        }
    }
}

/// What a host that stays is brought to.
struct Target<'a> {
    facts: &'a HostFacts,
    desired: Desired,
    files: FileWork,
    /// The labels and taints that the flags gave before this run.
    registered: Registration,
    /// The minor version, if the host only passes through it.
    hop: Option<u32>,
}

/// All that is decided about one host.
struct HostDraft<'a> {
    host: &'a Host,
    plan: HostPlan,
    /// Absent for a host that is left out, removed or not reached.
    target: Option<Target<'a>>,
    /// What is deleted from a host that is removed.
    wipe: Option<Wipe>,
    /// The etcd member that has to leave before this host is removed or joins again.
    old_member: Option<String>,
    /// Whether its drain leaves pods that a NoExecute taint would evict.
    keeps_pods: bool,
    /// What would happen to it, if the run did not stop after the canaries.
    held: Option<HostPlan>,
    part: maintenance::Part,
}

/// An apply's decisions, before they are steps.
pub(super) struct Draft<'a> {
    inputs: Inputs<'a>,
    request: &'a Apply,
    purpose: Purpose<'a>,
    hosts: Vec<HostDraft<'a>>,
    objects: ObjectWork<'a>,
    /// What has to come first, where an upgrade crosses several minor versions.
    hops: Vec<Hop<'a>>,
    workloads: Vec<WorkloadPlan>,
    profiles: Arc<Profiles>,
    /// The controller that creates the cluster, if none has yet.
    bootstrap: Option<HostId>,
    dynamic_config: bool,
    dynamic: Option<DynamicEdit>,
    served: profile::Profiles,
    topology: Topology,
    worker_budget: usize,
    /// What each host has to meet once its hooks have run.
    rechecks: BTreeMap<HostId, Vec<Requirement>>,
    outage: Option<String>,
    findings: Findings,
    needs: Vec<Need>,
}

fn bootstrap_controller(inputs: Inputs) -> Option<HostId> {
    let Inputs {
        cluster, observed, ..
    } = inputs;
    let mut controllers: Vec<_> = observed
        .reached()
        .filter(|(id, _)| cluster[*id].role.is_controller())
        .collect();
    if controllers.iter().any(|(_, facts)| facts.joined()) {
        return None;
    }
    controllers.retain(|(id, _)| !cluster[*id].reset && inputs.works_on(*id));
    // One that has a CA was creating the cluster when an earlier run stopped.
    let begun = controllers.iter().find(|(_, facts)| facts.has_ca_key);
    begun.or(controllers.first()).map(|(id, _)| *id)
}

fn runs_dynamic_config(observed: &Observed) -> bool {
    let mut flags = observed
        .joined_controllers()
        .filter_map(|(_, facts)| facts.flags());
    flags.any(|flags| flags.is_on("enable-dynamic-config"))
}

/// The first joined controller whose settings are known, or else the first.
fn model_controller(observed: &Observed) -> Option<&HostFacts> {
    let controllers = observed.joined_controllers().map(|(_, facts)| facts);
    controllers.min_by_key(|facts| facts.settings().cause().is_some())
}

fn cluster_inputs<'a>(
    Inputs {
        cluster, observed, ..
    }: Inputs<'a>,
    dynamic: Option<DynamicEdit>,
    findings: &mut Findings,
) -> ClusterInputs<'a> {
    // Going back from a dynamic configuration would lose what was edited in it.
    let stays_dynamic = !cluster.dynamic_config && runs_dynamic_config(observed);
    if stays_dynamic {
        findings.add(
            Code::StaysDynamic
                .about_cluster("the controllers use a dynamic configuration, which stays on"),
        );
    }
    let dynamic_config = cluster.dynamic_config || stays_dynamic;
    ClusterInputs {
        cluster,
        local: &observed.local,
        addresses: Addresses::new(cluster, &observed.reached().collect()),
        dynamic_config,
        dynamic,
        profiles: profile::Profiles::new(cluster, observed, dynamic_config),
        joined_controller: model_controller(observed),
    }
}

pub(super) fn decide<'a>(
    request: &'a Apply,
    purpose: Purpose<'a>,
    inputs: Inputs<'a>,
) -> Draft<'a> {
    let cluster = inputs.cluster;
    let mut findings = Findings::default();
    let mut needs = Vec::new();
    let only_restarts = request.intent.restart && purpose == Purpose::Apply;
    let bootstrap = if only_restarts {
        None
    } else {
        bootstrap_controller(inputs)
    };
    let versions = versions::choose(inputs, purpose, &mut findings, &mut needs);
    let dynamic = dynamic::edit(inputs, request.intent, purpose, &versions);
    let first_read = cluster.as_first_read();
    let planner = host::Planner {
        inputs,
        intent: request.intent,
        shared: cluster_inputs(inputs, dynamic.clone(), &mut findings),
        first_reading: first_read.as_ref().map(|cluster| {
            cluster_inputs(
                Inputs { cluster, ..inputs },
                dynamic.clone(),
                &mut Findings::default(),
            )
        }),
        versions,
        bootstrap,
        hop: purpose.hop(),
        only_restarts,
        node_owners: removal::NodeOwners::of(inputs),
        maintenance: maintenance::Run::of(request, inputs),
    };
    findings.extend(
        planner
            .maintenance
            .as_ref()
            .and_then(maintenance::Run::staleness),
    );
    needs.extend(
        planner
            .maintenance
            .as_ref()
            .and_then(maintenance::Run::need),
    );
    let workers = cluster
        .hosts
        .iter()
        .filter(|host| !host.role.is_controller() && !host.reset);
    let mut draft = Draft {
        inputs,
        request,
        purpose,
        hosts: cluster
            .hosts
            .iter()
            .map(|host| planner.host(host, &mut findings))
            .collect(),
        objects: match purpose {
            Purpose::Hop(_) => ObjectWork::default(),
            _ => objects::decide(inputs, request.intent, &mut findings),
        },
        hops: Vec::new(),
        workloads: Vec::new(),
        profiles: Arc::default(),
        bootstrap,
        dynamic_config: planner.shared.dynamic_config,
        dynamic,
        served: planner.shared.profiles,
        topology: Topology::of(cluster, inputs.observed),
        worker_budget: cluster
            .options
            .budget
            .of(workers.count())
            .min(cluster.options.limit),
        rechecks: BTreeMap::new(),
        outage: None,
        findings,
        needs,
    };
    if let Some(path) = &request.restore
        && inputs.observed.local.archive.is_none()
        && bootstrap.is_some()
    {
        draft.needs.push(Need::Archive(path.clone()));
    }
    unknowns::account_for(&mut draft);
    if !only_restarts {
        hops::find(&mut draft);
    }
    preflight::check(&mut draft);
    order::arrange(&mut draft);
    canary::pick(&mut draft);
    canary::hold_the_rest(&mut draft);
    leadership::record_proofs(&mut draft);
    stranded::check(&mut draft);
    workloads::annotate(&mut draft);
    draft.check_commands();
    certificates::warn(&mut draft);
    draft
}

impl<'a> Draft<'a> {
    fn changed(&self) -> impl Iterator<Item = &HostDraft<'a>> {
        self.hosts
            .iter()
            .filter(|one| one.plan.action != Action::None)
    }

    /// The k0s that the controllers are going to run, if that is known.
    pub(super) fn version(&self) -> Option<&Version> {
        let mut controllers = self
            .hosts
            .iter()
            .filter(|one| one.host.role.is_controller());
        controllers.find_map(|one| one.plan.version.as_ref())
    }

    fn upgraded_controllers(&self) -> impl Iterator<Item = &HostDraft<'a>> {
        self.hosts
            .iter()
            .filter(|one| one.host.role.is_controller() && one.plan.action == Action::Upgrade)
    }

    fn in_wave(&self, wave: Wave) -> impl Iterator<Item = &HostDraft<'a>> {
        self.hosts.iter().filter(move |one| one.plan.wave() == wave)
    }

    /// Without the API, a plan knows no Node, pod or zone. So it only brings the controllers back,
    /// and the rest is planned once they answer.
    fn recovers_quorum_first(&self) -> bool {
        !self.inputs.observed.control_plane.has_ready_api()
            && !self.inputs.history.has(Replan::QuorumRecovered)
            && self.in_wave(Wave::RecoverControllers).next().is_some()
    }

    /// The whole apply as one round.
    pub(super) fn to_plan(&self) -> Plan {
        Plan {
            hosts: self.hosts.iter().map(|one| one.plan.clone()).collect(),
            objects: self
                .config_plan()
                .into_iter()
                .chain(self.objects.plans.clone())
                .collect(),
            workloads: self.workloads.clone(),
            worker_budget: self.worker_budget,
            outage: self.outage.clone(),
            findings: self.findings.clone(),
            needs: self.needs.clone(),
            phases: self.phases(),
            cleanup: self.cleanup(),
            ..Plan::empty(self.inputs.cluster)
        }
    }

    /// As much of the apply as today's facts settle.
    pub(super) fn to_next_round(&self) -> Plan {
        let mut plan = self.to_plan();
        self.serve_profiles_first(&mut plan);
        self.restore_first(&mut plan);
        if self.hops.is_empty() && self.recovers_on_installed_version() {
            self.recover_before_upgrade(&mut plan);
        } else if self.hops.is_empty() {
            self.recover_quorum_first(&mut plan);
        } else {
            self.hop_first(&mut plan);
        }
        self.read_versions_first(&mut plan);
        self.end_transactions_first(&mut plan);
        self.close_maintenance(&mut plan);
        self.await_the_unhealthy(&mut plan);
        plan
    }
}

pub(super) fn plan(request: &Apply, inputs: Inputs) -> Plan {
    decide(request, Purpose::Apply, inputs).to_next_round()
}
