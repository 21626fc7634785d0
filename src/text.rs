//! Small pieces of wording that every layer needs.

use std::time::Duration;

/// A regular expression that is written in the source.
pub fn pattern(text: &str) -> regex_lite::Regex {
    regex_lite::Regex::new(text).expect("the pattern is valid")
}

/// "1 host", "2 hosts".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// A list that stays short: "a, b, c and 7 more".
pub fn some_of<S: std::fmt::Display>(items: impl IntoIterator<Item = S>, most: usize) -> String {
    let items: Vec<S> = items.into_iter().collect();
    let shown: Vec<String> = items.iter().take(most).map(S::to_string).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// "; did you mean `x`?" if a candidate is close to `word`, else nothing.
pub fn did_you_mean<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
    prefix: &str,
) -> String {
    let mut best = None;
    let mut score_to_match = 0.6;
    for candidate in candidates {
        let score = likeness(word, candidate);
        if score >= score_to_match {
            best = Some(candidate);
            score_to_match = score;
        }
    }
    match best {
        Some(candidate) => format!("; did you mean `{prefix}{candidate}`?"),
        None => String::new(),
    }
}

/// From 0 to 1. Neither case nor the order of hyphenated parts counts.
fn likeness(a: &str, b: &str) -> f64 {
    let a = a.to_lowercase();
    let b = b.to_lowercase();
    if sorted_parts(&a) == sorted_parts(&b) {
        return 1.0;
    }
    strsim::normalized_damerau_levenshtein(&a, &b)
}

fn sorted_parts(text: &str) -> Vec<&str> {
    let mut parts: Vec<&str> = text.split('-').collect();
    parts.sort();
    parts
}

/// "4.2s", "3m05s".
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..10 => format!("{:.1}s", time.as_secs_f64()),
        s @ 10..60 => format!("{s}s"),
        s => format!("{}m{:02}s", s / 60, s % 60),
    }
}

/// "45s", "12m", "5h", "3d".
pub fn age(seconds: i64) -> String {
    match seconds.max(0) {
        s @ ..120 => format!("{s}s"),
        s @ 120..7200 => format!("{}m", s / 60),
        s @ 7200..172_800 => format!("{}h", s / 3600),
        s => format!("{}d", s / 86_400),
    }
}

/// "512.00 KiB", "1.50 GiB".
pub fn size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}

/// A path without its directories.
pub fn file_name(path: &std::path::Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// Puts `prefix` before every line.
pub fn indent(text: &str, prefix: &str) -> String {
    text.lines()
        .map(|line| format!("{prefix}{line}"))
        .collect::<Vec<String>>()
        .join("\n")
}

/// One line for each item.
pub fn lines<T: std::fmt::Display>(items: &[T]) -> String {
    items
        .iter()
        .map(T::to_string)
        .collect::<Vec<String>>()
        .join("\n")
}

/// An error and its sources, on one line.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in std::iter::successors(Some(error), |e| e.source()).map(ToString::to_string) {
        if !parts.last().is_some_and(|last| last.contains(&cause)) {
            parts.push(cause);
        }
    }
    parts.join(": ")
}
