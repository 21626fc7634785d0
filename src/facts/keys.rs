//! The keys that a controller has, or that a backup holds of one.

use serde_json::Value;

use super::authority::{self, CaRecord, ClusterId, PkiFiles};
use crate::k0s::encryption;
use crate::k0s::keyring::{self, Keyring, Provider};

/// The files in `pki` that they are read from.
pub const FILES: [&str; 3] = [authority::CA, authority::FILE, keyring::FILE];

/// One controller's keys. It has no `Debug`.
#[derive(Clone)]
pub struct ControllerKeys {
    /// The cluster's CA, in PEM.
    pub ca: Option<String>,
    pub record: CaRecord,
    /// Absent if its API server is given the file, and that is missing.
    pub keyring: Option<Keyring>,
    /// Whether its API server has an encryption configuration that is not muster's.
    pub has_own_encryption: bool,
    /// A file that cannot be read, and for which the default stands.
    pub damaged: Option<&'static str>,
}

impl Default for ControllerKeys {
    fn default() -> Self {
        Self::parse(&PkiFiles::new(), &Value::Null)
    }
}

impl ControllerKeys {
    /// `config` is the k0s.yaml that goes with the `files`.
    pub fn parse(files: &PkiFiles, config: &Value) -> Self {
        let record = files.get(authority::FILE).map(|text| CaRecord::parse(text));
        let stored = files.get(keyring::FILE).map(|text| Keyring::parse(text));
        let damaged = match (&record, &stored) {
            (Some(None), _) => Some(authority::FILE),
            (_, Some(None)) => Some(keyring::FILE),
            _ => None,
        };
        let named = encryption::file_in(config);
        let is_ours = named.is_some_and(|path| path.ends_with(&keyring::path("")));
        let stored = stored.flatten();
        Self {
            ca: files.get(authority::CA).cloned(),
            record: record.flatten().unwrap_or_default(),
            // Another tool may have rewritten k0s.yaml, and the Secrets are then of both kinds.
            keyring: if is_ours {
                stored
            } else {
                Some(stored.unwrap_or_default().writing(&Provider::PlainText))
            },
            has_own_encryption: named.is_some() && !is_ours,
            damaged,
        }
    }

    pub fn encrypts_secrets(&self) -> bool {
        !self.has_own_encryption && self.keyring != Some(Keyring::default())
    }

    pub fn cluster_id(&self) -> Option<ClusterId> {
        Some(ClusterId::new(self.ca.as_ref()?, &self.record))
    }
}
