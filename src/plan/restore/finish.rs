//! What is left once the restored controllers serve. A record on the first says that it is owed, so
//! any later apply does it.

use std::collections::BTreeSet;

use crate::k0s::config::{self as k0s_config, API_ADDRESS};
use crate::k8s::resources::NodeName;
use crate::plan::policy::restored_member::restored_at;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Action, ClusterStep, Phase, PhaseName, RestoreEnd};

/// The addresses that k0s may give kube-proxy for one controller.
fn servers(work: &HostWork) -> Vec<String> {
    let Some(facts) = work.facts else {
        return Vec::new();
    };
    let config = work
        .target
        .and_then(|target| target.desired.config())
        .or(facts.k0s_config())
        .unwrap_or_default();
    let external = k0s_config::external_url(config);
    let named = [
        Some("localhost"),
        k0s_config::text(config, API_ADDRESS),
        external.as_deref().and_then(k0s_config::host_of),
    ];
    let own = facts.addresses.iter().map(|address| address.ip.to_string());
    own.chain(named.into_iter().flatten().map(str::to_owned))
        .collect()
}

fn runs_kube_proxy(scope: &Scope, founder: &HostWork) -> bool {
    let stored = scope.inputs.observed.cluster_config.value();
    let config = stored.or(founder.facts.and_then(|facts| facts.k0s_config()));
    !founder.host.flags.disables("kube-proxy")
        && config.unwrap_or_default()["spec"]["network"]["kubeProxy"]["disabled"] != true
}

pub fn phase(scope: &Scope) -> Option<Phase> {
    let observed = scope.inputs.observed;
    let founder = match scope.restores() {
        true => scope.diff.bootstrap,
        false => observed.unfinished_restore(),
    };
    let founder = scope.host(founder?).filter(|work| !work.is_skipped())?;
    let controllers = Vec::from_iter(scope.hosts_where(|work| {
        work.host.role.is_controller() && (work.is_joined() || work.action == Action::Install)
    }));
    let names = controllers.iter().flat_map(|work| {
        let hostname = work.facts.map(|facts| NodeName::new(&facts.hostname));
        hostname.into_iter().chain(work.node.cloned())
    });
    let running =
        scope.hosts_where(|work| !work.host.reset && !work.host.maintenance && work.is_joined());
    let running = running.filter(|work| !work.down || work.action.starts_k0s());
    let health = observed.control_plane.health.get(&founder.host.id);
    let has_data = founder
        .facts
        .is_some_and(|facts| facts.database().is_some());
    let end = RestoreEnd {
        founder: founder.host.id,
        controllers: names.map(|name| name.to_string()).collect(),
        servers: runs_kube_proxy(scope, founder)
            .then(|| BTreeSet::from_iter(controllers.iter().flat_map(|work| servers(work)))),
        nodes: running.filter_map(|work| work.node.cloned()).collect(),
        has_blind_watches: has_data
            && health.is_some_and(|health| restored_at(health.revision).is_none()),
        timeout: scope.inputs.options().health_timeout,
    };
    Phase::on_cluster(
        PhaseName::FinishRestore,
        vec![ClusterStep::FinishRestore(Box::new(end))],
    )
}
