//! What muster has to remember of a controller's k0s.yaml. It is an annotation in that file, so the
//! two are committed and rolled back as one, and a tool that writes the file anew takes it away.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::facts::HostFacts;
use crate::k0s::config as k0s_config;

const ANNOTATION: &str = "muster/notes";
const FORMAT: u32 = 1;

pub const HEADER: &str =
    "# Written by muster. Change k0sctl.yaml instead: an edit here is undone by the next apply.\n";

/// The content of the annotation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Notes {
    format_version: u32,
    /// The names that were added to the certificate for controllers, so that they are known as such
    /// after those have left.
    pub controllers: Vec<String>,
    /// Whether the settings have never come from k0sctl.yaml.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_inherited: bool,
    /// Whether the dynamic configuration follows these settings.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_followed: bool,
    /// The hash of the settings that a worker has if its stamp gives none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assumed_settings: Option<String>,
}

impl Default for Notes {
    fn default() -> Self {
        Self {
            format_version: FORMAT,
            controllers: Vec::new(),
            is_inherited: false,
            is_followed: false,
            assumed_settings: None,
        }
    }
}

impl Notes {
    /// Those of the host's k0s.yaml; `None` unless muster wrote it.
    pub fn of(facts: &HostFacts) -> Option<Self> {
        let config = facts
            .installation
            .written_config
            .as_ref()
            .unwrap_or_default();
        match config["metadata"]["annotations"][ANNOTATION].as_str() {
            Some(text) => serde_json::from_str(text).ok(),
            None => Self::from_comments(facts.text(&facts.paths.config)?),
        }
    }

    /// Whether a newer muster wrote them, so that writing them again might lose something.
    pub fn are_newer(&self) -> bool {
        self.format_version > FORMAT
    }

    /// Reads a k0s.yaml that has its notes as comments.
    fn from_comments(text: &str) -> Option<Self> {
        let comments = text.strip_prefix(HEADER)?.lines();
        let after = |start: &str| comments.clone().find_map(|line| line.strip_prefix(start));
        let controllers = after("# Controllers: ")
            .unwrap_or_default()
            .split_whitespace();
        Some(Self {
            controllers: controllers.map(str::to_owned).collect(),
            is_inherited: after("# Settings: inherited").is_some(),
            is_followed: after("# The dynamic configuration follows these settings.").is_some(),
            assumed_settings: after("# Workers without a mark have the settings ")
                .map(str::to_owned),
            ..Self::default()
        })
    }

    /// `config` with these notes in place of any that it has.
    pub fn written_into(&self, config: &Value) -> Value {
        let mut config = config.clone();
        k0s_config::merge(
            &mut config,
            &json!({"metadata": {"annotations": {ANNOTATION: json!(self).to_string()}}}),
        );
        config
    }
}
