//! What the controllers record of their CAs: a rotation that is under way, and the CAs that have
//! been replaced. The record is committed with the files that it speaks of, and is in every backup.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::x509;
use crate::digest::Digest;

/// The record's name in k0s's `pki` directory.
pub const FILE: &str = "muster-ca.json";
const FORMAT: u32 = 1;

pub const CA: &str = "ca.crt";
pub const ETCD_CA: &str = "etcd/ca.crt";
pub const FRONT_PROXY_CA: &str = "front-proxy-ca.crt";
pub const TOKEN_KEY: &str = "sa.key";
pub const TOKEN_PUBLIC_KEY: &str = "sa.pub";

/// Texts by their names in `pki`.
pub type PkiFiles = BTreeMap<String, String>;

/// The name of a certificate's key.
pub fn key_of(certificate: &str) -> String {
    certificate.replace(".crt", ".key")
}

/// How far a controller has got. A replacement goes through the first four in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CaPhase {
    TrustBoth,
    /// Only service account tokens are signed with the new key, so that no pod has to restart twice.
    SignTokens,
    SignAll,
    DropOld,
    /// The one phase of a rotation that keeps the keys.
    Extend,
}

impl CaPhase {
    pub fn trusts_both(self) -> bool {
        self < Self::DropOld
    }

    /// What a controller does in it.
    pub fn describe(self) -> &'static str {
        match self {
            Self::TrustBoth => "it trusts the new CAs and service account key too",
            Self::SignTokens => "it signs service account tokens with the new key",
            Self::SignAll => "it gets its certificates from the new CAs",
            Self::DropOld => "it stops trusting the old CAs and service account key",
            Self::Extend => "its CAs get later dates, and keep their keys",
        }
    }
}

/// A rotation that is under way. It holds private keys, and so has no `Debug`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaRotation {
    pub phase: CaPhase,
    /// The certificates and the public key that are replaced.
    pub old: PkiFiles,
    pub new: PkiFiles,
}

impl CaRotation {
    pub fn keeps_keys(&self) -> bool {
        self.phase == CaPhase::Extend
    }

    pub fn new_ca(&self) -> &str {
        self.new.get(CA).map_or("", String::as_str)
    }

    /// The old and the new text of one file, as a bundle.
    pub fn both(&self, name: &str) -> Option<String> {
        let (old, new) = (self.old.get(name)?, self.new.get(name)?);
        Some(format!("{}\n{new}", old.trim_end()))
    }

    /// k0s's own files that have changed by this phase.
    pub fn live_files(&self) -> PkiFiles {
        let mut files = self.new.clone();
        match self.phase {
            CaPhase::TrustBoth => files.clear(),
            CaPhase::SignTokens => files.retain(|name, _| name == TOKEN_KEY),
            CaPhase::SignAll | CaPhase::DropOld | CaPhase::Extend => {}
        }
        if self.phase.trusts_both() {
            let both = self.both(TOKEN_PUBLIC_KEY);
            files.extend(both.map(|text| (TOKEN_PUBLIC_KEY.to_owned(), text)));
        }
        files
    }
}

/// The content of the record. The default stands for no file.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CaRecord {
    format_version: u32,
    /// The public keys of former CAs, by which a worker that has missed a rotation is recognised.
    pub retired: BTreeSet<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<CaRotation>,
}

impl Default for CaRecord {
    fn default() -> Self {
        Self {
            format_version: FORMAT,
            retired: BTreeSet::new(),
            rotation: None,
        }
    }
}

impl CaRecord {
    /// `None` if the file is damaged, or a newer muster wrote it.
    pub fn parse(text: &str) -> Option<Self> {
        let record: Self = serde_json::from_str(text).ok()?;
        (record.format_version == FORMAT).then_some(record)
    }

    /// The file's text; `None` if it takes no file.
    pub fn text(&self) -> Option<String> {
        (*self != Self::default()).then(|| format!("{}\n", serde_json::json!(self)))
    }

    pub fn phase(&self) -> Option<CaPhase> {
        Some(self.rotation.as_ref()?.phase)
    }

    /// The record of a controller that has got to `phase` of `rotation`.
    pub fn at(&self, rotation: &CaRotation, phase: CaPhase) -> Self {
        let rotation = CaRotation {
            phase,
            ..rotation.clone()
        };
        Self {
            rotation: Some(rotation),
            ..self.clone()
        }
    }

    /// The record once `rotation` has ended.
    pub fn after(&self, rotation: &CaRotation) -> Self {
        let mut retired = self.retired.clone();
        if let Some(old) = rotation.old.get(CA)
            && !rotation.keeps_keys()
        {
            retired.extend(x509::public_keys(old));
        }
        Self {
            retired,
            ..Self::default()
        }
    }
}

/// What tells one cluster from another: the public keys of its CA.
#[derive(Clone, Debug, Default)]
pub struct ClusterId {
    /// Two during a rotation.
    keys: BTreeSet<Digest>,
    retired: BTreeSet<Digest>,
}

impl ClusterId {
    /// That of a host that has these certificates and this record.
    pub fn new(certificates: &str, record: &CaRecord) -> Self {
        let both = record
            .rotation
            .as_ref()
            .and_then(|under_way| under_way.both(CA));
        let all = [certificates].into_iter().chain(both.as_deref());
        Self {
            keys: all.flat_map(x509::public_keys).collect(),
            retired: record.retired.clone(),
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        !self.keys.is_disjoint(&other.keys)
    }

    /// Whether `other` is this cluster as it is, or as it was before a rotation.
    pub fn is_or_was(&self, other: &Self) -> bool {
        self.is_same(other) || !self.retired.is_disjoint(&other.keys)
    }
}
