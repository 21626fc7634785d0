//! Archives that are encrypted with age.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use age::{Decryptor, Encryptor, IdentityFile};

use crate::config::Recipient;
use crate::observe::local::{self, LocalError, at};

const MAGIC: &[u8] = b"age-encryption.org/";

pub fn is_encrypted(path: &Path) -> Result<bool, LocalError> {
    let mut start = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAGIC.len() as u64).read_to_end(&mut start));
    read.map(|_| start == MAGIC).map_err(at(path))
}

pub fn encrypt(archive: &Path, recipients: &[Recipient], into: &Path) -> Result<(), LocalError> {
    let write = || {
        let keys = Vec::from_iter(recipients.iter().map(Recipient::key));
        let encryptor =
            Encryptor::with_recipients(keys.iter().map(Box::as_ref)).map_err(io::Error::other)?;
        let mut output = encryptor.wrap_output(File::create(into)?)?;
        io::copy(&mut File::open(archive)?, &mut output)?;
        output.finish()?.sync_all()
    };
    write().map_err(at(into))
}

/// `identity` is a file of `age-keygen`'s.
pub fn decrypt(archive: &Path, identity: &Path, into: &Path) -> Result<(), LocalError> {
    let identities = IdentityFile::from_buffer(local::text(identity)?.as_bytes())
        .and_then(|file| file.into_identities().map_err(io::Error::other))
        .map_err(at(identity))?;
    let write = || {
        let decryptor = Decryptor::new_buffered(BufReader::new(File::open(archive)?));
        let identities = identities
            .iter()
            .map(|identity| &**identity as &dyn age::Identity);
        let mut input = decryptor
            .and_then(|decryptor| decryptor.decrypt(identities))
            .map_err(|error| {
                io::Error::other(format!(
                    "it cannot be decrypted with {}: {error}",
                    identity.display()
                ))
            })?;
        io::copy(&mut input, &mut File::create(into)?).map(drop)
    };
    write().map_err(at(archive))
}
