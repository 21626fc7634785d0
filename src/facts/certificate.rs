//! When a host's certificates expire.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::der::Decode;

use super::HostFacts;

/// Days until the first of the host's certificates expires, by the host's clock.
pub fn days_left(facts: &HostFacts) -> Option<i64> {
    let certificates = facts
        .texts
        .values()
        .flat_map(|text| CertificateDer::pem_slice_iter(text.as_bytes()).flatten());
    let ends = certificates.filter_map(|der| x509_cert::Certificate::from_der(&der).ok());
    let first = ends
        .map(|certificate| {
            certificate
                .tbs_certificate
                .validity
                .not_after
                .to_unix_duration()
        })
        .min()?;
    Some((first.as_secs() as i64 - facts.now).div_euclid(86_400))
}
