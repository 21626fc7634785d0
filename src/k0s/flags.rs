//! k0s's command line, parsed with k0s's own types and repeat rules, so that flags compare by
//! meaning and not by spelling.

use std::collections::{BTreeMap, BTreeSet};

use super::Version;
use super::table::{self, Kind};
use crate::secret;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Value {
    Text(String),
    List(BTreeSet<String>),
    Map(BTreeMap<String, String>),
    Args(BTreeMap<String, String>),
    /// Every occurrence of a flag that the table lacks; only k0s knows how they combine.
    Unknown(Vec<String>),
}

/// A set of flags, by long name without the dashes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flags(BTreeMap<String, Value>);

/// One element of a command line's meaning: a flag, and for lists and maps one entry in it.
pub type Item = (String, Option<String>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FlagError {
    #[error("a flag starts with a dash, and each list item holds one flag with its value")]
    NotAFlag,
    #[error("`--{0}` has an unbalanced quote")]
    Quote(String),
    #[error("`--{0}` needs a value")]
    NoValue(String),
    #[error("`--{0}` takes {1}")]
    Type(String, &'static str),
    #[error("`--{0}` may be given once only")]
    Repeated(String),
}

/// Cuts an `installFlags` item into its long name and its value, as k0sctl does.
pub fn split_item(item: &str) -> Result<(String, Option<String>), FlagError> {
    let item = item.trim_start();
    let (name, value) = match item.split_once(['=', ' ']) {
        Some((name, value)) if item.as_bytes()[name.len()] == b' ' => (name, value.trim_start()),
        Some(parts) => parts,
        None => (item, ""),
    };
    let name = long_name(name).ok_or(FlagError::NotAFlag)?;
    let wrapped = value.len() >= 2
        && ['"', '\'']
            .iter()
            .any(|&q| value.starts_with(q) && value.ends_with(q));
    let value = if wrapped {
        shlex::split(value)
            .ok_or_else(|| FlagError::Quote(name.clone()))?
            .join(" ")
    } else if ['"', '\'']
        .iter()
        .any(|&q| value.starts_with(q) && value.matches(q).count() % 2 == 1)
    {
        return Err(FlagError::Quote(name));
    } else {
        value.to_owned()
    };
    Ok((name, (!value.is_empty()).then_some(value)))
}

fn long_name(word: &str) -> Option<String> {
    let name = match word.strip_prefix("--") {
        Some(name) => name,
        None => {
            table::SHORT
                .iter()
                .find(|(short, _)| word.strip_prefix('-') == Some(short))?
                .1
        }
    };
    let valid = !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    valid.then(|| name.to_owned())
}

fn pair(text: &str) -> (String, String) {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    (key.to_owned(), value.to_owned())
}

/// The entries of a list or a map.
pub fn entries(value: &str) -> impl Iterator<Item = &str> {
    value
        .split(',')
        .map(|entry| entry.trim_matches(|c: char| c == '"' || c.is_whitespace()))
        .filter(|entry| !entry.is_empty())
}

/// A path without doubled or trailing slashes and `.` steps.
pub fn clean_path(path: &str) -> String {
    let steps: Vec<&str> = path
        .split('/')
        .filter(|step| !matches!(*step, "" | "."))
        .collect();
    format!(
        "{}{}",
        if path.starts_with('/') { "/" } else { "" },
        steps.join("/")
    )
}

/// A duration as Go prints it, which is how `k0s install` writes it.
fn go_duration(time: std::time::Duration) -> String {
    let (hours, minutes) = (time.as_secs() / 3600, time.as_secs() / 60 % 60);
    let seconds = (time.as_millis() % 60_000) as f64 / 1000.0;
    match (hours, minutes) {
        (0, 0) => format!("{seconds}s"),
        (0, _) => format!("{minutes}m{seconds}s"),
        _ => format!("{hours}h{minutes}m{seconds}s"),
    }
}

impl Flags {
    /// Reads the arguments of a running or installed k0s, after the subcommand.
    pub fn from_argv(argv: &[String], version: Option<&Version>) -> Self {
        let mut flags = Self::default();
        let mut words = argv.iter();
        while let Some(word) = words.next() {
            let (name, value) = word
                .split_once('=')
                .map_or((word.as_str(), None), |(n, v)| (n, Some(v)));
            let Some(name) = long_name(name) else {
                continue;
            };
            let takes_next = table::kind(&name).is_some_and(|kind| kind != Kind::Bool);
            let value = value.or_else(|| takes_next.then(|| words.next().map(String::as_str))?);
            if value != Some("") && flags.add(&name, value, version).is_err() {
                flags.set(&name, value.unwrap_or_default());
            }
        }
        flags
    }

    /// Adds one occurrence of a flag.
    pub fn add(
        &mut self,
        name: &str,
        value: Option<&str>,
        version: Option<&Version>,
    ) -> Result<(), FlagError> {
        let wrong = |expected: &'static str| FlagError::Type(name.to_owned(), expected);
        let kind = table::kind(name);
        let text = match (kind, value) {
            (_, Some(text)) => text,
            (None | Some(Kind::Bool), None) => "true",
            (Some(_), None) => return Err(FlagError::NoValue(name.to_owned())),
        };
        let new = match (kind, self.0.remove(name)) {
            (Some(Kind::Bool), _) => Value::Text(match text {
                "1" | "t" | "T" | "true" | "TRUE" | "True" => "true".to_owned(),
                "0" | "f" | "F" | "false" | "FALSE" | "False" => "false".to_owned(),
                _ => return Err(wrong("true or false")),
            }),
            (Some(Kind::Text), _) => Value::Text(text.to_owned()),
            (Some(Kind::Path), _) => Value::Text(clean_path(text)),
            (Some(Kind::Integer), _) => Value::Text(
                text.parse::<i64>()
                    .map_err(|_| wrong("a number"))?
                    .to_string(),
            ),
            (Some(Kind::Duration), _) => Value::Text(go_duration(
                humantime::parse_duration(text).map_err(|_| wrong("a duration such as 30s"))?,
            )),
            (Some(Kind::List), old) => {
                let mut list = if let Some(Value::List(list)) = old {
                    list
                } else {
                    BTreeSet::new()
                };
                list.extend(entries(text).map(str::to_owned));
                Value::List(list)
            }
            (Some(Kind::Map), Some(_)) if name == "feature-gates" => {
                return Err(FlagError::Repeated(name.to_owned()));
            }
            (Some(Kind::Map), old) => {
                let merges =
                    name != "logging" || version.is_some_and(|version| version.line() < (1, 31));
                let mut map = match old {
                    Some(Value::Map(map)) if merges => map,
                    _ => BTreeMap::new(),
                };
                map.extend(entries(text).map(pair));
                Value::Map(map)
            }
            (Some(Kind::Args), _) => Value::Args(
                text.split_whitespace()
                    .filter(|word| *word != "=")
                    .map(pair)
                    .collect(),
            ),
            (None, old) => {
                let mut all = if let Some(Value::Unknown(all)) = old {
                    all
                } else {
                    Vec::new()
                };
                all.push(text.to_owned());
                Value::Unknown(all)
            }
        };
        self.0.insert(name.to_owned(), new);
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.0
            .insert(name.to_owned(), Value::Text(value.to_owned()));
    }

    /// Removes a flag, and returns its value if it has a single one.
    pub fn take(&mut self, name: &str) -> Option<String> {
        if let Value::Text(text) = self.0.remove(name)? {
            Some(text)
        } else {
            None
        }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        if let Value::Text(text) = self.0.get(name)? {
            Some(text)
        } else {
            None
        }
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.text(name) == Some("true")
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        let list = if let Some(Value::List(list)) = self.0.get(name) {
            Some(list)
        } else {
            None
        };
        list.into_iter().flatten().map(String::as_str)
    }

    /// The entries of a map, or the nested arguments of a flag that holds them.
    pub fn pairs(&self, name: &str) -> impl Iterator<Item = (&str, &str)> {
        let map = if let Some(Value::Map(map) | Value::Args(map)) = self.0.get(name) {
            Some(map)
        } else {
            None
        };
        map.into_iter()
            .flatten()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn kubelet_arg(&self, arg: &str) -> Option<&str> {
        self.pairs("kubelet-extra-args")
            .find(|(key, _)| *key == arg)
            .map(|(_, value)| value)
    }

    pub fn set_kubelet_arg(&mut self, arg: &str, value: &str) {
        let args = self
            .0
            .entry("kubelet-extra-args".to_owned())
            .or_insert_with(|| Value::Args(BTreeMap::new()));
        if let Value::Args(args) = args {
            args.insert(arg.to_owned(), value.to_owned());
        }
    }

    pub fn data_dir(&self) -> &str {
        self.text("data-dir").unwrap_or(super::DATA_DIR)
    }

    pub fn kubelet_dir(&self) -> String {
        let named = self
            .kubelet_arg("--root-dir")
            .or(self.text("kubelet-root-dir"));
        named.map_or_else(|| format!("{}/kubelet", self.data_dir()), clean_path)
    }

    pub fn config_path(&self) -> &str {
        self.text("config").unwrap_or(super::CONFIG_PATH)
    }

    /// The arguments in one canonical spelling and order.
    pub fn argv(&self) -> Vec<String> {
        let values = |value: &Value| match value {
            Value::Text(text) => vec![text.clone()],
            Value::List(list) => vec![list.iter().cloned().collect::<Vec<String>>().join(",")],
            Value::Map(map) => vec![
                map.iter()
                    .map(|(k, v)| format!("{k}={v}"))
                    .collect::<Vec<String>>()
                    .join(","),
            ],
            Value::Args(args) => {
                let words = args.iter().map(|(k, v)| {
                    if v.is_empty() {
                        k.clone()
                    } else {
                        format!("{k}={v}")
                    }
                });
                vec![words.collect::<Vec<String>>().join(" ")]
            }
            Value::Unknown(all) => all.clone(),
        };
        let all = self
            .0
            .iter()
            .flat_map(|(name, value)| values(value).into_iter().map(move |text| (name, text)));
        all.filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| format!("--{name}={text}"))
            .collect()
    }

    /// The same flags without those that only restate a default.
    pub fn without_defaults(&self, version: Option<&Version>) -> Self {
        let verbose = version.is_none_or(|version| version.line() >= (1, 33));
        let kubelet_dir = format!("{}/kubelet", self.data_dir());
        let mut flags = self.clone();
        flags.0.retain(|name, value| match value {
            Value::Text(text) if name == "verbose" => (text == "true") != verbose,
            Value::Text(text) if name == "kubelet-root-dir" => *text != kubelet_dir,
            Value::Text(text) if name == "enable-worker" && self.is_on("single") => false,
            Value::Text(text) if table::kind(name) == Some(Kind::Bool) => text != "false",
            Value::Text(text) => !table::DEFAULTS.contains(&(name.as_str(), text.as_str())),
            Value::Map(map) if name == "logging" => {
                map.retain(|key, level| {
                    !table::LOG_LEVELS.contains(&(key.as_str(), level.as_str()))
                });
                !map.is_empty()
            }
            _ => true,
        });
        flags
    }

    /// What the flags mean to a joined node, item by item. Which hosts carry `--token-file`
    /// depends on the order they joined in, so it is left out.
    pub fn meaning(&self, version: Option<&Version>) -> BTreeMap<Item, String> {
        let mut items = BTreeMap::new();
        for (name, value) in self
            .without_defaults(version)
            .0
            .into_iter()
            .filter(|(name, _)| name != "token-file")
        {
            let item = |key: Option<String>| (name.clone(), key);
            match value {
                Value::Text(text) => items.extend([(item(None), text)]),
                Value::Unknown(all) => items.extend([(item(None), all.join(","))]),
                Value::List(list) => items.extend(
                    list.into_iter()
                        .map(|entry| (item(Some(entry)), String::new())),
                ),
                Value::Map(map) | Value::Args(map) => {
                    items.extend(map.into_iter().map(|(k, v)| (item(Some(k)), v)))
                }
            }
        }
        items
    }
}

/// Whether an item's value is free-form, and so may be a secret.
pub fn is_free_form((name, key): &Item) -> bool {
    const PLAIN: [&str; 7] = [
        "--hostname-override",
        "--node-labels",
        "--register-with-taints",
        "--cloud-provider",
        "--root-dir",
        "--logging-format",
        "--cgroup-driver",
    ];
    matches!(table::kind(name), None | Some(Kind::Args))
        && !key.as_deref().is_some_and(|key| PLAIN.contains(&key))
}

/// An item's name and value as they may be shown.
pub fn show(item: &Item, value: &str) -> (String, String) {
    let name = match item {
        // A stray word among nested arguments is somebody's value.
        (name, Some(key)) if is_free_form(item) && !key.starts_with('-') => {
            format!("--{name} {}", secret::guard(key))
        }
        (name, Some(key)) => format!("--{name} {key}"),
        (name, None) => format!("--{name}"),
    };
    (
        name,
        if is_free_form(item) {
            secret::guard(value)
        } else {
            secret::url(value)
        },
    )
}

#[cfg(test)]
#[path = "flags_tests.rs"]
mod tests;
