//! What a new minor version asks of the whole cluster: of its APIs' clients, and of its nodes.

use std::collections::BTreeMap;

use super::verdict::Problem;
use crate::config::PreflightCheck;
use crate::facts::Known;
use crate::k0s::{requirements, schema};
use crate::plan::apply::Draft;
use crate::plan::{Code, Findings, Need, leadership};
use crate::render::{Desired, Timing};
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

fn old_etcd(draft: &Draft, findings: &mut Findings) {
    for one in draft.upgraded_controllers() {
        let (Some(target), Some(last)) = (&one.target, &one.plan.version) else {
            continue;
        };
        let hops = draft
            .hops
            .iter()
            .filter(|hop| hop.hosts.contains(&one.host.id));
        let versions = target
            .facts
            .version()
            .into_iter()
            .chain(hops.map(|hop| hop.version.clone()));
        let left = versions.filter(|version| version.minor == 33).max();
        if let Some(left) = left
            && last.minor > 33
            && target.facts.has_etcd_data
            && requirements::has_etcd_unfit_for_3_6(&left)
        {
            let problem = format!(
                "{left} has an etcd below 3.5.26, and going from there to etcd 3.6 can bring removed members back and stop the cluster"
            );
            findings.add(Code::UpgradeOldEtcd.about_cluster(problem));
        }
    }
}

/// The controller manager exits at a Node whose ranges are not in the order of its `cluster-cidr`.
fn swapped_pod_ranges(draft: &Draft, findings: &mut Findings) {
    let nodes = draft.inputs.observed.nodes.value().into_iter().flatten();
    let Some(in_use) = nodes
        .map(|(_, node)| &node.spec.pod_ranges)
        .find(|ranges| ranges.len() == 2)
    else {
        return;
    };
    let is_ipv6_first = |ranges: &str| {
        ranges
            .split(',')
            .next()
            .is_some_and(|first| first.contains(':'))
    };
    for one in draft.changed().filter(|one| one.plan.action.starts_k0s()) {
        let Some(Desired {
            k0s_yaml: Some(k0s_yaml),
            version: Some(version),
            flags,
            ..
        }) = one.target.as_ref().map(|target| &target.desired)
        else {
            continue;
        };
        let settings = match &draft.dynamic {
            Some(edit) if edit.is_stored && edit.timing == Timing::BeforeControllers => &edit.after,
            _ => draft
                .inputs
                .observed
                .cluster_config
                .value()
                .unwrap_or(&k0s_yaml.value),
        };
        let given = leadership::argument(
            "kube-controller-manager",
            &settings["spec"]["controllerManager"],
            flags,
            "cluster-cidr",
        );
        let will_be = given.map_or(
            requirements::puts_ipv6_range_first(version, &k0s_yaml.value),
            |ranges| is_ipv6_first(&ranges),
        );
        if will_be == is_ipv6_first(&in_use[0]) {
            continue;
        }
        let mut ranges = schema::ranges(settings);
        ranges.retain(|range| range.is_for_pods);
        ranges.sort_by_key(|range| range.network.addr().is_ipv6() == will_be);
        let order = Vec::from_iter(ranges.iter().map(|range| range.network.to_string())).join(",");
        let problem = format!(
            "on {version} the controller manager would get the pod ranges in another order than the Nodes have them, and exit"
        );
        let fix = format!(
            "Set `cluster-cidr: {order}` under spec.controllerManager.extraArgs, and apply that on the present version first"
        );
        findings.add(Code::PodRangesSwapped.about_cluster(problem).with_fix(fix));
    }
}

pub(super) fn check(draft: &Draft, findings: &mut Findings) -> Option<Need> {
    old_etcd(draft, findings);
    swapped_pod_ranges(draft, findings);
    if !draft.hops.is_empty() {
        images_of_hops(draft, findings);
        nodes_without_images(draft, findings);
        nodes_that_are_down(draft, findings);
    }
    removed_apis(draft, findings)
}
