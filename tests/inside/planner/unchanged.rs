//! When an object alone shows that its manifest would change nothing.

use serde_json::{Value, json};

use crate::k0s::config::merge;
use crate::k8s::unchanged::is_certain;

fn manifest() -> Value {
    json!({"apiVersion": "v1", "kind": "Service",
        "metadata": {"name": "web", "labels": {"app": "web"}, "finalizers": ["a/b"]},
        "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}, {"port": 53, "protocol": "UDP"}]}})
}

/// The manifest once applied, with the server's defaults and someone else's additions.
fn live() -> Value {
    let fields = json!({
        "f:metadata": {"f:labels": {"f:app": {}}, "f:finalizers": {r#"v:"a/b""#: {}}},
        "f:spec": {"f:selector": {}, "f:ports": {
            r#"k:{"port":53,"protocol":"UDP"}"#: {".": {}, "f:port": {}, "f:protocol": {}},
            r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}}}}});
    json!({"apiVersion": "v1", "kind": "Service",
        "metadata": {"name": "web", "uid": "1", "labels": {"app": "web", "theirs": "1"}, "finalizers": ["c/d", "a/b"],
            "managedFields": [{"manager": "muster", "operation": "Apply", "apiVersion": "v1", "fieldsV1": fields}]},
        "spec": {"type": "ClusterIP", "selector": {"app": "web"},
            "ports": [{"port": 80, "protocol": "TCP"}, {"port": 9, "protocol": "TCP"}, {"port": 53, "protocol": "UDP"}]}})
}

#[test]
fn defaults_and_the_fields_of_others_are_no_change() {
    assert!(is_certain(&live(), &manifest()));
    let bare = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "app"}});
    assert!(is_certain(&bare, &bare));
}

#[test]
fn no_edit_of_a_manifest_passes_for_none() {
    for edit in [
        json!({"apiVersion": "v2"}),
        json!({"metadata": {"labels": {"app": "other"}}}),
        json!({"metadata": {"labels": {"new": "1"}}}),
        json!({"metadata": {"labels": null}}),
        json!({"metadata": {"finalizers": ["c/d"]}}),
        json!({"spec": {"selector": {"app": null}}}),
        json!({"spec": {"selector": null}}),
        json!({"spec": {"selector": null, "type": "ClusterIP"}}),
        json!({"spec": {"ports": []}}),
        json!({"spec": {"ports": [{"port": 80}]}}),
        json!({"spec": {"ports": [{"port": 80}, {"port": 53}]}}),
        json!({"spec": {"ports": [{"port": 53, "protocol": "UDP"}, {"port": 80}]}}),
        json!({"spec": {"ports": [{"port": 80, "name": "a"}, {"port": 53, "protocol": "UDP"}]}}),
    ] {
        let mut edited = manifest();
        merge(&mut edited, &edit);
        assert!(!is_certain(&live(), &edited), "{edit}");
    }
}

#[test]
fn no_drift_of_an_object_passes_for_none() {
    let ours = live()["metadata"]["managedFields"][0].clone();
    let mut shared = ours.clone();
    shared["manager"] = "kubectl-client-side-apply".into();
    for drift in [
        json!({"metadata": {"labels": {"app": "other"}}}),
        json!({"metadata": {"managedFields": null}}),
        json!({"metadata": {"managedFields": [ours, shared]}}),
        json!({"spec": {"selector": {"more": "1"}}}),
        json!({"spec": {"ports": [{"port": 80, "protocol": "TCP"}]}}),
    ] {
        let mut drifted = live();
        merge(&mut drifted, &drift);
        assert!(!is_certain(&drifted, &manifest()), "{drift}");
    }
}
