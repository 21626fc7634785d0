//! The annotation that keeps an object, and what is likely to be a mistyped one.

use serde_json::Value;

use super::resources::{Labels, Metadata};

const KEYS: [&str; 2] = ["muster/delete-strategy", "kapp.k14s.io/delete-strategy"];
/// kapp's `update-strategy` and `create-strategy` are four edits away.
const MOST_TYPOS: usize = 2;

/// What an object's annotations and labels say about keeping it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeepMark {
    None,
    /// Someone seems to have meant to keep it, with a label or a misspelt key or value.
    Mistyped,
    Orphan,
}

fn letters(text: &str) -> String {
    text.to_lowercase()
        .replace(|c: char| !c.is_alphanumeric(), "")
}

fn looks_like_mark((key, value): (&str, &str)) -> bool {
    let (key, value) = (letters(key), letters(value));
    let is_near = |known: &&str| strsim::damerau_levenshtein(&key, &letters(known)) <= MOST_TYPOS;
    if value == "orphan" && (key.starts_with("muster") || key == "deletestrategy") {
        return true;
    }
    !matches!(value.as_str(), "" | "delete") && KEYS.iter().any(is_near)
}

impl KeepMark {
    fn of(annotations: Vec<(&str, &str)>, labels: Vec<(&str, &str)>) -> Self {
        if annotations
            .iter()
            .any(|(key, value)| KEYS.contains(key) && *value == "orphan")
        {
            return Self::Orphan;
        }
        // A mark is short, and some annotations hold a whole object.
        let mut short = annotations
            .into_iter()
            .chain(labels)
            .filter(|(_, value)| value.len() < 32);
        if short.any(looks_like_mark) {
            Self::Mistyped
        } else {
            Self::None
        }
    }

    pub fn of_object(object: &Value) -> Self {
        let [annotations, labels] = ["annotations", "labels"].map(|field| {
            let entries = object["metadata"][field].as_object().into_iter().flatten();
            entries
                .filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
                .collect()
        });
        Self::of(annotations, labels)
    }

    pub fn of_metadata(metadata: &Metadata) -> Self {
        fn pairs(map: &Labels) -> Vec<(&str, &str)> {
            map.iter()
                .map(|(key, value)| (key.as_str(), value.as_str()))
                .collect()
        }
        Self::of(pairs(&metadata.annotations), pairs(&metadata.labels))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_is_mistyped_and_other_annotations_are_not() {
        for (key, value, expected) in [
            ("muster/delete-strategy", "orphan", KeepMark::Orphan),
            ("kapp.k14s.io/delete-strategy", "orphan", KeepMark::Orphan),
            ("muster/delete_strategy", "orphan", KeepMark::Mistyped),
            ("muster/deleteStrategy", "orphan", KeepMark::Mistyped),
            ("muster.io/delete-strategy", "keep", KeepMark::Mistyped),
            ("mustre/delete-stratgy", "orphan", KeepMark::Mistyped),
            ("muster/delete-policy", "orphan", KeepMark::Mistyped),
            ("delete-strategy", "orphan", KeepMark::Mistyped),
            ("muster/delete-strategy", "Orphan", KeepMark::Mistyped),
            ("muster/delete-strategy", "delete", KeepMark::None),
            ("kapp.k14s.io/delete-strategy", "", KeepMark::None),
            ("kapp.k14s.io/update-strategy", "skip", KeepMark::None),
            (
                "kapp.k14s.io/create-strategy",
                "fallback-on-update",
                KeepMark::None,
            ),
            ("muster/cordoned", "1", KeepMark::None),
            ("example.com/deletion-policy", "orphan", KeepMark::None),
        ] {
            assert_eq!(
                KeepMark::of(vec![(key, value)], Vec::new()),
                expected,
                "{key}"
            );
        }
        assert_eq!(
            KeepMark::of(Vec::new(), vec![(KEYS[0], "orphan")]),
            KeepMark::Mistyped
        );
    }
}
