//! Three controllers go back to a backup, under three workers that serve requests.

use crate::harness::{Lab, NEW, OLD, eventually};
use crate::manual::runbook;
use crate::runner::Suite;
use crate::traffic;

const CONTROLLERS: [usize; 3] = [1, 5, 6];

pub fn suite() -> Suite {
    crate::suite!(
        set_up: no_request_fails_and_no_watch_goes_blind,
        it_is_killed_three_times_and_then_finishes,
        a_minor_upgrade_is_undone,
    )
}

fn set_up() -> Lab {
    let roles = [
        "controller",
        "worker",
        "worker",
        "worker",
        "controller",
        "controller",
    ];
    let lab = Lab::boot("restore", &roles);
    lab.use_version(if lab.has_k0s(OLD) { OLD } else { NEW });
    lab.create();
    traffic::deploy(&lab, include_str!("../services.yaml"));
    lab.kubectl("create configmap before --from-literal=k=v");
    lab.muster(&["backup", "-o", "backup.tar.gz"]).ok();
    lab
}

/// Moves etcd's revision far past the backup's, and every watch with it.
fn go_on_working(lab: &Lab) {
    let churn = "for n in $(seq 300); do printf -- '---\\n{apiVersion: v1, kind: ConfigMap, metadata: {generateName: later-}}\\n'; done \
        | kubectl --kubeconfig kubeconfig create -f -";
    lab.run(&["sh", "-c", churn]).ok();
    lab.kubectl("label pods,services,endpointslices --all --overwrite seen=later");
    lab.kubectl("delete configmap before");
}

#[track_caller]
fn assert_is_back(lab: &Lab) {
    let maps = lab.kubectl("get configmaps -o name");
    assert!(
        maps.contains("before") && !maps.contains("later-"),
        "{maps}"
    );
    assert_eq!(lab.members(1), ["h1", "h5", "h6"]);
    lab.assert_converged();
    lab.assert_tidy();
}

/// The client's kube-proxy is an informer from before the restore, and so is each kubelet.
fn no_request_fails_and_no_watch_goes_blind(lab: &Lab) {
    let workers = [2, 3, 4].map(|host| lab.pid(host));
    let restore = || {
        go_on_working(lab);
        lab.muster(&["restore", "backup.tar.gz"])
            .fails(&["--force"]);
        lab.muster(&["restore", "--force", "backup.tar.gz"]).ok();
        lab.kubectl("expose service one --name new --cluster-ip 10.96.1.9");
        traffic::await_service(lab, "10.96.1.9:8080");
        traffic::assert_new_pod_runs(lab);
    };
    let disturbed = traffic::disturbed(lab, || {
        let counts = traffic::during(lab, restore);
        assert!(
            counts
                .iter()
                .all(|count| count.failed == 0 && count.sent > 100),
            "{counts:?}"
        );
    });
    assert_eq!(disturbed, [""; 0]);
    assert_eq!([2, 3, 4].map(|host| lab.pid(host)), workers);
    assert_is_back(lab);
    // What it replaced is a backup like any other.
    for host in CONTROLLERS {
        lab.on(host, "tar -xzOf /var/lib/muster/before-restore-*.tar.gz etcd-snapshot.db | grep -q configmaps/default/later-");
    }
}

fn it_is_killed_three_times_and_then_finishes(lab: &Lab) {
    let restore = ["restore", "--force", "backup.tar.gz"];
    let disturbed = traffic::disturbed(lab, || {
        lab.kubectl("create configmap precious");
        lab.kill_at(&restore, "fencing: exit status 0");
        eventually("all are fenced", || {
            CONTROLLERS
                .iter()
                .all(|host| lab.try_on(*host, "test -e /var/lib/k0s/etcd/member").code != 0)
        });
        lab.muster(&["apply"]).fails(&["[half-restored]"]);
        lab.kill_at(&restore, "k0s restore: exit status 0");
        lab.kill_at(&restore, "creating a join token: exit status 0");
        lab.muster(&restore).ok();
    });
    assert_eq!(disturbed, [""; 0]);
    assert_is_back(lab);
    let holds = "for one in /var/lib/muster/before-restore-*; do tar -xzOf $one etcd-snapshot.db; done | grep -q default/precious";
    lab.on(1, holds);
}

/// The upgrade stops after its first controller.
fn a_minor_upgrade_is_undone(lab: &Lab) {
    if !lab.has_k0s(OLD) {
        return println!("this needs k0s {OLD} too");
    }
    lab.restoring_the_file(|| {
        lab.use_version(NEW);
        lab.muster(&["apply", "--hosts", "h1"]).ok();
        go_on_working(lab);
        lab.muster(&["restore", "--force", "before-upgrade.tar.gz"])
            .fails(&["[backup-mismatch]", OLD]);
    });
    runbook::follow(lab, "A failed upgrade of a controller");
    assert_eq!(lab.on(1, &format!("/proc/{}/exe version", lab.pid(1))), OLD);
    assert_is_back(lab);
}
