//! The signature that a k0s release keeps beside each binary: cosign's, by ECDSA on P-256.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use p256::ecdsa::signature::hazmat::PrehashVerifier;
use p256::ecdsa::{Signature, VerifyingKey};
use p256::pkcs8::DecodePublicKey;

use crate::digest::Digest;

/// Why a download is not shown to be k0s's.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    #[error("its signature or the key to it is missing")]
    Missing,
    #[error("the key to its signature is not an ECDSA P-256 public key in PEM")]
    BadKey,
    #[error("its signature is not one by the key, of the published SHA-256")]
    Mismatch,
}

/// Checks the text of a `.sig` file against that of `cosign.pub`. It takes the file's digest, so a
/// host can download the file itself, and be held to that digest.
pub fn verify(key: &str, signature: &str, digest: &Digest) -> Result<(), SignatureError> {
    if key.is_empty() || signature.is_empty() {
        return Err(SignatureError::Missing);
    }
    let key = VerifyingKey::from_public_key_pem(key.trim()).map_err(|_| SignatureError::BadKey)?;
    let der = BASE64_STANDARD.decode(signature.trim()).unwrap_or_default();
    Signature::from_der(&der)
        .and_then(|signature| key.verify_prehash(&digest.bytes(), &signature))
        .map_err(|_| SignatureError::Mismatch)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A key made for this test, and what cosign 2.5 and 3.0 wrote with it for the text `k0s`.
    const KEY: &str = "-----BEGIN PUBLIC KEY-----
MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEPp9ycI/bC3xXZx+VCcfkoRZjmmjh
wHwuzmf457rSvLPAj+qZ/SgotSvxw6WIdL6XVOooOOhey9ch+ypVCoBfDw==
-----END PUBLIC KEY-----
";
    const SIGNATURES: [&str; 2] = [
        "MEUCIQCxClrYuNAICwUZU7Q844G5FSSQQGPI8MMkB2m5jnAiUwIgH5f4yy+Nq0owJCgKTTzxqzY9zuAt17HUmmo2VcbZ24o=\n",
        "MEUCIDE16YgLu9CHojAc+LrUz+q5GGqgutCYPSRQ3toPE2OrAiEAgVAeRoAp0zThWKYSG8uTTRkPg1b3hg0F6oBlTMwHDCk=\n",
    ];

    #[test]
    fn a_signature_of_cosigns_holds_for_its_file_alone() {
        for signature in SIGNATURES {
            assert_eq!(verify(KEY, signature, &Digest::of("k0s")), Ok(()));
            assert_eq!(
                verify(KEY, signature, &Digest::of("other")),
                Err(SignatureError::Mismatch)
            );
            assert_eq!(
                verify("<html>", signature, &Digest::of("k0s")),
                Err(SignatureError::BadKey)
            );
        }
        assert_eq!(
            verify(KEY, "<html>", &Digest::of("k0s")),
            Err(SignatureError::Mismatch)
        );
    }
}
