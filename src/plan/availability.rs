//! Whether a cluster with several controllers outlives any one of them. A kubelet calls the one
//! address in its join token for good, and a kubeconfig has one too.

use std::collections::BTreeMap;

use serde_json::Value;

use super::scope::Scope;
use super::{Code, Findings, Inputs, Wave, membership};
use crate::config::{Host, HostId};
use crate::facts::HostFacts;
use crate::k0s::config as k0s_config;
use crate::text::count;

/// The controller whose own address a URL has. A virtual IP is none's, whichever holds it now.
fn controller_at<'a>(inputs: Inputs<'a>, config: &Value, url: &str) -> Option<&'a Host> {
    let (address, observed) = (k0s_config::host_of(url)?, inputs.observed);
    if k0s_config::virtual_ips(config).contains(address) {
        return None;
    }
    inputs.cluster.controllers().find(|host| {
        let mut held = observed
            .facts(host.id)
            .into_iter()
            .flat_map(|facts| &facts.addresses);
        host.is_at(address)
            || held.any(|own| !own.floating && own.ip.to_string() == address)
            || membership::member_of(host, observed).is_some_and(|own| own.address() == address)
    })
}

/// The settings that the controllers run with, or else those that they are going to.
fn config_in_use<'a>(inputs: Inputs<'a>) -> &'a Value {
    match inputs.observed.model_controller() {
        Some(facts) => facts.k0s_config().unwrap_or_default(),
        None => inputs.cluster.config(),
    }
}

/// The one controller through which a worker reaches the API, if it has no other way.
pub fn only_controller_of(inputs: Inputs, worker: &HostFacts) -> Option<HostId> {
    only_controller_under(inputs, config_in_use(inputs), worker)
}

/// The same under these settings, which take a pass over all hosts to find.
fn only_controller_under(inputs: Inputs, config: &Value, worker: &HostFacts) -> Option<HostId> {
    if worker.is_controller() || k0s_config::balances_on_nodes(config) {
        return None;
    }
    Some(controller_at(inputs, config, worker.api_server()?)?.id)
}

/// How many workers reach the API only through each controller.
pub fn dependants(inputs: Inputs) -> BTreeMap<HostId, usize> {
    let config = config_in_use(inputs);
    let mut dependants = BTreeMap::new();
    for (id, facts) in inputs.observed.reached() {
        if !inputs.cluster[id].reset
            && let Some(controller) = only_controller_under(inputs, config, facts)
        {
            *dependants.entry(controller).or_default() += 1;
        }
    }
    dependants
}

/// The controller that `muster kubeconfig` names under these settings, unless it names a balancer.
fn named_by_kubeconfig<'a>(inputs: Inputs<'a>, config: &Value) -> Option<&'a Host> {
    match k0s_config::external_url(config) {
        Some(url) => controller_at(inputs, config, &url),
        None if k0s_config::virtual_ip_for_clients(config).is_some() => None,
        None => inputs.cluster.serving_controllers().next(),
    }
}

fn has_several_controllers(inputs: Inputs) -> bool {
    let staying = inputs.cluster.controllers().filter(|host| !host.reset);
    staying.count() > 1
}

/// "3 workers reach the API only through it".
pub fn reach_only_it(workers: usize) -> String {
    let verb = if workers == 1 { "reaches" } else { "reach" };
    format!(
        "{} {verb} the API only through it",
        count(workers, "worker")
    )
}

pub fn check(scope: &Scope) -> Findings {
    let (inputs, mut findings) = (scope.inputs, Findings::default());
    if !has_several_controllers(inputs) {
        return findings;
    }
    let desired = inputs
        .cluster
        .k0s_config
        .as_ref()
        .unwrap_or(config_in_use(inputs));
    let external = k0s_config::external_url(desired);
    let is_balanced = k0s_config::balances_on_nodes(desired)
        || external.is_some_and(|url| controller_at(inputs, desired, &url).is_none());
    let dependants = dependants(inputs);
    for (id, workers) in &dependants {
        let finding = Code::NotHighlyAvailable.about(&inputs.cluster[*id], reach_only_it(*workers));
        findings.add(if is_balanced {
            finding.with_fix("Applying the file to every host changes that")
        } else {
            finding
        });
    }
    if !is_balanced && dependants.is_empty() && scope.has_wave(Wave::JoinWorkers) {
        let problem = "the workers will reach the API through only one of the controllers";
        findings.add(Code::NotHighlyAvailable.about_cluster(problem));
    }
    if let Some(host) = named_by_kubeconfig(inputs, desired) {
        findings
            .add(Code::KubeconfigNamesOne.about(host, "the kubeconfig names only this controller"));
    }
    findings
}

/// Who loses the API while a controller restarts, though the others serve it.
pub fn outage(scope: &Scope) -> Option<String> {
    let inputs = scope.inputs;
    if !has_several_controllers(inputs) {
        return None;
    }
    let dependants = dependants(inputs);
    let named = named_by_kubeconfig(inputs, config_in_use(inputs)).map(|host| host.id);
    let losses = scope.in_wave(Wave::RollControllers).filter_map(|work| {
        let workers = dependants
            .get(&work.host.id)
            .map(|workers| count(*workers, "worker"));
        let clients = (named == Some(work.host.id)).then(|| "users of the kubeconfig".to_owned());
        let who = Vec::from_iter(workers.into_iter().chain(clients)).join(" and ");
        (!who.is_empty()).then(|| format!("for {who} while {} restarts", work.host.name))
    });
    let losses = Vec::from_iter(losses).join(", and ");
    (!losses.is_empty()).then(|| format!("the Kubernetes API stops {losses}; pods keep running"))
}
