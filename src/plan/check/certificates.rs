//! Warns of certificates that are about to expire, and says what renews each.

use std::collections::BTreeMap;

use crate::config::Host;
use crate::facts::certificate::{self, CertificateKind};
use crate::plan::maintenance::diff::restart_command;
use crate::plan::scope::Scope;
use crate::plan::{Code, Finding, Findings, Rotation};
use crate::text::count;

pub fn warning(host: &Host, kind: CertificateKind, days: i64) -> Finding {
    let when = match days {
        ..0 => "has expired".to_owned(),
        0 => "expires within a day".to_owned(),
        _ => format!("expires in {}", count(days as usize, "day")),
    };
    let restart = format!("{} renews it", restart_command(host));
    let (what, fix) = match kind {
        CertificateKind::Authority => (
            "a CA certificate",
            "`muster rotate ca --keep-key` extends it".to_owned(),
        ),
        CertificateKind::Component => (
            "a certificate of k0s's",
            format!("{restart} for as long as `certificatesExpireAfter` says"),
        ),
        CertificateKind::Foreign => (
            "a certificate from your own CA",
            "k0s does not renew it; replace it in k0s's pki directory, and restart".to_owned(),
        ),
        CertificateKind::Kubelet if days < 0 => (
            "the kubelet's certificate",
            "`muster apply` replaces it".to_owned(),
        ),
        CertificateKind::Kubelet => ("the kubelet's certificate", restart),
    };
    Code::CertificateExpiring
        .about(host, format!("{what} {when}"))
        .with_fix(fix)
}

pub fn check(scope: &Scope) -> Findings {
    let mut findings = Findings::default();
    for work in scope.hosts.iter().filter(|work| !work.host.reset) {
        let Some(facts) = work.facts else {
            continue;
        };
        let mut soonest: BTreeMap<CertificateKind, i64> = BTreeMap::new();
        for due in certificate::all(facts).filter(|certificate| facts.now > certificate.due()) {
            let days = due.days_left(facts.now);
            let entry = soonest.entry(due.kind).or_insert(days);
            *entry = days.min(*entry);
        }
        for (kind, days) in soonest {
            let is_renewed = match kind {
                CertificateKind::Component | CertificateKind::Kubelet => work.action.restarts(),
                CertificateKind::Authority => scope
                    .diff
                    .request
                    .rotation
                    .is_some_and(|asked| asked != Rotation::SecretsKey),
                CertificateKind::Foreign => false,
            };
            if !is_renewed {
                findings.add(warning(work.host, kind, days));
            }
        }
    }
    findings
}
