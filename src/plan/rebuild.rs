//! `rebuild`: a reset and an apply. The new cluster is planned, staged and validated on the hosts
//! as they will be, before anything is deleted.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::check::mistakes;
use super::decisions::Decisions;
use super::diff::{Diff, Purpose};
use super::round::{cleanup, converge, versions};
use super::{
    Apply, ClusterStep, Code, Findings, HostPlan, Impact, Inputs, Need, ObjectAction, ObjectPlan,
    Phase, PhaseName, Plan, Reason, ReasonKind, Rebuild, Replan, Round, SaveKept, Severity, Step,
    Wave, Wipe, apply, mistyped_mark, reset, restore,
};
use crate::config::{Host, HostId};
use crate::facts::{HISTORY_DIR, HostFacts, Known, LARGE, Observed};
use crate::k8s::objects::{ObjectId, is_orphan};
use crate::k8s::resources::PersistentVolume;

/// What a rebuild would only send again: the binary, and uploads such as image bundles.
fn cached(host: &Host, facts: &HostFacts) -> Vec<String> {
    let images = format!("{}/images/", facts.paths.data_dir);
    let mut paths = vec![facts.binary_path().to_owned()];
    for upload in &host.files {
        let is_large = facts
            .files
            .get(&upload.path)
            .is_some_and(|file| file.size >= LARGE);
        if is_large || upload.path.starts_with(&images) {
            paths.push(upload.path.clone());
        }
    }
    paths
}

/// The objects of the old cluster that are kept, and those that an earlier rebuild has saved.
fn kept_objects(observed: &Observed) -> impl Iterator<Item = &Value> {
    let saved = observed.local.kept.value().map(|kept| &kept.objects);
    let live = observed.objects.kept.value().map(|kept| &kept.objects);
    live.into_iter().chain(saved).flatten()
}

fn kept_volumes(observed: &Observed) -> Vec<PersistentVolume> {
    let volumes = kept_objects(observed).filter(|object| object["kind"] == "PersistentVolume");
    volumes
        .filter_map(|volume| PersistentVolume::deserialize(volume).ok())
        .collect()
}

fn list_kept(observed: &Observed) -> Vec<ObjectPlan> {
    let mut plans = BTreeMap::new();
    for object in kept_objects(observed) {
        let id = ObjectId::of(object);
        let why = if is_orphan(object) {
            "it is annotated orphan"
        } else {
            "a kept object needs it"
        };
        let plan = ObjectPlan::new(id, ObjectAction::Keep, why);
        plans.insert(plan.id.key(), plan);
    }
    plans.into_values().collect()
}

fn refuse_mismarked(observed: &Observed, findings: &mut Findings) {
    let kept = observed.objects.kept.value();
    findings.extend(
        kept.iter()
            .flat_map(|kept| &kept.mismarked)
            .map(mistyped_mark),
    );
}

/// Whether an earlier rebuild has the CA in its file.
fn is_ca_saved(observed: &Observed) -> bool {
    let kept = observed.local.kept.value();
    kept.is_some_and(|kept| !kept.ca.is_empty())
}

/// A controller from which the CA can be read.
fn ca_holder(observed: &Observed) -> Option<(HostId, &HostFacts)> {
    let mut controllers = observed.joined_controllers();
    controllers.find(|(_, facts)| !facts.half_reset)
}

/// Says on the controller that creates the cluster whether people's kubeconfigs will go on working.
fn state_ca(rebuild: &Rebuild, observed: &Observed, mut hosts: Vec<HostPlan>) -> Vec<HostPlan> {
    let has_ca = ca_holder(observed).is_some();
    let statement = if rebuild.restore.is_some() {
        "the CA comes from the backup"
    } else if is_ca_saved(observed) || (rebuild.keep_ca && has_ca) {
        "the CA is kept, so existing kubeconfigs go on working"
    } else if has_ca {
        "a new CA is made, so existing kubeconfigs stop working; --keep-ca keeps the old one"
    } else {
        return hosts;
    };
    if let Some(first) = hosts
        .iter_mut()
        .find(|host| host.wave == Wave::JoinControllers)
    {
        first
            .reasons
            .push(Reason::new(ReasonKind::Request, statement));
    }
    hosts
}

/// What a reset leaves of a host: the machine, and the files that it spares.
fn host_after_reset(host: &Host, facts: &HostFacts, wipe: &Wipe) -> HostFacts {
    let survives = |name: &str| !wipe.deletes(&format!("{}/{name}", facts.paths.data_dir));
    let mut left = HostFacts {
        has_etcd_data: facts.has_etcd_data && survives("etcd/member/snap/db"),
        has_ca_key: facts.has_ca_key && survives("pki/ca.key"),
        process: None,
        noted_stamp: None,
        open_transaction: None,
        owed_hooks: Default::default(),
        owes_lead: false,
        owed_restore: None,
        has_stopped_schedule: false,
        enabled: false,
        timer_armed: false,
        has_debris: false,
        has_tokens: false,
        half_reset: false,
        ..facts.clone()
    };
    left.files.retain(|path, _| !wipe.deletes(path));
    left.texts.retain(|path, _| !wipe.deletes(path));
    left.paths.service = host.role.service();
    left.parsed()
}

