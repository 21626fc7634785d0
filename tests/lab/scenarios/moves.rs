//! Hosts that get new addresses, new names and new certificates, under a pod with data on its node.

use serde_json::{Value, json};

use crate::harness::{Lab, address, eventually};
use crate::runner::Suite;

const LOGS: [&str; 5] = ["kubectl", "--kubeconfig", "kubeconfig", "logs", "data-0"];

pub fn suite() -> Suite {
    crate::suite!(
        set_up: a_changed_host_name_leaves_the_node_and_its_pods_alone,
        an_expired_certificate_is_replaced_without_a_wipe,
        a_worker_follows_its_new_address,
        a_controller_follows_its_new_address_with_its_workers,
        a_failed_move_takes_the_members_url_back,
        a_node_is_renamed_with_its_volume_despite_a_rollback_and_a_kill,
    )
}

fn pod_template(app: &str, script: &str, extra: Value) -> Value {
    let command = [
        "/bin/sh",
        "-c",
        &format!("trap 'exit 0' TERM; {script}; sleep 999999 & wait"),
    ];
    let mut spec = json!({"containers": [{"name": app, "image": "lab.invalid/idle:1", "imagePullPolicy": "Never", "command": command}]});
    spec.as_object_mut()
        .unwrap()
        .extend(extra.as_object().unwrap().clone());
    json!({"selector": {"matchLabels": {"app": app}}, "template": {"metadata": {"labels": {"app": app}}, "spec": spec}})
}

/// A StatefulSet on a local volume of h4's, and a DaemonSet that reads its node's address once.
fn deploy(lab: &Lab) {
    lab.on(4, "mkdir /srv/data; echo precious >/srv/data/file");
    let storage = json!({"storage": "1Mi"});
    let on_h4 = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["h4"]}]});
    let mut set = pod_template(
        "data",
        "busybox cat /data/file",
        json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
    );
    set["template"]["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "data", "mountPath": "/data"}]);
    let mut agent = pod_template("agent", "echo $IP", json!({"hostNetwork": true}));
    agent["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}]);
    for (version, kind, name, spec) in [
        (
            "v1",
            "PersistentVolume",
            "data",
            json!({"capacity": storage, "accessModes": ["ReadWriteOnce"], "local": {"path": "/srv/data"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_h4]}}}),
        ),
        (
            "v1",
            "PersistentVolumeClaim",
            "data",
            json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": storage}}),
        ),
        ("apps/v1", "StatefulSet", "data", set),
        ("apps/v1", "DaemonSet", "agent", agent),
    ] {
        lab.kubectl_apply(
            &json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}),
        );
    }
}

fn set_up() -> Lab {
    let lab = Lab::cluster("moves", 3, 2);
    // So that h2's k0s.yaml and h4's flags have their addresses in them.
    for host in [2, 4] {
        lab.edit_hosts([host], |entry| {
            entry["privateAddress"] = address(host).into()
        });
    }
    lab.create();
    lab.edit_hosts([2, 4], |entry| entry["privateAddress"] = Value::Null);
    lab.assert_converged();
    deploy(&lab);
    assert_data_is_served(&lab);
    lab
}

#[track_caller]
fn assert_data_is_served(lab: &Lab) {
    eventually("the pod's log has its data", || {
        lab.run(&LOGS).out == "precious\n"
    });
}

/// The PIDs of the workloads' shells.
fn containers(lab: &Lab) -> String {
    lab.on(4, "pgrep -f 'TERM; ([b]usybox cat|[e]cho)'")
}

fn node_names(lab: &Lab) -> String {
    lab.kubectl("get nodes -o jsonpath={.items[*].metadata.name}")
}

fn peer_urls(lab: &Lab) -> String {
    lab.with_etcd(3, "etcdctl member list | cut -d, -f4")
}

fn move_to(lab: &Lab, host: usize, new: &str) {
    lab.control(&["move", &host.to_string(), new]);
    lab.edit_hosts([host], |entry| entry["ssh"]["address"] = new.into());
    lab.muster(&["status", "--check"])
        .fails(&["[address-lost]"]);
}

fn a_changed_host_name_leaves_the_node_and_its_pods_alone(lab: &Lab) {
    let before = containers(lab);
    lab.on(4, "busybox hostname other");
    let said = lab.apply().err;
    assert!(said.contains("[node-name-kept]"), "{said}");
    assert_eq!(
        (node_names(lab), containers(lab)),
        ("h4 h5".to_owned(), before)
    );
    lab.on(4, "systemctl restart k0sworker");
    lab.await_health();
    assert_data_is_served(lab);
}

