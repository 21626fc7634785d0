//! Holds each key and each value of k0s.yaml to the table.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;
use regex_lite::Regex;
use serde_json::{Map, Value};

use super::{Keys, Presence, Problem, ProblemKind, Shape, each_key, k0s_yaml};
use crate::k0s::Version;
use crate::text::{did_you_mean, pattern};

static DURATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[-+]?(0|((\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h))+)$"));
static QUANTITY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\+?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?\d+)?$"));
static DNS_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\w[\w-]{0,62}(\.\w[\w-]{0,62})*\.?$"));
static TAG: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\w[\w.-]{0,127}(@[A-Za-z][\w+.-]*:[0-9A-Fa-f]{32,})?$"));

fn is_ip(text: &str) -> bool {
    text.parse::<IpAddr>()
        .is_ok_and(|address| !address.is_unspecified())
}

fn is_host(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok() || DNS_NAME.is_match(text)
}

fn is_endpoint(text: &str) -> bool {
    let has_port = text.rsplit_once(':').is_some_and(|(host, port)| {
        is_host(host.trim_matches(['[', ']'])) && port.parse::<u16>().is_ok()
    });
    has_port || (is_host(text) && !matches!(text, "0.0.0.0" | "::"))
}

fn is_percentage(text: &str) -> bool {
    let number = text
        .strip_suffix('%')
        .and_then(|number| number.parse().ok());
    number.is_some_and(|number: f64| (0.0..=100.0).contains(&number))
}

pub(super) fn fits(value: &Value, shape: Shape) -> bool {
    match (shape, value) {
        (Shape::Any, _)
        | (Shape::Bool, Value::Bool(_))
        | (Shape::Number, Value::Number(_))
        | (Shape::Text, Value::String(_)) => true,
        (Shape::Integer(least, most), _) => {
            value.as_i64().is_some_and(|n| (least..=most).contains(&n))
        }
        (Shape::Timeout, Value::Number(number)) => number.is_i64(),
        (Shape::Duration | Shape::Timeout, Value::String(text)) => DURATION.is_match(text),
        (Shape::OneOf(allowed), Value::String(text)) => allowed.contains(&text.as_str()),
        (Shape::Quantity, Value::String(text)) => QUANTITY.is_match(text),
        (Shape::Threshold, Value::String(text)) => QUANTITY.is_match(text) || is_percentage(text),
        (Shape::AnyIp, Value::String(text)) => text.parse::<IpAddr>().is_ok(),
        (Shape::Ip, Value::String(text)) => is_ip(text),
        (Shape::Cidr, Value::String(text)) => text.parse::<IpNet>().is_ok(),
        (Shape::Host, Value::String(text)) => is_host(text),
        (Shape::Endpoint, Value::String(text)) => is_endpoint(text),
        (Shape::Tag, Value::String(text)) => TAG.is_match(text),
        _ => false,
    }
}

/// What `value` should have been.
pub(super) fn in_words(shape: Shape, value: &Value) -> String {
    let words = match shape {
        Shape::OneOf(allowed) => {
            let hint = did_you_mean(
                value.as_str().unwrap_or_default(),
                allowed.iter().copied(),
                "",
            );
            return format!("one of {}{hint}", allowed.join(", "));
        }
        Shape::Integer(i64::MIN, _) => "a whole number",
        Shape::Integer(least, most) => return format!("a whole number from {least} to {most}"),
        Shape::Any | Shape::Text => "text",
        Shape::Bool => "true or false",
        Shape::Quantity => "a quantity such as 500m or 2Gi",
        Shape::Threshold => "a quantity such as 500Mi, or a percentage",
        Shape::AnyIp => "an IP address",
        Shape::Number => "a number",
        Shape::Duration | Shape::Timeout => "a duration such as 90s or 1h30m",
        Shape::Ip => "the IP address of one host",
        Shape::Cidr => "a range such as 10.50.0.0/16",
        Shape::Host => "a DNS name or an IP address",
        Shape::Endpoint => "a DNS name or an IP address, with a port or without",
        Shape::Tag => "an image's tag",
        Shape::List(_) => "a list",
        Shape::MapOf(_) | Shape::Map(_) => "a map",
    };
    words.to_owned()
}

