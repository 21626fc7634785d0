//! What a careless file or command would destroy or leak, and what is there afterwards.

use serde_json::{Value, json};

use crate::harness::{Lab, muster_path};
use crate::runner::Suite;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: an_unset_variable_blanks_no_secret_and_runs_no_hook,
        a_value_in_a_hook_is_masked_in_its_output,
        a_backup_goes_to_standard_output,
        a_saved_plan_binds_the_pace,

        a_restart_removes_and_upgrades_nothing,
        a_removal_deletes_a_volume_only_with_consent_and_never_a_marked_one,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("losses", 1, 2);
    lab.create();
    lab
}

/// Applies the file with `@` for each dollar sign, under these assignments.
fn apply_with(lab: &Lab, variables: &str) -> crate::harness::Ran {
    let script = format!(
        r#"sed 's/@{{/${{/g' k0sctl.yaml >variables.yaml; {variables} "$0" apply -c variables.yaml"#
    );
    lab.run(&["sh", "-c", &script, &muster_path()])
}

fn an_unset_variable_blanks_no_secret_and_runs_no_hook(lab: &Lab) {
    let password = || lab.kubectl("get secret login -o jsonpath={.data.password}");
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"password": "@{PASSWORD}"}});
    lab.set_manifests(vec![secret]);
    apply_with(lab, "PASSWORD=sesame").ok();
    apply_with(lab, "").fails(&["$PASSWORD", "[unset-variable]"]);
    assert_eq!(password(), "c2VzYW1l");
    lab.set_manifests(Vec::new());

    lab.on(2, "mkdir -p /srv/app/cache /srv/app/data");
    lab.restoring_the_file(|| {
        lab.edit_hosts([2], |host| {
            host["hooks"]["apply"]["before"] = json!(["rm -rf /srv/app/@{DIR}"])
        });
        apply_with(lab, "").fails(&["$DIR", "[unset-variable]"]);
        assert_eq!(lab.on(2, "ls /srv/app"), "cache\ndata");
        apply_with(lab, "DIR=cache").ok();
        assert_eq!(lab.on(2, "ls /srv/app"), "data");
    });
}

fn a_value_in_a_hook_is_masked_in_its_output(lab: &Lab) {
    lab.restoring_the_file(|| {
        lab.edit_hosts([2], |host| {
            host["hooks"]["apply"]["before"] = json!(["echo bad token @{TOKEN} >&2; false"])
        });
        let ran = apply_with(lab, "TOKEN=hunter2hunter2").fails(&["bad token ***"]);
        assert!(!(ran.out + &ran.err).contains("hunter2"));
    });
}

fn a_backup_goes_to_standard_output(lab: &Lab) {
    let script = r#""$0" backup -o - >piped.tar.gz && test ! -e ./- && tar -tzf piped.tar.gz"#;
    let listing = lab.run(&["sh", "-c", script, &muster_path()]).ok().out;
    assert!(listing.contains("etcd-snapshot.db"), "{listing}");
}

fn a_saved_plan_binds_the_pace(lab: &Lab) {
    lab.restoring_the_file(|| {
        let hook = "date +%s%N >/run/span; sleep 2; date +%s%N >>/run/span";
        lab.edit_hosts(2..=3, |host| {
            host["hooks"]["apply"]["before"] = json!([hook])
        });
        lab.muster(&["plan", "--concurrency", "1", "--out", "paced.json"])
            .ok();
        lab.muster(&["apply", "--plan", "paced.json", "--no-wait"])
            .fails(&["--no-wait"]);
        lab.muster(&["apply", "--plan", "paced.json"]).ok();
    });
    let mut spans = [2, 3].map(|host| lab.on(host, "cat /run/span"));
    spans.sort();
    let moments = spans.join("\n");
    assert!(
        moments.lines().is_sorted(),
        "the hooks overlapped: {moments}"
    );
}

fn a_restart_removes_and_upgrades_nothing(lab: &Lab) {
    let pids = lab.pids();
    lab.restoring_the_file(|| {
        lab.edit_hosts([3], |host| host["reset"] = true.into());
        lab.muster(&["restart", "--hosts", "10.77.0.13"]).ok();
        lab.edit_hosts(1..=3, |host| host["k0sBinaryPath"] = Value::Null);
        lab.muster(&["restart", "--k0s-version", "v1.35.4"])
            .fails(&["[restart-changes-version]"]);
    });
    assert_eq!(lab.pids(), pids);
}

/// A Bound claim, whose data is in the data directory of the third host.
fn claim(lab: &Lab, name: &str) {
    let path = format!("/var/lib/k0s/volumes/{name}");
    lab.on(3, &format!("mkdir -p {path}; echo precious >{path}/data"));
    let on_host = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["h3"]});
    let (size, modes) = (json!({"storage": "1Mi"}), ["ReadWriteOnce"]);
    lab.kubectl_apply(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": {
        "capacity": size, "accessModes": modes, "persistentVolumeReclaimPolicy": "Retain", "local": {"path": path},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_host]}]}}}}));
    lab.kubectl_apply(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
        "spec": {"volumeName": name, "accessModes": modes, "resources": {"requests": size}}}),
    );
    lab.kubectl(&format!(
        "wait --for=jsonpath={{.status.phase}}=Bound --timeout=60s pvc/{name}"
    ));
}

fn a_removal_deletes_a_volume_only_with_consent_and_never_a_marked_one(lab: &Lab) {
    claim(lab, "marked");
    claim(lab, "plain");
    lab.kubectl("annotate pvc marked muster/delete-strategy=orphan");
    let volumes = || lab.on(3, "cd /var/lib/k0s/volumes; grep -l precious */data");
    lab.edit_hosts([3], |host| host["reset"] = true.into());
    lab.muster(&["apply", "--force"]).fails(&[
        "default/plain at /var/lib/k0s/volumes/plain",
        "[delete-volumes]",
        "[strand-data]",
    ]);
    assert_eq!(volumes(), "marked/data\nplain/data");
    assert!(lab.is_ready(3));

    let allow = "--allow=delete-volumes,strand-data";
    lab.muster(&["plan", allow, "--out", "removal.json"]).ok();
    lab.muster(&["apply", "--plan", "removal.json"]).ok();
    assert_eq!(volumes(), "marked/data");
    assert!(lab.node(3).is_null());
}
