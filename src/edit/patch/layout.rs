//! YAML as it is laid out: each node with its bytes in the text, and with its data.
//!
//! In this data every scalar is a string. One that is written without quotes, and would read
//! differently with them, is marked so: `0644`, `yes` and `${PORT}` are copied as they stand.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span, StructureStyle};

use super::PatchError;
use crate::config::tree;

/// No argument and no YAML text can hold it.
const BARE: char = '\0';
const VARIABLE: &str = "MUSTERxVARx";

/// The bytes of the first `${...}` that closes on its own line.
fn first_expression(text: &str) -> Option<Range<usize>> {
    text.match_indices("${").find_map(|(start, _)| {
        let line = text[start..].split('\n').next()?;
        Some(start..start + line.find('}')? + 1)
    })
}

fn placeholder(number: usize) -> String {
    format!("{VARIABLE}{number}x")
}

/// Stands words in for `${...}`, which is not valid YAML everywhere that it may be used.
#[derive(Default)]
pub struct Placeholders(Vec<String>);

impl Placeholders {
    fn number_of(&mut self, expression: &str) -> usize {
        if let Some(number) = self.0.iter().position(|known| known == expression) {
            return number;
        }
        self.0.push(expression.to_owned());
        self.0.len() - 1
    }

    /// `escape` is applied to the text between the expressions.
    fn replace(&mut self, text: &str, escape: impl Fn(&str) -> String) -> String {
        let mut masked = String::new();
        let mut rest = text;
        while let Some(found) = first_expression(rest) {
            masked += &escape(&rest[..found.start]);
            masked += &placeholder(self.number_of(&rest[found.clone()]));
            rest = &rest[found.end..];
        }
        masked + &escape(rest)
    }

    pub fn mask(&mut self, text: &str) -> String {
        self.replace(text, str::to_owned)
    }

    pub fn mask_argument(&mut self, text: &str) -> String {
        self.replace(text, |literal| literal.replace('$', "$$"))
    }

    pub fn unmask(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (number, expression) in self.0.iter().enumerate() {
            text = text.replace(&placeholder(number), expression);
        }
        text
    }
}

pub fn text(value: &Value) -> Option<&str> {
    value.as_str().map(|text| text.trim_start_matches(BARE))
}

/// The text of a scalar that is copied as it stands.
pub fn bare_text(value: &Value) -> Option<&str> {
    value.as_str()?.strip_prefix(BARE)
}

pub fn bare(text: &str) -> Value {
    format!("{BARE}{text}").into()
}

/// Whether `text` means itself without quotes.
fn is_plain(text: &str) -> bool {
    let is_word = text.starts_with(|c: char| c.is_alphabetic() || "-/".contains(c))
        && text.len() > 5
        && text.contains(char::is_alphabetic);
    let is_simple = is_word
        && !text.starts_with("---")
        && text
            .chars()
            .all(|c| c.is_alphanumeric() || "-_/=.,".contains(c));
    !text.contains(VARIABLE)
        && (is_simple || tree::value(&format!("- {text}")) == Some(Value::from([text])))
}

/// A scalar as it is to be written inside a collection of this style.
pub fn scalar(value: &Value, within: Style) -> String {
    let Some(text) = value.as_str() else {
        return "null".to_owned();
    };
    let bare = text.strip_prefix(BARE);
    if within == Style::Flow && text.contains([',', '[', ']', '{', '}']) {
        quoted(bare.unwrap_or(text))
    } else if let Some(bare) = bare {
        bare.to_owned()
    } else if is_plain(text) && !text.contains(char::is_control) {
        text.to_owned()
    } else {
        quoted(text)
    }
}

fn quoted(text: &str) -> String {
    let mut quoted = String::new();
    for c in Value::from(text).to_string().chars() {
        // JSON leaves some control characters as they are, and YAML does not allow that.
        if c.is_control() {
            quoted += &format!("\\u{:04x}", u32::from(c));
        } else {
            quoted.push(c);
        }
    }
    quoted
}

/// How a list or a map is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// In brackets or braces.
    Flow,
    /// By indentation.
    Block,
}

