//! The diff of an edit, with possible secrets masked where they stand, however they are spelt.

use std::ops::Range;

use similar::{ChangeTag, TextDiff};

use super::layout::{self, Node, Shape, Variables};
use crate::k0s::config::is_free_form;
use crate::secret;

fn find(node: &Node, path: &str, hidden: &mut Vec<(Range<usize>, bool)>) {
    match &node.shape {
        Shape::Map { entries, .. } => entries.iter().for_each(|(key, value)| {
            find(
                value,
                &format!("{path}.{}", layout::text(&key.value).unwrap_or_default()),
                hidden,
            )
        }),
        Shape::List { items, .. } => items.iter().for_each(|item| find(item, path, hidden)),
        Shape::Alias(_) => {}
        Shape::Scalar => {
            let text = layout::text(&node.value).unwrap_or_default();
            let is_value = [
                ".environment.",
                ".downloadEnvironment.",
                ".data",
                ".stringData",
            ]
            .iter()
            .any(|key| path.contains(key));
            let is_setting =
                path.contains(".config.spec.") && is_free_form(path) && !secret::harmless(text);
            hidden.push((node.bytes.clone(), is_value || is_setting));
        }
    }
}

/// The same lines, masked.
fn masked(text: &str) -> String {
    let mut variables = Variables::default();
    let (mut text, mut scalars) = (variables.mask(text), Vec::new());
    layout::parse(&text)
        .unwrap_or_default()
        .iter()
        .for_each(|document| find(document, "", &mut scalars));
    for (range, hide) in scalars
        .into_iter()
        .rev()
        .filter(|(range, _)| !range.is_empty())
    {
        // Elsewhere, as in a flag, a secret is known by its value.
        let show = |line: &str| {
            if hide {
                secret::hide(line)
            } else {
                secret::scrub(&line.replace("$$", "$")).replace('$', "$$")
            }
        };
        let lines = text[range.clone()].split('\n').map(|line| {
            if hide || show(line).contains(secret::MASK) {
                show(line)
            } else {
                line.to_owned()
            }
        });
        text.replace_range(range, &lines.collect::<Vec<String>>().join("\n"));
    }
    variables.unmask(&text)
}

/// A unified diff; empty if the texts are the same.
pub fn unified(name: &str, old: &str, new: &str) -> String {
    let (shown_old, shown_new) = (masked(old), masked(new));
    let (old_lines, new_lines): (Vec<&str>, Vec<&str>) =
        (shown_old.lines().collect(), shown_new.lines().collect());
    let mut lines: Vec<String> = Vec::new();
    for hunk in TextDiff::from_lines(old, new)
        .unified_diff()
        .context_radius(2)
        .iter_hunks()
    {
        lines.push(hunk.header().to_string());
        for change in hunk.iter_changes() {
            let line = if change.tag() == ChangeTag::Delete {
                change.old_index().and_then(|i| old_lines.get(i))
            } else {
                change.new_index().and_then(|i| new_lines.get(i))
            };
            lines.push(format!(
                "{}{}",
                change.tag(),
                line.copied().unwrap_or_default()
            ));
        }
    }
    if lines.is_empty() {
        String::new()
    } else {
        format!("--- {name}\n+++ {name}\n{}", lines.join("\n"))
    }
}