/// What the reset leaves of the facts. The new cluster is planned from these, as it has to be staged
/// and checked while the old one still runs.
fn after_reset(inputs: Inputs, wipes: &BTreeMap<HostId, Wipe>) -> Observed {
    let mut observed = inputs.observed.clone();
    for (id, wipe) in wipes {
        if let Some(Known::Is(facts)) = observed.hosts.get_mut(id) {
            *facts = host_after_reset(&inputs.cluster[*id], facts, wipe);
        }
        if let Some(Known::Is(facts)) = observed.preflight.get_mut(id) {
            facts.drop_ins.retain(|path, _| !wipe.deletes(path));
        }
    }
    observed.forget_cluster(&inputs.cluster.manifests);
    observed
}

/// The file is written even when empty: it also records that the old cluster has been asked.
fn save_kept(rebuild: &Rebuild, observed: &Observed, findings: &mut Findings) -> Option<Phase> {
    let objects = observed.control_plane.has_ready_api();
    let kept = &observed.local.kept;
    if !objects && kept.is_absent() && observed.joined_controllers().next().is_some() {
        findings.add(Code::KeptObjectsUnknown.about_cluster(
            "the Kubernetes API does not answer, so objects annotated orphan cannot be saved",
        ));
    }
    if let Some(cause) = observed.objects.kept.cause()
        && objects
        && observed.objects.kept.was_asked()
    {
        findings.add(Code::KeptObjectsUnknown.about_cluster(format!(
            "not every kind can be searched for objects annotated orphan: {cause}"
        )));
    }
    let mut ca = None;
    if rebuild.keep_ca && !is_ca_saved(observed) {
        ca = ca_holder(observed).map(|(id, facts)| (id, facts.paths.data_dir.clone()));
    }
    let save = SaveKept {
        file: rebuild.kept_file.clone(),
        objects,
        ca,
    };
    Phase::on_cluster(PhaseName::SaveKept, vec![ClusterStep::SaveKept(save)])
}

/// Downloads and local files stay staged through the reset, so that none can be missing after it.
fn spare_staged(stage: &Phase, wipes: &mut BTreeMap<HostId, Wipe>) {
    for task in stage.tasks() {
        let (Some(Step::Stage(stage)), Some(wipe)) =
            (task.steps.first(), wipes.get_mut(&task.host))
        else {
            continue;
        };
        wipe.staged = stage
            .bulky()
            .map(|staging| staging.place.staged.clone())
            .collect();
    }
}

fn first_round(rebuild: &Rebuild, create: &Apply, inputs: Inputs) -> Plan {
    let mut findings = Findings::default();
    let mut wipes = reset::wipes(
        inputs,
        |host, facts| {
            let mut kept = [rebuild.keep.clone(), cached(host, facts)].concat();
            // The new cluster takes the key over, without its leaving the controllers.
            if inputs.options().encrypt_secrets {
                kept.extend(facts.secrets_key_path());
            }
            if host.role.is_controller() {
                kept.push(HISTORY_DIR.to_owned());
            }
            kept
        },
        &mut findings,
    );
    if !findings.of(Severity::Refused).is_empty() {
        return Plan {
            findings,
            ..Plan::empty(inputs.cluster)
        };
    }
    let volumes = kept_volumes(inputs.observed);
    wipes.values_mut().for_each(|wipe| wipe.spare(&volumes));

    reset::name_stranded(inputs, &mut findings);
    let save = save_kept(rebuild, inputs.observed, &mut findings);

    let expected = after_reset(inputs, &wipes);
    let purpose = Purpose::Rebuild(&rebuild.kept_file);
    let diff = Diff::of(
        create,
        purpose,
        Inputs {
            observed: &expected,
            ..inputs
        },
    );
    let decided = Decisions::of(&diff);
    findings.extend(mistakes::judge(inputs, decided.scope.version()));
    refuse_mismarked(inputs.observed, &mut findings);
    let stage = converge::staging(&decided);
    if let Some(stage) = &stage {
        spare_staged(stage, &mut wipes);
    }
    let mut needs = Vec::new();
    if !inputs.observed.objects.kept.was_asked() {
        needs.push(Need::Orphans);
    }
    needs.extend(reset::check_survivors(
        inputs,
        &rebuild.keep,
        &wipes,
        &mut findings,
    ));

    let phases = stage
        .into_iter()
        .chain(save)
        .chain(reset::phases(inputs, &wipes, None));
    let mut rounds = Vec::from_iter(versions::round(&decided));
    rounds.push(Round {
        impact: Impact {
            findings,
            needs,
            ..Impact::default()
        },
        ..Round::until(Replan::HostsReset, phases.collect(), cleanup::of(&decided))
    });
    rounds.extend(restore::round::round(&decided));
    rounds.extend(converge::rounds(&decided, false));
    let plan = apply::with_rounds(&decided, rounds);
    Plan {
        hosts: state_ca(rebuild, inputs.observed, plan.hosts),
        objects: [plan.objects, list_kept(inputs.observed)].concat(),
        resets: reset::summaries(inputs, &wipes),
        ..plan
    }
}

pub fn plan(rebuild: &Rebuild, inputs: Inputs) -> Plan {
    let create = Apply {
        restore: rebuild.restore.clone(),
        ..Apply::default()
    };
    let plan = if inputs.done.has(Replan::HostsReset) {
        apply::plan(&create, Purpose::Rebuild(&rebuild.kept_file), inputs)
    } else {
        first_round(rebuild, &create, inputs)
    };
    let is_unread = !inputs.observed.local.kept.was_asked();
    let need = is_unread.then(|| Need::KeptObjects(rebuild.kept_file.clone()));
    Plan {
        needs: plan.needs.into_iter().chain(need).collect(),
        ..plan
    }
}
