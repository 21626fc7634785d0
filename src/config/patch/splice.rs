//! The changes to a text that bring its data closer to what is wanted.

use std::ops::Range;

use serde_json::{Map, Value};

use super::layout::{self, Node, Shape};

/// Data on one line.
fn flow(value: &Value) -> String {
    match value {
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(flow).collect::<Vec<String>>().join(", ")
        ),
        Value::Object(map) => {
            format!(
                "{{{}}}",
                map.iter()
                    .map(|(key, value)| flow_entry(key, value))
                    .collect::<Vec<String>>()
                    .join(", ")
            )
        }
        scalar => layout::scalar(scalar, true),
    }
}

fn flow_entry(key: &str, value: &Value) -> String {
    format!("{}: {}", layout::scalar(&key.into(), true), flow(value))
}

/// The lines of a collection that has anything in it, each starting a new line at `column`.
fn block(value: &Value, column: usize) -> Option<String> {
    let line = |text: String| format!("\n{:column$}{text}", "");
    let lines: String = match value {
        Value::Array(items) => items
            .iter()
            .map(|item| line(block_item(item, column)))
            .collect(),
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| line(block_entry(key, value, column)))
            .collect(),
        _ => String::new(),
    };
    Some(lines).filter(|lines| !lines.is_empty())
}

fn inline(value: &Value) -> String {
    if value.is_array() || value.is_object() {
        flow(value)
    } else {
        layout::scalar(value, false)
    }
}

fn block_entry(key: &str, value: &Value, column: usize) -> String {
    format!(
        "{}:{}",
        layout::scalar(&key.into(), false),
        block(value, column + 2).unwrap_or_else(|| format!(" {}", inline(value)))
    )
}

fn block_item(value: &Value, column: usize) -> String {
    format!(
        "- {}",
        block(value, column + 2)
            .map_or_else(|| inline(value), |lines| lines.trim_start().to_owned())
    )
}

/// What a node stands in.
#[derive(Clone, Copy)]
enum Within<'a> {
    Flow,
    /// The value of this key in a block map.
    Entry(&'a Node),
    Item,
}

struct Splicer<'a> {
    text: &'a str,
    root: &'a Node,
    splices: Vec<(Range<usize>, String)>,
    /// An anchor has been changed, so what follows may no longer be as it was parsed.
    stale: bool,
}

impl<'a> Splicer<'a> {
    fn line_start(&self, at: usize) -> usize {
        self.text[..at].rfind('\n').map_or(0, |newline| newline + 1)
    }

    fn line_end(&self, at: usize) -> usize {
        self.text[at..]
            .find(['\r', '\n'])
            .map_or(self.text.len(), |offset| at + offset)
    }

    fn column(&self, at: usize) -> usize {
        self.text[self.line_start(at)..at].chars().count()
    }

    /// Where the dash before a block list's item is.
    fn dash(&self, item: &Node) -> usize {
        let before = &self.text[..item.bytes.start];
        let is_dash = |at: &usize| {
            before[at + 1..].starts_with(char::is_whitespace)
                && before[self.line_start(*at)..*at]
                    .chars()
                    .all(|c| matches!(c, ' ' | '-'))
        };
        before
            .rmatch_indices('-')
            .map(|(at, _)| at)
            .find(|at| at + 1 == before.len() || is_dash(at))
            .unwrap_or(item.bytes.start)
    }

    fn insert(&mut self, at: usize, text: String) {
        self.splices.push((at..at, text));
    }

    /// Before `doomed` is overwritten, aliases of the anchors in it are written out. Returns whether there were any.
    fn rescues(&mut self, doomed: &[&Node]) -> bool {
        let is_orphaned = |node: &&Node| matches!(node.shape, Shape::Alias(id) if doomed.iter().any(|doomed| doomed.anchor == id));
        let aliases: Vec<&Node> = if doomed.iter().any(|node| node.anchor != 0) {
            self.root.all().into_iter().filter(is_orphaned).collect()
        } else {
            Vec::new()
        };
        if !aliases.is_empty() {
            self.splices = aliases
                .iter()
                .map(|alias| (alias.bytes.clone(), flow(&alias.value)))
                .collect();
            self.stale = true;
        }
        !aliases.is_empty()
    }

