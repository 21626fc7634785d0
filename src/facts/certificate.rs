//! When a host's certificates expire, and who renews them.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::der::Decode;
use x509_cert::time::Time;

use super::HostFacts;

/// The name under which the host shows the kubelet's client certificate.
const KUBELET: &str = "kubelet-certificate";
/// k0s makes a certificate again at every start, if its issuer has one of these names.
const K0S_ISSUERS: [&str; 3] = ["kubernetes-ca", "kubernetes-front-proxy-ca", "etcd-ca"];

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
        for der in CertificateDer::pem_slice_iter(text.as_bytes()).flatten() {
            let Ok(certificate) = x509_cert::Certificate::from_der(&der) else {
                continue;
            };
            let fields = certificate.tbs_certificate;
            let issuer = fields.issuer.to_string();
            let mut names = issuer
                .split(',')
                .filter_map(|part| part.strip_prefix("CN="));
            let kind = match path {
                KUBELET => CertificateKind::Kubelet,
                _ if path.ends_with("/ca.crt") => CertificateKind::Authority,
                _ if names.any(|name| K0S_ISSUERS.contains(&name)) => CertificateKind::Component,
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
        (self.until - now).div_euclid(86_400)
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
