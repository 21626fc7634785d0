//! The table as a JSON Schema, with the keys of every version.

use serde_json::{Map, Value, json};

use super::{Keys, Shape, each_key, k0s_yaml};

/// JSON Schema has no switch for it.
fn in_any_case(name: &str) -> String {
    let letters = name.chars();
    letters
        .map(|c| format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase()))
        .collect()
}

fn of_map(known: &'static [Keys]) -> Value {
    let properties: Map<String, Value> = each_key(known)
        .map(|(name, keys)| (name.to_owned(), of(keys.shape)))
        .collect();
    let spellings: Vec<String> = properties.keys().map(|name| in_any_case(name)).collect();
    json!({
        "type": ["object", "null"],
        "properties": properties,
        "patternProperties": {format!("^({})$", spellings.join("|")): true},
        "additionalProperties": false,
    })
}

fn of(shape: Shape) -> Value {
    let typed = |kind: &str| json!({"type": [kind, "null"]});
    match shape {
        Shape::Any => json!({}),
        Shape::Bool => typed("boolean"),
        Shape::Number => typed("number"),
        Shape::Integer(i64::MIN, _) => typed("integer"),
        Shape::Integer(least, most) => {
            json!({"type": ["integer", "null"], "minimum": least, "maximum": most})
        }
        Shape::OneOf(allowed) => {
            let choices = allowed.iter().copied().map(Value::from);
            json!({"enum": Vec::from_iter(choices.chain(["".into(), Value::Null]))})
        }
        Shape::Timeout => json!({"type": ["string", "integer", "null"]}),
        Shape::Text | Shape::Duration | Shape::Tag => typed("string"),
        Shape::Quantity | Shape::Threshold => typed("string"),
        Shape::Ip | Shape::AnyIp | Shape::Cidr | Shape::Host | Shape::Endpoint => typed("string"),
        Shape::List(of_item) => json!({"type": ["array", "null"], "items": of(*of_item)}),
        Shape::MapOf(of_value) => {
            json!({"type": ["object", "null"], "additionalProperties": of(*of_value)})
        }
        Shape::Map(known) => of_map(known),
    }
}

pub fn json_schema() -> Value {
    of(k0s_yaml::DOCUMENT)
}
