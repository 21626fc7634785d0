//! Upgrades, and controllers that come and go.

use serde_json::json;

use crate::harness::{Lab, NEW, OLD, Ran, address};
use crate::watch;

#[test]
fn a_cluster_is_upgraded_and_its_hosts_are_replaced() {
    let lab = Lab::cluster("lifecycle", 3, 3);
    lab.use_version(OLD);
    lab.create();
    lab.deploy(4, 3);

    lab.use_version(NEW);
    lab.add_flag(1..=3, "--disable-components=helm");
    lab.add_flag(4..=6, "--labels=upgraded=yes");
    lab.edit_hosts(
        [6],
        |host| {
            host["hooks"]["upgrade"] =
                json!({"before": ["k0s version >hooks"], "after": ["k0s version >>hooks"]})
        },
    );
    let upgrade = || {
        assert!(
            !lab.apply().err.contains("idle.tar"),
            "an unchanged bundle was sent again"
        )
    };
    let fewest = watch::fewest_pods(&lab, || assert_eq!(lab.restarts(upgrade), [1; 6]));
    assert_eq!(lab.on(6, "cat /root/hooks"), format!("{OLD}\n{NEW}"));
    assert!(fewest >= 3, "{fewest}");
    assert_eq!(
        lab.kubectl("get nodes -l upgraded=yes --no-headers")
            .matches("v1.34.3")
            .count(),
        3
    );
    assert!((1..=3).all(|host| {
        lab.request(host, "GET", "/version", None)
            .unwrap()
            .contains("v1.34.3")
            && lab.proc(host, "cmdline").concat().contains("helm")
    }));
    lab.on(
        1,
        "tar -tzf /var/lib/muster/before-upgrade.tar.gz >/dev/null",
    );
    lab.use_version(OLD);
    lab.muster(&["apply"]).fails(&["cannot be downgraded"]);
    lab.use_version(NEW);

    Ran::of(lab.lab(&["wipe", "2"]).spawn().unwrap()).ok();
    assert_eq!(lab.apply_restarts(), [0, 1, 0, 0, 0, 0]);
    assert_eq!(lab.members(2), ["h1", "h2", "h3"]);

    // The workers joined through this controller, and have to move to another before it goes.
    lab.edit_hosts([1], |host| host["reset"] = true.into());
    assert_eq!(lab.apply_restarts(), [0, 0, 0, 1, 1, 1]);
    assert_eq!(lab.members(2), ["h2", "h3"]);
    assert_eq!(
        lab.on(
            1,
            "ls -d /var/lib/k0s /etc/systemd/system/k0s* 2>/dev/null || true"
        ),
        ""
    );
    assert!((4..=6).all(|host| {
        lab.on(host, "cat /var/lib/k0s/kubelet.conf")
            .contains(&address(2))
            && lab.is_ready(host)
    }));

    lab.edit_hosts([1], |host| host["reset"] = false.into());
    assert_eq!(lab.apply_restarts(), [1, 0, 0, 0, 0, 0]);
    [3, 6]
        .into_iter()
        .for_each(|host| drop(lab.on(host, "systemctl stop ssh; systemctl stop 'k0s*'")));
    lab.edit_hosts([3, 5, 6], |host| host["reset"] = true.into());
    lab.edit(|spec| {
        spec["options"]["drain"] = json!({"gracePeriod": "1s", "skipWaitForDeleteTimeout": "1s"})
    });
    lab.kubectl("--server https://10.77.0.12:6443 delete pdb idle");
    lab.apply();
    assert_eq!(
        (lab.members(1), lab.kubectl("get nodes -o name")),
        (vec!["h1".to_owned(), "h2".to_owned()], "node/h4".to_owned())
    );
    assert_eq!(
        lab.on(5, "pgrep -c 'containerd|kubelet|sleep' || true"),
        "0"
    );
}

#[test]
fn a_skipped_minor_and_a_foreign_host_are_refused() {
    let lab = Lab::boot("skew", &["controller", "controller"]);
    lab.use_version("v1.32.8+k0s.0");
    let both = lab.config.borrow()["hosts"].clone();
    for host in 0..2 {
        lab.edit(|spec| spec["hosts"] = json!([both[host]]));
        lab.apply();
    }
    let before = lab.snapshot();
    lab.use_version(NEW);
    lab.muster(&["apply"])
        .fails(&["skips a minor version", "newest v1.33 first"]);
    lab.edit(|spec| (spec["hosts"], spec["k0s"]["version"]) = (both, json!(null)));
    lab.muster(&["apply"])
        .fails(&[&address(2), "belongs to another cluster"]);
    assert_eq!(lab.snapshot(), before);
}
