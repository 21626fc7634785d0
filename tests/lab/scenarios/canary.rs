//! Changes that leave a Node Ready and break its pods, pods that cannot move, and the operator's
//! own checks.

use serde_json::{Value, json};

use crate::harness::{Lab, eventually};
use crate::runner::Suite;
use crate::traffic;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: too_few_pods_stop_at_the_canary,
        a_missing_runtime_stops_at_the_canary,
        a_broken_cni_file_stops_at_the_canary,
        a_pod_on_a_local_volume_keeps_its_container,
        a_pod_that_cannot_be_doubled_is_handed_back,
        a_failed_check_rolls_the_canary_back,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("canary", 1, 3);
    lab.create();
    lab.kubectl("label namespace kube-system pod-security.kubernetes.io/enforce=restricted");
    lab.deploy(6, 1);
    lab
}

fn assert_stops_at_the_canary(lab: &Lab, cause: &str, change: impl FnOnce()) {
    let restarts = lab.restarts(|| {
        lab.restoring_the_file(|| {
            change();
            lab.muster(&["apply"]).fails(&[
                "h2 (10.77.0.12): pods:",
                cause,
                "rolled back to its previous files, and is healthy",
            ]);
        })
    });
    assert_eq!(restarts, [0, 2, 0, 0]);
    assert_eq!(traffic::ready(lab, "idle"), Some(6));
    lab.assert_converged();
    lab.assert_tidy();
}

fn too_few_pods_stop_at_the_canary(lab: &Lab) {
    assert_stops_at_the_canary(lab, "it has room for 1 of the", || {
        lab.add_flag(2..=4, "--kubelet-extra-args=--max-pods=1")
    });
    assert_eq!(lab.node(2)["status"]["allocatable"]["pods"], "110");
}

fn a_missing_runtime_stops_at_the_canary(lab: &Lab) {
    let runc = r#"plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc"#;
    let drop_in = format!(
        "version = 2\n[{runc}]\nruntime_type = \"io.containerd.runc.v2\"\n[{runc}.options]\nBinaryName = \"/opt/no-such-runtime\"\n"
    );
    assert_stops_at_the_canary(lab, "fork/exec", || {
        lab.add_file(
            2..=4,
            json!({"data": drop_in, "dst": "/etc/k0s/containerd.d/runtime.toml"}),
        )
    });
}

fn a_broken_cni_file_stops_at_the_canary(lab: &Lab) {
    let network = json!({"cniVersion": "1.0.0", "name": "broken", "plugins": [{"type": "ptp", "ipam": {"type": "no-such-ipam"}}]});
    assert_stops_at_the_canary(lab, "no-such-ipam", || {
        lab.add_file(
            2..=4,
            json!({"data": network.to_string(), "dst": "/etc/cni/net.d/05-broken.conflist"}),
        )
    });
}

/// A Deployment of one pod, once that is Ready.
fn deploy_one(lab: &Lab, name: &str, mut spec: Value) {
    spec["containers"][0]["name"] = "idle".into();
    spec["containers"][0]["image"] = "lab.invalid/idle:1".into();
    let labels = json!({"app": name});
    lab.kubectl_apply(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    }));
    eventually("the pod is Ready", || traffic::ready(lab, name) == Some(1));
}

fn containers(lab: &Lab, app: &str) -> String {
    lab.kubectl(&format!(
        "get pods -l app={app} -o jsonpath={{..containerID}}"
    ))
}

fn fate_of(plan: &Value, name: &str) -> Value {
    let mut workloads = plan["workloads"].as_array().unwrap().iter();
    workloads.find(|one| one["name"] == name).unwrap()["fate"].clone()
}

