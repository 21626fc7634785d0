//! The names and keys in a certificate.

use std::collections::BTreeSet;
use std::net::IpAddr;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::TbsCertificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::name::Name;

use crate::digest::Digest;

/// The name under which the host shows the kubelet's client certificate.
pub const KUBELET: &str = "kubelet-certificate";
/// k0s makes a certificate again at every start, if its issuer has one of these names.
const K0S_ISSUERS: [&str; 3] = ["kubernetes-ca", "kubernetes-front-proxy-ca", "etcd-ca"];

pub fn decode(pem: &str) -> impl Iterator<Item = TbsCertificate> {
    let ders = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten();
    ders.filter_map(|der| Some(x509_cert::Certificate::from_der(&der).ok()?.tbs_certificate))
}

/// What stands for each certificate of a bundle, however it is spelt.
pub fn fingerprints(pem: &str) -> BTreeSet<Digest> {
    let ders = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten();
    ders.map(Digest::of).collect()
}

/// What stands for the key of each certificate of a bundle, or for a text that has none.
pub fn public_keys(pem: &str) -> BTreeSet<Digest> {
    let keys = decode(pem).map(|fields| {
        Digest::of(
            fields
                .subject_public_key_info
                .subject_public_key
                .raw_bytes(),
        )
    });
    let mut keys = BTreeSet::from_iter(keys);
    if keys.is_empty() {
        keys.insert(Digest::of(pem.trim_ascii()));
    }
    keys
}

fn common_name(name: &Name) -> Option<String> {
    let text = name.to_string();
    let found = text.split(',').find_map(|part| part.strip_prefix("CN="));
    found.map(str::to_owned)
}

/// The common name of the first certificate's subject.
pub fn subject(pem: &str) -> Option<String> {
    common_name(&decode(pem).next()?.subject)
}

pub fn is_from_k0s(fields: &TbsCertificate) -> bool {
    common_name(&fields.issuer).is_some_and(|name| K0S_ISSUERS.contains(&name.as_str()))
}

/// Whether it is a root CA under which k0s issues its certificates again at every start.
pub fn is_root_of_k0s(pem: &str) -> bool {
    let first = decode(pem).next();
    first.is_some_and(|fields| is_from_k0s(&fields) && fields.issuer == fields.subject)
}

/// Whether k0s has made the certificate, and left `address` out.
pub fn lacks_address(pem: &str, address: IpAddr) -> bool {
    let wanted = GeneralName::from(address);
    decode(pem).next().is_some_and(|fields| {
        let names = fields.get::<SubjectAltName>().ok().flatten();
        is_from_k0s(&fields) && names.is_some_and(|(_, names)| !names.0.contains(&wanted))
    })
}
