//! What stands in the way of a change of keys, and what the operator has to know of one.

use std::collections::BTreeSet;

use super::authority::{self, Position};
use super::diff::{has_own_encryption, of_controllers};
use crate::config::Host;
use crate::facts::authority::{CA, CaPhase, ETCD_CA, FRONT_PROXY_CA};
use crate::facts::certificate::Certificate;
use crate::facts::keys::ControllerKeys;
use crate::facts::{Cause, HostFacts, Known, x509};
use crate::k0s::{config as k0s_config, keyring};
use crate::plan::scope::Scope;
use crate::plan::{Action, Code, Finding, Findings, Inputs, KeyRound, Rotation, Severity};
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

/// The change that the controllers have begun and not ended, if there is one.
pub fn unfinished(inputs: Inputs) -> Option<Finding> {
    let controllers = of_controllers(inputs);
    let (what, command) = match authority::under_way(&controllers) {
        Some(rotation) if rotation.keeps_keys() => {
            ("the CAs are being extended", "rotate ca --keep-key")
        }
        Some(rotation)
            if authority::reached(&controllers, rotation) < Position::In(CaPhase::DropOld) =>
        {
            (
                "the CAs are being replaced, and the old ones are still trusted",
                "rotate ca",
            )
        }
        Some(_) => ("the CAs are being replaced", "rotate ca"),
        None => {
            let mut keyrings = controllers.iter().filter_map(|own| own.keyring.as_ref());
            keyrings.find(|own| !own.is_settled() && !has_own_encryption(inputs))?;
            (
                "the Secrets' encryption is being changed, and the old way is still accepted",
                "apply",
            )
        }
    };
    let finding = Code::RotationUnfinished.about_cluster(what);
    Some(finding.with_fix(format!("`muster {command}` finishes that")))
}

fn unreadable_files(scope: &Scope, findings: &mut Findings) {
    let inputs = scope.inputs;
    for (id, facts) in inputs.observed.joined_controllers() {
        if let (Some(name), false) = (facts.keys().damaged, inputs.cluster[id].reset) {
            let problem = format!("{} is not as muster wrote it", facts.paths.pki(name));
            findings.add(Code::KeyFileUnreadable.about(&inputs.cluster[id], problem));
        }
    }
    let is_lost = |own: &ControllerKeys| own.keyring.is_none() && own.damaged.is_none();
    let controllers = of_controllers(inputs);
    if !controllers.is_empty() && controllers.into_iter().all(is_lost) {
        let problem = format!(
            "no controller has pki/{}, with which the Secrets are encrypted",
            keyring::FILE
        );
        findings.add(Code::KeyFileUnreadable.about_cluster(problem));
    }
    if let Some(archive) = &inputs.observed.local.archive
        && let Some(name) = archive
            .keys
            .damaged
            .or(is_lost(&archive.keys).then_some(keyring::FILE))
    {
        let problem = format!("the backup's pki/{name} is missing, or is not as muster wrote it");
        findings.add(Code::KeyFileUnreadable.about_cluster(problem));
    }
}

/// The settings that muster has to add to a k0s.yaml, which it cannot to one that is uploaded.
fn uploaded_settings(scope: &Scope, findings: &mut Findings) {
    let (cluster, options) = (scope.inputs.cluster, scope.inputs.options());
    let controllers = of_controllers(scope.inputs);
    let encrypts = options.encrypt_secrets || controllers.iter().any(|own| own.encrypts_secrets());
    let rotates =
        scope.diff.request.rotation.is_some() || authority::under_way(&controllers).is_some();
    let asked = [
        (
            encrypts && !has_own_encryption(scope.inputs),
            "the encryption of Secrets",
        ),
        (options.audit_log, "`auditLog`"),
        (rotates, "a rotation"),
    ];
    for host in cluster
        .controllers()
        .filter(|host| host.uploads(host.flags.config_path()))
    {
        for (_, what) in asked.iter().filter(|(is_asked, _)| *is_asked) {
            let finding = Code::Mistake.about(
                host,
                format!("{what} adds to its k0s.yaml, which `files` brings"),
            );
            findings.add(finding.with_fix("Move those settings to `spec.k0s.config`"));
        }
    }
}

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
                .is_some_and(|name| [CA, ETCD_CA, "sa.pub"].contains(&name))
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

