//! The documents that are to be applied to the cluster.

use serde_json::Value;

use super::diagnostic::Diagnostics;
use super::tree::{Body, YamlNode};
use crate::k0s::labels::{is_dns_label, is_dns_subdomain};
use crate::secret;

/// Kubernetes' own kinds whose names are DNS subdomains. RBAC's and some others may hold more.
const SUBDOMAIN_GROUPS: [&str; 4] = ["v1", "apps/v1", "autoscaling/v2", "batch/v1"];
const LABEL_RULE: &str = "at most 63 lower-case letters, digits and dashes";

fn check_names(node: &YamlNode, found: &mut Diagnostics) {
    let metadata = node.at("metadata");
    let (name, namespace) = (metadata.text_at("name"), metadata.text_at("namespace"));
    if !namespace.is_empty() && !is_dns_label(namespace) {
        found.error(
            &metadata.at("namespace").place,
            format!("a namespace's name has {LABEL_RULE}"),
        );
    }
    let (api_version, kind) = (node.text_at("apiVersion"), node.text_at("kind"));
    let rule = match (api_version, kind) {
        ("v1", "Namespace" | "Service") if !is_dns_label(name) => LABEL_RULE,
        _ if SUBDOMAIN_GROUPS.contains(&api_version) && !is_dns_subdomain(name) => {
            "only lower-case letters, digits, dots and dashes"
        }
        _ if name.contains(['/', '%']) => "no `/` and no `%`",
        _ => return,
    };
    found.error(
        &metadata.at("name").place,
        format!("the name of a {kind} has {rule}"),
    );
}

/// Adds the objects of one document to `all`.
pub fn read(node: &YamlNode, all: &mut Vec<Value>, found: &mut Diagnostics) {
    let value = node.to_value();
    let is_list = value["kind"]
        .as_str()
        .is_some_and(|kind| kind.ends_with("List"));
    if is_list && let Body::List(items) = &node.at("items").body {
        for item in items {
            read(item, all, found);
        }
        return;
    }
    let names = [
        &value["apiVersion"],
        &value["kind"],
        &value["metadata"]["name"],
    ];
    if !names.iter().all(|field| field.is_string()) {
        return found.error(
            &node.place,
            "a manifest needs `apiVersion`, `kind` and `metadata.name`",
        );
    }
    check_names(node, found);
    if value["kind"] == "Secret" {
        let maps = [&value["data"], &value["stringData"]]
            .into_iter()
            .filter_map(Value::as_object);
        for text in maps.flat_map(|map| map.values()).filter_map(Value::as_str) {
            secret::remember(text);
        }
    }
    all.push(value);
}
