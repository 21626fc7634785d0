//! Facts that may be missing, or may not have been seen. The two are never the same.

use std::fmt;

/// One observation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Known<T> {
    Is(T),
    /// It was looked for, and is not there.
    Absent,
    Unknown(Cause),
}

/// Why something is unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    NotAsked,
    /// No answer came. The other side may be gone for good.
    Unreachable(String),
    /// The answer was an error.
    Failed(String),
}

impl<T> Known<T> {
    pub fn value(&self) -> Option<&T> {
        match self {
            Self::Is(value) => Some(value),
            Self::Absent | Self::Unknown(_) => None,
        }
    }

    /// Why it is unknown, if it is.
    pub fn cause(&self) -> Option<&Cause> {
        match self {
            Self::Unknown(cause) => Some(cause),
            Self::Is(_) | Self::Absent => None,
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    pub fn was_asked(&self) -> bool {
        !matches!(self, Self::Unknown(Cause::NotAsked))
    }
}

impl<T> Known<Known<T>> {
    pub fn flatten(self) -> Known<T> {
        match self {
            Self::Is(inner) => inner,
            Self::Absent => Known::Absent,
            Self::Unknown(cause) => Known::Unknown(cause),
        }
    }
}

impl<T> Default for Known<T> {
    fn default() -> Self {
        Self::Unknown(Cause::NotAsked)
    }
}

impl<T> From<Option<T>> for Known<T> {
    fn from(found: Option<T>) -> Self {
        found.map_or(Self::Absent, Self::Is)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAsked => f.write_str("it was not asked"),
            Self::Unreachable(message) | Self::Failed(message) => f.write_str(message),
        }
    }
}