fn rotation_of_cas(scope: &Scope, asked: Rotation, findings: &mut Findings) {
    let inputs = scope.inputs;
    let controllers = of_controllers(inputs);
    let is_past_pause = |own: &&ControllerKeys| own.record.phase() > Some(CaPhase::SignTokens);
    let is_another = authority::under_way(&controllers)
        .is_some_and(|rotation| rotation.keeps_keys() != (asked == Rotation::CaDates));
    if is_another
        || (asked == Rotation::Cas { pauses: true } && controllers.iter().any(is_past_pause))
    {
        findings.extend(unfinished(inputs).map(|finding| finding.with_severity(Severity::Refused)));
    }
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

fn rotation(scope: &Scope, asked: Rotation, findings: &mut Findings) {
    let inputs = scope.inputs;
    let refusal =
        |problem: &str, fix: &str| Code::CannotRotate.about_cluster(problem).with_fix(fix);
    match asked {
        _ if of_controllers(inputs).is_empty() && !scope.diff.findings.lacks_host() => {
            findings.add(Code::NoCluster.about_cluster("no controller has a cluster"))
        }
        Rotation::SecretsKey if has_own_encryption(inputs) => findings.add(refusal(
            "the API servers have an encryption configuration of your own",
            "Edit that file, and apply",
        )),
        Rotation::SecretsKey if !inputs.options().encrypt_secrets => findings.add(refusal(
            "the file does not have the Secrets encrypted",
            "Set `spec.options.encryptSecrets: true`, and apply",
        )),
        Rotation::SecretsKey => {}
        Rotation::Cas { .. } | Rotation::CaDates => rotation_of_cas(scope, asked, findings),
    }
}

/// A join token names one CA, and a new controller is sent the keys of whichever it asks.
fn joins_between_phases(scope: &Scope, findings: &mut Findings) {
    let controllers = of_controllers(scope.inputs);
    let phases: BTreeSet<_> = controllers.iter().map(|own| own.record.phase()).collect();
    if phases.len() > 1 && scope.with_action(Action::Install).next().is_some() {
        let fix = "Leave the new hosts out of the file until `muster rotate ca` has finished. If a controller \
                   is broken, first remove it with `reset: true`";
        let refusal = |finding: Finding| finding.with_severity(Severity::Refused).with_fix(fix);
        findings.extend(unfinished(scope.inputs).map(refusal));
    }
}

/// A backup from the middle of a rotation has the new CA, and so passes for this cluster's.
fn revoked_ca_in_backup(scope: &Scope) -> Option<Finding> {
    let observed = scope.inputs.observed;
    let record = &observed.local.archive.as_ref()?.keys.record;
    let old = x509::public_keys(record.rotation.as_ref()?.old.get(CA)?);
    let mut records = observed.reached().map(|(_, facts)| &facts.keys().record);
    let is_revived =
        record.phase()?.trusts_both() && records.any(|own| !own.retired.is_disjoint(&old));
    let finding =
        Code::BackupMismatch.about_cluster("the backup trusts a CA that has been replaced since");
    is_revived.then(|| {
        finding.with_fix(
            "Take a later backup, or make a new cluster with `muster rebuild --restore-from`",
        )
    })
}

fn old_backups(scope: &Scope) -> Option<Finding> {
    let what = scope.diff.keys.rounds().find_map(|round| match round {
        KeyRound::RewriteSecrets if scope.inputs.options().encrypt_secrets => {
            Some("the Secrets as they are stored now, and any key that reads them")
        }
        KeyRound::DropOldCas | KeyRound::TrustBothCas => {
            Some("the old keys, and restore only into a new cluster")
        }
        _ => None,
    })?;
    Some(Code::OldKeysInBackups.about_cluster(format!("older backups hold {what}")))
}

fn missing_age(scope: &Scope, findings: &mut Findings) {
    let options = scope.inputs.options();
    let copies = options
        .backups
        .as_ref()
        .is_some_and(|schedule| schedule.copy.is_some());
    if !copies || options.backup_recipients.is_empty() {
        return;
    }
    for work in scope.hosts_where(|work| work.host.role.is_controller() && !work.host.reset) {
        if work.facts.is_some_and(|facts| !facts.has_age) {
            findings.add(Code::AgeMissing.about(
                work.host,
                "it lacks the program age, so it copies no backup",
            ));
        }
    }
}

pub fn check(scope: &Scope) -> Findings {
    let mut findings = Findings::default();
    unreadable_files(scope, &mut findings);
    uploaded_settings(scope, &mut findings);
    joins_between_phases(scope, &mut findings);
    missing_age(scope, &mut findings);
    findings.extend(old_backups(scope));
    findings.extend(revoked_ca_in_backup(scope));
    if let Some(asked) = scope.diff.request.rotation {
        rotation(scope, asked, &mut findings);
    } else if scope.inputs.options().encrypt_secrets && has_own_encryption(scope.inputs) {
        findings.add(
            Code::OwnEncryption
                .about_cluster("the API servers keep their own encryption configuration"),
        );
    }
    findings
}
