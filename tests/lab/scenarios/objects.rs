//! Manifests, and rollouts on a cluster whose objects cannot all be read.

use serde_json::{Value, json};

use crate::edits::*;
use crate::harness::{Lab, Ran, application, eventually};
use crate::manual::runbook;
use crate::runner::Suite;
use crate::watch;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: workers_drain_and_restart_while_an_api_service_is_down,
        a_damaged_inventory_blocks_only_the_manifests,
        a_dead_webhook_blocks_only_the_manifests,
        unchanged_manifests_cost_a_list_for_each_kind,
        pruning_spares_what_is_annotated_orphan,
        a_key_that_leaves_a_manifest_goes_and_those_of_others_stay,
        a_new_service_range_is_refused_with_the_way_to_get_it,
        a_kubeconfig_keeps_its_other_clusters,
        a_feature_gate_and_a_pause_image_reach_the_workers_in_one_restart,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("objects", 1, 2);
    lab.create();
    lab.deploy(2, 1);
    lab
}

pub fn object(kind: &str, name: &str, orphan: bool) -> Value {
    let annotations = if orphan {
        json!({"kapp.k14s.io/delete-strategy": "orphan"})
    } else {
        json!({})
    };
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "app", "annotations": annotations}, "data": {"k": "dmFsdWU="}})
}

pub fn config_map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "default"}, "data": {"k": value}})
}

fn value_of(lab: &Lab, name: &str) -> Value {
    lab.get(&format!("/api/v1/namespaces/default/configmaps/{name}"))
        .unwrap_or_default()["data"]["k"]
        .clone()
}

/// Changes both workers, and requires that `run` drains and restarts each without breaking the budget.
fn roll_workers(lab: &Lab, round: &str, run: impl FnOnce() -> Ran) -> Ran {
    let pods = || lab.kubectl("get pods -o name");
    let before = pods();
    lab.edit_hosts(2..=3, |host| {
        host["environment"] = json!({"KUBELET_ROUND": round})
    });
    let mut ran = None;
    let fewest = watch::fewest_pods(lab, || {
        assert_eq!(lab.restarts(|| ran = Some(run())), [0, 1, 1])
    });
    assert!(fewest >= 1, "{fewest}");
    let after = pods();
    assert!(
        before.lines().all(|pod| !after.contains(pod)),
        "not drained:\n{before}\n{after}"
    );
    ran.unwrap()
}

