//! How files change on a host: each is staged beside its destination, and then renamed into place.

use crate::digest::Digest;
use crate::facts::{HostFacts, InstallPaths};
use crate::k0s::release;
use crate::render::{Access, File};

/// k0s watches these two: any new file in them, hidden or not, is imported or restarts containerd.
const WATCHED: [&str; 2] = ["/images", "/containerd.d"];

/// A file that is to be replaced, and its two hidden neighbours. They share its file system, so
/// committing and rolling back are renames, which work on a full disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StagedFile {
    pub path: String,
    pub staged: String,
    pub previous: String,
}

fn file_system<'a>(facts: &'a HostFacts, directory: &str) -> Option<&'a str> {
    facts
        .space_at(directory)
        .map(|space| space.file_system.as_str())
}

fn directory_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(directory, _)| directory)
}

impl StagedFile {
    fn in_directory(path: &str, directory: &str) -> Self {
        let name = Digest::of(path);
        Self {
            path: path.to_owned(),
            staged: format!("{directory}/.muster-new.{}", name.short()),
            previous: format!("{directory}/.muster-old.{}", name.short()),
        }
    }

    pub fn beside(path: &str) -> Self {
        Self::in_directory(path, directory_of(path))
    }

    /// Beside the file, or above a directory that k0s watches if that is the same file system.
    pub fn on_host(path: &str, facts: &HostFacts) -> Self {
        let directory = directory_of(path);
        match WATCHED.iter().find_map(|name| directory.strip_suffix(name)) {
            Some(parent) if file_system(facts, parent) == file_system(facts, directory) => {
                Self::in_directory(path, parent)
            }
            _ => Self::beside(path),
        }
    }
}

/// A file to stage, and where.
#[derive(Clone)]
pub struct Staging {
    pub file: File,
    pub place: StagedFile,
    /// Whether an earlier round of this run has put it there.
    pub is_staged: bool,
}

/// A staged image bundle, for containerd to load.
#[derive(Clone, Debug)]
pub struct Bundle {
    pub paths: InstallPaths,
    pub staged: String,
    pub architecture: String,
    /// Whether it is deleted once loaded, or else waits for its commit.
    pub is_discarded: bool,
}

impl Bundle {
    /// One that stays staged on this host until its commit.
    pub fn on(facts: &HostFacts, staged: String) -> Self {
        Self {
            paths: facts.paths.clone(),
            staged,
            architecture: release::architecture(&facts.machine).to_owned(),
            is_discarded: false,
        }
    }
}

/// One change to the live files.
#[derive(Clone, Debug)]
pub enum Change {
    Put(StagedFile),
    Remove(StagedFile),
    Access(String, Access),
}

/// The digest of a large file, to be kept on the host until the file changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DigestRecord {
    pub identity: String,
    pub digest: Digest,
    pub tag: String,
}

/// Changes that go live together.
#[derive(Clone, Debug)]
pub struct Commit {
    pub paths: InstallPaths,
    pub changes: Vec<Change>,
    pub digests: Vec<DigestRecord>,
    /// System users that have to exist.
    pub users: Vec<String>,
}

impl Commit {
    pub fn new(paths: &InstallPaths, changes: Vec<Change>) -> Self {
        Self {
            paths: paths.clone(),
            changes,
            digests: Vec::new(),
            users: Vec::new(),
        }
    }
}

/// Records that the process `instance` has `stamp`, in place of the one in its environment.
#[derive(Clone, Debug)]
pub struct StampNote {
    pub instance: String,
    pub stamp: String,
}
