//! What stands in the way of a change of keys, and what the operator has to know of one.

use std::collections::BTreeSet;

use super::authority::{self, Position};
use super::ca_obstacles;
use super::diff::{has_own_encryption, of_controllers};
use crate::facts::authority::{CA, CaPhase};
use crate::facts::keys::ControllerKeys;
use crate::facts::x509;
use crate::k0s::keyring;
use crate::plan::scope::Scope;
use crate::plan::{Action, Code, Finding, Findings, Inputs, KeyRound, Rotation, Severity};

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

/// The rotation that is under way, if the one that is asked for cannot go on with it.
fn other_rotation(inputs: Inputs, asked: Rotation) -> Option<Finding> {
    let controllers = of_controllers(inputs);
    let is_past_pause = |own: &&ControllerKeys| own.record.phase() > Some(CaPhase::SignTokens);
    let is_another = authority::under_way(&controllers)
        .is_some_and(|rotation| rotation.keeps_keys() != (asked == Rotation::CaDates));
    let cannot_pause =
        asked == Rotation::Cas { pauses: true } && controllers.iter().any(is_past_pause);
    let finding = unfinished(inputs)?.with_severity(Severity::Refused);
    (is_another || cannot_pause).then_some(finding)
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
        Rotation::Cas { .. } | Rotation::CaDates => {
            findings.extend(other_rotation(inputs, asked));
            ca_obstacles::check(scope, findings);
        }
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
