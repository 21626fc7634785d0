//! k0s's command line, parsed with k0s's own types and repeat rules, so that flags compare by
//! meaning and not by spelling.

use std::collections::{BTreeMap, BTreeSet, btree_map, btree_set};

use super::Version;
use super::table::{self, FlagKind};
use crate::mask::{Masked, harmless};

/// A flag's value, in the form that its [`FlagKind`] gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Value {
    Text(String),
    List(BTreeSet<String>),
    Map(BTreeMap<String, String>),
    Args(BTreeMap<String, String>),
    /// Every occurrence of a flag that the table lacks; only k0s knows how they combine.
    Unknown(Vec<String>),
}

impl Value {
    /// The canonical spelling: one text for each time that the flag is to be given.
    fn occurrences(&self) -> Vec<String> {
        match self {
            Self::Text(text) => vec![text.clone()],
            Self::List(list) => {
                let entries: Vec<&str> = list.iter().map(String::as_str).collect();
                vec![entries.join(",")]
            }
            Self::Map(map) => {
                let pairs: Vec<String> = map.iter().map(|(k, v)| format!("{k}={v}")).collect();
                vec![pairs.join(",")]
            }
            Self::Args(args) => {
                let mut words = Vec::new();
                for (key, value) in args {
                    if value.is_empty() {
                        words.push(key.clone());
                    } else {
                        words.push(format!("{key}={value}"));
                    }
                }
                vec![words.join(" ")]
            }
            Self::Unknown(all) => all.clone(),
        }
    }
}

/// A set of flags, by long name without the dashes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flags(BTreeMap<String, Value>);

impl Default for &Flags {
    fn default() -> Self {
        static NONE: Flags = Flags(BTreeMap::new());
        &NONE
    }
}

/// One element of a command line's meaning: a flag, and for lists and maps one entry in it.
pub type Item = (String, Option<String>);

/// Why k0s would not accept a flag as it is written.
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
    let Some(value) = unquote(value) else {
        return Err(FlagError::Quote(name));
    };
    if value.is_empty() {
        Ok((name, None))
    } else {
        Ok((name, Some(value)))
    }
}

/// A value without the quotes that wrap it; `None` if they are unbalanced.
fn unquote(value: &str) -> Option<String> {
    let Some(quote @ ('"' | '\'')) = value.chars().next() else {
        return Some(value.to_owned());
    };
    if value.len() >= 2 && value.ends_with(quote) {
        Some(shlex::split(value)?.join(" "))
    } else if value.matches(quote).count() % 2 == 1 {
        None
    } else {
        Some(value.to_owned())
    }
}

fn long_name(word: &str) -> Option<String> {
    let name = match word.strip_prefix("--") {
        Some(name) => name,
        None => {
            let letter = word.strip_prefix('-')?;
            let (_, long) = table::SHORT.iter().find(|(short, _)| *short == letter)?;
            long
        }
    };
    let plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if name.is_empty() || !plain {
        return None;
    }
    Some(name.to_owned())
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

/// What separates the entries of a flag that has several.
pub fn separator(name: &str) -> Option<&'static str> {
    // Each `--env` is one entry, whatever it holds.
    if name == "env" {
        return Some("\0");
    }
    match table::kind(name) {
        Some(FlagKind::List | FlagKind::Map) => Some(","),
        Some(FlagKind::Args) => Some(" "),
        _ => None,
    }
}

/// The entries of one occurrence of a flag, as they are written.
pub fn split_entries<'a>(value: &'a str, separator: &str) -> Vec<&'a str> {
    let entries = value.split(separator);
    entries.filter(|entry| !entry.is_empty()).collect()
}

/// Whether k0s heeds only the last occurrence of a flag, so that a new entry has to join that one.
pub fn last_wins(name: &str) -> bool {
    table::kind(name) == Some(FlagKind::Args) || matches!(name, "logging" | "feature-gates")
}

/// What an entry of the flag `name` gives a value to. A taint is known by its key and its effect.
pub fn entry_key(name: &str, entry: &str) -> String {
    let (subject, effect) = match entry.rsplit_once(':') {
        Some(parts) if name == "taints" => parts,
        _ => (entry, ""),
    };
    pair(subject).0 + effect
}

/// A path without doubled or trailing slashes and `.` steps.
pub fn clean_path(path: &str) -> String {
    let steps: Vec<&str> = path
        .split('/')
        .filter(|step| !matches!(*step, "" | "."))
        .collect();
    let root = if path.starts_with('/') { "/" } else { "" };
    format!("{root}{}", steps.join("/"))
}

/// A duration as Go prints it, which is how `k0s install` writes it.
fn go_duration(time: std::time::Duration) -> String {
    let hours = time.as_secs() / 3600;
    let minutes = time.as_secs() / 60 % 60;
    let seconds = (time.as_millis() % 60_000) as f64 / 1000.0;
    match (hours, minutes) {
        (0, 0) => format!("{seconds}s"),
        (0, _) => format!("{minutes}m{seconds}s"),
        _ => format!("{hours}h{minutes}m{seconds}s"),
    }
}

