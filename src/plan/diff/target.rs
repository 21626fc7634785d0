//! What a host that stays is brought to.

use std::path::PathBuf;

use serde_json::Value;

use super::disk::FileWork;
use crate::config::tree;
use crate::facts::{HostFacts, LocalFacts};
use crate::k0s::Version;
use crate::k8s::marks::Registration;
use crate::plan::StagedFile;
use crate::plan::relocation::Relocation;
use crate::render::{Desired, File, FileKind, Source};

/// A host as it is and as it should be, and the files that make the difference.
pub struct Target<'a> {
    pub facts: &'a HostFacts,
    pub desired: Desired,
    pub files: FileWork,
    /// The labels and taints that the flags gave before this run.
    pub registered: Registration,
    /// The minor version, if the host only passes through it.
    pub hop: Option<u32>,
    pub relocation: Relocation,
}

impl Target<'_> {
    pub fn changes_minor_version(&self) -> bool {
        self.facts.version().as_ref().map(Version::line)
            != self.desired.version.as_ref().map(Version::line)
    }

    /// Where the file for `path` is staged.
    pub fn place(&self, path: &str) -> StagedFile {
        let mut place = StagedFile::on_host(path, self.facts);
        // The binaries of all the hops wait side by side.
        if let Some(minor) = self.hop
            && path == self.desired.paths.binary()
        {
            place.staged += &format!(".{minor}");
        }
        place
    }

    /// Where the file for `path` is until it is committed; `None` if the host will not have one.
    pub fn candidate(&self, path: &str) -> Option<String> {
        if self.files.new_file(path).is_some() {
            return Some(self.place(path).staged);
        }
        self.facts.files.contains_key(path).then(|| path.to_owned())
    }

    /// Where the k0s that is going to run is, until it is committed.
    pub fn candidate_binary(&self) -> String {
        let binary = self.desired.paths.binary();
        self.candidate(binary).unwrap_or_else(|| binary.to_owned())
    }

    /// The local file that becomes its k0s.yaml, if `files` brings a new one.
    pub fn uploaded_config(&self) -> Option<&PathBuf> {
        match &self.files.new_file(&self.desired.paths.config)?.source {
            Source::Local { path, .. } => Some(path),
            Source::Text(_) | Source::Url { .. } => None,
        }
    }

    /// The settings that a controller is going to start with; `None` for a download, and for an
    /// `uploaded_config` that has not been read.
    pub fn settings(&self, local: &LocalFacts) -> Option<Value> {
        let file = self.files.new_file(&self.desired.paths.config);
        match (self.desired.config(), file.map(|file| &file.source)) {
            (Some(rendered), _) => Some(rendered.clone()),
            (None, None) => self.facts.settings_in_use(),
            (None, Some(Source::Text(text))) => tree::value(text),
            (None, Some(_)) => tree::value(local.texts.get(self.uploaded_config()?)?),
        }
    }

    /// Whether k0s takes a file at `path` for a bundle of images.
    pub fn is_bundle(&self, path: &str) -> bool {
        let directory = path.rsplit_once('/').map(|(directory, _)| directory);
        directory == Some(&format!("{}/images", self.desired.paths.data_dir))
    }

    /// The bundles that the host does not have yet.
    pub fn new_bundles(&self) -> Vec<File> {
        let uploads = self
            .files
            .put
            .iter()
            .filter(|file| file.kind == FileKind::Upload);
        let bundles = uploads.filter(|file| self.is_bundle(&file.path) && file.is_bulky());
        bundles.cloned().collect()
    }
}