/// How to write `value` so that YAML gives it the right type.
fn yaml_advice(shape: Shape, value: &Value) -> &'static str {
    let is_bare = value.is_number() || value.is_boolean();
    match shape {
        Shape::Bool | Shape::Integer(..) => ", without quotes",
        Shape::Text | Shape::Tag | Shape::Quantity | Shape::Threshold if is_bare => {
            "; put it in quotes"
        }
        Shape::Text if value.is_object() => "; for YAML, put `|` after the key",
        _ => "",
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

/// Whether k0s takes an empty text for a value that is not given.
fn may_be_blank(keys: &Keys) -> bool {
    keys.presence == Presence::Optional
        && matches!(
            keys.shape,
            Shape::OneOf(_) | Shape::Ip | Shape::Cidr | Shape::Host | Shape::Endpoint | Shape::Tag
        )
}

struct ValueChecker<'a> {
    version: Option<&'a Version>,
    found: Vec<Problem>,
}

impl ValueChecker<'_> {
    fn report(&mut self, path: &str, value: &Value, message: String) {
        self.found.push(Problem::new(path, value, message));
    }

    fn unknown_key(&self, key: &str, known: &'static [Keys]) -> String {
        let names = || each_key(known).map(|(name, _)| name);
        match self.version {
            Some(version) if names().any(|name| name == key) => {
                format!("k0s {version} has no `{key}`")
            }
            _ if key.contains('\u{a0}') => {
                "this key has a no-break space in it or before it".to_owned()
            }
            _ => {
                let hint = did_you_mean(key, names(), "");
                format!("k0s.yaml has no key `{}` here{hint}", key.escape_debug())
            }
        }
    }

    fn check_map(&mut self, path: &str, map: &Map<String, Value>, known: &'static [Keys]) {
        for (key, value) in map {
            let path = format!("{path}/{}", key.replace('/', "~1"));
            let current =
                each_key(known).filter(|(name, keys)| name == key && keys.exist_in(self.version));
            match current.last() {
                None => self.found.push(Problem {
                    kind: ProblemKind::UnknownKey,
                    ..Problem::new(&path, value, self.unknown_key(key, known))
                }),
                Some((_, keys)) if keys.presence == Presence::Required && is_empty(value) => {}
                Some((_, keys)) if value == "" && may_be_blank(keys) => {}
                Some((_, keys)) if value == "" && keys.presence == Presence::NotEmpty => {
                    self.report(&path, value, format!("`{key}` may not be empty"));
                }
                Some((_, keys)) => self.check(&path, &format!("`{key}`"), value, keys.shape),
            }
        }
        for (name, keys) in each_key(known) {
            if keys.presence == Presence::Required && map.get(name).is_none_or(is_empty) {
                self.report(path, &Value::Null, format!("`{name}` is missing"));
            }
        }
    }

    fn check(&mut self, path: &str, name: &str, value: &Value, shape: Shape) {
        match (shape, value) {
            (_, Value::Null) => {}
            (Shape::Map(known), Value::Object(map)) => self.check_map(path, map, known),
            (Shape::MapOf(of_value), Value::Object(map)) => {
                for (key, value) in map {
                    let path = format!("{path}/{}", key.replace('/', "~1"));
                    self.check(&path, &format!("`{key}`"), value, *of_value);
                }
            }
            (Shape::List(of_item), Value::Array(items)) => {
                let name = format!("each item of {name}");
                for (position, item) in items.iter().enumerate() {
                    self.check(&format!("{path}/{position}"), &name, item, *of_item);
                }
            }
            // muster makes a list of it.
            (Shape::List(of_item), Value::String(_)) if path == crate::k0s::config::SANS => {
                self.check(path, name, value, *of_item);
            }
            _ if fits(value, shape) => {}
            _ => {
                let message = format!(
                    "{name} must be {}{}",
                    in_words(shape, value),
                    yaml_advice(shape, value)
                );
                self.report(path, value, message);
            }
        }
    }
}

pub(super) fn check(config: &Value, version: Option<&Version>) -> Vec<Problem> {
    let mut checker = ValueChecker {
        version,
        found: Vec::new(),
    };
    checker.check("", "k0s.yaml", config, k0s_yaml::DOCUMENT);
    checker.found
}