fn wrong_type(name: &str, expected: &'static str) -> FlagError {
    FlagError::Type(name.to_owned(), expected)
}

/// A switch's value, in any spelling that Go reads.
pub fn go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// A flag's value after one more occurrence, given its `earlier` one.
fn combine(
    name: &str,
    earlier: Option<Value>,
    text: &str,
    version: Option<&Version>,
) -> Result<Value, FlagError> {
    match table::kind(name) {
        Some(FlagKind::Bool) => match go_bool(text) {
            Some(is_on) => Ok(Value::Text(is_on.to_string())),
            None => Err(wrong_type(name, "true or false")),
        },
        Some(FlagKind::Text) => Ok(Value::Text(text.to_owned())),
        Some(FlagKind::Path) => Ok(Value::Text(clean_path(text))),
        Some(FlagKind::Integer) => match text.parse::<i64>() {
            Ok(number) => Ok(Value::Text(number.to_string())),
            Err(_) => Err(wrong_type(name, "a number")),
        },
        Some(FlagKind::Duration) => match humantime::parse_duration(text) {
            Ok(time) => Ok(Value::Text(go_duration(time))),
            Err(_) => Err(wrong_type(name, "a duration such as 30s")),
        },
        Some(FlagKind::List) => {
            let mut list = match earlier {
                Some(Value::List(list)) => list,
                _ => BTreeSet::new(),
            };
            list.extend(entries(text).map(str::to_owned));
            Ok(Value::List(list))
        }
        Some(FlagKind::Map) => {
            if name == "feature-gates" && earlier.is_some() {
                return Err(FlagError::Repeated(name.to_owned()));
            }
            let merges =
                name != "logging" || version.is_some_and(|version| version.line() < (1, 31));
            let mut map = match earlier {
                Some(Value::Map(map)) if merges => map,
                _ => BTreeMap::new(),
            };
            map.extend(entries(text).map(pair));
            Ok(Value::Map(map))
        }
        Some(FlagKind::Args) => {
            let words = text.split_whitespace().filter(|word| *word != "=");
            Ok(Value::Args(words.map(pair).collect()))
        }
        None => {
            let mut all = match earlier {
                Some(Value::Unknown(all)) => all,
                _ => Vec::new(),
            };
            all.push(text.to_owned());
            Ok(Value::Unknown(all))
        }
    }
}