fn a_pod_on_a_local_volume_keeps_its_container(lab: &Lab) {
    lab.on(2, "mkdir -p /srv/data");
    let on_h2 = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["h2"]}]}]});
    let size = json!({"storage": "1Mi"});
    lab.kubectl_apply(&json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"},
        "spec": {"capacity": size, "accessModes": ["ReadWriteOnce"], "local": {"path": "/srv/data"}, "nodeAffinity": {"required": on_h2}},
    }));
    lab.kubectl_apply(&json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}},
    }));
    deploy_one(
        lab,
        "database",
        json!({
            "containers": [{"volumeMounts": [{"name": "data", "mountPath": "/data"}], "readinessProbe": {"exec": {"command": ["/bin/sleep", "0"]}, "periodSeconds": 2}}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        }),
    );
    let before = containers(lab, "database");

    lab.add_flag([2], "--labels=tier=data");
    assert_eq!(fate_of(&lab.plan(), "database"), "stay");
    let restarts = lab.restarts(|| {
        drop(
            lab.muster(&["apply", "--evict-taint", "evict=true:NoExecute"])
                .ok(),
        )
    });
    assert_eq!(restarts, [0, 1, 0, 0]);
    assert_eq!(containers(lab, "database"), before);
    assert_eq!(traffic::ready(lab, "database"), Some(1));

    let reboot = ["restart", "--reboot", "--hosts", "h2", "--dry-run"];
    let text = lab.muster(&reboot).ok().out;
    assert!(
        text.contains(
            "Deployment default/database is interrupted on h2 (10.77.0.12): its volume is on this node"
        ),
        "{text}"
    );
    let plan = lab
        .muster(&[&reboot[..], &["-o", "json"]].concat())
        .ok()
        .out;
    assert_eq!(
        fate_of(&serde_json::from_str(&plan).unwrap(), "database"),
        "interrupt"
    );
    lab.kubectl("delete deployment database");
    lab.assert_tidy();
}

fn a_pod_that_cannot_be_doubled_is_handed_back(lab: &Lab) {
    // Only h3 has a device. For a pod with an affinity to others, muster leaves it to the scheduler to say so.
    let near = json!([{"topologyKey": "kubernetes.io/os", "labelSelector": {"matchLabels": {"app": "device"}}}]);
    lab.kubectl(r#"patch node h3 --subresource=status -p {"status":{"capacity":{"lab.invalid/device":"1"}}}"#);
    deploy_one(
        lab,
        "device",
        json!({"containers": [{"resources": {"limits": {"lab.invalid/device": 1}}}],
            "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": near}}}),
    );
    let before = containers(lab, "device");
    let said = lab
        .muster(&["restart", "--hosts", "h3", "--full-drain"])
        .ok()
        .err;
    assert!(
        said.contains("Insufficient lab.invalid/device") && said.contains("its pod here stays"),
        "{said}"
    );
    let pods = traffic::pods(lab, "device").unwrap();
    assert_eq!((pods.len(), containers(lab, "device")), (1, before));
    assert_eq!(
        pods[0]["metadata"]["ownerReferences"][0]["kind"],
        "ReplicaSet"
    );
    lab.kubectl("delete deployment device");
    lab.assert_tidy();
}

fn a_failed_check_rolls_the_canary_back(lab: &Lab) {
    let check = r#"echo "check $MUSTER_NODE" >>/run/trace; kubectl get node "$MUSTER_NODE" --show-labels | grep -v storage=broken | grep -w Ready"#;
    lab.edit(|spec| {
        spec["options"]["rollout"] = json!({"checks": [check], "healthTimeout": "25s"})
    });
    lab.edit_hosts(
        2..=4,
        |host| {
            host["hooks"]["restart"] =
                json!({"before": ["echo before >>/run/trace"], "after": ["echo after >>/run/trace"]})
        },
    );
    let restarts = lab.restarts(|| {
        lab.restoring_the_file(|| {
            lab.add_flag(2..=4, "--labels=storage=broken");
            lab.muster(&["apply"]).fails(&[
                "h2 (10.77.0.12): checks:",
                "check 1 failed",
                "rolled back to its previous files",
            ]);
        })
    });
    assert_eq!(restarts, [0, 2, 0, 0]);
    assert_eq!(lab.on(2, "xargs </run/trace"), "before after before after");
    assert_eq!(lab.on(1, "sort -u /run/trace"), "check h2");
    assert!(lab.node(2)["metadata"]["labels"]["storage"].is_null());
    lab.assert_converged();
    lab.assert_tidy();

    lab.edit(|spec| spec["options"]["rollout"]["soak"] = "3s".into());
    lab.add_flag(2..=3, "--labels=storage=sound");
    assert_eq!(
        lab.restarts(|| drop(lab.muster(&["apply", "--canary"]).ok())),
        [0, 1, 0, 0]
    );
    assert_eq!(lab.apply_restarts(), [0, 0, 1, 0]);
    lab.assert_tidy();
}
