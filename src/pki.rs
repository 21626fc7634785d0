//! Makes keys and certificates. A certificate is always a copy of one that exists, with a field or two
//! changed, so that its names and uses stay as k0s has made them. No key is written to this machine.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use rsa::pkcs8::{DecodePublicKey, EncodePrivateKey};
use rsa::traits::PublicKeyParts;
use rustls::SignatureScheme;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer};
use rustls::sign::SigningKey;
use x509_cert::der::asn1::{BitString, OctetString};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc5912;
use x509_cert::der::pem::{self, LineEnding};
use x509_cert::der::{Any, Decode, Encode, EncodePem};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::{AuthorityKeyIdentifier, SubjectKeyIdentifier};
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};
use x509_cert::time::{Time, Validity};
use x509_cert::{Certificate, TbsCertificate};

use crate::facts::x509;

/// A certificate is valid from this long ago, for the clocks that are behind.
const BACKDATING: Duration = Duration::from_secs(3600);

/// Why a key or a certificate could not be made.
#[derive(Debug, thiserror::Error)]
pub enum PkiError {
    #[error("{0} is not in PEM")]
    NotPem(&'static str),
    #[error("this machine gives no random numbers")]
    NoRandom,
    #[error("the key is of a kind that cannot sign here")]
    UnknownKey,
    #[error("the key is not the certificate's")]
    WrongKey,
    #[error(transparent)]
    Encoding(#[from] x509_cert::der::Error),
    #[error(transparent)]
    Signing(#[from] rustls::Error),
}

fn random<const N: usize>() -> Result<[u8; N], PkiError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).or(Err(PkiError::NoRandom))?;
    Ok(bytes)
}

/// 256 random bits, in Base64.
pub fn secret() -> Result<String, PkiError> {
    Ok(BASE64_STANDARD.encode(random::<32>()?))
}

/// A private key.
pub struct Key {
    pub pem: String,
    signer: std::sync::Arc<dyn SigningKey>,
}

impl Key {
    pub fn parse(pem: &str) -> Result<Self, PkiError> {
        let der =
            PrivateKeyDer::from_pem_slice(pem.as_bytes()).or(Err(PkiError::NotPem("the key")))?;
        Ok(Self {
            pem: pem.to_owned(),
            signer: crate::host::crypto().key_provider.load_private_key(der)?,
        })
    }

    fn from_pkcs8(der: &[u8]) -> Result<Self, PkiError> {
        let text = pem::encode_string("PRIVATE KEY", LineEnding::LF, der);
        Self::parse(&text.map_err(x509_cert::der::Error::from)?)
    }

    /// A new one on the curve P-256.
    pub fn new() -> Result<Self, PkiError> {
        let made =
            EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &SystemRandom::new());
        Self::from_pkcs8(made.or(Err(PkiError::NoRandom))?.as_ref())
    }

    /// A new one for the clients of a public key: RSA of the same size, or else P-256.
    fn like(public_key: &[u8]) -> Result<Self, PkiError> {
        let Ok(old) = rsa::PublicKey::from_public_key_der(public_key) else {
            return Self::new();
        };
        let made = rsa::PrivateKey::new(&mut getrandom::SysRng, old.size() * 8);
        let der = made.or(Err(PkiError::NoRandom))?.to_pkcs8_der();
        Self::from_pkcs8(der.or(Err(PkiError::UnknownKey))?.as_bytes())
    }

    /// A new one in the place of a public key in PEM.
    pub fn replacing(public_key: &str) -> Result<Self, PkiError> {
        let der = SubjectPublicKeyInfoDer::from_pem_slice(public_key.as_bytes());
        Self::like(&der.or(Err(PkiError::NotPem("the public key")))?)
    }

    pub fn public(&self) -> Result<SubjectPublicKeyInfoOwned, PkiError> {
        let der = self.signer.public_key().ok_or(PkiError::UnknownKey)?;
        Ok(SubjectPublicKeyInfoOwned::from_der(&der)?)
    }

    pub fn public_pem(&self) -> Result<String, PkiError> {
        Ok(self.public()?.to_pem(LineEnding::LF)?)
    }

    fn scheme(
        &self,
    ) -> Result<(Box<dyn rustls::sign::Signer>, AlgorithmIdentifierOwned), PkiError> {
        let schemes = [
            (
                SignatureScheme::RSA_PKCS1_SHA256,
                rfc5912::SHA_256_WITH_RSA_ENCRYPTION,
                Some(Any::null()),
            ),
            (
                SignatureScheme::ECDSA_NISTP256_SHA256,
                rfc5912::ECDSA_WITH_SHA_256,
                None,
            ),
            (
                SignatureScheme::ECDSA_NISTP384_SHA384,
                rfc5912::ECDSA_WITH_SHA_384,
                None,
            ),
        ];
        let fitting = schemes.into_iter().find_map(|(scheme, oid, parameters)| {
            let signer = self.signer.choose_scheme(&[scheme])?;
            Some((signer, AlgorithmIdentifierOwned { oid, parameters }))
        });
        fitting.ok_or(PkiError::UnknownKey)
    }

    /// The signature of `content`, and its algorithm.
    pub fn sign(
        &self,
        content: &impl Encode,
    ) -> Result<(AlgorithmIdentifierOwned, BitString), PkiError> {
        let (signer, algorithm) = self.scheme()?;
        Ok((
            algorithm,
            BitString::from_bytes(&signer.sign(&content.to_der()?)?)?,
        ))
    }

