//! The EncryptionConfiguration that muster keeps for `encryptSecrets`: the providers with which an API
//! server reads Secrets, the first of which it writes them with.

use serde_json::{Value, json};

use super::config::{items, text};
use crate::text::some_of;

/// Its name in k0s's `pki` directory, all of which is in a backup.
pub const FILE: &str = "muster-encryption.yaml";

pub fn path(data_dir: &str) -> String {
    format!("{data_dir}/pki/{FILE}")
}

/// A way to store a Secret. A later key sorts after an earlier one. It has no `Debug`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provider {
    PlainText,
    /// A key for secretbox, which unlike AES-GCM has no limit of writes.
    Key {
        number: u32,
        secret: String,
    },
}

impl Provider {
    pub fn name(&self) -> String {
        match self {
            Self::PlainText => "plain text".to_owned(),
            Self::Key { number, .. } => format!("key{number}"),
        }
    }

    /// How a value that it has written to etcd begins.
    pub fn prefix(&self) -> String {
        match self {
            Self::PlainText => "k8s\0".to_owned(),
            Self::Key { .. } => format!("k8s:enc:secretbox:v1:{}:", self.name()),
        }
    }

    fn parse(provider: &Value) -> Option<Self> {
        if provider.get("identity").is_some() {
            return Some(Self::PlainText);
        }
        let [key] = items(provider, "/secretbox/keys") else {
            return None;
        };
        Some(Self::Key {
            number: text(key, "/name")?.strip_prefix("key")?.parse().ok()?,
            secret: text(key, "/secret")?.to_owned(),
        })
    }

    fn to_value(&self) -> Value {
        match self {
            Self::PlainText => json!({"identity": {}}),
            Self::Key { secret, .. } => {
                json!({"secretbox": {"keys": [{"name": self.name(), "secret": secret}]}})
            }
        }
    }
}

/// At least one provider. The default is that of an API server without a file.
#[derive(Clone, PartialEq, Eq)]
pub struct Keyring(Vec<Provider>);

impl Default for Keyring {
    fn default() -> Self {
        Self::only(Provider::PlainText)
    }
}

impl Keyring {
    pub fn only(provider: Provider) -> Self {
        Self(vec![provider])
    }

    /// `None` for a file that muster has not written.
    pub fn parse(text: &str) -> Option<Self> {
        let file: Value = serde_json::from_str(text).ok()?;
        let providers = items(&file, "/resources/0/providers").iter();
        let keyring = Self(providers.map(Provider::parse).collect::<Option<_>>()?);
        (!keyring.0.is_empty() && keyring.to_value() == file).then_some(keyring)
    }

    fn to_value(&self) -> Value {
        let providers = Vec::from_iter(self.0.iter().map(Provider::to_value));
        json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["secrets"], "providers": providers}],
        })
    }

    /// The file's text; `None` if it takes no file.
    pub fn text(&self) -> Option<String> {
        (*self != Self::default()).then(|| format!("{:#}\n", self.to_value()))
    }

    pub fn writer(&self) -> &Provider {
        &self.0[0]
    }

    pub fn reads(&self, provider: &Provider) -> bool {
        self.0.contains(provider)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Provider> {
        let providers = self.0.iter();
        providers.filter(|provider| **provider != Provider::PlainText)
    }

    /// This keyring, also reading with `provider`.
    pub fn reading(mut self, provider: &Provider) -> Self {
        if !self.reads(provider) {
            self.0.push(provider.clone());
        }
        self
    }

    /// This keyring, also reading all that `other` does.
    pub fn and(self, other: &Self) -> Self {
        other.0.iter().fold(self, Self::reading)
    }

    /// This keyring, writing with `provider`.
    pub fn writing(&self, provider: &Provider) -> Self {
        Self::only(provider.clone()).and(self)
    }

    /// Whether it has one provider, as it has between two changes.
    pub fn is_settled(&self) -> bool {
        self.0.len() == 1
    }

    /// A key that comes after all of these.
    pub fn next_key(&self, secret: String) -> Provider {
        let number = match self.keys().max() {
            Some(Provider::Key { number, .. }) => number + 1,
            _ => 1,
        };
        Provider::Key { number, secret }
    }

    /// What an API server does with it, in words.
    pub fn describe(&self) -> String {
        let writes = match self.writer() {
            Provider::PlainText => "it writes Secrets in plain text".to_owned(),
            key => format!("it writes Secrets with {}", key.name()),
        };
        match &self.0[1..] {
            [] => format!("{writes}, and reads no others"),
            others => {
                let names = some_of(others.iter().map(Provider::name), 4);
                format!("{writes}, and also reads {names}")
            }
        }
    }
}
