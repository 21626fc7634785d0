//! Facts about the operator's side.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use super::Known;
use super::authority::CaRotation;
use super::kept::KeptObjects;
use super::keys::ControllerKeys;
use crate::config::HostId;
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
    /// The start of its SHA-256.
    pub id: String,
    pub keys: ControllerKeys,
    pub database: Option<Database>,
    /// The k0s.yaml of the controller that it was taken on.
    pub config: Option<Value>,
    /// The k0s that took it. Only muster's archives say.
    pub version: Option<Version>,
    /// The files that its k0s.yaml names, by their paths.
    pub files: BTreeMap<String, ArchivedFile>,
    /// etcd's; absent where the database is not one that muster can read.
    pub revision: Option<u64>,
}

/// A file that an archive holds for the control plane.
#[derive(Clone)]
pub struct ArchivedFile {
    pub text: String,
    pub mode: u32,
    pub user: String,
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
    /// The revision in each fenced controller's backup, once a plan has had that fetched.
    pub rescued: BTreeMap<HostId, Known<u64>>,
    /// A new key for Secrets, once a plan has asked for one.
    pub new_secret: Option<String>,
    /// New CAs, once a plan has asked for them.
    pub new_cas: Known<CaRotation>,
}
