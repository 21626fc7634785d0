//! The API server's EncryptionConfiguration: which key it writes each resource with, and which it reads.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::config::{argument, items, strings, text};
use crate::digest::Digest;

/// The API server's argument for the file.
pub const ARGUMENT: &str = "encryption-provider-config";

/// The file that a k0s.yaml gives the API server.
pub fn file_in(config: &Value) -> Option<&str> {
    argument(config, "/spec/api", ARGUMENT)
}

/// A key, or a provider that has none. Two are the same only with the same secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// As it may be shown.
    pub name: String,
    secret: Digest,
}

impl Key {
    fn new(name: String, secret: &str) -> Self {
        Self {
            name,
            secret: Digest::of(secret),
        }
    }

    fn identity() -> Self {
        Self::new("the provider identity".to_owned(), "")
    }

    fn all_of(provider: &Value) -> Vec<Self> {
        let mut keys = Vec::new();
        for (kind, settings) in provider.as_object().into_iter().flatten() {
            let name = |entry: &Value| {
                format!(
                    "the {kind} key {}",
                    text(entry, "/name").unwrap_or_default()
                )
            };
            match kind.as_str() {
                "identity" => keys.push(Self::identity()),
                "kms" => keys.push(Self::new(name(settings), "")),
                _ => keys.extend(
                    items(settings, "/keys")
                        .iter()
                        .map(|key| Self::new(name(key), text(key, "/secret").unwrap_or_default())),
                ),
            }
        }
        keys
    }
}

/// The keys of each resource, of which the first writes. Without a file nothing is encrypted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Encryption(BTreeMap<String, Vec<Key>>);

impl Encryption {
    pub fn of(file: &Value) -> Self {
        let mut all = BTreeMap::new();
        for entry in items(file, "/resources") {
            let keys: Vec<Key> = items(entry, "/providers")
                .iter()
                .flat_map(Key::all_of)
                .collect();
            for resource in strings(entry, "/resources") {
                all.entry(resource.to_owned())
                    .or_insert_with(|| keys.clone());
            }
        }
        Self(all)
    }

    /// The resources that either names.
    pub fn resources_with<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        self.0
            .keys()
            .chain(other.0.keys())
            .map(String::as_str)
            .collect()
    }

    /// The keys of a resource, first the one that it is written with. There is always at least one.
    pub fn keys(&self, resource: &str) -> Vec<Key> {
        let group = resource.split_once('.').map_or("", |(_, group)| group);
        let names = [resource, &format!("*.{group}"), "*.*"].map(|name| self.0.get(name));
        let keys = names.into_iter().flatten().find(|keys| !keys.is_empty());
        keys.cloned().unwrap_or_else(|| vec![Key::identity()])
    }
}
