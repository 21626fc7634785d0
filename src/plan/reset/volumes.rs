//! The persistent volumes whose data is on a host that is wiped. Those that are marked are spared.

use std::collections::BTreeMap;

use crate::config::{Host, HostId};
use crate::facts::{Known, Workloads};
use crate::k0s::OWN_DIRECTORIES;
use crate::k8s::keep_mark::KeepMark;
use crate::k8s::resources::PersistentVolume;
use crate::plan::{Code, Finding, Findings, Inputs, Need, Wipe};
use crate::text::some_of;

/// The volume's own mark or its claim's, whichever says more.
fn mark(volume: &PersistentVolume, workloads: &Workloads) -> KeepMark {
    let claims = workloads.claims.iter();
    let bound = claims.filter(|claim| claim.spec.volume_name == volume.metadata.name);
    let marks = bound.map(|claim| KeepMark::of_metadata(&claim.metadata));
    marks.fold(KeepMark::of_metadata(&volume.metadata), KeepMark::max)
}

/// A volume by its name, its claim and its path.
pub fn describe(volume: &PersistentVolume) -> String {
    let mut text = format!("the volume {}", volume.metadata.name);
    if let Some(claim) = &volume.spec.claim_ref {
        text += &format!(" of the claim {}/{}", claim.namespace, claim.name);
    }
    if let Some(path) = volume.path() {
        text += &format!(" at {path}");
    }
    text
}

fn with_mark(workloads: &Workloads, wanted: KeepMark) -> impl Iterator<Item = &PersistentVolume> {
    let volumes = workloads.volumes.iter();
    volumes.filter(move |volume| mark(volume, workloads) == wanted)
}

/// The volumes that every wipe spares.
pub fn marked(workloads: &Workloads) -> impl Iterator<Item = &PersistentVolume> {
    with_mark(workloads, KeepMark::Orphan)
}

/// Refuses a wipe that would delete a volume whose mark is mistyped.
pub fn mistyped_marks(host: &Host, wipe: &Wipe, workloads: &Workloads) -> Vec<Finding> {
    let mut findings = Vec::new();
    for volume in with_mark(workloads, KeepMark::Mistyped) {
        if volume
            .path()
            .is_some_and(|path| wipe.reaches(&path) && !wipe.keeps(&path))
        {
            let problem = format!(
                "{} would be deleted, despite a mark that looks like muster's",
                describe(volume)
            );
            findings.push(Code::MistypedKeepMark.about(host, problem));
        }
    }
    findings
}

/// Without the API no mark can be read, so any directory that is not k0s's may be a marked volume.
fn check_unknown_directories(inputs: Inputs, id: HostId, wipe: &Wipe, findings: &mut Findings) {
    let mut unknown = Vec::from_iter(inputs.observed.survivors_on(id));
    unknown.retain(|path| {
        let name = path.strip_prefix(&format!("{}/", wipe.paths.data_dir));
        let holds_kept = wipe
            .keep
            .iter()
            .any(|kept| kept.starts_with(&format!("{path}/")));
        name.is_some_and(|name| !OWN_DIRECTORIES.contains(&name))
            && !wipe.keeps(path)
            && !holds_kept
    });
    if !unknown.is_empty() {
        findings.add(Code::WipeUnknownVolumes.about(
            &inputs.cluster[id],
            format!(
                "{} would be deleted, and without the API it is not known whether a marked volume is there",
                some_of(unknown, 6)
            ),
        ));
    }
}

/// Has a reset's wipes spare the marked volumes, or asks for the volumes.
pub fn spare_in_reset(
    inputs: Inputs,
    wipes: &mut BTreeMap<HostId, Wipe>,
    findings: &mut Findings,
) -> Option<Need> {
    let observed = inputs.observed;
    for (id, wipe) in wipes {
        let host = &inputs.cluster[*id];
        // A reset that has begun has noted what it keeps.
        let facts = observed.joined(*id).filter(|facts| !facts.half_reset);
        if !facts
            .and_then(|facts| facts.role())
            .is_some_and(|role| role.runs_pods())
        {
            continue;
        }
        match &observed.workloads {
            Known::Is(workloads) => {
                wipe.spare(marked(workloads));
                findings.extend(mistyped_marks(host, wipe, workloads));
            }
            unknown if !unknown.was_asked() && observed.control_plane.has_ready_api() => {
                return Some(Need::Workloads);
            }
            _ => check_unknown_directories(inputs, *id, wipe, findings),
        }
    }
    None
}
