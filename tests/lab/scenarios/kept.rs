//! What a rebuild keeps, however often it is killed.

use serde_json::{Value, json};

use crate::harness::{Lab, eventually};
use crate::objects::add_orphan_child;
use crate::runner::Suite;

pub fn suite() -> Suite {
    crate::suite!(set_up: kept_objects_come_back_whole_from_a_rebuild_that_is_killed_again_and_again)
}

fn marked(api_version: &str, kind: &str, name: &str) -> Value {
    let annotations = json!({"muster/delete-strategy": "orphan"});
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "app", "annotations": annotations}})
}

fn set_up() -> Lab {
    let lab = Lab::cluster("kept", 1, 1);
    lab.create();
    lab.on(2, "mkdir -p /var/lib/k0s/volumes/disk");
    lab.kubectl(concat!(
        "apply -f ",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/lab/kept.yaml"
    ));
    lab.set_manifests(vec![marked("v1", "Secret", "stub")]);
    lab.apply();
    lab.kubectl(r#"-n app patch secret stub -p {"stringData":{"k":"value"}}"#);
    add_orphan_child(&lab, "child", "Secret", "secrets/stub");
    lab.kubectl("wait --for=condition=established crd/widgets.example.com crd/gadgets.example.com");
    for (version, kind) in [
        ("example.com/v1alpha1", "Widget"),
        ("example.com/v1beta1", "Gadget"),
    ] {
        let mut object = marked(version, kind, "one");
        object["spec"] = json!({"size": 7});
        lab.kubectl_apply(&object);
    }
    lab.kubectl(
        r#"-n app patch widget one --subresource status --type merge -p {"status":{"id":"x1"}}"#,
    );
    lab.kubectl("-n app wait --for=condition=complete --timeout=120s job/once");
    lab.kubectl("create configmap unmarked");
    let mut deployment = marked("apps/v1", "Deployment", "moved");
    deployment["metadata"]["namespace"] = "default".into();
    let older = lab.get("/apis/apps/v1/namespaces/default/replicasets/moved-older");
    deployment["spec"] = older.unwrap()["spec"].take();
    lab.kubectl_apply(&deployment);
    lab.kubectl(
        "wait --for=jsonpath={.metadata.annotations.muster/delete-strategy}=orphan rs/moved-older",
    );
    lab
}

/// What has to be the same afterwards, through the kubeconfig of the first cluster.
fn contents(lab: &Lab) -> [String; 8] {
    [
        "namespace app -o jsonpath={.metadata.labels.team}",
        "secrets stub child -o jsonpath={.items[*].data.k}",
        "secret stub -o jsonpath={.metadata.managedFields[*].manager}",
        "pvc data -o jsonpath={.status.phase},{.spec.volumeName}",
        "service web -o jsonpath={.spec.clusterIP},{.spec.ports[0].nodePort}",
        "job once -o jsonpath={.status.completionTime},{.spec.suspend}",
        "widget one -o jsonpath={.spec.size},{.status.id}",
        "gadgets.v1beta1.example.com one -o jsonpath={.spec.size}",
    ]
    .map(|query| lab.kubectl(&format!("-n app get {query}")))
}

/// The lines of the log at which the rebuild is killed. CI has time for those around the wipe and
/// the manifests.
fn moments() -> Vec<&'static str> {
    if std::env::var_os("K0S").is_none() {
        return vec!["h1 (10.77.0.11): reset", "restored Secret"];
    }
    vec![
        "10.77.0.11: staging files",
        "to keep saved",
        "h2 (10.77.0.12): reset",
        "h1 (10.77.0.11): reset",
        "h1 (10.77.0.11): install",
        "h2 (10.77.0.12): install",
        "restored Namespace",
        "restored PersistentVolume disk",
        "restored Secret",
        "restored Job",
        "applied Secret",
        "wait for Ready",
    ]
}

fn kept_objects_come_back_whole_from_a_rebuild_that_is_killed_again_and_again(lab: &Lab) {
    lab.on(
        1,
        "mkdir /var/lib/k0s/mine; echo mine >/var/lib/k0s/mine/file",
    );
    let cached = || {
        [
            lab.on(1, "stat -c '%i %y' /usr/local/bin/k0s"),
            lab.on(
                2,
                "stat -c '%i %y' /usr/local/bin/k0s /var/lib/k0s/images/idle.tar",
            ),
        ]
    };
    let (cached_before, before) = (cached(), contents(lab));
    assert_eq!(
        [&before[1], &before[3], &before[6]],
        ["dmFsdWU= dmFsdWU=", "Bound,disk", "7,x1"]
    );
    let rebuild = [
        "rebuild",
        "--force",
        "--keep-ca",
        "--keep",
        "/var/lib/k0s/mine",
    ];
    for moment in moments() {
        lab.kill_at(&rebuild, moment);
        let is_idle = |host| {
            lab.try_on(
                host,
                "test ! -e /var/lib/muster || flock /var/lib/muster true",
            )
            .code
                == 0
        };
        eventually("the scripts have run to their end", || (1..=2).all(is_idle));
    }
    let modes = lab.run(&["sh", "-c", "stat -c %a home/.local/state/muster/*"]);
    assert_eq!(modes.ok().out, "600\n");

    assert!(!lab.muster(&rebuild).ok().err.contains("send:"));
    assert_eq!(cached(), cached_before);
    lab.kubectl("-n app wait --for=jsonpath={.status.phase}=Bound --timeout=60s pvc/data");
    assert_eq!(contents(lab), before);
    assert_eq!(
        lab.kubectl("-n app get secret child -o jsonpath={.metadata.ownerReferences[0].uid}"),
        lab.kubectl("-n app get secret stub -o jsonpath={.metadata.uid}")
    );
    // The Deployment has made its ReplicaSet again, and no second one runs its pod too.
    let sets = lab.kubectl("get replicasets -o name");
    assert!(
        sets.lines().count() == 1 && !sets.contains("older"),
        "{sets}"
    );
    // The volume has its data, and the Job has not run again.
    assert_eq!(lab.on(2, "cat /var/lib/k0s/volumes/disk/log"), "ran");
    assert_eq!(lab.kubectl("-n app get pods -o name"), "");
    assert!(
        lab.get("/api/v1/namespaces/default/configmaps/unmarked")
            .is_none()
            && lab.is_ready(2)
    );
    assert_eq!(lab.on(1, "cat /var/lib/k0s/mine/file"), "mine");
    assert_eq!(lab.run(&["ls", "home/.local/state/muster"]).ok().out, "");
    lab.assert_converged();
}
