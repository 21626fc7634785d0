//! The mark of a Node whose address or name is changing. It leads the run after a killed one to what
//! is left to do.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::resources::{HOSTNAME_LABEL, Node, NodeName};

const ANNOTATION: &str = "muster/moving";
const FORMAT: u32 = 1;

/// The content of the annotation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Moving {
    format_version: u32,
    /// In a rename, the host's other Node. Each of the two names the other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub twin: Option<NodeName>,
}

impl Moving {
    pub fn of(node: &Node) -> Option<Self> {
        let text = node.metadata.annotations.get(ANNOTATION)?;
        Some(serde_json::from_str(text).unwrap_or_default())
    }

    pub fn place(node: &mut Node, twin: Option<&NodeName>) {
        let mark = Self {
            format_version: FORMAT,
            twin: twin.cloned(),
        };
        let annotations = &mut node.metadata.annotations;
        annotations.insert(ANNOTATION.to_owned(), json!(mark).to_string());
    }

    pub fn remove(node: &mut Node) {
        node.metadata.annotations.remove(ANNOTATION);
    }

    /// Whether `node` was made from the Node `name`, or the other way round.
    pub fn is_twin_of(node: &Node, name: &NodeName) -> bool {
        Self::of(node).is_some_and(|mark| mark.twin.as_ref() == Some(name))
    }
}

/// The Node as it is going to be under another name.
pub fn renamed(node: &Node, name: &NodeName) -> Node {
    let mut twin = node.clone();
    twin.metadata.name = name.to_string();
    let labels = &mut twin.metadata.labels;
    labels.insert(HOSTNAME_LABEL.to_owned(), name.to_string());
    Moving::place(&mut twin, Some(&node.name()));
    twin
}

/// The object that creates `twin`. It has the whole `spec` of the old one, and so its pod range: the
/// host's bridge has an address in that.
pub fn manifest(twin: &Node, spec: &Value) -> Value {
    let metadata = &twin.metadata;
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": metadata.name, "labels": metadata.labels, "annotations": metadata.annotations},
        "spec": spec,
    })
}
