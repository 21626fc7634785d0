//! `spec.k0s.config` and the `ClusterConfig` documents, as the one k0s.yaml that they add up to.

use serde_json::{Value, json};

use super::diagnostic::{Diagnostics, Place};
use super::tree::{Body, YamlNode};
use crate::k0s::{config as k0s_config, schema};
use crate::secret;

/// Each is merged over those before it.
pub struct Layers<'a>(Vec<&'a YamlNode>);

fn check_layer(node: &YamlNode, found: &mut Diagnostics) {
    let Some(spec) = node.get("spec") else { return };
    if let Some(sans) = spec.below(&["api", "sans"])
        && !sans.is_null()
        && !matches!(sans.body, Body::List(_))
    {
        found.warn(
            &sans.place,
            "`sans` should be a list; this is taken as a list of one",
        );
    }
    if !spec.is_null() && !spec.is_map() {
        found.error(&spec.place, "`spec` must be a map");
    }
    let written = node.to_value();
    if k0s_config::settings(&schema::normalised(&written)).len()
        < k0s_config::settings(&written).len()
    {
        let problem =
            "a key below this is given twice, in other letter case; k0s uses only one of the two";
        found.warn(&spec.place, problem);
    }
}

pub fn remember_secrets(config: &Value) {
    for (path, value) in k0s_config::settings(config) {
        if k0s_config::is_free_form(&path) {
            secret::remember_setting(&path, &value);
        }
    }
}

/// How far `path` leads into a layer, and where that is.
fn trace<'a>(layer: &'a YamlNode, path: &[String]) -> (usize, &'a Place) {
    let (mut node, mut place) = (layer, &layer.place);
    for (depth, step) in path.iter().enumerate() {
        let mut entries = node.entries().iter();
        let item = step
            .parse()
            .ok()
            .and_then(|position: usize| node.items().get(position));
        (node, place) = match (
            entries.find(|entry| entry.key.eq_ignore_ascii_case(step)),
            item,
        ) {
            (Some(entry), _) => (&entry.value, &entry.place),
            (None, Some(item)) => (item, &item.place),
            (None, None) => return (depth, place),
        };
    }
    (path.len(), place)
}

impl<'a> Layers<'a> {
    pub fn new(
        inline: Option<&'a YamlNode>,
        documents: &[&'a YamlNode],
        found: &mut Diagnostics,
    ) -> Self {
        let inline = inline.filter(|node| node.is_map());
        let layers = Self(
            inline
                .into_iter()
                .chain(documents.iter().copied())
                .collect(),
        );
        for layer in &layers.0 {
            check_layer(layer, found);
        }
        remember_secrets(&layers.config().unwrap_or_default());
        layers
    }

    /// With a host's own keys on top.
    pub fn with(&self, own: &'a YamlNode) -> Self {
        Self([&self.0[..], &[own]].concat())
    }

    pub fn config(&self) -> Option<Value> {
        let mut config = json!({});
        for layer in &self.0 {
            k0s_config::merge(&mut config, &schema::normalised(&layer.to_value()));
        }
        (config != json!({})).then_some(config)
    }

    /// Where the setting at `path` is given, or else its nearest relative.
    pub fn place_of(&self, path: &[String]) -> Option<&'a Place> {
        let traces = self.0.iter().map(|layer| trace(layer, path));
        traces
            .max_by_key(|(depth, _)| *depth)
            .map(|(_, place)| place)
    }
}