    fn replace(&mut self, node: &Node, within: Within, wanted: &Value) {
        if self.rescues(&node.all()[1..]) {
            return;
        }
        let is_block = matches!(
            node.shape,
            Shape::List { flow: false, .. } | Shape::Map { flow: false, .. }
        );
        let gap = if node.bytes.is_empty() { " " } else { "" };
        self.splices.push(match within {
            Within::Flow => (node.bytes.clone(), format!("{gap}{}", flow(wanted))),
            Within::Entry(key) => {
                // From just after the colon, or after the anchor that follows it.
                let head = self.text[key.bytes.end
                    ..self
                        .line_end(key.bytes.end)
                        .min(node.bytes.start.max(key.bytes.end))]
                    .split(" #")
                    .next()
                    .unwrap_or_default();
                match block(wanted, self.column(key.bytes.start) + 2) {
                    Some(lines) if !is_block => {
                        let end = self.line_end(node.bytes.end);
                        (
                            key.bytes.end + head.trim_end().len()..end,
                            format!("{}{lines}", &self.text[node.bytes.end..end]),
                        )
                    }
                    Some(lines) => (key.bytes.end + head.trim_end().len()..node.bytes.end, lines),
                    None if is_block => (
                        key.bytes.end + head.trim_end().len()..node.bytes.end,
                        format!(" {}", inline(wanted)),
                    ),
                    None => (node.bytes.clone(), format!("{gap}{}", inline(wanted))),
                }
            }
            Within::Item => {
                let lines = block(wanted, self.column(node.bytes.start))
                    .filter(|_| node.anchor == 0 || is_block);
                (
                    node.bytes.clone(),
                    format!(
                        "{gap}{}",
                        lines.map_or_else(|| inline(wanted), |lines| lines.trim_start().to_owned())
                    ),
                )
            }
        });
    }

    /// Takes out one child of a collection. `starts` has where each child begins.
    fn remove(
        &mut self,
        is_flow: bool,
        starts: &[usize],
        ends: &[usize],
        index: usize,
        child: &Node,
    ) {
        if self.rescues(&child.all()) {
            return;
        }
        let (start, end) = (starts[index], ends[index]);
        let has_own_line = self.text[self.line_start(start)..start].trim().is_empty();
        let range = match starts.get(index + 1) {
            _ if has_own_line && !is_flow => {
                self.text[..self.line_start(start)]
                    .trim_end_matches('\n')
                    .trim_end_matches('\r')
                    .len()
                    .max(self.line_start(start).saturating_sub(2))
                    ..self.line_end(end)
            }
            Some(next) => start..*next,
            None => ends[index - 1]..end,
        };
        self.splices.push((range, String::new()));
    }

    fn map(
        &mut self,
        node: &'a Node,
        is_flow: bool,
        entries: &'a [(Node, Node)],
        wanted: &Map<String, Value>,
    ) {
        let name = |key: &'a Node| layout::text(&key.value).unwrap_or_default();
        let (starts, ends): (Vec<usize>, Vec<usize>) = entries
            .iter()
            .map(|(key, value)| (key.bytes.start, value.bytes.end))
            .unzip();
        if let Some(index) = entries
            .iter()
            .position(|(key, _)| name(key) != "<<" && !wanted.contains_key(name(key)))
        {
            return self.remove(is_flow, &starts, &ends, index, &entries[index].1);
        }
        for (key, value) in entries.iter().filter(|(key, _)| name(key) != "<<") {
            self.node(
                value,
                if is_flow {
                    Within::Flow
                } else {
                    Within::Entry(key)
                },
                &wanted[name(key)],
            );
        }
        let is_own = |key: &str| entries.iter().any(|(own, _)| name(own) == key);
        let column = self.column(starts[0]);
        for (key, value) in wanted
            .iter()
            .filter(|(key, value)| !is_own(key) && node.value.get(key) != Some(value))
        {
            match (self.stale, is_flow) {
                (true, _) => {}
                (false, true) => self.insert(
                    ends[ends.len() - 1],
                    format!(", {}", flow_entry(key, value)),
                ),
                (false, false) => self.insert(
                    self.line_end(node.bytes.end),
                    format!("\n{:column$}{}", "", block_entry(key, value, column)),
                ),
            }
        }
    }

