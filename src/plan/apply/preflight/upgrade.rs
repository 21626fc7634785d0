//! What a new minor version asks of the whole cluster: of its APIs' clients, and of its nodes.

use std::collections::BTreeMap;

use super::verdict::Problem;
use crate::config::PreflightCheck;
use crate::facts::Known;
use crate::plan::apply::Draft;
use crate::plan::{Code, Findings, Need};
use crate::text::some_of;

/// The minor version that the controllers end on, if that is a later one than some have.
fn next_minor(draft: &Draft) -> Option<u32> {
    let controllers = draft.changed().filter(|one| one.host.role.is_controller());
    let mut targets = controllers.filter_map(|one| one.target.as_ref());
    let moving = targets.find(|target| target.facts.joined() && target.changes_minor_version())?;
    Some(moving.desired.version.as_ref()?.minor)
}

fn removed_apis(draft: &Draft, findings: &mut Findings) -> Option<Need> {
    let last = next_minor(draft)?;
    let requested = match &draft.inputs.observed.deprecated_apis {
        Known::Is(requested) => requested,
        apis if !apis.was_asked() => return Some(Need::DeprecatedApis),
        apis => {
            findings.add(Code::ApiUseUnknown.about_cluster(format!(
                "whether clients use APIs that the upgrade removes is not known: {}",
                apis.cause()?
            )));
            return None;
        }
    };
    let mut by_minor: BTreeMap<u32, Vec<&str>> = BTreeMap::new();
    for api in requested.iter().filter(|api| api.removed_in <= last) {
        by_minor.entry(api.removed_in).or_default().push(&api.name);
    }
    for (minor, names) in by_minor {
        findings.add(Code::RemoveApis.about_cluster(format!(
            "v1.{minor} no longer serves {}, which clients have asked for since the API servers started",
            some_of(names, 12)
        )));
    }
    None
}

/// A node that is sent the last version's images is taken to have no registry for the others'.
fn images_of_hops(draft: &Draft, findings: &mut Findings) {
    for hop in draft.hops.iter().filter(|hop| hop.moves_controllers) {
        for one in &draft.hosts {
            let Some(target) = one.importer() else {
                continue;
            };
            if target.new_bundles().is_empty() || !one.bundles_of(hop, target).is_empty() {
                continue;
            }
            let found = Problem {
                check: PreflightCheck::Images,
                problem: format!(
                    "it gets its images in bundles, and would have none for the system pods of {}",
                    hop.version
                ),
                fix: "Name that version's under `images` in `spec.options.upgrade.via`".to_owned(),
                doubt: None,
            };
            draft.report(one.host, found, findings);
        }
    }
}

/// Those that are leaving or left out are sent nothing.
fn nodes_without_images(draft: &Draft, findings: &mut Findings) {
    for one in draft.hosts.iter().filter(|one| one.target.is_none()) {
        let images = format!("{}/images/", one.host.flags.data_dir());
        let uses_bundles = one
            .host
            .files
            .iter()
            .any(|file| file.path.starts_with(&images));
        let node = one
            .plan
            .node
            .as_deref()
            .map(|name| draft.inputs.observed.node(name));
        if uses_bundles && node.is_some_and(|node| node.value().is_some()) {
            let found = Problem {
                check: PreflightCheck::Images,
                problem: "it gets its images in bundles, and would be sent none on the way"
                    .to_owned(),
                fix: "Select it too, or remove it before the upgrade".to_owned(),
                doubt: None,
            };
            draft.report(one.host, found, findings);
        }
    }
}

fn nodes_that_are_down(draft: &Draft, findings: &mut Findings) {
    let down = draft.nodes_that_are_down();
    if !down.is_empty() && !draft.skips(PreflightCheck::Daemonsets) {
        findings.add(Code::HopBlocked.about_cluster(format!(
            "each hop waits for k0s's DaemonSets, whose rollout stops at a node that is down: {}",
            some_of(down, 6)
        )).with_fix("Repair or remove those first, on the present version (--skip-preflight=daemonsets)"));
    }
}

pub(super) fn check(draft: &Draft, findings: &mut Findings) -> Option<Need> {
    if !draft.hops.is_empty() {
        images_of_hops(draft, findings);
        nodes_without_images(draft, findings);
        nodes_that_are_down(draft, findings);
    }
    removed_apis(draft, findings)
}
