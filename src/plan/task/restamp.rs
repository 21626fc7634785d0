//! Keeps a host's stamp true where a change reaches it through the API, and not through its files.

use crate::facts::HostFacts;
use crate::plan::{Change, Commit, Stage, StagedFile, StampNote, Step};
use crate::render;
use crate::render::stamp::Stamp;

/// Says that the host's process has this stamp; `None` if no process runs.
pub fn note(facts: &HostFacts, stamp: &Stamp) -> Option<StampNote> {
    Some(StampNote {
        instance: facts.process.as_ref()?.instance.clone(),
        stamp: stamp.to_string(),
    })
}

/// Records that the host lacks `input`, both for the process that runs and for any that starts
/// on the same files, as after a rollback or a reboot.
pub fn record_lack(facts: &HostFacts, input: &str) -> Vec<Step> {
    let stamp = Stamp::lacking(facts, input);
    let mut steps = Vec::new();
    let mut commit = Commit::new(&facts.paths, Vec::new());
    if let Some(file) = render::restamped(facts, &stamp) {
        // The desired file is staged under the usual name.
        let place = StagedFile {
            path: file.path.clone(),
            ..StagedFile::beside(&format!("{}.{input}", file.path))
        };
        commit.changes.push(Change::Put(place.clone()));
        steps.push(Step::Stage(Stage::of_one(file, place)));
    }
    steps.push(Step::Write {
        commit,
        note: note(facts, &stamp),
    });
    steps
}
