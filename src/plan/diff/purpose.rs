//! The command that an apply is part of.

use std::path::Path;

use crate::plan::hops::Hop;
use crate::plan::keys::KeyStep;

/// Why the hosts are compared with the file.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Apply,
    /// With the file of what it keeps.
    Rebuild(&'a Path),
    /// An upgrade on its way through this minor version, once the `earlier` hops are done.
    Hop {
        minor: u32,
        earlier: &'a [Hop<'a>],
    },
    /// The forecast of a later round of a change of keys.
    Keys(&'a KeyStep),
}

impl<'a> Purpose<'a> {
    pub fn is_apply(self) -> bool {
        matches!(self, Self::Apply)
    }

    pub fn kept_file(self) -> Option<&'a Path> {
        match self {
            Self::Apply | Self::Hop { .. } | Self::Keys(_) => None,
            Self::Rebuild(file) => Some(file),
        }
    }

    /// The minor version of a hop.
    pub fn hop(self) -> Option<u32> {
        match self {
            Self::Apply | Self::Rebuild(_) | Self::Keys(_) => None,
            Self::Hop { minor, .. } => Some(minor),
        }
    }
}