impl Style {
    fn of(style: StructureStyle) -> Self {
        if style == StructureStyle::Flow {
            Self::Flow
        } else {
            Self::Block
        }
    }
}

/// What kind of node stands in the text, with its children.
pub enum LayoutShape {
    Scalar,
    /// Holds the number of its anchor.
    Alias(usize),
    List {
        style: Style,
        items: Vec<LayoutNode>,
    },
    /// Keys with their values, `<<` included.
    Map {
        style: Style,
        entries: Vec<(LayoutNode, LayoutNode)>,
    },
}

/// A piece of the text, and the data that it reads as.
pub struct LayoutNode {
    /// Without its anchor or tag.
    pub bytes: Range<usize>,
    /// 0 if it has none.
    pub anchor: usize,
    pub shape: LayoutShape,
    pub value: Value,
}

impl LayoutNode {
    /// Empty for anything but a scalar.
    pub fn text(&self) -> &str {
        text(&self.value).unwrap_or_default()
    }

    pub fn is_block(&self) -> bool {
        match self.shape {
            LayoutShape::List { style, .. } | LayoutShape::Map { style, .. } => {
                style == Style::Block
            }
            LayoutShape::Scalar | LayoutShape::Alias(_) => false,
        }
    }

    /// This node and all below it.
    pub fn all(&self) -> Vec<&Self> {
        let mut all = vec![self];
        match &self.shape {
            LayoutShape::List { items, .. } => all.extend(items.iter().flat_map(Self::all)),
            LayoutShape::Map { entries, .. } => {
                all.extend(entries.iter().flat_map(|(_, value)| value.all()))
            }
            LayoutShape::Scalar | LayoutShape::Alias(_) => {}
        }
        all
    }
}

/// The maps that `<<` brings into a map, in the order they are written.
pub fn merge_sources(entries: &[(LayoutNode, LayoutNode)]) -> Vec<&Map<String, Value>> {
    let mut sources = Vec::new();
    for (key, source) in entries {
        if key.value != "<<" {
            continue;
        }
        match &source.value {
            Value::Object(map) => sources.push(map),
            Value::Array(list) => sources.extend(list.iter().filter_map(Value::as_object)),
            _ => {}
        }
    }
    sources
}

/// A map's own keys win over merged ones, and an earlier source over a later one.
fn merged(entries: &[(LayoutNode, LayoutNode)]) -> Value {
    let mut map = Map::new();
    for source in merge_sources(entries).into_iter().rev() {
        map.extend(source.clone());
    }
    for (key, value) in entries {
        if key.value != "<<" {
            map.insert(key.text().to_owned(), value.value.clone());
        }
    }
    map.into()
}

/// A list or a map whose end the parser has not reached yet.
struct Open {
    start: usize,
    anchor: usize,
    style: Style,
    /// For a map, keys and values alternate.
    children: Vec<LayoutNode>,
}

impl Open {
    fn new(start: usize, anchor: usize, style: StructureStyle) -> Self {
        Self {
            start,
            anchor,
            style: Style::of(style),
            children: Vec::new(),
        }
    }

    fn close_list(self, end: usize) -> LayoutNode {
        let end = match (self.style, self.children.last()) {
            (Style::Block, Some(last)) => last.bytes.end,
            _ => end,
        };
        LayoutNode {
            bytes: self.start..end,
            anchor: self.anchor,
            value: self
                .children
                .iter()
                .map(|item| item.value.clone())
                .collect(),
            shape: LayoutShape::List {
                style: self.style,
                items: self.children,
            },
        }
    }

    fn close_map(self, end: usize) -> LayoutNode {
        let bytes = match (self.style, self.children.first(), self.children.last()) {
            (Style::Flow, ..) => self.start..end,
            (Style::Block, Some(first), Some(last)) => first.bytes.start..last.bytes.end,
            (Style::Block, ..) => end..end,
        };
        let mut entries = Vec::new();
        let mut children = self.children.into_iter();
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            entries.push((key, value));
        }
        LayoutNode {
            bytes,
            anchor: self.anchor,
            value: merged(&entries),
            shape: LayoutShape::Map {
                style: self.style,
                entries,
            },
        }
    }
}

