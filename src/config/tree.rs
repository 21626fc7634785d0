//! YAML as a tree that knows where each node stands, within fixed bounds.

use std::fmt;
use std::sync::Arc;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Location, Spanned};

use super::diagnostic::Place;

const MAX_DEPTH: usize = 64;
/// Counted with aliases expanded. Ten thousand ordinary hosts come to a quarter of this.
const MAX_NODES: usize = 2_000_000;

/// A YAML value and its position in the file.
#[derive(Clone)]
pub struct YamlNode {
    pub place: Place,
    pub body: Body,
}

/// What a [`YamlNode`] holds, with aliases and merge keys resolved.
#[derive(Clone)]
pub enum Body {
    /// Any scalar but a string, and its text as written: `1.30` is not `1.3`.
    Scalar(Value, String),
    /// A string. A group's may be large, and is shared by all its hosts.
    Text(Arc<str>),
    List(Vec<YamlNode>),
    Map(Vec<MapEntry>),
}

/// One key of a map, the key's position, and its value.
#[derive(Clone)]
pub struct MapEntry {
    pub key: String,
    pub place: Place,
    pub value: YamlNode,
}

impl YamlNode {
    pub fn empty_map(place: &Place) -> Self {
        Self {
            place: place.clone(),
            body: Body::Map(Vec::new()),
        }
    }

    pub fn string(text: String, place: &Place) -> Self {
        Self {
            place: place.clone(),
            body: Body::Text(text.into()),
        }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.body, Body::Map(_))
    }

    /// Empty for anything but a map.
    pub fn entries(&self) -> &[MapEntry] {
        match &self.body {
            Body::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries().iter().map(|entry| entry.key.as_str())
    }

    /// Empty for anything but a list.
    pub fn items(&self) -> &[Self] {
        match &self.body {
            Body::List(items) => items,
            _ => &[],
        }
    }

    pub fn items_mut(&mut self) -> &mut [Self] {
        match &mut self.body {
            Body::List(items) => items,
            _ => &mut [],
        }
    }

    pub fn retain_items(&mut self, keep: impl Fn(&Self) -> bool) {
        if let Body::List(items) = &mut self.body {
            items.retain(keep);
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let entry = self.entries().iter().find(|entry| entry.key == key)?;
        Some(&entry.value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        let Body::Map(entries) = &mut self.body else {
            return None;
        };
        let entry = entries.iter_mut().find(|entry| entry.key == key)?;
        Some(&mut entry.value)
    }

    pub fn below(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |node, key| node.get(key))
    }

    pub fn remove(&mut self, key: &str) {
        if let Body::Map(entries) = &mut self.body {
            entries.retain(|entry| entry.key != key);
        }
    }

    /// The child under `key`, or this node, as the best place to point to.
    pub fn at(&self, key: &str) -> &Self {
        self.get(key).unwrap_or(self)
    }

    pub fn item(&self, index: usize) -> &Self {
        self.items().get(index).unwrap_or(self)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.body, Body::Scalar(Value::Null, _))
    }

    pub fn text(&self) -> Option<&str> {
        match &self.body {
            Body::Text(text) => Some(text),
            Body::Scalar(Value::Bool(_) | Value::Number(_), text) => Some(text),
            _ => None,
        }
    }

    /// The text under `key`; empty if there is none.
    pub fn text_at(&self, key: &str) -> &str {
        self.get(key).and_then(Self::text).unwrap_or_default()
    }

    /// Every value in it that is neither a list nor a map, in the order of the file.
    pub fn scalars(&self) -> Vec<&Self> {
        match &self.body {
            Body::Scalar(..) | Body::Text(_) => vec![self],
            Body::List(items) => items.iter().flat_map(Self::scalars).collect(),
            Body::Map(map) => map.iter().flat_map(|entry| entry.value.scalars()).collect(),
        }
    }

    /// Its text, with no copy made of a string.
    pub fn shared_text(&self) -> Option<Arc<str>> {
        match &self.body {
            Body::Text(text) => Some(text.clone()),
            _ => self.text().map(Arc::from),
        }
    }

    pub fn to_value(&self) -> Value {
        match &self.body {
            Body::Scalar(value, _) => value.clone(),
            Body::Text(text) => (**text).into(),
            Body::List(items) => items.iter().map(Self::to_value).collect(),
            Body::Map(entries) => entries
                .iter()
                .map(|entry| (entry.key.clone(), entry.value.to_value()))
                .collect(),
        }
    }
}

/// What the parser hands over, before positions are translated.
enum Parsed {
    Scalar(Value),
    /// Looks like a number and is too large for one, as a commit ID may be.
    Oversized,
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<String>, Spanned<Parsed>)>),
}

struct ParsedVisitor;

