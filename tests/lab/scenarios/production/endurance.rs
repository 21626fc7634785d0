//! Losses that take minutes, or a second cluster, to show.

use serde_json::{Value, json};

use crate::harness::{Lab, Ran, address, eventually};
use crate::runner::Suite;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: a_worker_of_another_cluster_is_not_wiped, a_pod_has_its_whole_grace_period_to_flush,
        a_pod_returns_to_its_host_path,
        ctrl_c_after_a_confirmed_change_does_not_call_the_host_unchanged,
        an_apply_over_a_broken_node_fails,
    )
}

/// The fourth host is left out of the file.
fn set_up() -> Lab {
    let lab = Lab::cluster("endurance", 1, 3);
    lab.edit(|spec| spec["hosts"].as_array_mut().unwrap().truncate(3));
    lab.create();
    lab
}

/// It runs `script`, with `volume` at /data.
fn pod(script: &str, volume: Value) -> Value {
    let container = json!({"name": "main", "image": "lab.invalid/idle:1", "imagePullPolicy": "Never",
        "command": ["/bin/busybox", "sh", "-c", script], "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    json!({"containers": [container], "volumes": [volume]})
}

/// Without waiting for its pod's grace period.
fn remove(lab: &Lab, name: &str) {
    lab.kubectl(&format!("delete deployment {name} --cascade=orphan"));
    lab.kubectl(&format!(
        "delete replicasets -l app={name} --cascade=orphan"
    ));
    lab.kubectl(&format!("delete pods -l app={name} --grace-period=1"));
}

/// One replica, on the second host.
fn deploy(lab: &Lab, name: &str, pod: &Value) {
    let labels = json!({"app": name});
    lab.kubectl("cordon h3");
    lab.kubectl_apply(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}}));
    lab.kubectl(&format!("rollout status --timeout=120s deployment/{name}"));
    lab.kubectl("uncordon h3");
}

fn a_pod_has_its_whole_grace_period_to_flush(lab: &Lab) {
    lab.on(2, "mkdir -p /srv/flush");
    let (size, modes) = (json!({"storage": "1Mi"}), ["ReadWriteMany"]);
    lab.kubectl_apply(
        &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "flush"},
        "spec": {"capacity": size, "accessModes": modes, "hostPath": {"path": "/srv/flush"}}}),
    );
    lab.kubectl_apply(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "flush"},
        "spec": {"volumeName": "flush", "accessModes": modes, "resources": {"requests": size}}}),
    );
    let script =
        "trap 'busybox sleep 150; echo flushed >/data/log; exit' TERM; busybox sleep 9999 & wait";
    let mut pod = pod(
        script,
        json!({"name": "data", "persistentVolumeClaim": {"claimName": "flush"}}),
    );
    pod["terminationGracePeriodSeconds"] = 200.into();
    deploy(lab, "slow", &pod);
    let reboot = ["restart", "--hosts", "h2", "--reboot"];
    lab.muster(&reboot).fails(&["[cut-grace-period]"]);
    remove(lab, "slow");
    pod["nodeSelector"] = json!({"kubernetes.io/hostname": "h2"});
    deploy(lab, "slow", &pod);
    lab.on(2, "test ! -e /srv/flush/log");
    lab.muster(&reboot).ok();
    assert_eq!(lab.on(2, "cat /srv/flush/log"), "flushed");
    remove(lab, "slow");
}

fn a_pod_returns_to_its_host_path(lab: &Lab) {
    let script = "echo started >>/data/log; trap exit TERM; busybox sleep 9999 & wait";
    let volume = json!({"name": "data", "hostPath": {"path": "/srv/files"}});
    deploy(lab, "files", &pod(script, volume));
    lab.muster(&["restart", "--hosts", "h2", "--reboot"]).ok();
    assert_eq!(
        lab.kubectl("get pods -l app=files -o jsonpath={..nodeName}"),
        "h2"
    );
    assert_eq!(lab.on(2, "cat /srv/files/log"), "started\nstarted");
    lab.on(3, "test ! -e /srv/files");
    remove(lab, "files");
}

fn ctrl_c_after_a_confirmed_change_does_not_call_the_host_unchanged(lab: &Lab) {
    lab.restoring_the_file(|| {
        lab.edit_hosts([2], |host| {
            host["environment"] = json!({"ROUND": "1"});
            host["hooks"]["restart"]["after"] = json!(["sleep 20"]);
        });
        let (run, rest) = lab.run_until(&["apply"], "h2 (10.77.0.12): health");
        lab.run(&["kill", "-INT", &run.id().to_string()]).ok();
        let said = rest.collect::<String>();
        assert_eq!(Ran::of(run).code, 1);
        assert!(lab.has_env(2, "ROUND=1"));
        assert!(
            said.contains("its change is confirmed") && !said.contains("nothing was changed"),
            "{said}"
        );
    });
    lab.apply();
}

fn an_apply_over_a_broken_node_fails(lab: &Lab) {
    lab.on(3, "pkill -STOP -x kubelet");
    eventually("the node is not Ready", || !lab.is_ready(3));
    let rest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "rest"}});
    lab.set_manifests(vec![rest]);
    lab.muster(&["apply"]).fails(&["h3 (10.77.0.13)"]);
    lab.kubectl("get configmap rest");
    lab.edit_hosts([3], |host| host["maintenance"] = true.into());
    lab.muster(&["apply"]).ok();
    lab.on(3, "pkill -CONT -x kubelet");
}

/// The file of a second cluster has this one's worker in the place of its own.
fn a_worker_of_another_cluster_is_not_wiped(lab: &Lab) {
    lab.restoring_the_file(|| {
        let worker = lab.config.borrow()["hosts"][1].clone();
        lab.edit(|spec| spec["hosts"] = json!([spec["hosts"][0]]));
        lab.edit_hosts([1], |host| host["ssh"]["address"] = address(4).into());
        lab.apply();
        lab.edit(|spec| spec["hosts"].as_array_mut().unwrap().push(worker));
        let before = lab.snapshot();
        for command in ["reset", "rebuild"] {
            lab.muster(&[command, "--force"])
                .fails(&[&address(2), "[other-cluster]"]);
        }
        assert_eq!(lab.snapshot(), before);
    });
    assert!(lab.is_ready(2));
    lab.control(&["wipe", "4"]);
}
