//! The changes to a text that bring its data closer to what is wanted.

use std::ops::Range;

use serde_json::{Map, Value};

use super::emit;
use super::layout::{self, LayoutNode, LayoutShape, Style};

/// What a node stands in.
#[derive(Clone, Copy)]
enum Within<'a> {
    Flow,
    /// The value of this key in a block map.
    Entry(&'a LayoutNode),
    Item,
}

/// A piece of the text, and what takes its place.
struct Splice {
    range: Range<usize>,
    text: String,
}

/// Collects the splices of one round.
struct Splicer<'a> {
    text: &'a str,
    root: &'a LayoutNode,
    splices: Vec<Splice>,
    /// An anchor has been changed, so what follows may no longer be as it was parsed.
    stale: bool,
}

/// Whether a map can become `wanted` entry by entry, instead of being written anew.
fn can_edit_in_place(entries: &[(LayoutNode, LayoutNode)], wanted: &Map<String, Value>) -> bool {
    let keeps_an_entry = entries.iter().any(|(key, _)| {
        key.value == "<<" || layout::text(&key.value).is_some_and(|key| wanted.contains_key(key))
    });
    // A key that comes through `<<` cannot be taken out, only the merge with it.
    let keeps_merged_keys = layout::merge_sources(entries)
        .iter()
        .all(|source| keeps_all_keys(source, wanted));
    keeps_an_entry && keeps_merged_keys
}

fn keeps_all_keys(old: &Map<String, Value>, wanted: &Map<String, Value>) -> bool {
    old.keys().all(|key| wanted.contains_key(key))
}

