//! Facts about the operator's side.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use super::Known;
use super::kept::KeptObjects;
use crate::digest::Digest;
use crate::k0s::Version;
use crate::k0s::config::Database;

/// Smaller files are read every time; a digest on record saves nothing worth its risk.
pub const LARGE: u64 = 1 << 20;

/// A file on the operator's machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalFile {
    pub digest: Digest,
    pub size: u64,
}

/// An archive of `k0s backup` that is whole.
#[derive(Clone)]
pub struct Archive {
    pub cluster_id: Digest,
    pub database: Option<Database>,
    /// The k0s.yaml of the controller that it was taken on.
    pub config: Option<Value>,
}

/// Local files, and what the web says.
#[derive(Clone, Default)]
pub struct LocalFacts {
    pub files: BTreeMap<PathBuf, LocalFile>,
    /// The content of those that a plan has asked for.
    pub texts: BTreeMap<PathBuf, String>,
    /// The version of each k0s binary that a host has run.
    pub versions: BTreeMap<Digest, Version>,
    /// The channel's newest version, where a new cluster needs it.
    pub latest: Option<Version>,
    /// All its releases, where an upgrade goes through some.
    pub releases: Known<Vec<Version>>,
    /// What an unfinished rebuild has saved.
    pub kept: Known<KeptObjects>,
    /// The backup to restore, once a plan has asked about it.
    pub archive: Option<Archive>,
}