impl Flags {
    /// Reads the arguments of a running or installed k0s, after the subcommand.
    pub fn from_argv(argv: &[String], version: Option<&Version>) -> Self {
        let mut flags = Self::default();
        let mut words = argv.iter();
        while let Some(word) = words.next() {
            let (name, mut value) = match word.split_once('=') {
                Some((name, value)) => (name, Some(value)),
                None => (word.as_str(), None),
            };
            let Some(name) = long_name(name) else {
                continue;
            };
            let takes_next = table::kind(&name).is_some_and(|kind| kind != FlagKind::Bool);
            if value.is_none() && takes_next {
                value = words.next().map(String::as_str);
            }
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
        let text = match (table::kind(name), value) {
            (_, Some(text)) => text,
            (None | Some(FlagKind::Bool), None) => "true",
            (Some(_), None) => return Err(FlagError::NoValue(name.to_owned())),
        };
        let earlier = self.0.remove(name);
        let combined = combine(name, earlier, text, version)?;
        self.0.insert(name.to_owned(), combined);
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.0
            .insert(name.to_owned(), Value::Text(value.to_owned()));
    }

    /// Removes a flag, and returns its value if it has a single one.
    pub fn take(&mut self, name: &str) -> Option<String> {
        match self.0.remove(name)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// These flags, without the flags and components that only later versions have.
    pub fn known_to(&self, version: &Version) -> Self {
        let mut known = self.clone();
        known
            .0
            .retain(|name, _| !table::flag_arrives_after(name, version));
        known.retain_in_list("disable-components", |name| {
            !table::component_arrives_after(name, version)
        });
        known
    }

    /// Removes entries from a list, and the flag with its last.
    fn retain_in_list(&mut self, name: &str, keep: impl Fn(&str) -> bool) {
        if let Some(Value::List(list)) = self.0.get_mut(name) {
            list.retain(|entry| keep(entry));
            if list.is_empty() {
                self.0.remove(name);
            }
        }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        match self.0.get(name)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.text(name) == Some("true")
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        let entries = match self.0.get(name) {
            Some(Value::List(list)) => list.iter(),
            _ => btree_set::Iter::default(),
        };
        entries.map(String::as_str)
    }

    /// The entries of a map, or the nested arguments of a flag that holds them.
    pub fn pairs(&self, name: &str) -> impl Iterator<Item = (&str, &str)> {
        let pairs = match self.0.get(name) {
            Some(Value::Map(map) | Value::Args(map)) => map.iter(),
            _ => btree_map::Iter::default(),
        };
        pairs.map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn disable(&mut self, component: &str) {
        let mut list = BTreeSet::from_iter(self.list("disable-components").map(str::to_owned));
        list.insert(component.to_owned());
        self.0
            .insert("disable-components".to_owned(), Value::List(list));
    }

    pub fn disables(&self, component: &str) -> bool {
        self.list("disable-components")
            .any(|name| name == component)
    }

    pub fn kubelet_arg(&self, arg: &str) -> Option<&str> {
        self.pairs("kubelet-extra-args")
            .find(|(key, _)| *key == arg)
            .map(|(_, value)| value)
    }

    /// Those of `--labels`, and those that the kubelet is given directly.
    pub fn node_labels(&self) -> Vec<(&str, &str)> {
        let direct = entries(self.kubelet_arg("--node-labels").unwrap_or_default());
        let direct = direct.map(|label| label.split_once('=').unwrap_or((label, "")));
        self.pairs("labels").chain(direct).collect()
    }

    pub fn set_kubelet_arg(&mut self, arg: &str, value: &str) {
        self.set_arg("kubelet-extra-args", arg, value);
    }

    /// Sets one of the arguments that the flag `name` passes on to a component.
    pub fn set_arg(&mut self, name: &str, arg: &str, value: &str) {
        let args = self
            .0
            .entry(name.to_owned())
            .or_insert_with(|| Value::Args(BTreeMap::new()));
        if let Value::Args(args) = args {
            args.insert(arg.to_owned(), value.to_owned());
        }
    }

    pub fn take_kubelet_arg(&mut self, arg: &str) -> Option<String> {
        let Value::Args(args) = self.0.get_mut("kubelet-extra-args")? else {
            return None;
        };
        let value = args.remove(arg);
        if args.is_empty() {
            self.0.remove("kubelet-extra-args");
        }
        value
    }

    pub fn data_dir(&self) -> &str {
        self.text("data-dir").unwrap_or(super::DATA_DIR)
    }

    pub fn kubelet_dir(&self) -> String {
        let named = self
            .kubelet_arg("--root-dir")
            .or(self.text("kubelet-root-dir"));
        match named {
            Some(path) => clean_path(path),
            None => format!("{}/kubelet", self.data_dir()),
        }
    }

    pub fn config_path(&self) -> &str {
        self.text("config").unwrap_or(super::CONFIG_PATH)
    }

    /// The arguments in one canonical spelling and order.
    pub fn argv(&self) -> Vec<String> {
        let mut argv = Vec::new();
        for (name, value) in &self.0 {
            for text in value.occurrences() {
                if !text.is_empty() {
                    argv.push(format!("--{name}={text}"));
                }
            }
        }
        argv
    }

    fn restates_default(&self, name: &str, text: &str, version: Option<&Version>) -> bool {
        if name == "verbose" {
            let on_by_default = version.is_none_or(|version| version.line() >= (1, 33));
            (text == "true") == on_by_default
        } else if name == "kubelet-root-dir" {
            text == format!("{}/kubelet", self.data_dir())
        } else if name == "enable-worker" && self.is_on("single") {
            true
        } else if table::kind(name) == Some(FlagKind::Bool) {
            text == "false"
        } else {
            table::DEFAULTS.contains(&(name, text))
        }
    }

    /// Leaves out the flags that only restate a default.
    pub fn without_defaults(&self, version: Option<&Version>) -> Self {
        let mut flags = self.clone();
        flags.0.retain(|name, value| match value {
            Value::Text(text) => !self.restates_default(name, text, version),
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
        for (name, value) in self.without_defaults(version).0 {
            if name == "token-file" {
                continue;
            }
            match value {
                Value::Text(text) => {
                    items.insert((name, None), text);
                }
                Value::Unknown(all) => {
                    items.insert((name, None), all.join(","));
                }
                Value::List(list) => {
                    for entry in list {
                        items.insert((name.clone(), Some(entry)), String::new());
                    }
                }
                Value::Map(map) | Value::Args(map) => {
                    for (key, value) in map {
                        items.insert((name.clone(), Some(key)), value);
                    }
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
    matches!(table::kind(name), None | Some(FlagKind::Args))
        && !key.as_deref().is_some_and(|key| PLAIN.contains(&key))
}

/// An item's name and value as they may be shown.
pub fn show(item: &Item, value: &str) -> (Masked, Masked) {
    let name = match item {
        // A stray word among nested arguments is somebody's value.
        (name, Some(key)) if is_free_form(item) && !key.starts_with('-') => {
            let word = if harmless(key) {
                key.into()
            } else {
                Masked::hidden(key)
            };
            word.map(|word| format!("--{name} {word}"))
        }
        (name, Some(key)) => format!("--{name} {key}").into(),
        (name, None) => format!("--{name}").into(),
    };
    let value = if is_free_form(item) {
        Masked::unless_harmless(item.1.as_ref().unwrap_or(&item.0), value)
    } else {
        Masked::url(value)
    };
    (name, value)
}

#[cfg(test)]
#[path = "flags_tests.rs"]
mod tests;
