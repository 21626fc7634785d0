//! The list, kept on each host, of the files that muster put there. It is how a file is still known
//! as ours after it has left k0sctl.yaml.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{File, FileKind};
use crate::config::Host;
use crate::facts::{HostFacts, STATE_DIR};

const FORMAT: u32 = 1;

/// What is on record of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileEntry {
    pub orphan: bool,
    /// The host had a file here before muster wrote one, and may need it, so it is never deleted.
    pub replaced: bool,
}

/// The content of `state.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    format_version: u32,
    pub files: BTreeMap<String, FileEntry>,
}

/// Why a host's `state.json` cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error(
        "{STATE_DIR}/state.json is damaged. Delete it on the host and run this again; muster then \
         forgets which files it uploaded there, so `--prune` and `reset` will leave those files"
    )]
    Damaged,
    #[error(
        "{STATE_DIR}/state.json has format version {0}, which a newer muster wrote; use that muster"
    )]
    Newer(u32),
}

pub fn path() -> String {
    format!("{STATE_DIR}/state.json")
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            format_version: FORMAT,
            files: BTreeMap::new(),
        }
    }
}

impl Ledger {
    pub fn read(facts: &HostFacts) -> Result<Self, Unreadable> {
        let Some(text) = facts.text(&path()) else {
            return Ok(Self::default());
        };
        let value: serde_json::Value =
            serde_json::from_str(text).map_err(|_| Unreadable::Damaged)?;
        match u32::deserialize(&value["formatVersion"]) {
            Ok(FORMAT) => Self::deserialize(value).map_err(|_| Unreadable::Damaged),
            Ok(version) if version > FORMAT => Err(Unreadable::Newer(version)),
            _ => Err(Unreadable::Damaged),
        }
    }

    /// Adds the files that the host's entry lists now.
    pub fn with(mut self, host: &Host, facts: &HostFacts) -> Self {
        for file in &host.files {
            // One that a rebuild kept has the tag that it was staged with.
            let replaced = facts
                .files
                .get(&file.path)
                .is_some_and(|fact| fact.tag.is_empty());
            let new = FileEntry {
                orphan: file.orphan,
                replaced,
            };
            self.files.entry(file.path.clone()).or_insert(new).orphan = file.orphan;
        }
        self
    }

    /// `None` while there has never been anything to list.
    pub fn file(&self, facts: &HostFacts) -> Option<File> {
        if self.files.is_empty() && facts.text(&path()).is_none() {
            return None;
        }
        let text = format!("{}\n", serde_json::json!(self));
        Some(File::text(FileKind::Bookkeeping, &path(), 0o600, text))
    }
}
