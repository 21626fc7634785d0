//! What a new minor version asks of the whole cluster: of its APIs' clients, and of its nodes.

use std::collections::BTreeMap;

use crate::k0s::{requirements, schema};
use crate::plan::hops::route;
use crate::plan::scope::Scope;
use crate::plan::{Code, Findings, Need, leadership};
use crate::render::Desired;
use crate::text::some_of;

/// The minor version that the controllers end on, if that is a later one than some have.
fn next_minor(scope: &Scope) -> Option<u32> {
    let controllers = scope
        .changed()
        .filter(|work| work.host.role.is_controller());
    let mut targets = controllers.filter_map(|work| work.target);
    let moving = targets.find(|target| target.facts.joined() && target.changes_minor_version())?;
    Some(moving.desired.version.as_ref()?.minor)
}

pub fn need(scope: &Scope) -> Option<Need> {
    next_minor(scope)?;
    (!scope.inputs.observed.deprecated_apis.was_asked()).then_some(Need::DeprecatedApis)
}

fn removed_apis(scope: &Scope, findings: &mut Findings) {
    let apis = &scope.inputs.observed.deprecated_apis;
    let (Some(last), true) = (next_minor(scope), apis.was_asked()) else {
        return;
    };
    if let Some(cause) = apis.cause() {
        findings.add(Code::ApiUseUnknown.about_cluster(format!(
            "whether clients use APIs that the upgrade removes is not known: {cause}"
        )));
    }
    let requested = apis.value().into_iter().flatten();
    let mut by_minor: BTreeMap<u32, Vec<&str>> = BTreeMap::new();
    for api in requested.filter(|api| api.removed_in <= last) {
        by_minor.entry(api.removed_in).or_default().push(&api.name);
    }
    for (minor, names) in by_minor {
        findings.add(Code::RemoveApis.about_cluster(format!(
            "v1.{minor} no longer serves {}, which clients have asked for since the API servers started",
            some_of(names, 12)
        )));
    }
}

fn old_etcd(scope: &Scope, findings: &mut Findings) {
    for work in scope.upgraded_controllers() {
        let (Some(target), Some(last)) = (work.target, work.version()) else {
            continue;
        };
        let on_the_way = route::versions_on_the_way(scope, work.host.id).cloned();
        let versions = target.facts.version().into_iter().chain(on_the_way);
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
fn swapped_pod_ranges(scope: &Scope, findings: &mut Findings) {
    let nodes = scope.inputs.observed.nodes.value().into_iter().flatten();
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
    for work in scope.changed().filter(|work| work.action.starts_k0s()) {
        let Some(Desired {
            k0s_yaml: Some(k0s_yaml),
            version: Some(version),
            flags,
            ..
        }) = work.target.map(|target| &target.desired)
        else {
            continue;
        };
        let settings = scope.dynamic_settings().unwrap_or(&k0s_yaml.value);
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

pub fn check(scope: &Scope) -> Findings {
    let mut findings = Findings::default();
    old_etcd(scope, &mut findings);
    swapped_pod_ranges(scope, &mut findings);
    removed_apis(scope, &mut findings);
    findings
}
