//! ssh_config's `RevokedHostKeys`: a list of public keys, or a key revocation list.

use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use russh::keys::{PublicKey, PublicKeyOrCertificate};

const KRL: &[u8] = b"SSHKRL\n";

/// Only OpenSSH knows all the ways in which such a list names a key or a certificate.
fn is_in_krl(list: &Path, offered: &PublicKeyOrCertificate) -> io::Result<bool> {
    let text = match offered {
        PublicKeyOrCertificate::PublicKey { key, .. } => key.to_openssh(),
        PublicKeyOrCertificate::Certificate(certificate) => certificate.to_openssh(),
    };
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(text.map_err(io::Error::other)?.as_bytes())?;
    let query = Command::new("ssh-keygen")
        .arg("-Qf")
        .args([list, file.path()])
        .output()?;
    Ok(!query.status.success())
}

/// As in ssh, a list that cannot be read lets no key through.
pub fn lists(list: &Path, offered: &PublicKeyOrCertificate) -> io::Result<bool> {
    let bytes = std::fs::read(list)?;
    if bytes.starts_with(KRL) {
        return is_in_krl(list, offered);
    }
    let keys = match offered {
        PublicKeyOrCertificate::PublicKey { key, .. } => vec![key.key_data()],
        PublicKeyOrCertificate::Certificate(certificate) => {
            vec![certificate.public_key(), certificate.signature_key()]
        }
    };
    let text = String::from_utf8_lossy(&bytes);
    let mut listed = text
        .lines()
        .filter_map(|line| PublicKey::from_openssh(line.trim()).ok());
    Ok(listed.any(|revoked| keys.contains(&revoked.key_data())))
}