/// A space for a value that takes the place of an absent one, which stands right after its colon.
fn gap_before(node: &LayoutNode) -> &'static str {
    if node.bytes.is_empty() { " " } else { "" }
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
    fn dash(&self, item: &LayoutNode) -> usize {
        let before = &self.text[..item.bytes.start];
        for (at, _) in before.rmatch_indices('-') {
            let after = &before[at + 1..];
            let indentation = &before[self.line_start(at)..at];
            let opens_line = indentation.chars().all(|c| matches!(c, ' ' | '-'));
            if after.is_empty() || (after.starts_with(char::is_whitespace) && opens_line) {
                return at;
            }
        }
        item.bytes.start
    }

    /// Just after an entry's colon, or after the anchor that follows it.
    fn after_colon(&self, key: &LayoutNode, value: &LayoutNode) -> usize {
        let start = key.bytes.end;
        let end = value.bytes.start.clamp(start, self.line_end(start));
        let head = self.text[start..end].split(" #").next().unwrap_or_default();
        start + head.trim_end().len()
    }

    /// Where the line break before the line of `at` starts.
    fn previous_line_end(&self, at: usize) -> usize {
        let line_start = self.line_start(at);
        let before = self.text[..line_start]
            .trim_end_matches('\n')
            .trim_end_matches('\r');
        before.len().max(line_start.saturating_sub(2))
    }

    fn splice(&mut self, range: Range<usize>, text: String) {
        self.splices.push(Splice { range, text });
    }

    fn insert(&mut self, at: usize, text: String) {
        self.splice(at..at, text);
    }

    /// Before `doomed` is overwritten, aliases of the anchors in it are written out, and nothing
    /// else is changed in that round. Returns whether there were any.
    fn expand_aliases_of(&mut self, doomed: &[&LayoutNode]) -> bool {
        if doomed.iter().all(|node| node.anchor == 0) {
            return false;
        }
        let mut expansions = Vec::new();
        for node in self.root.all() {
            if let LayoutShape::Alias(id) = node.shape
                && doomed.iter().any(|doomed| doomed.anchor == id)
            {
                expansions.push(Splice {
                    range: node.bytes.clone(),
                    text: emit::flow(&node.value),
                });
            }
        }
        if expansions.is_empty() {
            return false;
        }
        self.splices = expansions;
        self.stale = true;
        true
    }

    fn replace(&mut self, node: &LayoutNode, within: Within, wanted: &Value) {
        if self.expand_aliases_of(&node.all()[1..]) {
            return;
        }
        match within {
            Within::Flow => self.overwrite(node, &emit::flow(wanted)),
            Within::Entry(key) => self.replace_value(key, node, wanted),
            Within::Item => self.replace_item(node, wanted),
        }
    }

    fn overwrite(&mut self, node: &LayoutNode, text: &str) {
        self.splice(node.bytes.clone(), format!("{}{text}", gap_before(node)));
    }

    fn replace_value(&mut self, key: &LayoutNode, node: &LayoutNode, wanted: &Value) {
        let start = self.after_colon(key, node);
        let end = node.bytes.end;
        match emit::block(wanted, self.column(key.bytes.start) + 2) {
            Some(lines) if node.is_block() => self.splice(start..end, lines),
            Some(lines) => {
                let line_end = self.line_end(end);
                let comment = &self.text[end..line_end];
                self.splice(start..line_end, format!("{comment}{lines}"));
            }
            None if node.is_block() => {
                self.splice(start..end, format!(" {}", emit::inline(wanted)))
            }
            None => self.overwrite(node, &emit::inline(wanted)),
        }
    }

    fn replace_item(&mut self, node: &LayoutNode, wanted: &Value) {
        let text = if node.anchor == 0 || node.is_block() {
            emit::in_place(wanted, self.column(node.bytes.start))
        } else {
            emit::inline(wanted)
        };
        self.overwrite(node, &text);
    }

    /// Takes out one child of a collection. `spans` has the bytes of each, with its key or dash.
    fn remove(&mut self, style: Style, spans: &[Range<usize>], index: usize, child: &LayoutNode) {
        if self.expand_aliases_of(&child.all()) {
            return;
        }
        let Range { start, end } = spans[index];
        let has_own_line = self.text[self.line_start(start)..start].trim().is_empty();
        let range = if has_own_line && style == Style::Block {
            self.previous_line_end(start)..self.line_end(end)
        } else if let Some(next) = spans.get(index + 1) {
            start..next.start
        } else {
            spans[index - 1].end..end
        };
        self.splice(range, String::new());
    }

    fn edit_map(
        &mut self,
        node: &'a LayoutNode,
        style: Style,
        entries: &'a [(LayoutNode, LayoutNode)],
        wanted: &Map<String, Value>,
    ) {
        let spans: Vec<Range<usize>> = entries
            .iter()
            .map(|(key, value)| key.bytes.start..value.bytes.end)
            .collect();
        for (index, (key, value)) in entries.iter().enumerate() {
            if key.text() != "<<" && !wanted.contains_key(key.text()) {
                self.remove(style, &spans, index, value);
                return;
            }
        }
        for (key, value) in entries {
            if key.text() == "<<" {
                continue;
            }
            let within = match style {
                Style::Flow => Within::Flow,
                Style::Block => Within::Entry(key),
            };
            self.edit(value, within, &wanted[key.text()]);
        }
        if self.stale {
            return;
        }
        let column = self.column(spans[0].start);
        let end = spans[spans.len() - 1].end;
        for (key, value) in wanted {
            let is_own = entries.iter().any(|(own, _)| own.text() == key);
            if is_own || node.value.get(key) == Some(value) {
                continue;
            }
            match style {
                Style::Flow => self.insert(end, format!(", {}", emit::flow_entry(key, value))),
                Style::Block if layout::ends_in_open_block(self.text, node) => {
                    let entry = emit::block_entry(key, value, column);
                    self.insert(
                        spans[spans.len() - 1].start,
                        entry + &emit::line(column, ""),
                    );
                }
                Style::Block => {
                    let line = emit::line(column, &emit::block_entry(key, value, column));
                    self.insert(self.line_end(node.bytes.end), line);
                }
            }
        }
    }

    fn edit_list(&mut self, style: Style, items: &'a [LayoutNode], wanted: &[Value]) {
        let mut spans = Vec::new();
        for item in items {
            spans.push(match style {
                Style::Flow => item.bytes.clone(),
                Style::Block => self.dash(item)..item.bytes.end,
            });
        }
        if items.len() > wanted.len() {
            let mut pairs = items.iter().zip(wanted);
            let first_difference = pairs.position(|(item, wanted)| item.value != *wanted);
            let index = first_difference.unwrap_or(wanted.len());
            self.remove(style, &spans, index, &items[index]);
            return;
        }
        let within = match style {
            Style::Flow => Within::Flow,
            Style::Block => Within::Item,
        };
        for (item, wanted) in items.iter().zip(wanted) {
            self.edit(item, within, wanted);
        }
        if self.stale {
            return;
        }
        let column = self.column(spans[0].start);
        let end = spans[spans.len() - 1].end;
        for new in &wanted[items.len()..] {
            match style {
                Style::Flow => self.insert(end, format!(", {}", emit::flow(new))),
                Style::Block => {
                    let line = emit::line(column, &emit::block_item(new, column));
                    self.insert(self.line_end(end), line);
                }
            }
        }
    }

    fn edit(&mut self, node: &'a LayoutNode, within: Within, wanted: &Value) {
        if self.stale || node.value == *wanted {
            return;
        }
        match (&node.shape, &node.value, wanted) {
            (LayoutShape::Map { style, entries }, _, Value::Object(map))
                if can_edit_in_place(entries, map) =>
            {
                self.edit_map(node, *style, entries, map);
            }
            (LayoutShape::List { style, items }, _, Value::Array(list))
                if !items.is_empty() && !list.is_empty() =>
            {
                self.edit_list(*style, items, list);
            }
            // An alias of a map goes on following its anchor in all but what differs.
            (LayoutShape::Alias(_), Value::Object(old), Value::Object(map))
                if keeps_all_keys(old, map) =>
            {
                let alias = &self.text[node.bytes.clone()];
                self.splice(node.bytes.clone(), format!("{{<<: {alias}}}"));
            }
            _ => self.replace(node, within, wanted),
        }
        if node.anchor != 0 {
            self.stale = true;
        }
    }
}

/// One round of changes. It stops after an anchor, whose aliases have to be read again.
pub fn toward(text: &str, document: &LayoutNode, wanted: &Value) -> String {
    let mut splicer = Splicer {
        text,
        root: document,
        splices: Vec::new(),
        stale: false,
    };
    splicer.edit(document, Within::Item, wanted);
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    splicer.splices.sort_by_key(|splice| splice.range.start);
    let mut result = String::new();
    let mut done = 0;
    for Splice { range, text: new } in splicer.splices {
        // One that overlaps another waits for the next round.
        if range.start >= done && range.start <= range.end {
            result += &text[done..range.start];
            result += &new.replace('\n', newline);
            done = range.end;
        }
    }
    result + &text[done..]
}
