//! The diff of an edit, with possible secrets masked where they stand, however they are spelt.

use std::ops::Range;

use similar::{ChangeTag, TextDiff};

use super::layout::{self, LayoutNode, LayoutShape, Placeholders};
use crate::config::file::is_k0s_config;
use crate::k0s::config::is_free_form;
use crate::mask::{self, Masked};
use crate::secret;

/// Everything below one of these keys is the user's own data, or a command that may hold some.
const DATA_KEYS: [&str; 6] = [
    ".backups.copy.",
    ".password.",
    ".data.",
    ".stringData.",
    ".hooks.",
    ".checks.",
];

/// How a scalar is kept from showing a secret.
#[derive(Clone, Copy)]
enum Masking {
    /// Its place in the file says that it may be one.
    Whole,
    /// Elsewhere, as in a flag, a secret is known by its value.
    KnownSecrets,
}

impl Masking {
    fn of(path: &str, text: &str) -> Self {
        let is_data = DATA_KEYS.iter().any(|key| format!("{path}.").contains(key));
        let is_variable = path.contains(".environment.") || path.contains(".downloadEnvironment.");
        let is_setting =
            (path.contains(".config.spec.") || path.contains(".k0sConfig.")) && is_free_form(path);
        if is_data || ((is_variable || is_setting) && !mask::harmless_as(path, text)) {
            Self::Whole
        } else {
            Self::KnownSecrets
        }
    }

    fn apply(self, line: &str) -> String {
        match self {
            Self::Whole => secret::show(&Masked::hidden(line)).to_owned(),
            Self::KnownSecrets => {
                let scrubbed = secret::scrub(&line.replace("$$", "$")).replace('$', "$$");
                if scrubbed.contains(mask::MASK) {
                    scrubbed
                } else {
                    line.to_owned()
                }
            }
        }
    }
}

fn collect_scalars(node: &LayoutNode, path: &str, scalars: &mut Vec<(Range<usize>, Masking)>) {
    match &node.shape {
        LayoutShape::Map { entries, .. } => {
            for (key, value) in entries {
                collect_scalars(value, &format!("{path}.{}", key.text()), scalars);
            }
        }
        LayoutShape::List { items, .. } => {
            for item in items {
                collect_scalars(item, path, scalars);
            }
        }
        LayoutShape::Alias(_) => {}
        LayoutShape::Scalar => scalars.push((node.bytes.clone(), Masking::of(path, node.text()))),
    }
}

/// Masks the secrets in the file's text, line by line.
fn masked(text: &str) -> String {
    let mut variables = Placeholders::default();
    let mut text = variables.mask(text);
    let mut scalars = Vec::new();
    for document in layout::parse(&text).unwrap_or_default() {
        let field = |key: &str| layout::text(&document.value[key]).unwrap_or_default();
        let is_config = is_k0s_config(field("apiVersion"), field("kind"));
        let root = if is_config { ".config" } else { "" };
        collect_scalars(&document, root, &mut scalars);
    }
    for (range, masking) in scalars.into_iter().rev() {
        if range.is_empty() {
            continue;
        }
        let lines = text[range.clone()].split('\n');
        let lines: Vec<String> = lines.map(|line| masking.apply(line)).collect();
        text.replace_range(range, &lines.join("\n"));
    }
    variables.unmask(&text)
}

/// A unified diff; empty if the texts are the same.
pub fn unified(name: &str, old: &str, new: &str) -> String {
    let shown_old = masked(old);
    let shown_new = masked(new);
    let old_lines: Vec<&str> = shown_old.lines().collect();
    let new_lines: Vec<&str> = shown_new.lines().collect();
    let diff = TextDiff::from_lines(old, new);
    let mut lines: Vec<String> = Vec::new();
    for hunk in diff.unified_diff().context_radius(2).iter_hunks() {
        lines.push(hunk.header().to_string());
        for change in hunk.iter_changes() {
            let line = if change.tag() == ChangeTag::Delete {
                change.old_index().and_then(|i| old_lines.get(i))
            } else {
                change.new_index().and_then(|i| new_lines.get(i))
            };
            let line = line.copied().unwrap_or_default();
            lines.push(format!("{}{line}", change.tag()));
        }
    }
    if lines.is_empty() {
        String::new()
    } else {
        format!("--- {name}\n+++ {name}\n{}", lines.join("\n"))
    }
}
