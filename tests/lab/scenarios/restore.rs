//! The controllers are lost, and come back from a backup under a worker that has kept running.

use serde_json::json;

use crate::harness::{Lab, address, eventually};
use crate::manual::runbook;
use crate::runner::Suite;

const WORKER: usize = 4;

pub fn suite() -> Suite {
    crate::suite!(set_up: onto_the_same_hosts, onto_three_other_addresses)
}

/// Three controllers and a worker, and three spare hosts that the file lacks.
fn set_up() -> Lab {
    let three = ["controller"; 3];
    let lab = Lab::boot("restore", &[&three[..], &["worker"], &three].concat());
    lab.edit(|spec| spec["hosts"].as_array_mut().unwrap().truncate(WORKER));
    // With this, k0s.yaml and so the backup has each controller's peer address.
    for host in 1..=3 {
        lab.edit_hosts([host], |entry| {
            entry["privateAddress"] = address(host).into()
        });
    }
    lab.create();
    lab.deploy(2, 1);
    lab.kubectl("create configmap before --from-literal=k=v");
    lab.muster(&["backup", "-o", "backup.tar.gz"]).ok();
    lab
}

fn lose_controllers(lab: &Lab, lost: &[usize]) {
    // etcd's revision moves past the backup's, and the kubelet's watches with it.
    let churn = "for n in $(seq 300); do printf -- '---\\n{apiVersion: v1, kind: ConfigMap, metadata: {generateName: later-}}\\n'; done \
        | kubectl --kubeconfig kubeconfig create -f -";
    lab.run(&["sh", "-c", churn]).ok();
    lab.kubectl("label pods --all --overwrite seen=later");
    let wipe = "systemctl kill -s KILL k0scontroller; systemctl disable -q --now k0scontroller; \
        rm -rf /var/lib/k0s /var/lib/muster /run/k0s /etc/k0s /etc/systemd/system/k0scontroller.service*; systemctl daemon-reload";
    for host in lost {
        lab.on(*host, wipe);
    }
}

/// Requires that `restore` brings the data back, that no container restarts, and that the worker
/// takes new pods.
fn assert_restores(lab: &Lab, lost: &[usize], first_controller: usize, restore: impl FnOnce()) {
    let containers = || lab.on(WORKER, "pgrep -x sleep");
    let pods = || {
        lab.kubectl("get pods -o jsonpath={.items[*].metadata.uid},{.items[*].status.containerStatuses[*].restartCount}")
    };
    let before = (containers(), pods());
    lose_controllers(lab, lost);
    restore();
    lab.fetch_kubeconfig();
    assert_eq!(
        lab.kubectl("get configmap before -o jsonpath={.data.k}"),
        "v"
    );
    let names = [0, 1, 2].map(|i| format!("h{}", first_controller + i));
    assert_eq!(lab.members(first_controller), names);

    let image = "--image=lab.invalid/idle:1 --image-pull-policy=Never";
    lab.kubectl(&format!("-n kube-public run new {image}"));
    lab.kubectl("-n kube-public wait --for=condition=ready --timeout=40s pod/new");
    lab.kubectl("-n kube-public delete pod new --grace-period=1");
    eventually("the new pod has ended", || {
        containers().lines().count() == before.0.lines().count()
    });
    assert_eq!((containers(), pods()), before);
    lab.assert_converged();
}

/// One controller survives without a quorum, and has data that the last backup lacks.
fn onto_the_same_hosts(lab: &Lab) {
    lab.kubectl("create configmap since --from-literal=k=v");
    assert_restores(lab, &[2, 3], 1, || {
        eventually("the quorum is lost", || {
            lab.request(1, "GET", "/readyz", None).is_none()
        });
        runbook::assert_fails_as_quoted(
            lab.muster(&["apply", "--restore-from", "backup.tar.gz"]),
            &["--restore-from restores into a new cluster, and this one exists"],
        );
        let listing = runbook::follow(lab, "Take a backup from a surviving controller");
        runbook::assert_quoted(&listing, &["etcd-snapshot.db"]);
        std::fs::rename(lab.path("rescue.tar.gz"), lab.path("backup.tar.gz")).unwrap();
        runbook::follow(lab, "Reset the surviving controllers");
        runbook::follow(lab, "Restore the backup");
        runbook::follow(lab, "Restart the pods that watch the API");
    });
    assert_eq!(
        lab.kubectl("get configmap since -o jsonpath={.data.k}"),
        "v"
    );
}

/// The run is killed before it gets to the worker, which still has the old address.
fn onto_three_other_addresses(lab: &Lab) {
    assert_restores(lab, &[1, 2, 3], 5, || {
        for host in 1..=3 {
            lab.edit_hosts([host], |entry| {
                entry["ssh"]["address"] = json!(address(host + WORKER));
                entry["privateAddress"] = json!(address(host + WORKER));
            });
        }
        lab.muster(&["apply"])
            .fails(&["muster apply --restore-from"]);
        lab.kill_at(
            &["apply", "--restore-from", "backup.tar.gz"],
            "roll workers",
        );
        lab.muster(&["apply"]).ok();
    });
}
