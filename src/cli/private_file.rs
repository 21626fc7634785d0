//! Files that only their owner may read.

use std::io::{self, Write};
use std::path::Path;

use super::Error;
use crate::observe::local;

/// A pipe or a device. `/dev/stdout` is one even where it leads to a file.
pub fn is_stream(path: &Path) -> bool {
    let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    is_device || path.metadata().is_ok_and(|metadata| !metadata.is_file())
}

fn replace_privately(path: &Path, content: &[u8]) -> io::Result<()> {
    // Renaming over `/dev/stdout` or a pipe would destroy it.
    if is_stream(path) {
        return std::fs::OpenOptions::new()
            .append(true)
            .open(path)?
            .write_all(content);
    }
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    local::replace(&path, content, |_| Ok(()))
}

/// Writes a file that only its owner can read, whole or not at all.
pub fn write_private(path: &Path, content: &[u8]) -> Result<(), Error> {
    replace_privately(path, content).map_err(Error::io(path.display()))
}
