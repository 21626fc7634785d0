//! Temporary files for downloads, and for archives, which hold the cluster's keys. They are in the cache, since that is
//! private and has room for backups.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempDir, TempPath};

use super::local::{LocalError, at, cache};

/// Only its owner can read it, and it goes when it is dropped.
pub fn file() -> Result<TempPath, LocalError> {
    create(NamedTempFile::new_in).map(NamedTempFile::into_temp_path)
}

/// A file that not even a killed run leaves behind.
pub fn unnamed_file() -> Result<File, LocalError> {
    create(tempfile::tempfile_in)
}

pub fn directory() -> Result<TempDir, LocalError> {
    create(TempDir::new_in)
}

fn create<T>(make: impl FnOnce(PathBuf) -> io::Result<T>) -> Result<T, LocalError> {
    let directory = cache("scratch")?;
    // The lock lasts until the process ends.
    std::mem::forget(claim(&directory).map_err(at(&directory))?);
    make(directory.clone()).map_err(at(&directory))
}

/// Takes a shared lock on the directory. If no run has one, it first deletes what killed runs have
/// left, which may be a decrypted backup.
fn claim(directory: &Path) -> io::Result<File> {
    let lock = File::open(directory)?;
    if lock.try_lock().is_ok() {
        for entry in fs::read_dir(directory)? {
            let path = entry?.path();
            if path.is_dir() {
                fs::remove_dir_all(path)?;
            } else {
                fs::remove_file(path)?;
            }
        }
    }
    // Where a file system has no locks, no run deletes anything.
    let _ = lock.lock_shared();
    Ok(lock)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_run_has_left_is_deleted_once_no_run_is_at_work() {
        let scratch = TempDir::new().unwrap();
        let directory = scratch.path();
        let entries = || fs::read_dir(directory).unwrap().count();

        let first = claim(directory).unwrap();
        fs::write(directory.join("archive"), "keys").unwrap();
        fs::create_dir_all(directory.join("fetched/more")).unwrap();
        let second = claim(directory).unwrap();
        assert_eq!(entries(), 2);

        first.unlock().unwrap();
        second.unlock().unwrap();
        claim(directory).unwrap();
        assert_eq!(entries(), 0);
    }
}
