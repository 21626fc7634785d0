//! The `installFlags` of two layers as one list, which means the same to muster and to k0sctl.

use crate::config::tree::YamlNode;
use crate::k0s::flags::{entry_key, last_wins, separator, split_entries, split_item};

/// An item's flag and value; `None` for one that is reported later.
pub fn parts(item: &YamlNode) -> Option<(String, String)> {
    let (name, value) = split_item(item.text()?).ok()?;
    Some((name, value.unwrap_or_default()))
}

fn values_of(name: &str, items: &[YamlNode]) -> Vec<(usize, String)> {
    let each = items.iter().enumerate();
    each.filter_map(|(i, item)| Some((i, parts(item).filter(|(own, _)| own == name)?.1)))
        .collect()
}

/// The names that `--env` items set.
pub fn variables(items: &[YamlNode]) -> Vec<String> {
    let assignments = values_of("env", items).into_iter();
    assignments
        .map(|(_, assignment)| entry_key("env", &assignment))
        .collect()
}

fn item(name: &str, entries: &[&str], separator: &str, like: &YamlNode) -> YamlNode {
    YamlNode::string(format!("--{name}={}", entries.join(separator)), &like.place)
}

/// What is left of an earlier item beside `later`. Where k0s would heed only the later item, that
/// takes in the rest.
fn remainder(earlier: YamlNode, later: &mut [YamlNode]) -> Option<YamlNode> {
    let Some((name, value)) = parts(&earlier) else {
        return Some(earlier);
    };
    let mut rivals = values_of(&name, later);
    if last_wins(&name) {
        rivals.drain(..rivals.len().saturating_sub(1));
    }
    let Some((last, last_value)) = rivals.last() else {
        return Some(earlier);
    };
    let separator = separator(&name)?;
    let taken: Vec<String> = rivals
        .iter()
        .flat_map(|(_, value)| split_entries(value, separator))
        .map(|entry| entry_key(&name, entry))
        .collect();
    let all = split_entries(&value, separator);
    let mut kept = all.clone();
    kept.retain(|entry| !taken.contains(&entry_key(&name, entry)));
    if kept.is_empty() {
        None
    } else if last_wins(&name) {
        kept.extend(split_entries(last_value, separator));
        later[*last] = item(&name, &kept, separator, &later[*last]);
        None
    } else if kept == all {
        Some(earlier)
    } else {
        Some(item(&name, &kept, separator, &earlier))
    }
}

pub fn added_up(earlier: Vec<YamlNode>, mut later: Vec<YamlNode>) -> Vec<YamlNode> {
    let mut items: Vec<YamlNode> = Vec::new();
    let mut heeded: Vec<String> = Vec::new();
    for item in earlier.into_iter().rev() {
        if let Some((name, _)) = parts(&item).filter(|(name, _)| last_wins(name)) {
            if heeded.contains(&name) {
                continue;
            }
            heeded.push(name);
        }
        items.extend(remainder(item, &mut later));
    }
    items.reverse();
    items.append(&mut later);
    items
}
