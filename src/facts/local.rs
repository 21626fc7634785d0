//! Facts about the operator's side.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Known;
use super::kept::KeptObjects;
use crate::digest::Digest;
use crate::k0s::Version;

/// Smaller files are read every time; a digest on record saves nothing worth its risk.
pub const LARGE: u64 = 1 << 20;

/// A file on the operator's machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalFile {
    pub digest: Digest,
    pub size: u64,
}

/// Local files, and what the web says.
#[derive(Clone, Default)]
pub struct LocalFacts {
    pub files: BTreeMap<PathBuf, LocalFile>,
    /// The version of each k0s binary that a host has run.
    pub versions: BTreeMap<Digest, Version>,
    /// The channel's newest version, where a new cluster needs it.
    pub latest: Option<Version>,
    /// What an unfinished rebuild has saved.
    pub kept: Known<KeptObjects>,
}