fn workers_drain_and_restart_while_an_api_service_is_down(lab: &Lab) {
    lab.set_manifests(vec![config_map("left", "1")]);
    lab.apply();
    lab.set_manifests(Vec::new());
    lab.kubectl_apply(&json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.dead.example.com"},
        "spec": {"group": "dead.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1,
            "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "none"}}}));
    eventually("the group is listed", || {
        lab.get("/apis")
            .unwrap()
            .to_string()
            .contains("dead.example.com")
    });

    roll_workers(lab, "api-service", || lab.muster(&["apply", "--prune"])).fails(&[
        "ConfigMap default/left",
        "dead.example.com/v1",
        "The rest of the plan is done",
    ]);
    assert_eq!(value_of(lab, "left"), "1");
    lab.muster(&["rebuild", "--force"])
        .fails(&["not every kind can be searched", "dead.example.com/v1"]);

    lab.kubectl("delete apiservice v1.dead.example.com");
    lab.muster(&["apply", "--prune"]).ok();
    assert_eq!(value_of(lab, "left"), Value::Null);
}

fn a_damaged_inventory_blocks_only_the_manifests(lab: &Lab) {
    lab.set_manifests(vec![config_map("listed", "1")]);
    lab.apply();
    lab.kubectl(r#"-n kube-system patch configmap muster-inventory -p {"data":{"objects":"["}}"#);
    lab.set_manifests(vec![config_map("listed", "2")]);
    runbook::assert_fails_as_quoted(
        roll_workers(lab, "inventory", || lab.muster(&["apply"])),
        &["muster-inventory is damaged", "Delete it"],
    );
    assert_eq!(value_of(lab, "listed"), "1");

    runbook::follow(lab, "A damaged inventory");
    lab.assert_converged();
    assert_eq!(value_of(lab, "listed"), "2");
}

fn a_dead_webhook_blocks_only_the_manifests(lab: &Lab) {
    lab.set_manifests(vec![config_map("guarded", "1")]);
    lab.apply();
    lab.kubectl_apply(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "dead"},
        "webhooks": [{"name": "dead.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"url": "https://127.0.0.1:1"},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["UPDATE"]}]}]}));
    lab.set_manifests(vec![config_map("guarded", "2")]);
    eventually("the webhook is in force", || {
        lab.muster(&["plan"]).code == 1
    });
    lab.muster(&["plan", "--detailed-exitcode"])
        .fails(&["the plan is incomplete"]);
    roll_workers(lab, "webhook", || lab.muster(&["apply"]))
        .fails(&["ConfigMap default/guarded", "dead.example.com"]);

    lab.kubectl("delete validatingwebhookconfiguration dead");
    eventually("the webhook is gone", || lab.muster(&["plan"]).code == 0);
    lab.apply();
    assert_eq!(value_of(lab, "guarded"), "2");
}

fn unchanged_manifests_cost_a_list_for_each_kind(lab: &Lab) {
    let mut manifests: Vec<Value> = (0..5).flat_map(application).collect();
    lab.set_manifests(manifests.clone());
    lab.apply();
    // What the API server has counted of dry runs, and of Deployments that were read one by one.
    let requests = || {
        let metrics = lab.request(1, "GET", "/metrics", None).unwrap();
        let is_for_one = |line: &&str| {
            let reads_one = line.contains(r#""deployments""#) && line.contains(r#"verb="GET""#);
            line.starts_with("apiserver_request_total")
                && (reads_one || line.contains(r#"dry_run="All""#))
        };
        Vec::from_iter(metrics.lines().filter(is_for_one).map(str::to_owned))
    };
    eventually("a plan asks about no single object", || {
        let before = requests();
        lab.assert_converged();
        requests() == before
    });

    lab.kubectl("set env deployment/app-0 MODE=slow");
    lab.kubectl("delete secret app-1");
    manifests[8]["data"] = json!({});
    // The server stores this as 100m.
    let container = &mut manifests[15]["spec"]["template"]["spec"]["containers"][0];
    container["resources"]["requests"]["cpu"] = 0.1.into();
    lab.set_manifests(manifests);
    let plan = lab.muster(&["plan"]).ok().out;
    for changed in [
        "Deployment default/app-0",
        "Secret default/app-1",
        "ConfigMap default/app-2",
    ] {
        assert!(plan.contains(changed), "{plan}");
    }
    assert_eq!(plan.matches("default/app-").count(), 3, "{plan}");
    lab.set_manifests(Vec::new());
    lab.muster(&["apply", "--prune"]).ok();
}

fn pruning_spares_what_is_annotated_orphan(lab: &Lab) {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "app"}});
    let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "things.example.com"},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": {"plural": "things", "kind": "Thing"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]}});
    let thing = json!({"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": "one", "namespace": "app"}});
    lab.set_manifests(vec![
        thing,
        object("Secret", "tls", true),
        object("ConfigMap", "plain", false),
        definition,
        namespace,
    ]);
    lab.apply();
    assert!(
        lab.plan()["objects"]
            .as_array()
            .unwrap()
            .iter()
            .all(|object| object["action"] == "abandoned" || object["action"] == "keep")
    );
    add_orphan_child(lab, "child", "Secret", "secrets/tls");
    add_orphan_child(lab, "inherited", "ConfigMap", "configmaps/plain");

    lab.set_manifests(Vec::new());
    assert!(
        lab.apply()
            .out
            .contains("ConfigMap app/plain: it is no longer in the config")
    );
    lab.kubectl("-n app get configmap plain");
    let pruned = lab.muster(&["apply", "--prune"]).ok().out;
    for kept in [
        "Secret app/tls",
        "Secret app/child",
        "Secret app/inherited",
        "Namespace app",
    ] {
        assert!(pruned.contains(&format!("{kept} is kept")), "{pruned}");
    }
    eventually("the rest is gone", || {
        lab.get("/api/v1/namespaces/app/configmaps/plain").is_none()
            && lab.get("/apis/example.com/v1/things").is_none()
    });
    assert_eq!(lab.kubectl("-n app get secrets -o name").lines().count(), 3);
    lab.muster(&["plan", "--prune", "--detailed-exitcode"]).ok();
}

/// A Secret, annotated orphan, that the object at `owner` owns.
pub fn add_orphan_child(lab: &Lab, name: &str, kind: &str, owner: &str) {
    let owner = lab.get(&format!("/api/v1/namespaces/app/{owner}")).unwrap();
    let mut child = object("Secret", name, true);
    child["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": kind, "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}]);
    lab.kubectl_apply(&child);
}
