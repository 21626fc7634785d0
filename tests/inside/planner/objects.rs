//! Whose fields are whose, and what of a kept object goes into a new cluster.

use serde_json::{Value, json};

use super::Given;
use crate::facts::kept::KeptObjects;
use crate::history::Record;
use crate::k8s::objects::ObjectId;
use crate::k8s::ownership::takeover;
use crate::k8s::portable::Portable;
use crate::plan::{ObjectAction, ObjectPlan};

const KUBECTL: &str = "kubectl-client-side-apply";

/// Entries of `managedFields`, from each manager and the letters that are its keys of `data`.
fn managed(entries: &[(&str, &str)]) -> Value {
    let entry = |(manager, keys): &(&str, &str)| {
        let keys: Value = keys
            .chars()
            .map(|key| (format!("f:{key}"), json!({})))
            .collect();
        let operation = if *manager == "muster" {
            "Apply"
        } else {
            "Update"
        };
        json!({"manager": manager, "operation": operation, "fieldsV1": {"f:data": keys}})
    };
    entries.iter().map(entry).collect()
}

#[test]
fn muster_takes_over_what_the_file_set_and_no_more() {
    let after = |entries: &[(&str, &str)], data: Value| {
        let live = json!({"kind": "Secret", "metadata": {"managedFields": managed(entries)}});
        takeover(&live, &json!({"kind": "Secret", "data": data}))
    };
    let full = || json!({"a": ""});
    assert_eq!(
        after(&[(KUBECTL, "ab"), ("operator", "c")], full()),
        Some(managed(&[("operator", "c"), ("muster", "ab")]))
    );
    assert_eq!(
        after(&[("muster", "a"), (KUBECTL, "ab")], full()),
        Some(managed(&[("muster", "a"), (KUBECTL, "b")]))
    );
    assert_eq!(after(&[("muster", "a"), (KUBECTL, "b")], full()), None);
    assert_eq!(after(&[("helm", "ab")], full()), None);
    assert_eq!(
        after(&[(KUBECTL, "ab")], json!({})),
        None,
        "a stub takes nothing"
    );
}

#[test]
fn a_service_gives_up_only_an_address_that_it_was_allocated() {
    let address = |ip: &str, fields: Value| {
        let metadata = json!({"managedFields": [{"fieldsV1": {"f:spec": fields}}]});
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": ip}});
        Portable::of(&service).fallback.unwrap()["spec"]["clusterIP"].take()
    };
    assert_eq!(address("10.96.0.9", json!({})), Value::Null);
    assert_eq!(
        address("10.96.0.9", json!({"f:clusterIP": {}})),
        "10.96.0.9"
    );
    assert_eq!(address("None", json!({})), "None");
}

#[test]
fn a_saved_object_gives_way_only_to_a_copy_that_comes_from_it() {
    let copy = |uid: &str, data: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "uid": uid, "annotations": {"muster/delete-strategy": "orphan"}}, "data": data});
    let mut kept = KeptObjects::default();
    kept.add("old", vec![copy("1", "filled in")]);
    kept.add("old", vec![copy("2", "made again")]);
    assert_eq!(
        kept.add("new", vec![copy("3", "stub")]),
        [copy("3", "stub")]
    );
    assert_eq!(kept.objects, [copy("2", "made again")]);
    kept.found_in("new", [ObjectId::of(&copy("", ""))]);
    kept.add("new", vec![copy("3", "restored and edited")]);
    assert_eq!(kept.objects, [copy("3", "restored and edited")]);

    let released =
        json!({"formatVersion": 1, "objects": [copy("1", "months old")], "authority": {}});
    let mut kept = KeptObjects::parse(released.to_string().as_bytes()).unwrap();
    assert_eq!(
        kept.add("new", vec![copy("2", "rotated")]),
        [copy("1", "months old")]
    );
    assert_eq!(kept.objects, [copy("2", "rotated")]);
}

#[test]
fn the_history_counts_the_objects_that_it_leaves_out() {
    let mut plan = Given::healthy().plan();
    plan.objects = Vec::from_iter((0..150).map(|number| {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("c{number}")}});
        ObjectPlan::new(ObjectId::of(&object), ObjectAction::Delete, "")
    }));
    assert!(Record::of_plan(&plan).to_line(0).contains("and 50 more"));
}