    fn list(&mut self, is_flow: bool, items: &'a [Node], wanted: &[Value]) {
        let starts: Vec<usize> = items
            .iter()
            .map(|item| {
                if is_flow {
                    item.bytes.start
                } else {
                    self.dash(item)
                }
            })
            .collect();
        let ends: Vec<usize> = items.iter().map(|item| item.bytes.end).collect();
        if items.len() > wanted.len() {
            let index = items
                .iter()
                .zip(wanted)
                .position(|(item, wanted)| item.value != *wanted)
                .unwrap_or(wanted.len());
            return self.remove(is_flow, &starts, &ends, index, &items[index]);
        }
        items.iter().zip(wanted).for_each(|(item, wanted)| {
            self.node(
                item,
                if is_flow { Within::Flow } else { Within::Item },
                wanted,
            )
        });
        let (end, column) = (ends[ends.len() - 1], self.column(starts[0]));
        for new in &wanted[items.len()..] {
            match (self.stale, is_flow) {
                (true, _) => {}
                (false, true) => self.insert(end, format!(", {}", flow(new))),
                (false, false) => self.insert(
                    self.line_end(end),
                    format!("\n{:column$}{}", "", block_item(new, column)),
                ),
            }
        }
    }

    fn node(&mut self, node: &'a Node, within: Within, wanted: &Value) {
        if self.stale || node.value == *wanted {
            return;
        }
        // A key that comes through `<<` cannot be taken out, only the merge with it.
        let can_drop = |entries: &[(Node, Node)], map: &Map<String, Value>| {
            let merged = entries
                .iter()
                .filter(|(key, _)| key.value == "<<")
                .flat_map(|(_, source)| {
                    source
                        .value
                        .as_array()
                        .cloned()
                        .unwrap_or_else(|| vec![source.value.clone()])
                });
            merged.into_iter().all(|source| {
                source
                    .as_object()
                    .is_none_or(|source| source.keys().all(|key| map.contains_key(key)))
            })
        };
        let keeps_one = |entries: &[(Node, Node)], map: &Map<String, Value>| {
            entries.iter().any(|(key, _)| {
                key.value == "<<"
                    || layout::text(&key.value).is_some_and(|key| map.contains_key(key))
            })
        };
        match (&node.shape, wanted) {
            (Shape::Map { flow, entries }, Value::Object(map))
                if keeps_one(entries, map) && can_drop(entries, map) =>
            {
                self.map(node, *flow, entries, map)
            }
            (Shape::List { flow, items }, Value::Array(list))
                if !items.is_empty() && !list.is_empty() =>
            {
                self.list(*flow, items, list)
            }
            // An alias of a map goes on following its anchor in all but what differs.
            (Shape::Alias(_), Value::Object(map))
                if node
                    .value
                    .as_object()
                    .is_some_and(|old| old.keys().all(|key| map.contains_key(key))) =>
            {
                self.splices.push((
                    node.bytes.clone(),
                    format!("{{<<: {}}}", &self.text[node.bytes.clone()]),
                ));
            }
            _ => self.replace(node, within, wanted),
        }
        self.stale |= node.anchor != 0;
    }
}

/// One round of changes. It stops after an anchor, whose aliases have to be read again.
pub fn toward(text: &str, document: &Node, wanted: &Value) -> String {
    let mut splicer = Splicer {
        text,
        root: document,
        splices: Vec::new(),
        stale: false,
    };
    splicer.node(document, Within::Item, wanted);
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    splicer.splices.sort_by_key(|(range, _)| range.start);
    let (mut result, mut done) = (String::new(), 0);
    for (range, new) in splicer.splices {
        // One that overlaps another waits for the next round.
        if range.start >= done && range.start <= range.end {
            result += &(text[done..range.start].to_owned() + &new.replace('\n', newline));
            done = range.end;
        }
    }
    result + &text[done..]
}
