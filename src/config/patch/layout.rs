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

/// Stands words in for `${...}`, which is not valid YAML everywhere that it may be used.
#[derive(Default)]
pub struct Variables(Vec<String>);

impl Variables {
    fn replace(&mut self, text: &str, other: impl Fn(&str) -> String) -> String {
        let (mut masked, mut rest) = (String::new(), text);
        while let Some(found) = rest
            .find("${")
            .and_then(|start| Some(start..start + rest[start..].split('\n').next()?.find('}')? + 1))
        {
            let expression = &rest[found.clone()];
            self.0.extend(
                (!self.0.iter().any(|known| known == expression)).then(|| expression.to_owned()),
            );
            let number = self
                .0
                .iter()
                .position(|known| known == expression)
                .unwrap_or_default();
            masked += &format!("{}{VARIABLE}{number}x", other(&rest[..found.start]));
            rest = &rest[found.end..];
        }
        masked + &other(rest)
    }

    pub fn mask(&mut self, text: &str) -> String {
        self.replace(text, str::to_owned)
    }

    pub fn mask_argument(&mut self, text: &str) -> String {
        self.replace(text, |literal| literal.replace('$', "$$"))
    }

    pub fn unmask(&self, text: &str) -> String {
        self.0
            .iter()
            .enumerate()
            .fold(text.to_owned(), |text, (number, expression)| {
                text.replace(&format!("{VARIABLE}{number}x"), expression)
            })
    }
}

pub fn text(value: &Value) -> Option<&str> {
    value.as_str().map(|text| text.trim_start_matches(BARE))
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

/// A scalar as it is to be written.
pub fn scalar(value: &Value, in_flow: bool) -> String {
    match value.as_str() {
        None => "null".to_owned(),
        Some(text)
            if text.starts_with(BARE) && !(in_flow && text.contains([',', '[', ']', '{', '}'])) =>
        {
            text[1..].to_owned()
        }
        Some(text)
            if is_plain(text)
                && !text.contains(char::is_control)
                && !(in_flow && text.contains([',', '[', ']', '{', '}'])) =>
        {
            text.to_owned()
        }
        Some(text) => {
            // JSON leaves these as they are, and YAML does not allow that.
            let escape = |c: char| {
                if c.is_control() {
                    format!("\\u{:04x}", u32::from(c))
                } else {
                    c.to_string()
                }
            };
            Value::from(text.strip_prefix(BARE).unwrap_or(text))
                .to_string()
                .chars()
                .map(escape)
                .collect()
        }
    }
}

pub enum Shape {
    Scalar,
    Alias(usize),
    List {
        flow: bool,
        items: Vec<Node>,
    },
    /// Keys with their values, `<<` included.
    Map {
        flow: bool,
        entries: Vec<(Node, Node)>,
    },
}

pub struct Node {
    /// Without its anchor or tag.
    pub bytes: Range<usize>,
    /// 0 if it has none.
    pub anchor: usize,
    pub shape: Shape,
    pub value: Value,
}

impl Node {
    /// This node and all below it.
    pub fn all(&self) -> Vec<&Self> {
        let children: Vec<&Self> = match &self.shape {
            Shape::List { items, .. } => items.iter().collect(),
            Shape::Map { entries, .. } => entries.iter().map(|(_, value)| value).collect(),
            Shape::Scalar | Shape::Alias(_) => Vec::new(),
        };
        [self]
            .into_iter()
            .chain(children.into_iter().flat_map(Self::all))
            .collect()
    }
}

fn merged(entries: &[(Node, Node)]) -> Value {
    let (merges, own): (Vec<_>, Vec<_>) = entries.iter().partition(|(key, _)| key.value == "<<");
    let sources = merges.into_iter().flat_map(|(_, source)| {
        source
            .value
            .as_array()
            .map_or(std::slice::from_ref(&source.value), Vec::as_slice)
    });
    let mut map: Map<String, Value> = sources
        .rev()
        .filter_map(Value::as_object)
        .flatten()
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    map.extend(own.into_iter().map(|(key, value)| {
        (
            text(&key.value).unwrap_or_default().to_owned(),
            value.value.clone(),
        )
    }));
    map.into()
}

struct Open {
    node: Node,
    children: Vec<Node>,
}

fn close(Open { mut node, children }: Open, end: usize) -> Node {
    let (first, last) = (
        children.first().map(|child| child.bytes.start),
        children.last().map(|child| child.bytes.end),
    );
    match &mut node.shape {
        Shape::List { flow, items } => {
            node.bytes.end = last.filter(|_| !*flow).unwrap_or(end);
            node.value = children.iter().map(|item| item.value.clone()).collect();
            *items = children;
        }
        Shape::Map { flow, entries } => {
            node.bytes = if *flow {
                node.bytes.start..end
            } else {
                first.unwrap_or(end)..last.unwrap_or(end)
            };
            let mut children = children.into_iter();
            entries.extend(std::iter::from_fn(|| children.next().zip(children.next())));
            node.value = merged(entries);
        }
        Shape::Scalar | Shape::Alias(_) => {}
    }
    node
}

fn scalar_node(
    source: &str,
    mut bytes: Range<usize>,
    content: &str,
    style: ScalarStyle,
    anchor: usize,
    after: usize,
) -> Node {
    let is_absent = matches!(style, ScalarStyle::Plain { .. })
        && source.get(bytes.clone()) != Some(content)
        && matches!(content, "" | "~");
    if is_absent || (matches!(style, ScalarStyle::Plain { .. }) && content.is_empty()) {
        // An empty value stands just after its key's colon.
        let colon = source[after..]
            .find([':', '-'])
            .map_or(after, |offset| after + offset + 1);
        bytes = colon..colon;
    } else if matches!(
        style,
        ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. }
    ) {
        bytes.start = source[after..bytes.end]
            .find(['|', '>'])
            .map_or(bytes.start, |offset| after + offset);
        bytes.end = source[..bytes.end].trim_end().len();
    }
    let value = match style {
        ScalarStyle::Plain { .. } if matches!(content, "" | "~" | "null" | "Null" | "NULL") => {
            Value::Null
        }
        ScalarStyle::Plain { .. } if content != "<<" && !is_plain(content) => {
            format!("{BARE}{content}").into()
        }
        _ => content.into(),
    };
    Node {
        bytes,
        anchor,
        shape: Shape::Scalar,
        value,
    }
}

