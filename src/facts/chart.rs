//! A Helm chart that k0s installs, as its Chart object tells of it.

use serde::Deserialize;

use crate::digest::Digest;

/// What k0s was asked for, and what came of its last try.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Chart {
    pub spec: ChartSpec,
    pub status: ChartStatus,
}

/// As k0s copies it from its configuration.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ChartSpec {
    pub release_name: String,
    pub version: String,
    pub values: String,
}

/// What came of the last try.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ChartStatus {
    /// Changes with every try.
    pub updated: String,
    /// That of the release which is installed.
    pub version: String,
    pub values_hash: String,
    /// Helm's message; empty after a success.
    pub error: String,
}

impl Chart {
    /// Whether the last try was with the values that it has now.
    pub fn has_tried_its_values(&self) -> bool {
        let hashed = format!("{}{}", self.spec.release_name, self.spec.values);
        Digest::of(hashed).to_string() == self.status.values_hash
    }
}
