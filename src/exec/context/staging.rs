//! What one host's staging has found out or made, for the others to use.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{Mutex, OnceCell, Semaphore};
use tokio::time::Instant;

use crate::digest::Digest;
use crate::facts::LocalFile;
use crate::host::answer::Validated;
use crate::k0s::Version;

/// A release's file in the operator's cache, or why it is not there.
type CacheResult = Result<(PathBuf, LocalFile), String>;

/// What the staging steps of one run share.
pub struct SharedStaging {
    /// One permit for each large file that may be on its way at once.
    pub uploads: Semaphore,
    /// By URL. A failure is kept too, or every host would wait for it in turn.
    pub releases: Mutex<BTreeMap<String, CacheResult>>,
    pub validations: Mutex<BTreeMap<String, Arc<OnceCell<Validated>>>>,
    /// One short-lived token for all the hosts of a role, with when it was made.
    pub tokens: Mutex<BTreeMap<&'static str, (Instant, String)>>,
    pub versions: std::sync::Mutex<BTreeMap<Digest, Version>>,
}

impl SharedStaging {
    pub fn new(uploads_at_once: usize) -> Self {
        Self {
            uploads: Semaphore::new(uploads_at_once),
            releases: Mutex::default(),
            validations: Mutex::default(),
            tokens: Mutex::default(),
            versions: std::sync::Mutex::default(),
        }
    }

    /// The versions of the local binaries that a host has run so far.
    pub fn versions_read(&self) -> BTreeMap<Digest, Version> {
        self.versions.lock().expect("no holder panics").clone()
    }
}
