//! The changed lines of small text files, where they cannot be secret.

use std::collections::BTreeMap;

use similar::TextDiff;

use super::scope::{HostWork, Scope};
use super::{FileDiff, Inputs, Need};
use crate::config::HostId;
use crate::digest::Digest;
use crate::facts::FileFact;
use crate::mask;
use crate::render::{File, FileKind, Source};

const MOST_BYTES: u64 = 16 << 10;
const MOST_LINES: usize = 30;
/// Each costs a question to a host.
const MOST_FILES: usize = 10;
const WORLD_READABLE: u32 = 0o004;

/// A file's path, and its digests before and after.
type Edit<'a> = (&'a str, &'a Digest, &'a Digest);

/// The edit of a small upload that every user of the host may read, before and after.
fn public_edit<'a>(file: &'a File, old: &'a FileFact) -> Option<Edit<'a>> {
    let size = match &file.source {
        Source::Text(text) => text.len() as u64,
        Source::Local { size, .. } => *size,
        Source::Url { .. } => return None,
    };
    let is_public = file.kind == FileKind::Upload
        && size.max(old.size) <= MOST_BYTES
        && file.access.mode & old.mode & WORLD_READABLE != 0
        && !mask::names_secret(&file.path);
    is_public.then_some((&file.path, old.digest.as_ref()?, file.digest.as_ref()?))
}

fn edits<'a>(work: &HostWork<'a>) -> impl Iterator<Item = (Edit<'a>, &'a File)> {
    work.planned_target().into_iter().flat_map(|target| {
        target.files.put.iter().filter_map(|file| {
            let old = target.facts.files.get(&file.path)?;
            Some((public_edit(file, old)?, file))
        })
    })
}

/// Whether it is text, with no sign of a secret and nothing from the operator's environment.
fn may_be_shown(text: &str, inputs: Inputs) -> bool {
    let is_binary = |c: char| c == char::REPLACEMENT_CHARACTER || c == '\0';
    let mut values = inputs.cluster.variable_values.iter();
    !text.contains(is_binary)
        && !text.lines().any(mask::suggests_secret)
        && !values.any(|value| !mask::harmless(value) && text.contains(value.trim()))
}

fn changed_lines(old: &str, new: &str) -> Vec<String> {
    let diff = TextDiff::from_lines(old, new);
    let mut lines = Vec::new();
    for hunk in diff.unified_diff().context_radius(1).iter_hunks() {
        lines.push(hunk.header().to_string());
        for change in hunk.iter_changes() {
            let text = change.value().trim_end().replace(char::is_control, " ");
            lines.push(format!("{} {text}", change.tag()));
        }
    }
    lines
}

/// The diffs of a run. Hosts that have the same edit share one.
#[derive(Default)]
pub struct TextDiffs<'a> {
    lines: BTreeMap<Edit<'a>, Vec<String>>,
    pub needs: Vec<Need>,
}

impl<'a> TextDiffs<'a> {
    fn add(&mut self, inputs: Inputs, host: HostId, edit: Edit<'a>, file: &File) {
        let observed = inputs.observed;
        let new = match &file.source {
            Source::Text(text) => &**text,
            Source::Local { path, .. } => match observed.local.texts.get(path) {
                Some(text) => text,
                None => return self.needs.push(Need::LocalText(path.clone())),
            },
            Source::Url { .. } => return,
        };
        if !may_be_shown(new, inputs) {
            return;
        }
        let Some(old) = observed.host_texts.get(&(host, file.path.clone())) else {
            return self.needs.push(Need::HostText(host, file.path.clone()));
        };
        if let Some(old) = old.value().filter(|old| may_be_shown(old, inputs)) {
            let lines = changed_lines(old, new);
            self.lines
                .extend((lines.len() <= MOST_LINES).then_some((edit, lines)));
        }
    }

    pub fn of(scope: &Scope<'a>) -> Self {
        let mut first_hosts: BTreeMap<Edit, (HostId, &File)> = BTreeMap::new();
        for work in scope.changed() {
            for (edit, file) in edits(work) {
                first_hosts.entry(edit).or_insert((work.host.id, file));
            }
        }
        let mut diffs = Self::default();
        for (edit, (host, file)) in first_hosts.into_iter().take(MOST_FILES) {
            diffs.add(scope.inputs, host, edit, file);
        }
        diffs
    }

    pub fn on(&self, work: &HostWork<'a>) -> Vec<FileDiff> {
        let diffs = edits(work).filter_map(|(edit, file)| {
            Some(FileDiff {
                path: file.path.clone(),
                lines: self.lines.get(&edit)?.clone(),
            })
        });
        diffs.collect()
    }
}
