//! A file that a host should have.

use std::path::PathBuf;
use std::sync::Arc;

use crate::digest::Digest;
use crate::k0s::release;

/// What a file is to k0s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// The unit, its drop-in or its environment file.
    Service,
    Config,
    Binary,
    Upload,
    /// What keeps a host manageable, and the process need not see.
    Bookkeeping,
}

/// Where a file's content comes from.
#[derive(Clone)]
pub enum Source {
    Text(Arc<str>),
    Local { path: PathBuf, size: u64 },
    Url { url: String, via_operator: bool },
}

/// A file's mode and owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub mode: u32,
    /// As `chown` takes it; empty to leave root.
    pub owner: String,
    /// For a directory that has to be made.
    pub directory_mode: u32,
}

impl Access {
    pub fn root(mode: u32) -> Self {
        Self {
            mode,
            owner: String::new(),
            directory_mode: 0o755,
        }
    }
}

/// A file with its content. It may hold secrets, and so has no `Debug`.
#[derive(Clone)]
pub struct File {
    pub kind: FileKind,
    pub path: String,
    pub source: Source,
    /// Unknown for a download that nothing pins.
    pub digest: Option<Digest>,
    pub access: Access,
    /// Whether a file that is otherwise right gets this mode too.
    pub mode_matters: bool,
}

impl File {
    /// Whether it is a download or a local file, and so worth sending only once.
    pub fn is_bulky(&self) -> bool {
        !matches!(self.source, Source::Text(_))
    }

    pub fn text(kind: FileKind, path: &str, mode: u32, text: impl Into<Arc<str>>) -> Self {
        let text: Arc<str> = text.into();
        Self {
            kind,
            path: path.to_owned(),
            digest: Some(Digest::of(&*text)),
            source: Source::Text(text),
            access: Access::root(mode),
            mode_matters: true,
        }
    }

    /// What stands for the content: its digest, or else that of its URL.
    pub fn hash(&self) -> String {
        match (&self.digest, &self.source) {
            (Some(digest), _) => digest.short().to_owned(),
            // A release's bundle is the same from any mirror.
            (
                None,
                Source::Url {
                    url,
                    via_operator: true,
                },
            ) if self.kind == FileKind::Upload => {
                Digest::of(release::split(url).1).short().to_owned()
            }
            (None, Source::Url { url, .. }) => Digest::of(url).short().to_owned(),
            (None, _) => String::new(),
        }
    }
}
