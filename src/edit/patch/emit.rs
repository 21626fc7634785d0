//! Writes data as the YAML text that is spliced into a file.

use serde_json::Value;

use super::layout::{self, Style};

/// Data on one line.
pub fn flow(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            let items: Vec<String> = items.iter().map(flow).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(map) => {
            let entries: Vec<String> = map
                .iter()
                .map(|(key, value)| flow_entry(key, value))
                .collect();
            format!("{{{}}}", entries.join(", "))
        }
        scalar => layout::scalar(scalar, Style::Flow),
    }
}

pub fn flow_entry(key: &str, value: &Value) -> String {
    let key = layout::scalar(&key.into(), Style::Flow);
    format!("{key}: {}", flow(value))
}

/// `text` on a new line, starting at `column`.
pub fn line(column: usize, text: &str) -> String {
    format!("\n{:column$}{text}", "")
}

/// The lines of a collection that has anything in it, each starting a new line at `column`.
pub fn block(value: &Value, column: usize) -> Option<String> {
    let mut lines = String::new();
    match value {
        Value::Array(items) => {
            for item in items {
                lines += &line(column, &block_item(item, column));
            }
        }
        Value::Object(map) => {
            for (key, value) in map {
                lines += &line(column, &block_entry(key, value, column));
            }
        }
        _ => {}
    }
    if lines.is_empty() { None } else { Some(lines) }
}

/// Data on one line, inside a block collection.
pub fn inline(value: &Value) -> String {
    if value.is_array() || value.is_object() {
        flow(value)
    } else {
        layout::scalar(value, Style::Block)
    }
}

/// Data that starts where the line has got to, which is `column`.
pub fn in_place(value: &Value, column: usize) -> String {
    match block(value, column) {
        Some(lines) => lines.trim_start().to_owned(),
        None => inline(value),
    }
}

pub fn block_entry(key: &str, value: &Value, column: usize) -> String {
    let key = layout::scalar(&key.into(), Style::Block);
    match block(value, column + 2) {
        Some(lines) => format!("{key}:{lines}"),
        None => format!("{key}: {}", inline(value)),
    }
}

pub fn block_item(value: &Value, column: usize) -> String {
    format!("- {}", in_place(value, column + 2))
}
