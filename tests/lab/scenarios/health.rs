//! Faults that are done to a cluster from outside, and what `status` makes of each.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::{Lab, eventually};
use crate::runner::Suite;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: a_healthy_cluster_passes_right_after_a_rollout,
        the_faults_of_a_worker_are_named,
        the_faults_of_the_control_plane_are_named,
        etcd_is_watched_up_to_its_quota,
        a_dead_controller_is_one_fault,
        secrets_that_cannot_be_decrypted_are_named,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("health", 3, 2);
    let quota = json!({"quota-backend-bytes": (64 << 20).to_string()});
    lab.edit(|spec| spec["k0s"]["config"]["spec"]["storage"]["etcd"]["extraArgs"] = quota);
    let said = lab.apply().err;
    assert!(!said.contains("HTTP 5"), "{said}");
    lab.fetch_kubeconfig();
    lab
}

/// The faults, if `status --check` fails.
fn faults(lab: &Lab) -> Vec<Value> {
    let ran = lab.muster(&["status", "--check", "-o", "json"]);
    let status: Value = serde_json::from_str(&ran.out).expect(&ran.err);
    let mut faults = status["findings"].as_array().unwrap().clone();
    assert_eq!(
        faults.first().is_some_and(|first| first["fault"] == true),
        ran.code == 1,
        "{status:#}"
    );
    faults.retain(|finding| finding["fault"] == true);
    faults
}

/// Requires that the first finding has this code as soon as the check fails, and soon these words too.
#[track_caller]
fn assert_named(lab: &Lab, code: &str, words: &str) {
    let (began, mut failed_after) = (Instant::now(), None);
    eventually(&format!("status says `{words}`"), || {
        let faults = faults(lab);
        let Some(first) = faults.first() else {
            return false;
        };
        failed_after.get_or_insert(began.elapsed());
        assert_eq!(first["code"], code, "{faults:#?}");
        first["message"].as_str().unwrap().contains(words)
    });
    println!("{code} ({words}) after {:.1?}", failed_after.unwrap());
}

/// `harm` and `mend` are scripts for the host.
#[track_caller]
fn inject(lab: &Lab, host: usize, [harm, mend]: [&str; 2], code: &str, words: &str) {
    lab.on(host, harm);
    assert_named(lab, code, words);
    lab.on(host, mend);
    lab.await_health();
}

fn a_healthy_cluster_passes_right_after_a_rollout(lab: &Lab) {
    lab.muster(&["status", "--check"]).ok();
    lab.edit_hosts(lab.listed(), |host| {
        host["environment"] = json!({"ROUND": "1"})
    });
    let plan = lab.plan();
    assert!(
        plan["outage"].as_str().unwrap().contains("for 2 workers"),
        "{}",
        plan["outage"]
    );
    lab.muster(&["apply"]).ok();
    let said = lab.muster(&["status", "--check"]).ok().out;
    assert!(
        said.contains("[not-highly-available]") && said.contains("3 of 3 members up, can lose 1"),
        "{said}"
    );
    lab.await_health();
}

