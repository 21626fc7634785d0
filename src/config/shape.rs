//! Checks a tree against the file's JSON Schema, and turns it into data that the file's types
//! accept. serde alone would stop at the first fault, and would not take a number for a string.

use serde_json::{Map, Number, Value};

use super::diagnostic::Diagnostics;
use super::misplaced;
use super::tree::{Body, MapEntry, YamlNode};
use crate::text::did_you_mean;

/// A faulty value is reported, and left out of the result.
pub fn conform(node: &YamlNode, schema: &Value, found: &mut Diagnostics) -> Value {
    let mut checker = ShapeChecker {
        root: schema,
        path: Vec::new(),
        found,
    };
    checker.check(node, schema, "the document")
}

struct ShapeChecker<'a> {
    root: &'a Value,
    /// The keys that lead to the value in hand.
    path: Vec<String>,
    found: &'a mut Diagnostics,
}

/// Conforms one entry of `spec.hosts`.
pub fn conform_host(node: &YamlNode, schema: &Value, found: &mut Diagnostics) -> Value {
    let mut checker = ShapeChecker {
        root: schema,
        path: vec!["spec".to_owned(), "hosts".to_owned()],
        found,
    };
    checker.check(node, &schema["$defs"]["Host"], "each item of `hosts`")
}

fn types(schema: &Value) -> Vec<&str> {
    crate::k0s::config::strings(schema, "/type")
}

fn type_of(node: &YamlNode) -> &'static str {
    match &node.body {
        Body::Map(_) => "object",
        Body::List(_) => "array",
        Body::Scalar(Value::Null, _) => "null",
        Body::Scalar(Value::Bool(_), _) => "boolean",
        Body::Scalar(Value::Number(number), _) if !number.is_f64() => "integer",
        Body::Scalar(..) | Body::Text(_) => "string",
    }
}

fn in_words(kind: &str) -> &'static str {
    match kind {
        "object" => "a map",
        "array" => "a list",
        "boolean" => "true or false",
        "integer" => "a whole number",
        "null" => "empty",
        _ => "text",
    }
}

/// The first of `choices` that takes a value of this JSON type.
fn accepting<'a>(choices: &[&'a Value], kind: &str) -> Option<&'a Value> {
    choices
        .iter()
        .copied()
        .find(|choice| types(choice).contains(&kind))
}

/// "a map or true or false".
fn expected_in_words(choices: &[&Value]) -> String {
    let mut words = Vec::new();
    for kind in choices.iter().flat_map(|choice| types(choice)) {
        if kind != "null" {
            words.push(in_words(kind));
        }
    }
    words.join(" or ")
}

/// Whether `key` is the user's own, such as one that holds anchors, in a map that allows those.
fn is_extension(key: &str, schema: &Value) -> bool {
    schema.get("patternProperties").is_some() && (key.starts_with('.') || key.starts_with("x-"))
}

fn known_keys(schema: &Value) -> Vec<&str> {
    match schema["properties"].as_object() {
        Some(properties) => properties.keys().map(String::as_str).collect(),
        None => Vec::new(),
    }
}

/// Faulty list items become blank ones, so that the others keep their positions.
fn blank_faulty_items(key: &str, items: &mut [Value]) {
    let blank = match key {
        "files" => Value::from(Map::new()),
        _ => Value::from(""),
    };
    for item in items {
        if item.is_null() {
            *item = blank.clone();
        }
    }
}

impl<'a> ShapeChecker<'a> {
    fn alternatives(&self, schema: &'a Value) -> Vec<&'a Value> {
        if let Some(reference) = schema["$ref"].as_str() {
            let target = self.root.pointer(reference.trim_start_matches('#'));
            return self.alternatives(target.unwrap_or(self.root));
        }
        match schema["anyOf"].as_array() {
            Some(choices) => choices
                .iter()
                .flat_map(|choice| self.alternatives(choice))
                .collect(),
            None => vec![schema],
        }
    }

    fn check(&mut self, node: &YamlNode, schema: &'a Value, name: &str) -> Value {
        let choices = self.alternatives(schema);
        let takes_anything = choices.iter().any(|choice| types(choice).is_empty());
        if takes_anything {
            return node.to_value();
        }
        let matching = accepting(&choices, type_of(node));
        match (&node.body, matching) {
            (Body::Map(entries), Some(schema)) => return self.check_map(entries, schema),
            (Body::List(items), Some(schema)) => return self.check_list(items, schema, name),
            (Body::Scalar(Value::Number(number), _), Some(schema)) if !number.is_f64() => {
                return self.check_integer(node, number, schema, name);
            }
            _ => {}
        }
        if let Some(text) = node.text()
            && accepting(&choices, "string").is_some()
        {
            return text.into();
        }
        if matching.is_some() {
            return node.to_value();
        }
        let expected = expected_in_words(&choices);
        let actual = in_words(type_of(node));
        self.found.error(
            &node.place,
            format!("{name} must be {expected}, not {actual}"),
        );
        Value::Null
    }

    fn check_integer(
        &mut self,
        node: &YamlNode,
        number: &Number,
        schema: &Value,
        name: &str,
    ) -> Value {
        let most = schema["maximum"].as_u64().unwrap_or(u32::MAX.into());
        if number.as_u64().is_some_and(|number| number <= most) {
            return node.to_value();
        }
        self.found
            .error(&node.place, format!("{name} must be between 0 and {most}"));
        Value::Null
    }

    fn check_list(&mut self, items: &[YamlNode], schema: &'a Value, name: &str) -> Value {
        let name = format!("each item of {name}");
        items
            .iter()
            .map(|item| self.check(item, &schema["items"], &name))
            .collect()
    }

    fn check_map(&mut self, entries: &[MapEntry], schema: &'a Value) -> Value {
        let mut map = Map::new();
        for MapEntry { key, place, value } in entries {
            let of_key = schema["properties"]
                .get(key)
                .unwrap_or(&schema["additionalProperties"]);
            let is_allowed = of_key != false;
            self.path.push(key.clone());
            if is_allowed {
                map.insert(key.clone(), self.check(value, of_key, &format!("`{key}`")));
            } else if !is_extension(key, schema) {
                let hint = misplaced::hint(&Vec::from_iter(self.path.iter().map(String::as_str)))
                    .unwrap_or_else(|| did_you_mean(key, known_keys(schema), ""));
                self.found
                    .error(place, format!("unknown key `{key}`{hint}"));
            }
            self.path.pop();
        }
        for (key, value) in &mut map {
            if let Value::Array(items) = value {
                blank_faulty_items(key, items);
            }
        }
        map.into()
    }
}
