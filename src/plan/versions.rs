//! Which k0s version each host should run, and Kubernetes' rules for getting there.

use super::{Action, Notes, Plan};
use crate::config::{Binary, Cluster};
use crate::k0s::Version;
use crate::observe::Survey;

/// How many minor versions a kubelet may be behind the API servers.
const KUBELET_LAG: u32 = 3;

/// `None` for a local binary that no host has run yet, or where nothing says.
pub(super) fn choose(
    cluster: &Cluster,
    survey: &Survey,
    notes: &mut Notes,
) -> Vec<Option<Version>> {
    let of_local = |binary: &Binary| {
        let Binary::Local(path) = binary else {
            return None;
        };
        survey
            .local
            .versions
            .get(&survey.local.files.get(path)?.digest)
            .cloned()
    };
    let own = |i: usize| {
        let (host, facts) = (&cluster.hosts[i], survey.facts(i));
        match &host.binary {
            Binary::Existing => facts?.disk_version(),
            local @ Binary::Local(_) => of_local(local),
            Binary::Download { .. } => facts
                .filter(|facts| facts.joined() && cluster.version.is_none())?
                .version(),
        }
    };
    let controllers = (0..cluster.hosts.len())
        .filter(|&i| cluster.hosts[i].role.is_controller() && !cluster.hosts[i].reset);
    let shared = cluster
        .version
        .clone()
        .or_else(|| controllers.filter_map(own).min())
        .or_else(|| survey.local.latest.clone());

    let mut versions = Vec::new();
    for (i, host) in cluster.hosts.iter().enumerate() {
        let (own, matters) = (
            own(i),
            survey.selected[i] && !host.reset && survey.facts(i).is_some(),
        );
        match (&host.binary, &own, &cluster.version) {
            _ if !matters => {}
            (Binary::Existing, None, _) => notes.refuse(
                host,
                "`useExistingK0s` is set, and the host has no k0s that runs",
            ),
            (_, Some(own), Some(pinned)) if own != pinned => notes.refuse(
                host,
                format!("its k0s binary is {own}, and the version asked for is {pinned}"),
            ),
            (Binary::Local(path), None, None)
                if survey.facts(i).is_some_and(|facts| facts.joined()) =>
            {
                notes.warn(host, format!("the version of {} is not known until apply runs it; set `spec.k0s.version` to see an upgrade here", path.display()));
            }
            _ => {}
        }
        versions.push(if matches!(host.binary, Binary::Download { .. }) {
            own.or_else(|| shared.clone())
        } else {
            own.or_else(|| cluster.version.clone())
        });
    }
    versions
}

/// Why a host may not go from one version to another in one step.
pub fn forbids(
    from: &Version,
    to: &Version,
    controller: bool,
    allow_downgrade: bool,
) -> Option<String> {
    if to < from && !allow_downgrade {
        let way = format!(
            "To go back, reset the cluster and apply {to} with --restore-from and a backup that was taken on it"
        );
        return Some(format!(
            "k0s cannot be downgraded from {from} to {to}. {way}"
        ));
    }
    (controller && to.major == from.major && to.minor > from.minor + 1).then(|| {
        let steps: Vec<String> = (from.minor + 1..to.minor)
            .map(|minor| format!("v{}.{minor}", from.major))
            .collect();
        format!(
            "{from} to {to} skips a minor version. Upgrade to the newest {} first",
            steps.join(", then ")
        )
    })
}

pub(super) fn check_skew(survey: &Survey, plan: &mut Plan) {
    let before = |i: usize| {
        survey
            .facts(i)
            .filter(|facts| facts.joined())
            .and_then(|facts| facts.version())
    };
    let of_node = |name: &Option<String>| {
        survey
            .node(name.as_deref()?)?
            .status
            .node_info
            .kubelet_version
            .parse::<Version>()
            .ok()
    };
    let staying = plan
        .hosts
        .iter()
        .filter(|host| host.action != Action::Remove);
    let after: Vec<_> = staying
        .filter_map(|host| {
            Some((
                host,
                host.version
                    .clone()
                    .or_else(|| before(host.index))
                    .or_else(|| of_node(&host.node))?,
            ))
        })
        .collect();
    let minors = || {
        after
            .iter()
            .filter(|(host, _)| host.role.is_controller())
            .map(|(_, version)| version.minor)
    };
    let (Some(oldest), Some(newest)) = (minors().min(), minors().max()) else {
        return;
    };
    let running = plan
        .hosts
        .iter()
        .filter(|host| host.role.is_controller())
        .filter_map(|host| before(host.index))
        .map(|version| version.minor)
        .min();
    let controllers_move = after.iter().any(|(host, _)| {
        host.role.is_controller() && matches!(host.action, Action::Upgrade | Action::Install)
    });

    for (host, version) in &after {
        let moves = matches!(host.action, Action::Upgrade | Action::Install);
        let step = before(host.index).filter(|_| moves).and_then(|from| {
            forbids(
                &from,
                version,
                host.role.is_controller(),
                plan.intent.allow_downgrade,
            )
        });
        // Workers wait for all the controllers, so it is their version until then that must be in range.
        let lowest = before(host.index).map_or(version.minor, |from| from.minor.min(version.minor));
        let problem = step.or_else(|| match host.role.is_controller() {
            true if moves && newest > running.unwrap_or(oldest).min(oldest) + 1 => Some("the controllers would be more than one minor version apart".to_owned()),
            false if moves && version.minor > oldest => Some(format!("{version} would be newer than a controller. Upgrade all the controllers first")),
            false if (moves || controllers_move) && lowest + KUBELET_LAG < newest && (controllers_move || version.minor + KUBELET_LAG < newest) => {
                Some(format!("its kubelet would be more than {KUBELET_LAG} minor versions behind the controllers. Upgrade it to their present version first"))
            }
            _ => None,
        });
        problem
            .into_iter()
            .for_each(|problem| plan.notes.refusals.add(Some(&host.name), problem));
    }
}