/// Where a scalar stands, given the bytes that the parser `reported` and the end of the node before.
fn scalar_bytes(
    source: &str,
    reported: Range<usize>,
    content: &str,
    style: ScalarStyle,
    after: usize,
) -> Range<usize> {
    let is_implied_null = content == "~" && source.get(reported.clone()) != Some(content);
    match style {
        ScalarStyle::Plain { .. } if content.is_empty() || is_implied_null => {
            // An empty value stands just after its key's colon.
            let colon = source[after..]
                .find([':', '-'])
                .map_or(after, |offset| after + offset + 1);
            colon..colon
        }
        ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. } => {
            let start = source[after..reported.end]
                .find(['|', '>'])
                .map_or(reported.start, |offset| after + offset);
            start..source[..reported.end].trim_end().len()
        }
        _ => reported,
    }
}

fn scalar_value(content: &str, style: ScalarStyle) -> Value {
    if !matches!(style, ScalarStyle::Plain { .. }) {
        content.into()
    } else if matches!(content, "" | "~" | "null" | "Null" | "NULL") {
        Value::Null
    } else if content == "<<" || is_plain(content) {
        content.into()
    } else {
        format!("{BARE}{content}").into()
    }
}

/// Each document of a text.
pub fn parse(source: &str) -> Result<Vec<LayoutNode>, PatchError> {
    // The strict reader bounds nesting and the expansion of aliases, which this one copies.
    if let Err((place, problem)) = tree::parse("", source, &[]) {
        let problem = problem.trim_start_matches("not valid YAML: ");
        return Err(PatchError::Syntax(format!(
            "line {}: {problem}",
            place.line
        )));
    }
    let mut open: Vec<Open> = Vec::new();
    let mut documents = Vec::new();
    let mut anchors: BTreeMap<usize, Value> = BTreeMap::new();
    let mut after = 0;
    for event in Parser::new_from_str(source) {
        let (event, Span { start, end, .. }) =
            event.map_err(|error| PatchError::Syntax(error.to_string()))?;
        let bytes = start.byte_offset().unwrap_or_default()..end.byte_offset().unwrap_or_default();
        let node = match event {
            Event::SequenceStart {
                style, anchor_id, ..
            }
            | Event::MappingStart {
                style, anchor_id, ..
            } => {
                open.push(Open::new(bytes.start, anchor_id, style));
                continue;
            }
            Event::SequenceEnd { .. } => {
                let list = open.pop().ok_or(PatchError::Layout)?;
                list.close_list(bytes.start + 1)
            }
            Event::MappingEnd { .. } => {
                let map = open.pop().ok_or(PatchError::Layout)?;
                map.close_map(bytes.start + 1)
            }
            Event::Scalar {
                value,
                style,
                anchor_id,
                ..
            } => LayoutNode {
                bytes: scalar_bytes(source, bytes, &value, style, after),
                anchor: anchor_id,
                shape: LayoutShape::Scalar,
                value: scalar_value(&value, style),
            },
            Event::Alias { anchor_id, .. } => LayoutNode {
                bytes,
                anchor: 0,
                shape: LayoutShape::Alias(anchor_id),
                value: anchors.get(&anchor_id).cloned().unwrap_or_default(),
            },
            _ => continue,
        };
        after = node.bytes.end.min(source.len());
        if node.anchor != 0 {
            anchors.insert(node.anchor, node.value.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.children.push(node),
            None => documents.push(node),
        }
    }
    Ok(documents)
}

/// Whether the text stops in a block scalar, before its last line has ended. Most parsers then give
/// the value no final newline, and would give it one if anything followed.
pub fn ends_in_open_block(text: &str, document: &LayoutNode) -> bool {
    let last = document.all().pop().map(|node| &text[node.bytes.clone()]);
    let header = last.and_then(|scalar| scalar.split_whitespace().next());
    document.bytes.end == text.trim_end_matches(' ').len()
        && header.is_some_and(|header| header.starts_with(['|', '>']) && !header.contains('-'))
}