/// Each document of a text.
pub fn parse(source: &str) -> Result<Vec<Node>, PatchError> {
    // The strict reader bounds nesting and the expansion of aliases, which this one copies.
    tree::parse("", source, &[]).map_err(|(place, problem)| {
        PatchError::Syntax(format!(
            "line {}: {}",
            place.line,
            problem.trim_start_matches("not valid YAML: ")
        ))
    })?;
    let (mut open, mut documents, mut anchors): (Vec<Open>, Vec<Node>, BTreeMap<usize, Value>) =
        Default::default();
    let mut after = 0;
    for event in Parser::new_from_str(source) {
        let (event, Span { start, end, .. }) =
            event.map_err(|error| PatchError::Syntax(error.to_string()))?;
        let bytes = start.byte_offset().unwrap_or_default()..end.byte_offset().unwrap_or_default();
        let mut begin = |shape: Shape, anchor: usize| {
            open.push(Open {
                node: Node {
                    bytes: bytes.clone(),
                    anchor,
                    shape,
                    value: Value::Null,
                },
                children: Vec::new(),
            })
        };
        let node = match event {
            Event::SequenceStart {
                style, anchor_id, ..
            } => {
                begin(
                    Shape::List {
                        flow: style == StructureStyle::Flow,
                        items: Vec::new(),
                    },
                    anchor_id,
                );
                continue;
            }
            Event::MappingStart {
                style, anchor_id, ..
            } => {
                begin(
                    Shape::Map {
                        flow: style == StructureStyle::Flow,
                        entries: Vec::new(),
                    },
                    anchor_id,
                );
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                close(open.pop().ok_or(PatchError::Layout)?, bytes.start + 1)
            }
            Event::Scalar {
                value,
                style,
                anchor_id,
                ..
            } => scalar_node(source, bytes, &value, style, anchor_id, after),
            Event::Alias { anchor_id, .. } => Node {
                bytes,
                anchor: 0,
                shape: Shape::Alias(anchor_id),
                value: anchors.get(&anchor_id).cloned().unwrap_or_default(),
            },
            _ => continue,
        };
        after = node.bytes.end.min(source.len());
        anchors.extend((node.anchor != 0).then(|| (node.anchor, node.value.clone())));
        open.last_mut()
            .map_or(&mut documents, |parent| &mut parent.children)
            .push(node);
    }
    Ok(documents)
}