    /// Signs a certificate under a new serial number, and returns it in PEM.
    fn issue(&self, mut fields: TbsCertificate) -> Result<String, PkiError> {
        fields.serial_number = SerialNumber::new(&random::<16>()?)?;
        fields.signature = self.scheme()?.1;
        let (signature_algorithm, signature) = self.sign(&fields)?;
        let certificate = Certificate {
            tbs_certificate: fields,
            signature_algorithm,
            signature,
        };
        Ok(certificate.to_pem(LineEnding::LF)?)
    }
}

fn fields(pem: &str) -> Result<TbsCertificate, PkiError> {
    let first = x509::decode(pem).next();
    first.ok_or(PkiError::NotPem("the certificate"))
}

fn set_extension<T: AssociatedOid + Encode>(
    fields: &mut TbsCertificate,
    value: Option<T>,
) -> Result<(), PkiError> {
    let extensions = fields.extensions.get_or_insert_default();
    extensions.retain(|extension| extension.extn_id != T::OID);
    if let Some(value) = value {
        extensions.push(Extension {
            extn_id: T::OID,
            critical: false,
            extn_value: OctetString::new(value.to_der()?)?,
        });
    }
    Ok(())
}

/// The time of a new certificate. `now` is in seconds since 1970.
pub fn validity(now: i64, lifetime: Duration) -> Result<Validity, PkiError> {
    let now = std::time::UNIX_EPOCH + Duration::from_secs(now.unsigned_abs());
    Ok(Validity {
        not_before: Time::try_from((now - BACKDATING).max(std::time::UNIX_EPOCH))?,
        not_after: Time::try_from(now + lifetime)?,
    })
}

/// A CA under the name of `ca`, and its key. k0s issues its certificates again only under that name.
pub fn replace(ca: &str, validity: Validity) -> Result<(String, Key), PkiError> {
    let mut fields = fields(ca)?;
    let key = Key::like(&fields.subject_public_key_info.to_der()?)?;
    fields.subject_public_key_info = key.public()?;
    fields.validity = validity;
    // Two CAs of one name are told apart by this.
    let identifier = SubjectKeyIdentifier(OctetString::new(random::<20>()?)?);
    set_extension(&mut fields, Some(identifier))?;
    set_extension::<AuthorityKeyIdentifier>(&mut fields, None)?;
    Ok((key.issue(fields)?, key))
}

/// The same CA with other dates. All that it has signed stays valid.
pub fn extend(ca: &str, key: &Key, validity: Validity) -> Result<String, PkiError> {
    let fields = fields(ca)?;
    if fields.subject_public_key_info != key.public()? {
        return Err(PkiError::WrongKey);
    }
    key.issue(TbsCertificate { validity, ..fields })
}

/// A certificate of the old CA, as `ca` would have issued it.
pub fn reissue(certificate: &str, ca: &str, key: &Key) -> Result<String, PkiError> {
    let (mut own, issuer) = (fields(certificate)?, fields(ca)?);
    let identifier = issuer.get::<SubjectKeyIdentifier>()?;
    let authority = identifier.map(|(_, identifier)| AuthorityKeyIdentifier {
        key_identifier: Some(identifier.0),
        ..AuthorityKeyIdentifier::default()
    });
    set_extension(&mut own, authority)?;
    key.issue(own)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Runs a script in a directory that has these files, and returns what it prints.
    fn shell(directory: &tempfile::TempDir, files: &[(&str, &str)], script: &str) -> String {
        for (name, text) in files {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        let mut command = Command::new("sh");
        let output = command
            .args(["-ec", script])
            .current_dir(directory)
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    #[test]
    fn openssl_accepts_what_is_extended_and_only_what_is_reissued_under_a_new_ca() {
        for kind in [
            "rsa:2048",
            "ec -pkeyopt ec_paramgen_curve:P-256",
            "ec -pkeyopt ec_paramgen_curve:P-384",
        ] {
            let directory = tempfile::tempdir().unwrap();
            let read = |name: &str| std::fs::read_to_string(directory.path().join(name)).unwrap();
            let request = format!("openssl req -x509 -nodes -days 2 -newkey {kind}");
            shell(
                &directory,
                &[],
                &format!(
                    "{request} -subj /CN=kubernetes-ca -keyout ca.key -out ca.crt
                {request} -subj /CN=ann -CA ca.crt -CAkey ca.key -keyout ann.key -out ann.crt"
                ),
            );
            let year = validity(
                crate::observe::unix_time(),
                Duration::from_secs(365 * 86_400),
            )
            .unwrap();
            let extended =
                extend(&read("ca.crt"), &Key::parse(&read("ca.key")).unwrap(), year).unwrap();
            let (new, key) = replace(&read("ca.crt"), year).unwrap();
            let reissued = reissue(&read("ann.crt"), &new, &key).unwrap();
            assert!(matches!(
                extend(&read("ca.crt"), &key, year),
                Err(PkiError::WrongKey)
            ));
            assert_eq!(
                x509::public_keys(&extended),
                x509::public_keys(&read("ca.crt"))
            );
            assert!(x509::is_root_of_k0s(&new), "{new}");

            let files = [
                ("extended", &*extended),
                ("new", &new),
                ("reissued", &reissued),
                ("new.key", &key.pem),
            ];
            let script = "cat ca.crt new >both
                for ca in extended new both; do for own in ann.crt reissued; do
                  openssl verify -check_ss_sig -CAfile $ca $own >/dev/null 2>&1 && echo $ca $own
                done; done
                openssl x509 -in extended -noout -checkend 30000000; openssl pkey -in new.key -noout -text | head -1";
            let bits = if kind.starts_with("rsa") {
                "2048 bit, 2 primes"
            } else {
                "256 bit"
            };
            assert_eq!(
                shell(&directory, &files, script),
                format!(
                    "extended ann.crt\nnew reissued\nboth ann.crt\nboth reissued\nCertificate will not expire\nPrivate-Key: ({bits})\n"
                )
            );
        }
    }
}
