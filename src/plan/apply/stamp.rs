//! Keeps a host's stamp true where a change reaches it through the API, and not through its files.

use super::Target;
use crate::plan::{Change, Commit, RevisionNote, Stage, StagedFile, Step};
use crate::render::revision::{self, Revision};
use crate::render::{self, DynamicEdit};
use crate::systemd;

impl Target<'_> {
    /// A process is known to have an old profile only until the new one is served, unless its stamp
    /// has a mark of it. With a dynamic configuration, none has.
    pub(super) fn note_old_profile(&self, edit: Option<&DynamicEdit>) -> Option<Step> {
        let revision = match (edit, Revision::running(self.facts)) {
            (Some(_), Some(running)) if running.input(revision::SERVED).is_some() => return None,
            (Some(edit), _) => {
                let had = edit.marks(&self.desired.flags).now;
                Revision::having(self.facts, revision::SERVED, &had)
            }
            (None, Some(_)) => return None,
            (None, None) => Revision::lacking(self.facts, revision::PROFILE),
        };
        Some(Step::NoteRevision {
            paths: self.facts.paths.clone(),
            note: self.note(&revision)?,
        })
    }

    fn note(&self, revision: &Revision) -> Option<RevisionNote> {
        Some(RevisionNote {
            instance: self.facts.process.as_ref()?.instance.clone(),
            revision: revision.to_string(),
        })
    }

    /// Has the commit bring the desired stamp, which [`Self::mark_as_lacking`] takes off the disk.
    pub(super) fn rewrite_stamp(&mut self) {
        let path = systemd::environment_path(self.desired.paths.service);
        if self.files.new_file(&path).is_none() {
            let desired = self.desired.files.iter().find(|file| file.path == path);
            self.files.put.extend(desired.cloned());
        }
    }

    /// Records that the host lacks `input`, both for the process that runs and for any that starts
    /// on the same files, as after a rollback or a reboot.
    pub(super) fn mark_as_lacking(&self, input: &str) -> Vec<Step> {
        let revision = Revision::lacking(self.facts, input);
        let mut steps = Vec::new();
        let mut commit = Commit::new(&self.facts.paths, Vec::new());
        if let Some(file) = render::restamped(self.facts, &revision) {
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
            note: self.note(&revision),
        });
        steps
    }
}
