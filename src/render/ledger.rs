//! The list, kept on each host, of the files that muster put there. It is how a file is still known
//! as ours after it has left k0sctl.yaml.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{File, Kind};
use crate::config::Host;
use crate::observe::{Facts, STATE_DIR};

const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub orphan: bool,
    /// The host had a file here before muster wrote one, and may need it, so it is never deleted.
    pub replaced: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    format_version: u32,
    pub files: BTreeMap<String, Entry>,
}

#[derive(Debug, thiserror::Error)]
#[error("{STATE_DIR}/state.json is damaged, or a newer muster wrote it")]
pub struct Unreadable;

fn path() -> String {
    format!("{STATE_DIR}/state.json")
}

impl Ledger {
    pub fn read(facts: &Facts) -> Result<Self, Unreadable> {
        let Some(text) = facts.text(&path()) else {
            return Ok(Self {
                format_version: FORMAT,
                files: BTreeMap::new(),
            });
        };
        serde_json::from_str::<Self>(text)
            .ok()
            .filter(|ledger| ledger.format_version == FORMAT)
            .ok_or(Unreadable)
    }

    /// The same, with the files that the host's entry lists now.
    pub fn with(mut self, host: &Host, facts: &Facts) -> Self {
        for file in &host.files {
            // One that a rebuild kept has the tag that it was staged with.
            let replaced = facts
                .files
                .get(&file.path)
                .is_some_and(|fact| fact.tag.is_empty());
            self.files
                .entry(file.path.clone())
                .or_insert(Entry {
                    orphan: false,
                    replaced,
                })
                .orphan = file.orphan;
        }
        self
    }

    /// `None` while there has never been anything to list.
    pub fn file(&self, facts: &Facts) -> Option<File> {
        let needed = !self.files.is_empty() || facts.text(&path()).is_some();
        needed.then(|| {
            File::text(
                Kind::Upkeep,
                &path(),
                0o600,
                serde_json::json!(self).to_string() + "\n",
            )
        })
    }
}
