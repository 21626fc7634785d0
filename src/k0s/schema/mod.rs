//! What k0s accepts in k0s.yaml, version by version, so that a mistake shows before a host is down.

mod arguments;
mod editor;
mod k0s_yaml;
mod kubelet;
mod kubelet_flags;
mod rules;
mod values;

use serde_json::Value;

pub use arguments::{argument_problem, is_kubelet_flag, kubelet_flag_problem, lists_arguments};
pub use editor::json_schema;
pub use rules::{Range, ranges};

use super::Version;

/// What a value has to be.
#[derive(Clone, Copy)]
pub enum Shape {
    Any,
    Bool,
    Text,
    OneOf(&'static [&'static str]),
    /// With its least and its greatest value.
    Integer(i64, i64),
    Number,
    /// As Go reads it.
    Duration,
    /// A duration, or a number of nanoseconds.
    Timeout,
    /// A Kubernetes quantity, such as `500Mi`.
    Quantity,
    /// A quantity, or a percentage.
    Threshold,
    /// The address of one host.
    Ip,
    /// An IP address, which may be `0.0.0.0` or `::`.
    AnyIp,
    Cidr,
    /// An IP address or a DNS name.
    Host,
    /// An address or a host name, with a port or without.
    Endpoint,
    /// An image's tag, with a digest or without.
    Tag,
    List(&'static Shape),
    /// A map with keys of the user's choosing.
    MapOf(&'static Shape),
    Map(&'static [Keys]),
}

const INTEGER: Shape = Shape::Integer(i64::MIN, i64::MAX);
const TEXTS: Shape = Shape::List(&Shape::Text);
const PORT_OR_ZERO: Shape = Shape::Integer(0, 65535);

/// Whether a key may be left out, or left empty.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Optional,
    /// It has a default, which an empty text does not stand for.
    NotEmpty,
    Required,
}

/// Keys of one map that are alike. Of two that a version has with one name, the later counts.
#[derive(Clone, Copy)]
pub struct Keys {
    /// With spaces between.
    names: &'static str,
    shape: Shape,
    presence: Presence,
    /// As `Version::has` takes them.
    since: &'static [(u32, u32)],
    /// The first minor version without them.
    until: u32,
}

pub(super) const fn keys(names: &'static str, shape: Shape) -> Keys {
    Keys {
        names,
        shape,
        presence: Presence::Optional,
        since: &[],
        until: u32::MAX,
    }
}

impl Keys {
    const fn since(self, since: &'static [(u32, u32)]) -> Self {
        Self { since, ..self }
    }

    const fn until(self, until: u32) -> Self {
        Self { until, ..self }
    }

    const fn that_are(self, presence: Presence) -> Self {
        Self { presence, ..self }
    }

    fn exist_in(&self, version: Option<&Version>) -> bool {
        version.is_none_or(|version| version.has(self.since) && version.minor < self.until)
    }
}

fn each_key(map: &'static [Keys]) -> impl Iterator<Item = (&'static str, &'static Keys)> {
    map.iter()
        .flat_map(|keys| keys.names.split_whitespace().map(move |name| (name, keys)))
}

/// What sort of mistake a [`Problem`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProblemKind {
    UnknownKey,
    /// Two ranges overlap, with which a cluster still starts.
    Overlap,
    BadValue,
}

/// One mistake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The keys and the positions that lead to it.
    pub path: Vec<String>,
    /// It quotes no value that could be a secret.
    pub message: String,
    pub kind: ProblemKind,
    value: Value,
}

impl Problem {
    fn new(path: &str, value: &Value, message: impl Into<String>) -> Self {
        Self {
            path: path
                .split('/')
                .skip(1)
                .map(|step| step.replace("~1", "/"))
                .collect(),
            message: message.into(),
            kind: ProblemKind::BadValue,
            value: value.clone(),
        }
    }

    /// Whether two files have the same mistake, wherever it stands in a list.
    pub fn is_like(&self, other: &Self) -> bool {
        let is_key = |step: &&String| step.parse::<usize>().is_err();
        let [own, theirs] = [self, other].map(|problem| problem.path.iter().filter(is_key));
        own.eq(theirs) && self.message == other.message && self.value == other.value
    }
}

/// What k0s.yaml is checked for.
#[derive(Clone, Copy)]
pub struct SchemaTarget<'a> {
    /// Without one, the keys of every version count.
    pub version: Option<&'a Version>,
    /// Whether the controllers have the feature gate `IPv6SingleStack`.
    pub allows_ipv6_alone: bool,
    /// Whether the storage is kine unless it is said.
    pub is_single: bool,
    /// Whether a flag gives the controller manager arguments, which k0s.yaml does not show.
    pub has_manager_arguments: bool,
}

/// The mistakes in a configuration whose keys are [`normalised`].
pub fn problems(config: &Value, target: SchemaTarget) -> Vec<Problem> {
    let mut found = values::check(config, target.version);
    found.extend(rules::check(config, target));
    found
}

fn respelt(value: &Value, shape: Shape) -> Value {
    match (value, shape) {
        (Value::Array(items), Shape::List(of_item)) => {
            items.iter().map(|item| respelt(item, *of_item)).collect()
        }
        (Value::Object(map), Shape::Map(known)) => {
            let entries = map.iter().map(|(key, value)| {
                match each_key(known).find(|(name, _)| name.eq_ignore_ascii_case(key)) {
                    Some((name, keys)) => (name.to_owned(), respelt(value, keys.shape)),
                    None => (key.clone(), value.clone()),
                }
            });
            entries.collect()
        }
        _ => value.clone(),
    }
}

/// k0s ignores the case of its keys. This gives each the spelling that the API wants.
pub fn normalised(config: &Value) -> Value {
    respelt(config, k0s_yaml::DOCUMENT)
}

fn pruned(value: &Value, shape: Shape, version: Option<&Version>) -> Value {
    match (value, shape) {
        (Value::Array(items), Shape::List(of_item)) => items
            .iter()
            .map(|item| pruned(item, *of_item, version))
            .collect(),
        (Value::Object(map), Shape::Map(known)) => {
            let entries = map.iter().filter_map(|(key, value)| {
                let (_, keys) =
                    each_key(known).find(|(name, keys)| name == key && keys.exist_in(version))?;
                match keys.shape {
                    Shape::Any => None,
                    // The API takes a kubelet's settings as they come.
                    _ if key == "values" => Some((key.clone(), value.clone())),
                    shape => Some((key.clone(), pruned(value, shape, version))),
                }
            });
            entries.collect()
        }
        _ => value.clone(),
    }
}

/// A [`normalised`] configuration without the keys that k0s passes over. Those of a version that
/// the table lacks all stay.
pub fn known_part(config: &Value, version: Option<&Version>) -> Value {
    if version.is_some_and(|version| !super::table::describes(version)) {
        return config.clone();
    }
    pruned(config, k0s_yaml::DOCUMENT, version)
}

/// The dotted path of every setting that has an effect, down to the lists.
#[cfg(test)]
pub fn all_settings() -> Vec<String> {
    fn below(path: String, shape: Shape) -> Vec<String> {
        match shape {
            Shape::Map(map) => each_key(map)
                .flat_map(|(name, keys)| below(format!("{path}.{name}"), keys.shape))
                .collect(),
            Shape::Any => Vec::new(),
            _ => vec![path],
        }
    }
    below("spec".to_owned(), k0s_yaml::SPEC)
}