fn an_expired_certificate_is_replaced_without_a_wipe(lab: &Lab) {
    let pem = lab.on(1, "cd /var/lib/k0s/pki; openssl req -x509 -newkey rsa:2048 -nodes -keyout /tmp/key -CA ca.crt -CAkey ca.key \
        -subj /O=system:nodes/CN=system:node:h4 -not_before 20200101000000Z -not_after 20210101000000Z 2>/dev/null; cat /tmp/key");
    let (uid, before) = (lab.node(4)["metadata"]["uid"].take(), containers(lab));
    lab.on(4, &format!("echo '{pem}' >/var/lib/k0s/kubelet/pki/kubelet-client-current.pem; systemctl restart k0sworker"));
    lab.muster(&["status", "--check"])
        .fails(&["the kubelet's certificate has expired"]);
    lab.apply();
    lab.on(
        4,
        "openssl x509 -checkend 86400 -in /var/lib/k0s/kubelet/pki/kubelet-client-current.pem",
    );
    assert_eq!(
        (lab.node(4)["metadata"]["uid"].take(), containers(lab)),
        (uid, before)
    );
    assert_data_is_served(lab);
    lab.assert_tidy();
}

fn a_worker_follows_its_new_address(lab: &Lab) {
    move_to(lab, 4, "10.77.0.44");
    assert_eq!(lab.apply_restarts(), [0, 0, 0, 1, 0]);
    assert_eq!(
        lab.node(4)["status"]["addresses"][0]["address"],
        "10.77.0.44"
    );
    assert_data_is_served(lab);
    let agents = [&LOGS[..4], &["-l", "app=agent"]].concat();
    eventually("the agent has the new address", || {
        lab.run(&agents).out.contains("10.77.0.44")
    });
    lab.muster(&["status", "--check"]).ok();
}

fn a_controller_follows_its_new_address_with_its_workers(lab: &Lab) {
    move_to(lab, 1, "10.77.0.41");
    assert_eq!(lab.apply_restarts(), [1, 0, 0, 1, 1]);
    lab.fetch_kubeconfig();
    assert!(peer_urls(lab).contains("https://10.77.0.41:2380"));
    assert_eq!(lab.members(3), ["h1", "h2", "h3"]);
    assert_data_is_served(lab);
    lab.muster(&["status", "--check"]).ok();
    lab.assert_tidy();
}

fn a_failed_move_takes_the_members_url_back(lab: &Lab) {
    lab.on(2, "ip address add 10.77.0.42/16 dev eth0");
    lab.edit_hosts([2], |entry| entry["privateAddress"] = "10.77.0.42".into());
    let before = peer_urls(lab);
    lab.restoring_the_file(|| {
        let broken =
            json!({"spec": {"api": {"extraArgs": {"audit-policy-file": "/etc/missing.yaml"}}}});
        lab.edit_hosts([2], |entry| entry["k0sConfig"] = broken.clone());
        lab.muster(&["apply"]).fails(&[
            "/etc/missing.yaml: no such file",
            "rolled back to its previous files, and is healthy",
        ]);
    });
    assert_eq!(peer_urls(lab), before);
    assert_eq!(lab.apply_restarts(), [0, 1, 0, 0, 0]);
    assert!(peer_urls(lab).contains("https://10.77.0.42:2380"));
    lab.muster(&["status", "--check"]).ok();
}

fn a_node_is_renamed_with_its_volume_despite_a_rollback_and_a_kill(lab: &Lab) {
    lab.kubectl("label node h4 by=hand");
    if lab.node(4)["spec"]["podCIDR"].is_null() {
        lab.kubectl(r#"patch node h4 -p {"spec":{"podCIDR":"10.244.4.0/24"}}"#);
    }
    let range = lab.node(4)["spec"]["podCIDR"].take();
    lab.edit_hosts([4], |entry| entry["hostname"] = "web".into());
    let keep = "--labels=kubernetes.io/hostname=h4";
    lab.muster(&["apply"]).fails(&["[strand-data]", keep]);
    lab.add_flag([4], keep);

    lab.restoring_the_file(|| {
        lab.add_flag([4], "--kubelet-extra-args=--feature-gates=NoSuchGate=true");
        lab.muster(&["apply"])
            .fails(&["rolled back to its previous files, and is healthy"]);
    });
    assert_eq!(node_names(lab), "h4 h5");
    assert_data_is_served(lab);

    lab.kill_at(&["apply"], "4): health");
    lab.apply();
    assert_eq!(node_names(lab), "h5 web");
    let node = lab.get("/api/v1/nodes/web").unwrap();
    assert_eq!(
        [&node["spec"]["podCIDR"], &node["metadata"]["labels"]["by"]],
        [&range, &json!("hand")]
    );
    assert_data_is_served(lab);
    assert_eq!(
        lab.kubectl("get pod data-0 -o jsonpath={.spec.nodeName}"),
        "web"
    );

    lab.edit_hosts([4], |entry| entry["hostname"] = "h4".into());
    assert_eq!(lab.apply_restarts(), [0, 0, 0, 1, 0]);
    assert_eq!(node_names(lab), "h4 h5");
    assert_data_is_served(lab);
    lab.muster(&["status", "--check"]).ok();
    lab.assert_tidy();
}
