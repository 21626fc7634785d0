//! The persistent volumes whose data is on a host that is wiped. Those that are marked are spared.

use std::collections::BTreeMap;

use super::{Code, Findings, Inputs, Need, Plan, Wipe};
use crate::config::{Host, HostId};
use crate::facts::keep_mark::KeepMark;
use crate::facts::resources::PersistentVolume;
use crate::facts::{Known, Workloads};
use crate::k0s::OWN_DIRECTORIES;
use crate::text::some_of;

/// The volume's own mark or its claim's, whichever says more.
fn mark(volume: &PersistentVolume, workloads: &Workloads) -> KeepMark {
    let claims = workloads.claims.iter();
    let bound = claims.filter(|claim| claim.spec.volume_name == volume.metadata.name);
    let marks = bound.map(|claim| KeepMark::of_metadata(&claim.metadata));
    marks.fold(KeepMark::of_metadata(&volume.metadata), KeepMark::max)
}

/// A volume by its name, its claim and its path.
pub(super) fn describe(volume: &PersistentVolume) -> String {
    let mut text = format!("the volume {}", volume.metadata.name);
    if let Some(claim) = &volume.spec.claim_ref {
        text += &format!(" of the claim {}/{}", claim.namespace, claim.name);
    }
    if let Some(path) = volume.path() {
        text += &format!(" at {path}");
    }
    text
}

/// Has the wipe spare the volumes that are marked, and refuses it for one whose mark is mistyped.
pub(super) fn spare_marked(
    host: &Host,
    wipe: &mut Wipe,
    workloads: &Workloads,
    findings: &mut Findings,
) {
    for volume in &workloads.volumes {
        if !volume
            .path()
            .is_some_and(|path| wipe.reaches(&path) && !wipe.keeps(&path))
        {
            continue;
        }
        match mark(volume, workloads) {
            KeepMark::Orphan => wipe.spare([volume]),
            KeepMark::Mistyped => findings.add(Code::MistypedKeepMark.about(
                host,
                format!(
                    "{} would be deleted, despite a mark that looks like muster's",
                    describe(volume)
                ),
            )),
            KeepMark::None => {}
        }
    }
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

pub(super) fn spare_in_reset(inputs: Inputs, wipes: &mut BTreeMap<HostId, Wipe>, plan: &mut Plan) {
    let observed = inputs.observed;
    for (id, wipe) in wipes {
        let host = &inputs.cluster[*id];
        // A reset that has begun has noted what it keeps.
        let facts = observed
            .facts(*id)
            .filter(|facts| facts.joined() && !facts.half_reset);
        if !facts
            .and_then(|facts| facts.role())
            .is_some_and(|role| role.runs_pods())
        {
            continue;
        }
        match &observed.workloads {
            Known::Is(workloads) => spare_marked(host, wipe, workloads, &mut plan.findings),
            unknown if !unknown.was_asked() && observed.control_plane.has_ready_api() => {
                return plan.needs.push(Need::Workloads);
            }
            _ => check_unknown_directories(inputs, *id, wipe, &mut plan.findings),
        }
    }
}
