//! k0s version numbers, such as `v1.34.3+k0s.0`.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A semantic version in which, unlike in SemVer, the `+k0s.N` build counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
    pre: Option<String>,
    build: Option<String>,
}

/// Text that does not parse as a [`Version`].
#[derive(Debug, thiserror::Error)]
#[error("not a k0s version; write one like v1.34.3+k0s.0")]
pub struct NotAVersion;

impl Version {
    /// The Kubernetes minor release, which the skew rules count in.
    pub fn line(&self) -> (u32, u32) {
        (self.major, self.minor)
    }

    /// Whether this release has what first shipped in `firsts`: a (minor, patch) of 1.x for each
    /// branch that got it. Every minor after the last has it throughout.
    pub fn has(&self, firsts: &[(u32, u32)]) -> bool {
        let in_branch = firsts
            .iter()
            .any(|&(minor, patch)| self.line() == (1, minor) && self.patch >= patch);
        let is_later = firsts
            .last()
            .is_none_or(|&(minor, _)| self.line() > (1, minor));
        in_branch || is_later
    }

    pub fn is_prerelease(&self) -> bool {
        self.pre.is_some()
    }

    /// The version as a kubelet of this release reports it, up to any suffix.
    pub fn kubernetes(&self) -> String {
        format!("v{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// Splits off the pre-release or the build that follows `mark`.
fn split_suffix(text: &str, mark: char) -> Result<(&str, Option<String>), NotAVersion> {
    let Some((head, suffix)) = text.split_once(mark) else {
        return Ok((text, None));
    };
    let plain = suffix
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    if suffix.is_empty() || !plain {
        return Err(NotAVersion);
    }
    Ok((head, Some(suffix.to_owned())))
}

impl FromStr for Version {
    type Err = NotAVersion;

    fn from_str(text: &str) -> Result<Self, NotAVersion> {
        let text = text.trim();
        let text = text.strip_prefix('v').unwrap_or(text);
        let (rest, mut build) = split_suffix(text, '+')?;
        let (rest, pre) = split_suffix(rest, '-')?;
        // An image's tag has a dash for the plus.
        if build.is_none() && pre.as_ref().is_some_and(|pre| pre.contains("k0s.")) {
            return Err(NotAVersion);
        }
        let mut numbers: Vec<u32> = Vec::new();
        for number in rest.split('.') {
            numbers.push(number.parse().map_err(|_| NotAVersion)?);
        }
        let [major, minor, patch] = numbers[..] else {
            return Err(NotAVersion);
        };
        // Every 1.x release has a build, so a version without one means the first.
        if major >= 1 && build.is_none() {
            build = Some("k0s.0".to_owned());
        }
        Ok(Self {
            major,
            minor,
            patch,
            pre,
            build,
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kubernetes())?;
        if let Some(pre) = &self.pre {
            write!(f, "-{pre}")?;
        }
        if let Some(build) = &self.build {
            write!(f, "+{build}")?;
        }
        Ok(())
    }
}

/// The dotted parts of a pre-release or a build, in a form that sorts `rc.2` before `rc.10`.
fn sort_key(suffix: &Option<String>) -> Vec<(Option<u64>, &str)> {
    let Some(suffix) = suffix else {
        return Vec::new();
    };
    suffix
        .split('.')
        .map(|part| (part.parse().ok(), part))
        .collect()
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.line(), self.patch, self.pre.is_none())
            .cmp(&(other.line(), other.patch, other.pre.is_none()))
            .then_with(|| sort_key(&self.pre).cmp(&sort_key(&other.pre)))
            .then_with(|| sort_key(&self.build).cmp(&sort_key(&other.build)))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl TryFrom<String> for Version {
    type Error = NotAVersion;

    fn try_from(text: String) -> Result<Self, NotAVersion> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn v(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn spellings_and_order() {
        assert_eq!(v("1.34.3").to_string(), "v1.34.3+k0s.0");
        assert_eq!(v("0.11.0").to_string(), "v0.11.0");
        let order = [
            "1.9.0",
            "1.34.3-rc.2+k0s.0",
            "1.34.3-rc.10+k0s.0",
            "1.34.3+k0s.0",
            "1.34.3+k0s.1",
            "1.34.10",
        ];
        assert!(order.windows(2).all(|pair| v(pair[0]) < v(pair[1])));
        for bad in ["1.34", "latest", "1.2.3+", "1.2.3+a/b"] {
            assert!(bad.parse::<Version>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_backport_skips_the_early_patches_of_a_later_branch() {
        let has = |text| v(text).has(&[(32, 10), (33, 6)]);
        assert_eq!(
            ["1.31.20", "1.32.10", "1.33.4", "1.33.6", "1.34.0"].map(has),
            [false, true, false, true, true]
        );
    }
}
