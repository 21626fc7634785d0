//! When a host's certificates expire, and who renews them.

use serde_json::Value;
use x509_cert::time::Time;

use super::HostFacts;
use super::x509::{KUBELET, decode, is_from_k0s};
use crate::k0s::config as k0s_config;

const DAY: i64 = 86_400;
/// A certificate with less time left is renewed, or warned of.
const NOTICE: i64 = 90 * DAY;
/// That of a component's certificate, unless k0s.yaml says otherwise.
const USUAL_LIFETIME: i64 = 365 * DAY;

/// What a certificate is for, as far as renewing it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CertificateKind {
    Authority,
    /// One of those that k0s issues to its own components.
    Component,
    /// A component's, from a CA that k0s does not take for its own.
    Foreign,
    Kubelet,
}

/// One certificate's time, in seconds since 1970.
#[derive(Clone, Copy, Debug)]
pub struct Certificate {
    pub kind: CertificateKind,
    pub from: i64,
    pub until: i64,
}

fn seconds(time: Time) -> i64 {
    time.to_unix_duration().as_secs() as i64
}

impl Certificate {
    /// Each of those in the text of the file at `path`.
    pub fn all_in(path: &str, text: &str) -> Vec<Self> {
        let mut all = Vec::new();
        for fields in decode(text) {
            let kind = match path {
                KUBELET => CertificateKind::Kubelet,
                _ if path.ends_with("ca.crt") => CertificateKind::Authority,
                _ if is_from_k0s(&fields) => CertificateKind::Component,
                _ => CertificateKind::Foreign,
            };
            all.push(Self {
                kind,
                from: seconds(fields.validity.not_before),
                until: seconds(fields.validity.not_after),
            });
        }
        all
    }

    pub fn days_left(&self, now: i64) -> i64 {
        (self.until - now).div_euclid(DAY)
    }

    /// From when it needs attention. A kubelet renews its own before nine tenths of its time are over.
    pub fn due(&self) -> i64 {
        match self.kind {
            CertificateKind::Kubelet => self.until - NOTICE.min((self.until - self.from) / 10),
            _ => self.until - NOTICE,
        }
    }
}

pub fn all(facts: &HostFacts) -> impl Iterator<Item = Certificate> {
    let texts = facts.texts.iter();
    texts.flat_map(|(path, text)| Certificate::all_in(path, text))
}

/// Days until the first of the host's certificates expires, by the host's clock.
pub fn days_left(facts: &HostFacts) -> Option<i64> {
    all(facts)
        .map(|certificate| certificate.days_left(facts.now))
        .min()
}

/// The kinds of the host's certificates that have expired.
pub fn expired(facts: &HostFacts) -> impl Iterator<Item = CertificateKind> {
    let expired = all(facts).filter(|certificate| certificate.until < facts.now);
    expired.map(|certificate| certificate.kind)
}

/// Whether the API turns the host's kubelet away.
pub fn has_expired_kubelet(facts: &HostFacts) -> bool {
    let own = Certificate::all_in(KUBELET, facts.text(KUBELET).unwrap_or_default());
    facts.kubelet_conf().is_some() && own.iter().any(|certificate| certificate.until < facts.now)
}

/// The time for which k0s issues the certificate at `path`.
fn lifetime(path: &str, config: &Value) -> i64 {
    let section = if path.contains("/etcd/") || path.ends_with("etcd-client.crt") {
        "storage/etcd"
    } else {
        "api"
    };
    let stated = k0s_config::duration(
        config,
        &format!("/spec/{section}/ca/certificatesExpireAfter"),
    );
    stated.map_or(USUAL_LIFETIME, |time| time.as_secs() as i64)
}

/// Whether a restart would renew a certificate that is near its end. `config` is the k0s.yaml that it
/// would start with. A certificate that a start has left as it was does not earn another, and one that
/// is issued for a short time gets half of that.
pub fn is_renewal_due(facts: &HostFacts, config: Option<&Value>) -> bool {
    let Some(process) = &facts.process else {
        return false;
    };
    let config = config.or(facts.k0s_config()).unwrap_or_default();
    facts.texts.iter().any(|(path, text)| {
        Certificate::all_in(path, text).iter().any(|certificate| {
            let due = match certificate.kind {
                CertificateKind::Component => certificate
                    .due()
                    .max(certificate.until - lifetime(path, config) / 2),
                CertificateKind::Kubelet if certificate.until >= facts.now => certificate.due(),
                _ => return false,
            };
            let written = facts
                .files
                .get(path)
                .map_or(certificate.from, |file| file.modified);
            facts.now > due && process.started < due.max(written)
        })
    })
}