impl<'de> Visitor<'de> for ParsedVisitor {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any YAML value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Parsed, E> {
        Ok(Parsed::Scalar(Value::Null))
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Parsed, E> {
        Ok(Parsed::Scalar(value.into()))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Parsed, E> {
        Ok(Parsed::Scalar(value.into()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Parsed, E> {
        Ok(Parsed::Scalar(value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Parsed, E> {
        if value.is_finite() {
            Ok(Parsed::Scalar(value.into()))
        } else {
            Ok(Parsed::Oversized)
        }
    }

    fn visit_u128<E: de::Error>(self, _: u128) -> Result<Parsed, E> {
        Ok(Parsed::Oversized)
    }

    fn visit_i128<E: de::Error>(self, _: i128) -> Result<Parsed, E> {
        Ok(Parsed::Oversized)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Parsed, E> {
        Ok(Parsed::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Parsed, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
        }
        Ok(Parsed::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Parsed, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        Ok(Parsed::Map(entries))
    }
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ParsedVisitor)
    }
}

/// The text that was parsed, and the way back from its lines to the file's.
struct TextOrigin<'a> {
    file: Arc<str>,
    text: &'a str,
    lines: &'a [usize],
}

impl TextOrigin<'_> {
    fn place(&self, at: Location) -> Place {
        let in_text = at.line() as usize;
        let in_file = self
            .lines
            .get(in_text.wrapping_sub(1))
            .or(self.lines.last());
        Place {
            file: self.file.clone(),
            line: in_file.copied().unwrap_or(in_text),
            column: at.column() as usize,
        }
    }

    fn written(&self, at: Location) -> Option<&str> {
        let start = at.span().byte_offset()? as usize;
        self.text.get(start..start + at.span().byte_len()? as usize)
    }

    fn node(&self, parsed: Spanned<Parsed>) -> YamlNode {
        let body = match parsed.value {
            Parsed::Scalar(Value::String(text)) => Body::Text(text.into()),
            Parsed::Scalar(Value::Null) => Body::Scalar(Value::Null, String::new()),
            Parsed::Scalar(value) => {
                let written = match self.written(parsed.defined) {
                    Some(written) => written.to_owned(),
                    None => value.to_string(),
                };
                Body::Scalar(value, written)
            }
            Parsed::Oversized => {
                Body::Text(self.written(parsed.defined).unwrap_or_default().into())
            }
            Parsed::List(items) => {
                Body::List(items.into_iter().map(|item| self.node(item)).collect())
            }
            Parsed::Map(entries) => Body::Map(
                entries
                    .into_iter()
                    .map(|(key, value)| self.entry(key, value))
                    .collect(),
            ),
        };
        YamlNode {
            place: self.place(parsed.defined),
            body,
        }
    }

    fn entry(&self, key: Spanned<String>, value: Spanned<Parsed>) -> MapEntry {
        MapEntry {
            place: self.place(key.defined),
            key: key.value,
            value: self.node(value),
        }
    }
}

fn options() -> serde_saphyr::Options {
    let mut options = serde_saphyr::Options::default();
    options.legacy_octal_numbers = true;
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::PassThrough;
    // A snippet would quote nearby lines, secrets included.
    options.with_snippet = false;
    options.alias_limits.max_total_replayed_events = MAX_NODES;
    options.alias_limits.max_alias_expansions_per_anchor = MAX_NODES;
    if let Some(budget) = &mut options.budget {
        budget.enforce_alias_anchor_ratio = false;
        budget.max_depth = MAX_DEPTH;
        budget.max_nodes = MAX_NODES;
        budget.max_events = 2 * MAX_NODES;
        budget.max_aliases = MAX_NODES;
        budget.max_merge_keys = MAX_NODES;
        budget.max_documents = 10_000;
    }
    options
}

/// Parses every document. `lines` maps the lines of `text` back to those of the file.
pub fn parse(file: &str, text: &str, lines: &[usize]) -> Result<Vec<YamlNode>, (Place, String)> {
    let origin = TextOrigin {
        file: file.into(),
        text,
        lines,
    };
    match serde_saphyr::from_str_multiple_with_options::<Spanned<Parsed>, Vec<_>>(text, options()) {
        Ok(documents) => Ok(documents
            .into_iter()
            .map(|document| origin.node(document))
            .filter(|node| !node.is_null())
            .collect()),
        Err(error) => {
            let place = match error.location() {
                Some(at) => origin.place(at),
                None => Place::file(file),
            };
            if error.budget_breach().is_some() {
                let problem = "this is larger or more deeply nested than muster reads, with its aliases written out";
                return Err((place, problem.to_owned()));
            }
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let message = message.split(" at line ").next().unwrap_or_default();
            Err((place, format!("not valid YAML: {message}")))
        }
    }
}

/// The first document of a text, as plain data.
pub fn value(text: &str) -> Option<Value> {
    let documents = parse("", text, &[]).ok()?;
    Some(documents.first().map_or(Value::Null, YamlNode::to_value))
}

/// Data as YAML, with no long line folded.
pub fn to_yaml(value: &Value) -> String {
    let mut options = serde_saphyr::SerializerOptions::default();
    options.prefer_block_scalars = false;
    serde_saphyr::to_string_with_options(value, options).expect("JSON data is also YAML data")
}
