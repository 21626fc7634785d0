//! A host whose k0s runs, and what can be told of the files that the process has read.

use super::target::Target;
use crate::facts::{FileFact, Process};
use crate::plan::reason::setting_changes;
use crate::plan::{Reason, ReasonKind};
use crate::render::stamp::{self, Stamp};

/// A start time is worked out from two clocks, each read to the second.
const CLOCK_SLACK: i64 = 2;

/// A running k0s, and what it should have.
pub struct RunningK0s<'a> {
    pub target: &'a Target<'a>,
    pub process: &'a Process,
    pub stamp: Option<Stamp>,
}

impl RunningK0s<'_> {
    /// The hash that the process's stamp has for `input`.
    pub fn stamped(&self, input: &str) -> Option<&str> {
        self.stamp.as_ref()?.input(input)
    }

    /// Whether the process has read the file as it is now. A file that is older than the process
    /// is what the process read, whatever its stamp says.
    pub fn has_read(&self, file: Option<&FileFact>) -> bool {
        file.is_some_and(|file| file.modified <= self.process.started + CLOCK_SLACK)
    }

    /// Whether the process lacks the content with `hash`, which `file` holds now if `disk_is_right`.
    pub fn lacks(
        &self,
        stamped: Option<&str>,
        hash: &str,
        file: Option<&FileFact>,
        disk_is_right: bool,
    ) -> bool {
        match stamped {
            Some(stamped) => stamped != hash || (self.has_read(file) && !disk_is_right),
            None => !disk_is_right || (file.is_some() && !self.has_read(file)),
        }
    }

    /// The settings of k0s.yaml that the process lacks.
    pub fn settings(&self) -> Vec<Reason> {
        let Target { facts, desired, .. } = self.target;
        let Some(k0s_yaml) = &desired.k0s_yaml else {
            return Vec::new();
        };
        let hash = stamp::hash(&k0s_yaml.meaning);
        let disk_is_right = k0s_yaml.on_disk.as_ref() == Some(&k0s_yaml.meaning);
        let file = facts.files.get(&desired.paths.config);
        if !self.lacks(self.stamped(stamp::CONFIG), &hash, file, disk_is_right) {
            return Vec::new();
        }
        match &k0s_yaml.on_disk {
            Some(old) if !disk_is_right => setting_changes(old, &k0s_yaml.meaning),
            _ => vec![
                Reason::new(
                    ReasonKind::Config,
                    "the process started with another k0s.yaml",
                )
                .toward(&hash),
            ],
        }
    }
}
