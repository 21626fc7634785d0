//! Checks a tree against the file's JSON Schema, and turns it into data that the file's types
//! accept. serde alone would stop at the first fault, and would not take a number for a string.

use serde_json::{Map, Value};

use super::diagnostic::Findings;
use super::tree::{Body, Entry, Node};
use crate::text::did_you_mean;

/// A faulty value is reported, and left out of the result.
pub fn conform(node: &Node, schema: &Value, found: &mut Findings) -> Value {
    Checker {
        root: schema,
        found,
    }
    .check(node, schema, "the document")
}

struct Checker<'a> {
    root: &'a Value,
    found: &'a mut Findings,
}

fn types(schema: &Value) -> Vec<&str> {
    crate::k0s::config::strings(schema, "/type")
}

fn type_of(node: &Node) -> &'static str {
    match &node.body {
        Body::Map(_) => "object",
        Body::List(_) => "array",
        Body::Scalar(Value::Null, _) => "null",
        Body::Scalar(Value::Bool(_), _) => "boolean",
        Body::Scalar(Value::Number(number), _) if !number.is_f64() => "integer",
        Body::Scalar(..) => "string",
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

impl<'a> Checker<'a> {
    fn alternatives(&self, schema: &'a Value) -> Vec<&'a Value> {
        if let Some(target) = schema["$ref"].as_str() {
            return self.alternatives(
                self.root
                    .pointer(target.trim_start_matches('#'))
                    .unwrap_or(self.root),
            );
        }
        match schema["anyOf"].as_array() {
            Some(choices) => choices
                .iter()
                .flat_map(|choice| self.alternatives(choice))
                .collect(),
            None => vec![schema],
        }
    }

    fn check(&mut self, node: &Node, schema: &'a Value, name: &str) -> Value {
        let choices = self.alternatives(schema);
        if choices.iter().any(|choice| types(choice).is_empty()) {
            return node.to_value();
        }
        let taking = |kind: &str| {
            choices
                .iter()
                .copied()
                .find(|choice| types(choice).contains(&kind))
        };
        match (&node.body, taking(type_of(node))) {
            (Body::Map(entries), Some(schema)) => self.check_map(entries, schema),
            (Body::List(items), Some(schema)) => {
                let name = format!("each item of {name}");
                items
                    .iter()
                    .map(|item| self.check(item, &schema["items"], &name))
                    .collect()
            }
            (Body::Scalar(Value::Number(number), _), Some(schema)) if !number.is_f64() => {
                let most = schema["maximum"].as_u64().unwrap_or(u32::MAX.into());
                if number.as_u64().is_some_and(|number| number <= most) {
                    return node.to_value();
                }
                self.found
                    .error(&node.place, format!("{name} must be between 0 and {most}"));
                Value::Null
            }
            _ if node.text().is_some() && taking("string").is_some() => node.text().into(),
            (_, Some(_)) => node.to_value(),
            (_, None) => {
                let wanted = choices
                    .iter()
                    .flat_map(|choice| types(choice))
                    .filter(|kind| *kind != "null");
                let wanted = wanted.map(in_words).collect::<Vec<&str>>().join(" or ");
                self.found.error(
                    &node.place,
                    format!("{name} must be {wanted}, not {}", in_words(type_of(node))),
                );
                Value::Null
            }
        }
    }

    fn check_map(&mut self, entries: &[Entry], schema: &'a Value) -> Value {
        let mut map = Map::new();
        for Entry { key, place, value } in entries {
            let of_key = schema["properties"]
                .get(key)
                .unwrap_or(&schema["additionalProperties"]);
            if of_key != false {
                map.insert(key.clone(), self.check(value, of_key, &format!("`{key}`")));
            } else if schema.get("patternProperties").is_none()
                || !(key.starts_with('.') || key.starts_with("x-"))
            {
                let known = schema["properties"]
                    .as_object()
                    .into_iter()
                    .flat_map(Map::keys)
                    .map(String::as_str);
                self.found.error(
                    place,
                    format!("unknown key `{key}`{}", did_you_mean(key, known, "")),
                );
            }
        }
        // Faulty list items become blank ones, so that the others keep their positions.
        for (key, items) in map
            .iter_mut()
            .filter_map(|(key, value)| Some((key, value.as_array_mut()?)))
        {
            let filler = if matches!(key.as_str(), "hosts" | "files") {
                Map::new().into()
            } else {
                Value::from("")
            };
            items
                .iter_mut()
                .filter(|item| item.is_null())
                .for_each(|item| *item = filler.clone());
        }
        map.into()
    }
}