fn the_faults_of_a_worker_are_named(lab: &Lab) {
    let stop = ["systemctl stop k0sworker", "systemctl start k0sworker"];
    inject(lab, 4, stop, "service-down", "k0s is inactive");
    let freeze = ["pkill -STOP -x kubelet", "pkill -CONT -x kubelet"];
    inject(lab, 4, freeze, "component-down", "kubelet is frozen");

    let (mount, unmount) = (
        "mkdir -p /var/lib/k0s/etcd; cd /var/lib/k0s; mount -t tmpfs disk etcd -o",
        "umount /var/lib/k0s/etcd",
    );
    let fill = format!("{mount} size=1m; head -c 1m /dev/zero >etcd/big");
    inject(
        lab,
        4,
        [&fill, unmount],
        "disk-full",
        "has 0 B of 1.00 MiB left",
    );
    let litter = format!("{mount} nr_inodes=99; touch $(seq -f etcd/%g 200) 2>/dev/null || :");
    inject(lab, 4, [&litter, unmount], "disk-full", "0 of 99 inodes");

    // A container cannot set its clock.
    let skew = r#"printf '#!/bin/sh\nexec /usr/bin/date -d "-5 min" "$@"' >/usr/local/bin/date; chmod +x /usr/local/bin/date"#;
    inject(
        lab,
        5,
        [skew, "rm /usr/local/bin/date"],
        "clock-skew",
        "behind the other hosts'",
    );

    lab.kubectl("delete node h5");
    assert_named(lab, "node-missing", "does not exist");
    lab.muster(&["restart", "--hosts", "10.77.0.15"]).ok();

    let labels = json!({"k0s.k0sproject.io/stack": "lab"});
    let container = json!({"name": "c", "image": "lab.invalid/none:1", "imagePullPolicy": "Never"});
    lab.kubectl_apply(&json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "own", "namespace": "kube-system", "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}}}));
    assert_named(lab, "system-pod-down", "ErrImageNeverPull");
    lab.kubectl("-n kube-system delete daemonset own");

    lab.edit_hosts([4], |host| host["environment"]["GOGC"] = "90".into());
    lab.kill_at(&["apply"], "h4 (10.77.0.14): health");
    eventually("the host is back", || faults(lab).len() == 1);
    assert_named(lab, "run-unfinished", "an open change on h4");
    lab.apply();

    let block = "OUTPUT -p tcp --dport 6443 -j REJECT --reject-with tcp-reset";
    let scripts = [
        format!("iptables -A {block}"),
        format!("iptables -D {block}"),
    ];
    inject(
        lab,
        4,
        [&scripts[0], &scripts[1]],
        "api-unreachable",
        "h4 (10.77.0.14) cannot connect",
    );
}

fn the_faults_of_the_control_plane_are_named(lab: &Lab) {
    let lease = |spec: Value| {
        lab.kubectl(&format!(
            "-n kube-system patch lease kube-scheduler --type=merge -p {}",
            json!({"spec": spec})
        ))
    };
    lease(json!({"holderIdentity": "gone_1", "leaseDurationSeconds": 9999}));
    assert_named(lab, "no-leader", "no kube-scheduler leads: gone");
    lease(json!({"holderIdentity": ""}));
    lab.await_health();

    let conf = "/var/lib/k0s/pki/scheduler.conf";
    // It frees its Lease before it has ended, and until then the free Lease is the only fault.
    let end = "pkill -x kube-scheduler; while pgrep -x kube-scheduler; do sleep 0.1; done";
    let scripts = [
        format!("mv {conf} {conf}.away; {end}"),
        format!("mv {conf}.away {conf}"),
    ];
    inject(
        lab,
        2,
        [&scripts[0], &scripts[1]],
        "component-down",
        "scheduler.conf: no such file",
    );

    let block = "iptables -A INPUT -p tcp --dport 2380 -j DROP; iptables -A OUTPUT -p tcp --dport 2380 -j DROP";
    inject(
        lab,
        3,
        [block, &block.replace("-A", "-D")],
        "member-cut-off",
        "etcd can lose no further member",
    );

    lab.on(
        2,
        "systemctl kill -s KILL k0scontroller; systemctl stop k0scontroller",
    );
    lab.on(
        3,
        "systemctl kill -s KILL k0scontroller; systemctl stop k0scontroller",
    );
    assert_named(lab, "service-down", "etcd has no quorum");
    assert_eq!(faults(lab).len(), 2);
    lab.muster(&["status"]).ok();
    lab.muster(&["status", "--wait", "1s"])
        .fails(&["the cluster is not healthy"]);
    lab.apply();
    lab.await_health();
}

/// Fills one member to just past 90% of the quota, in small values. A database grows by several values
/// at a time, and each member's at its own pace, so large ones could take another member to the quota.
fn etcd_is_watched_up_to_its_quota(lab: &Lab) {
    let put = "head -c 100000 /dev/zero | tr '\\0' x | etcdctl put /ballast >/dev/null 2>&1";
    let size = r#"$(etcdctl endpoint status -w fields | sed -n 's/^"DBSize" : //p')"#;
    lab.with_etcd(
        1,
        &format!("while [ {size} -lt {} ]; do {put}; done", 58 << 20),
    );
    assert_named(lab, "etcd-near-quota", "of 64.00 MiB");
    lab.with_etcd(1, &format!("while {put}; do :; done"));
    assert_named(lab, "etcd-full", "NOSPACE");

    lab.run(&[
        "kubectl",
        "--kubeconfig",
        "kubeconfig",
        "create",
        "configmap",
        "refused",
    ])
    .fails(&["space exceeded"]);
    let pids = lab.pids();
    crate::manual::runbook::follow(lab, "etcd is full");
    lab.kubectl("create configmap accepted");
    assert_eq!(lab.pids(), pids);
    lab.await_health();
}

fn a_dead_controller_is_one_fault(lab: &Lab) {
    lab.control(&["off", "1"]);
    assert_named(
        lab,
        "host-unreachable",
        "2 workers reach the API only through it",
    );
    eventually("the workers are NotReady", || {
        std::thread::sleep(Duration::from_secs(2));
        (4..=5).all(|host| lab.node(host).is_object() && !lab.is_ready(host))
    });
    assert_eq!(faults(lab).len(), 1);
    lab.control(&["boot", "1"]);
    lab.await_health();
}

/// The file is not one of muster's, so the plan cannot read its keys.
fn secrets_that_cannot_be_decrypted_are_named(lab: &Lab) {
    lab.kubectl("create secret generic plain --from-literal=k=v");
    let provider =
        json!({"aescbc": {"keys": [{"name": "a", "secret": "MDEyMzQ1Njc4OWFiY2RlZg=="}]}});
    let keys = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [provider]}]});
    let argument = "s|^  api:$|&\\n    extraArgs: {encryption-provider-config: /srv/keys.json}|";
    lab.on(3, &format!("echo '{keys}' >/srv/keys.json; sed -i '{argument}' /etc/k0s/k0s.yaml; systemctl restart k0scontroller"));
    let is_named = || {
        faults(lab).first().is_some_and(|fault| {
            fault["message"]
                .to_string()
                .contains("no key for the stored Secrets")
        })
    };
    eventually("the API server has started", is_named);
    assert_named(lab, "api-unready", "unable to transform key");
    lab.muster(&["apply", "--allow", "drop-encryption-key"])
        .ok();
    lab.await_health();
}
