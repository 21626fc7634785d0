//! Errors and warnings about a configuration, each with its place. No message quotes a value that
//! could be a secret.

use std::fmt;
use std::sync::Arc;

/// A position in a file. Line 0 stands for the file as a whole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Arc<str>,
    pub line: usize,
    pub column: usize,
}

impl Place {
    pub fn file(name: &str) -> Self {
        Self {
            file: name.into(),
            line: 0,
            column: 0,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}:{}", self.file, self.column),
        }
    }
}

/// One error (`fatal`) or warning, and where in the file it applies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic {
    pub place: Place,
    pub fatal: bool,
    pub message: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.fatal { "error" } else { "warning" };
        write!(f, "{}: {severity}: {}", self.place, self.message)
    }
}

/// A configuration that cannot be used, with its warnings as well as its errors.
#[derive(Debug, thiserror::Error)]
#[error("{}", crate::text::lines(.0))]
pub struct Invalid(pub Vec<Diagnostic>);

impl Invalid {
    pub fn file(name: &str, message: impl Into<String>) -> Self {
        Self(vec![Diagnostic {
            place: Place::file(name),
            fatal: true,
            message: message.into(),
        }])
    }
}

/// The diagnostics collected so far, so that one run reports them all.
#[derive(Default)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    pub fn error(&mut self, place: &Place, message: impl Into<String>) {
        self.0.push(Diagnostic {
            place: place.clone(),
            fatal: true,
            message: message.into(),
        });
    }

    pub fn warn(&mut self, place: &Place, message: impl Into<String>) {
        self.0.push(Diagnostic {
            place: place.clone(),
            fatal: false,
            message: message.into(),
        });
    }

    pub fn has_errors(&self) -> bool {
        self.0.iter().any(|diagnostic| diagnostic.fatal)
    }

    /// In file order. A fault in an anchor is given once, however many hosts share it.
    pub fn sorted(mut self) -> Vec<Diagnostic> {
        self.0.sort();
        self.0.dedup();
        self.0
    }
}
