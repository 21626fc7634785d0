//! The controllers, from the bottom up: each host, then etcd, then the API servers.

use super::host::Examined;
use super::{Diagnosis, EtcdState};
use crate::facts::ControllerHealth;
use crate::plan::check::cluster::{no_space, unlisted_member};
use crate::plan::membership::Unlisted;
use crate::plan::{Code, Finding, Inputs, Subject, availability};

fn health<'a>(host: &Examined<'a>) -> Option<&'a ControllerHealth> {
    host.inputs
        .observed
        .control_plane
        .health
        .get(&host.entry.id)
}

fn etcd_process(host: &Examined) -> Option<Finding> {
    let runs_etcd = host.facts?.has_etcd_data;
    host.crash_loop().or_else(|| {
        host.component_fault(&["etcd"])
            .filter(|fault| runs_etcd && fault.code != Code::Settling)
    })
}

/// For a cluster that has a quorum.
fn outside_the_quorum(host: &Examined) -> Option<Finding> {
    let health = health(host)?;
    if !host.facts?.has_etcd_data || health.in_quorum || health.api_ready {
        return None;
    }
    let plane = &host.inputs.observed.control_plane;
    if health.member.is_some() && plane.member_of(host.entry.id).is_none() {
        let finding = Code::MemberCutOff.about(
            host.entry,
            "the other controllers' etcd does not have its member",
        );
        return Some(finding.with_fix("Remove it with `reset: true`, then add it again"));
    }
    Some(Code::MemberCutOff.about(host.entry, "its etcd member is cut off from the quorum"))
}

fn api_server(host: &Examined) -> Option<Finding> {
    let why = match health(host) {
        Some(health) if health.api_ready => return None,
        Some(health) => &health.api_trouble,
        None => "the host lacks k0s's certificates",
    };
    let process = host
        .looping_component()
        .or_else(|| host.component_fault(&["kube-apiserver"]));
    let unready = Code::ApiUnready.about(host.entry, format!("its API server is not ready: {why}"));
    Some(
        process
            .filter(|fault| fault.code != Code::Settling)
            .unwrap_or(unready),
    )
}

fn alarm(inputs: Inputs) -> Option<Finding> {
    let plane = &inputs.observed.control_plane;
    if plane.health.values().any(|health| health.is_corrupt) {
        return Some(Code::EtcdCorrupt.about_cluster("etcd has the alarm CORRUPT"));
    }
    no_space(plane)
}

/// Adds to each fault of a controller that is down what the cluster loses with it.
fn add_consequences(inputs: Inputs, etcd: Option<EtcdState>, faults: &mut [Finding]) {
    let (plane, dependants) = (
        &inputs.observed.control_plane,
        availability::dependants(inputs),
    );
    for fault in faults {
        let Subject::Host(id, _) = &fault.subject else {
            continue;
        };
        if plane.is_ready(*id) {
            continue;
        }
        let votes = plane.health.get(id).is_some_and(|health| health.in_quorum);
        let quorum = etcd
            .filter(|etcd| !votes && etcd.members > 1)
            .map(|etcd| etcd.consequence());
        let workers = dependants.get(id).copied().map(availability::reach_only_it);
        for consequence in quorum.into_iter().chain(workers) {
            fault.message += &format!("; {consequence}");
        }
    }
}

/// Returns whether the API works, so that what it says of the rest can be trusted.
pub fn examine(inputs: Inputs, hosts: &[Examined], diagnosis: &mut Diagnosis) -> bool {
    let controllers = Vec::from_iter(hosts.iter().filter(|host| host.entry.role.is_controller()));
    let each = || controllers.iter().copied();
    diagnosis.examine(each(), Examined::own_fault);
    diagnosis.examine(each(), etcd_process);

    let (etcd, alarm) = (EtcdState::of(inputs), alarm(inputs));
    let plane = &inputs.observed.control_plane;
    let is_sound = alarm.is_none() && etcd.is_none_or(|etcd| etcd.can_lose.is_some());
    if is_sound {
        diagnosis.examine(each(), outside_the_quorum);
        diagnosis.examine(each(), api_server);
        diagnosis.examine(each(), Examined::any_component_fault);
    }
    add_consequences(inputs, etcd, &mut diagnosis.faults);
    match (alarm, etcd) {
        (Some(alarm), _) => diagnosis.add(alarm),
        (None, Some(etcd)) if is_sound => etcd.examine_size(diagnosis),
        (None, Some(etcd)) if !explains_loss(etcd, &controllers, diagnosis) => {
            let problem = format!("etcd has no quorum among its {} members", etcd.members);
            diagnosis.add(Code::QuorumLost.about_cluster(problem));
        }
        _ => {}
    }
    for member in Unlisted::find(inputs).members {
        diagnosis.add(unlisted_member(member));
    }
    if diagnosis.is_healthy() && !plane.has_ready_api() {
        diagnosis.add(
            Code::ApiDown
                .about_cluster("no controller is ready")
                .with_fix("Bring a controller back"),
        );
    }
    is_sound && plane.has_ready_api()
}

/// Whether enough controllers have faults of their own to cost the quorum.
fn explains_loss(etcd: EtcdState, controllers: &[&Examined], diagnosis: &Diagnosis) -> bool {
    let down = controllers
        .iter()
        .filter(|host| diagnosis.explained.contains(&host.entry.id));
    !diagnosis.is_healthy() && 2 * down.count() >= etcd.members
}
