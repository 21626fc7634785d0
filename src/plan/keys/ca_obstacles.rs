//! What would make a rotation of the CAs fail, or do harm.

use std::collections::BTreeSet;

use super::authority;
use super::diff::of_controllers;
use crate::config::Host;
use crate::facts::authority::{CA, ETCD_CA, FRONT_PROXY_CA, TOKEN_PUBLIC_KEY};
use crate::facts::certificate::Certificate;
use crate::facts::{Cause, HostFacts, Known, x509};
use crate::k0s::config as k0s_config;
use crate::plan::scope::Scope;
use crate::plan::{Code, Finding, Findings, KeyRound};
use crate::render::arguments::{API_SERVER, TRUSTING};
use crate::text::some_of;

/// From this version on a kubelet takes its clients' CAs from its kubeconfig, which may have two.
const KUBELET_TAKES_BUNDLE: (u32, u32) = (1, 33);

const RECENT_SECONDS: i64 = 86_400;

/// The arguments with which the user would have put other files in the place of those that rotate.
const OWN_FILES: [(&str, &str); 7] = [
    (API_SERVER, "service-account-key-file"),
    (API_SERVER, "service-account-signing-key-file"),
    (API_SERVER, "tls-cert-file"),
    (CONTROLLER_MANAGER, "cluster-signing-cert-file"),
    (CONTROLLER_MANAGER, "cluster-signing-key-file"),
    (CONTROLLER_MANAGER, "root-ca-file"),
    (CONTROLLER_MANAGER, "service-account-private-key-file"),
];
const CONTROLLER_MANAGER: &str = "/spec/controllerManager";

/// Why a host's part in a rotation of the CAs would fail, if it would.
fn obstacle_on(scope: &Scope, host: &Host, facts: &HostFacts) -> Option<String> {
    if facts
        .version()
        .is_some_and(|version| version.line() < KUBELET_TAKES_BUNDLE)
    {
        return Some(
            "its k0s is older than v1.33, and its kubelets would keep the old CA".to_owned(),
        );
    }
    let pki = facts.paths.pki("");
    let is_of_trust = |path: &str| {
        path == host.token_path()
            || path
                .strip_prefix(&pki)
                .is_some_and(|name| [CA, ETCD_CA, TOKEN_PUBLIC_KEY].contains(&name))
    };
    if let Some(file) = host.files.iter().find(|file| is_of_trust(&file.path)) {
        return Some(format!("`files` would give it the old {} again", file.path));
    }
    if !host.role.is_controller() {
        return None;
    }
    let is_own = |name: &&str| {
        facts
            .pki(name)
            .is_some_and(|pem| !x509::is_root_of_k0s(pem))
    };
    if let Some(name) = [CA, ETCD_CA, FRONT_PROXY_CA].into_iter().find(is_own) {
        return Some(format!(
            "its pki/{name} is a CA of your own, which muster does not replace"
        ));
    }
    let config = host.config_over(scope.inputs.cluster.config());
    let stored = scope
        .inputs
        .observed
        .cluster_config
        .value()
        .unwrap_or_default();
    let trusting = TRUSTING.map(|(program, name, _)| (program, name));
    let (_, name) = trusting
        .into_iter()
        .chain(OWN_FILES)
        .find(|(program, name)| {
            let mut flags = host.flags.pairs("kube-controller-manager-extra-args");
            [&config, stored]
                .iter()
                .any(|config| k0s_config::argument(config, program, name).is_some())
                || flags.any(|(flag, _)| flag.trim_start_matches('-') == *name)
        })?;
    Some(format!("its argument {name} names a file of your own"))
}

/// A Node that is Ready has pods, which a rotation without it would cut off from the API.
fn nodes_left_out(scope: &Scope) -> Option<Finding> {
    let taken = scope.hosts_where(|work| work.diff.target.is_some());
    let taken: BTreeSet<_> = taken.filter_map(|work| work.node).collect();
    let nodes = scope.inputs.observed.nodes.value()?.iter();
    let left_out = nodes.filter(|(name, node)| node.is_ready() && !taken.contains(name));
    let names = Vec::from_iter(left_out.map(|(name, _)| name));
    let problem = format!(
        "the run does not work on {}, which would lose the API while in service",
        some_of(&names, 6)
    );
    let fix =
        "Have the file list each node, with no `maintenance`; one that is switched off may stay so";
    (!names.is_empty()).then(|| Code::CannotRotate.about_cluster(problem).with_fix(fix))
}

/// A run can fail after its last round, and the same command would then revoke the new kubeconfigs.
fn second_replacement(scope: &Scope) -> Option<Finding> {
    let (_, facts) = scope.inputs.observed.joined_controllers().next()?;
    let is_new = |ca: &Certificate| facts.now - ca.from < RECENT_SECONDS;
    let is_repeated = scope.diff.keys.now == Some(KeyRound::TrustBothCas)
        && authority::under_way(&of_controllers(scope.inputs)).is_none()
        && !facts.keys().record.retired.is_empty()
        && Certificate::all_in(CA, facts.pki(CA)?).iter().any(is_new);
    let problem = "the last rotation is complete, and the CAs are less than a day old";
    is_repeated.then(|| Code::ReplaceNewCa.about_cluster(problem))
}

/// The pods that a drain passes over would be deleted with no regard for their budgets.
fn partial_drains(scope: &Scope) -> Option<Finding> {
    let mut rounds = scope.diff.keys.rounds();
    let is_partial = scope.inputs.options().drain.pod_selector.is_some()
        && rounds.any(|round| round == KeyRound::RestartPods);
    let finding = Code::CannotRotate
        .about_cluster("every pod has to restart, and `drain.podSelector` leaves some out");
    is_partial.then(|| finding.with_fix("Take that key out for this run"))
}

pub fn check(scope: &Scope, findings: &mut Findings) {
    let inputs = scope.inputs;
    if let Known::Unknown(Cause::Failed(cause)) = &inputs.observed.local.new_cas {
        findings.add(Code::CannotRotate.about_cluster(format!("no new CA could be made: {cause}")));
    }
    for work in scope.hosts_where(|work| work.diff.target.is_some()) {
        let obstacle = work
            .facts
            .and_then(|facts| obstacle_on(scope, work.host, facts));
        findings.extend(obstacle.map(|why| Code::CannotRotate.about(work.host, why)));
    }
    if let Some(cause) = inputs.observed.nodes.cause()
        && inputs.observed.control_plane.has_ready_api()
    {
        findings
            .add(Code::CannotRotate.about_cluster(format!("the Nodes cannot be listed: {cause}")));
    }
    findings.extend(nodes_left_out(scope));
    findings.extend(partial_drains(scope));
    findings.extend(second_replacement(scope));
}
